"""Every code block in the manual runs, every transcript is true, and every link in it leads somewhere."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import knowclust as kc
from knowclust.grammar.parser import parse
from knowclust.grammar.source import Source

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")])
REFRESH = runpy.run_path(str(ROOT / "docs/refresh.py"))
BLOCK = REFRESH["BLOCK"]
NUMBER = re.compile(r"-?\d[\d,]*\.?\d*")
# Installing and benchmarking are too slow for a test. `.ci/run` does the first.
NOT_HERE = re.compile(r"^(pip install|python -m benchmarks|\.ci/run).*\n", re.MULTILINE)


def name_of(page):
    return str(page.relative_to(ROOT))


def outline(output):
    """The kinds of line, without their figures. Which rows are named, and in what order, may differ between machines."""
    lines = (
        " ".join(NUMBER.sub("#", line).split())
        for line in output.splitlines()
        if not line.startswith(" " * 12)
    )
    return {re.sub(r"(?<=rows: ).*|(?<=^route ).*|(?<=^soft,).*", "", line) for line in lines}


def assert_true(line, shown):
    """Another processor may round differently, and so end at another clustering that is about as good."""
    real, advice = REFRESH["output_of"](line), f"`{line}` has changed: run `python docs/refresh.py`"
    assert real.splitlines()[0] == shown.splitlines()[0], advice
    # A slow machine may find fewer ways out of a conflict in the time that they are given.
    missing = {
        line for line in outline(shown) - outline(real) if not line.startswith(("- ", "as they", "ways out"))
    }
    assert not missing - {""} and not outline(real) - outline(shown) - {""}, advice
    for pattern in (r"\A.*\n(\S.*\.)$", r"^(?:sse|minimize|maximize) (.*)"):
        figures = (
            NUMBER.findall(" ".join(re.findall(pattern, each, re.MULTILINE))) for each in (real, shown)
        )
        now, then = ([float(figure.replace(",", "")) for figure in each] for each in figures)
        assert now == pytest.approx(then, rel=0.15, abs=1), advice


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name_of)
def test_code_blocks(page, examples, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    names = {}
    for kind, code in BLOCK.findall(page.read_text()):
        if kind == "python":
            exec(compile(code, name_of(page), "exec"), names)
        elif kind == "sh":
            done = subprocess.run(
                ["bash", "-e", "-c", NOT_HERE.sub("", code)],
                capture_output=True,
                text=True,
                stdin=subprocess.DEVNULL,
            )
            assert done.returncode == 0, code + done.stdout + done.stderr
            assert "Traceback" not in done.stderr
            assert "exit 2" not in done.stdout
        elif kind == "console":
            for line, shown in REFRESH["transcripts"](code):
                assert_true(line, shown)
        elif kind.startswith("kc examples/"):
            assert code == (ROOT / kind.removeprefix("kc ")).read_text(), "run `python docs/refresh.py`"
        elif kind == "kc":
            assert not kc.compile(code).warnings
        elif kind == "kc fragment":
            assert parse(Source(name_of(page), code))
        else:
            assert kind == "text", f"a block must be python, sh, console, kc or text, not {kind!r}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_library_page_is_current():
    made = subprocess.run(
        [sys.executable, ROOT / "docs/make_stdlib.py"], capture_output=True, text=True, check=True
    )
    assert made.stdout == (ROOT / "docs/stdlib.md").read_text()
