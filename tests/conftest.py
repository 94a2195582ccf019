import gc
import json
import shutil
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

from knowclust.cli.main import kc

ROOT = Path(__file__).parent.parent

# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Numba and the tests' cached cases fill the heap, and the collector would walk it again and again.
gc.set_threshold(50_000, 20, 100)

# On several cores each folder goes to one worker, so that no two compile the same kernels. While the first compiles those of
# the search, the others have folders that need none. The short folders come last, to even out the ends.
FIRST = """
search language tables sat cpsat cnf poly geometry support model exact connected scores centres featureless kmeans
distributed test_docs.py feedback interfaces conflict repair classical
""".split()  # noqa: SIM905


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    folders = {item: item.path.relative_to(ROOT / "tests").parts[0] for item in items}
    items.sort(key=lambda item: FIRST.index(folders[item]) if folders[item] in FIRST else len(FIRST))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(folders[item]))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    return tmp_path


@pytest.fixture
def examples(folder):
    """A copy of the examples in the working directory."""
    return Path(shutil.copytree(ROOT / "examples", folder / "examples"))


@pytest.fixture
def command(folder):
    """Runs `kc` in this process. A traceback fails the test, and `--json` output is parsed into `.json`."""

    def run(*arguments, input=None):
        done = CliRunner().invoke(kc, list(map(str, arguments)), input=input, catch_exceptions=False)
        if "--json" in arguments:
            done.json = json.loads(done.stdout)
        return done

    return run
