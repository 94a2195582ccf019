"""The kernels' cache: never stale, never needlessly rebuilt, and apart from the bounds-checked one."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FILES = {
    "constants.py": "STEP = 1\nOTHER = 10",
    "records.py": "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: int\n    b: int",
    "leaf.py": "from knowclust.support.jit import inline\n@inline\ndef leaf(x): return x + 100",
    "callee.py": "from leaf import leaf\nfrom knowclust.support.jit import kernel\n@kernel\ndef g(x): return leaf(x)",
    "own.py": """
import callee, constants
from constants import STEP
from records import Pair
from knowclust.support.jit import kernel
@kernel
def by_name(x): return x + STEP
@kernel
def by_module(x): return x + constants.OTHER
@kernel
def by_call(x): return callee.g(x)
@kernel
def by_field(pair: Pair): return pair.a
@kernel
def untouched(x): return -x
@kernel
def item(values, i): return values[i]
""",
}
CALLS = (
    "[own.by_name(0), own.by_module(0), own.by_call(0), own.by_field(own.Pair(a=1, b=2)), own.untouched(1)]"
)


@pytest.fixture
def run(folder):
    for name, text in FILES.items():
        (folder / name).write_text(text)

    def printed(expression, **variables):
        script = f"import json, numpy, own; print(json.dumps({expression}))"
        env = os.environ | {"NUMBA_CACHE_DIR": "", "NUMBA_BOUNDSCHECK": "0"} | variables
        done = subprocess.run([sys.executable, "-B", "-c", script], env=env, capture_output=True, text=True)
        return json.loads(done.stdout) if done.returncode == 0 else done.stderr

    return printed


def cached():
    return {file.name: file.stat().st_mtime_ns for file in Path("__pycache__").glob("*.nb[ic]")}


def test_a_change_in_any_file_that_a_kernel_reaches_rebuilds_it_and_no_other(run, folder):
    assert run(CALLS) == [1, 10, 100, 1, -1]
    before = cached()
    (folder / "constants.py").write_text("STEP = 2\nOTHER = 20")
    (folder / "leaf.py").write_text(FILES["leaf.py"].replace("100", "200"))
    (folder / "records.py").write_text(
        FILES["records.py"].replace("a: int\n    b: int", "b: int\n    a: int")
    )
    assert run(CALLS) == [2, 20, 200, 1, -1]
    after = cached()
    assert len(after) == len(before) == 12  # An index and the code, for five kernels and the one callee.
    assert {name.split(".")[1] for name, _ in before.items() & after.items()} == {"untouched"}
    assert run(CALLS, PYTHONHASHSEED="7") == [2, 20, 200, 1, -1] and cached() == after


def test_bounds_checking_has_a_cache_of_its_own(run):
    beyond = "int(own.item(numpy.arange(4)[:2], 3))"
    assert run(beyond) == 3
    before = cached()
    assert "IndexError" in run(beyond, NUMBA_BOUNDSCHECK="1")
    assert run(beyond) == 3 and before.items() < cached().items()


def test_the_source_uses_no_private_name_of_numba():
    root, private = Path(__file__).parents[2], re.compile(r"\b_nrt\b|\._cache\b|numba\.core(?! import event)")
    files = [
        file
        for top in ("backends", "compiler", "src/knowclust/support")
        for file in (root / top).rglob("*.py")
    ]
    users = {file.parent.name for file in files if private.search(file.read_text())}
    assert len(files) > 50 and not users
