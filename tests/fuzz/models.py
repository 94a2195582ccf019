"""Coverage-guided fuzzing of `kc.load_model`, and of `predict` on what loads. Only `kc.Error` may come out.

    pip install atheris
    python tests/fuzz/models.py -max_total_time=1200 -timeout=20

An input is read as a model's text or, where its first byte is odd, as edits to the fields of a sound model.
A crashing input is saved in the working directory: pass its path to run it again.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["knowclust.outputs.saved_model", "knowclust.outputs.model_file"]):
    import knowclust as kc
    import knowclust.outputs.model_file

TABLE = {"x": [1, 2, 30, 40], "y": [0, None, 5, 7], "note": ["red fox", "red hen", "old oak", "old elm"]}
FEATURES = [
    "features x",
    "features x, y; missing mean; scale standard; reduce 1",
    "features x, y; missing drop; metric cosine",
    "features geo(x, y); missing drop",
    "features text(note)",
]
VALUES = [
    None,
    True,
    0,
    1,
    -1,
    2,
    0.5,
    1e308,
    1e-320,
    2**63,
    10**30,
    "",
    "x",
    "\ud800",
    "geo",
    "text",
    [],
    [[]],
    [1],
    [[1]],
    {},
]


def sound_models(path):
    for line in FEATURES:
        kc.compile(line, TABLE).verify([0, 0, 1, 1]).save(path)
        yield path.read_bytes()


def places(node):
    """Every (container, key) inside a JSON value."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def edited(data):
    entries = json.loads(MODELS[data[0] // 2 % len(MODELS)])
    for where, what in zip(data[1:12:2], data[2::2], strict=False):
        found = list(places(entries))
        node, key = found[where % len(found)]
        other, its_key = found[what % len(found)]
        if what == 255:
            del node[key]
        else:
            node[key] = json.loads(json.dumps(VALUES[what % len(VALUES)] if what < 160 else other[its_key]))
    return json.dumps(entries).encode()


def test_one(data):
    PATH.write_bytes(edited(data) if data[:1] and data[0] % 2 else data[1:])
    with contextlib.suppress(kc.Error):
        assert len(kc.load_model(PATH).predict(TABLE)) == 4


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as scratch:
        PATH = Path(scratch, "model")
        MODELS = list(sound_models(PATH))
        for at, text in enumerate(MODELS):
            Path(corpus, f"text{at}").write_bytes(b"\0" + text)
            Path(corpus, f"edits{at}").write_bytes(bytes([2 * at + 1, 9, 9]))
        has_inputs = any(not argument.startswith("-") for argument in sys.argv[1:])
        atheris.Setup(sys.argv + [corpus] * (not has_inputs), test_one)
        atheris.Fuzz()
