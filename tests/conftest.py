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
