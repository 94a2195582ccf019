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
from atheris.import_hook import HookManager

# Atheris never frees the result of a comparison that it traces, and ours are arrays. So only branches are traced,
# and a dictionary supplies the words that it would have learnt.
with HookManager({"knowclust"}, set(), enable_loader_override=True, trace_dataflow=False):
    from odd_programs import TABLE, exercise, odd_program

    import knowclust.problem  # noqa: F401  (The package imports it lazily, which would be too late to instrument.)
    from knowclust import stdlib
    from knowclust.compiler.bind import batches
    from knowclust.compiler.bind.vocabulary import BUILT_IN_FUNCTIONS, BUILT_IN_WORDS
    from knowclust.compiler.tables.frames import as_table
    from knowclust.grammar.parser import USAGE

batches.LEAST_BATCH = 2  # So that short inputs reach it.
READ_ONCE = (_table := as_table(TABLE)).with_ids(_table.column("name"))
WORDS = [*USAGE, *BUILT_IN_FUNCTIONS, *BUILT_IN_WORDS, *stdlib.definitions(), *TABLE]
WORDS += [
    " and ",
    " or ",
    "not ",
    " implies ",
    " except ",
    " in ",
    "each row:",
    "ML(a, b)",
    "...",
    "<=",
    "!=",
]
SEEDS = [
    "features x, y; missing drop\nclusters 2..3\nsoft 2: ML(a, b) or not CL(c, 7) # Why.\nApart(kind in {u, v})",
    'let s = day >= "2024-01-05"\nfor p in s { each cluster: 1 <= sum(`x`, s) <= 50% * p.x }\nspread(s) < k',
    "features x\nrule R(p, r...) {\n for i, q in r { cluster i: size > 0 }\n}\nR(a, b, c)\neach row: nearest <= 2",
    "let g = {a, b}; let h = {c, 7}\nApart(g); Apart(h)\nsoft 2: AtLeast(1, kind = u)\nsoft 3: AtLeast(2, kind = v)",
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
        exercise(source, None) if data[:1] and data[0] % 8 < 2 else exercise(source, READ_ONCE)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as corpus,
        tempfile.NamedTemporaryFile("w") as words,
        tempfile.TemporaryDirectory() as EMPTY,
    ):
        for at, text in enumerate([*SEEDS, *(rule.span.text for rule in stdlib.definitions().values())]):
            Path(corpus, f"text{at}").write_bytes(b"\2" + text.encode())
            Path(corpus, f"choices{at}").write_bytes(b"\3" + text.encode()[:200])
        print(*(f'"{word}"' for word in WORDS), sep="\n", file=words, flush=True)
        has_inputs = any(not argument.startswith("-") for argument in sys.argv[1:])
        atheris.Setup(
            [sys.argv[0], f"-dict={words.name}", "-max_len=600", *sys.argv[1:], *[corpus] * (not has_inputs)],
            test_one,
        )
        atheris.Fuzz()
