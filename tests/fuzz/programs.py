"""Coverage-guided fuzzing of the parser, the binder, lowering and the verifier. Only `kc.Error` may come out.

    pip install atheris
    python tests/fuzz/programs.py -max_total_time=1200 -timeout=20

An input is read as a program's text or, where its first byte is odd, as the choices that build a grammatical one.
A crashing input is saved in the working directory: pass its path to run it again.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["knowclust"]):
    from odd_programs import exercise, odd_program

    import knowclust.problem  # noqa: F401  (The package imports it lazily, which would be too late to instrument.)

LIBRARY = Path(__file__).parents[2] / "stdlib"
SEEDS = [
    "features x, y; missing drop\nclusters 2..3\nsoft 2: ML(a, b) or not CL(c, 7) # Why.\nApart(kind in {u, v})",
    'let s = day >= "2024-01-05"\nfor p in s { each cluster: 1 <= sum(`x`, s) <= 50% * p.x }\nspread(s) < k',
    "features x\nrule R(p, r...) {\n for i, q in r { cluster i: size > 0 }\n}\nR(a, b, c)\neach row: nearest <= 2",
]


def test_one(data):
    if data[:1] and data[0] % 2:
        choices = iter(data[1:])
        source = odd_program(lambda options: options[next(choices, 0) % len(options)])
    else:
        source = data[1:].decode(errors="replace")
    if "/" in source and any(word in source.lower() for word in ("data", "pairs", "import")):
        return  # Stay inside the empty scratch folder.
    with contextlib.chdir(EMPTY):
        exercise(source, None) if data[:1] and data[0] % 8 < 2 else exercise(source)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as EMPTY:
        for at, text in enumerate([*SEEDS, *(path.read_text() for path in LIBRARY.glob("*.kc"))]):
            Path(corpus, f"text{at}").write_bytes(b"\2" + text.encode())
            Path(corpus, f"choices{at}").write_bytes(b"\3" + text.encode()[:200])
        has_inputs = any(not argument.startswith("-") for argument in sys.argv[1:])
        atheris.Setup(sys.argv + [corpus] * (not has_inputs), test_one)
        atheris.Fuzz()
