"""What every benchmark shares: its settings, a stopwatch and a table of results."""

import csv
import json
import multiprocessing
import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    data: Path | None  # The folder of public suites, each with an index.csv.
    cities: Path | None  # A folder of generated cities, each with districts.kc and planted.json.
    out: Path | None  # Where results are kept as JSON, and figures are drawn.
    quick: bool  # A few instances only.
    families: Path | None = None  # A module that generates feasible programs.
    seed: int = 0  # Of generated tables, where a benchmark lets it vary.

    def suite(self, name: str) -> list[dict]:
        """The rows of a suite's index, with its file columns as paths."""
        if self.data is None:
            raise SystemExit(f"this benchmark needs --data, a folder that holds {name}/index.csv")
        folder = self.data / name
        with (folder / "index.csv").open(newline="") as index:
            rows = list(csv.DictReader(index))
        files = ("data", "pairs", "graph", "edges")
        return [{key: folder / v if key in files and v else v for key, v in row.items()} for row in rows]


def timed(function, *args, **keywords):
    """The call's result, and its wall-clock seconds."""
    start = time.perf_counter()
    result = function(*args, **keywords)
    return result, time.perf_counter() - start


def capped(seconds: float, prepare, *args):
    """Times a peer in a child process: the call that `prepare(*args)` returns. One that is stopped gives None and the cap."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    child = context.Process(target=_timed_in_child, args=(there, prepare, args))
    child.start()
    there.close()
    try:
        here.recv()
        return here.recv() if here.poll(seconds) else (None, seconds)
    finally:
        child.kill()
        child.join()


def _timed_in_child(pipe, prepare, args):
    call = prepare(*args)
    pipe.send("ready")
    pipe.send(timed(call))


def peak_mb(usage=None) -> int:
    """The most memory that this process has held, or the one whose `rusage` is given."""
    peak = (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) // 10**6


class Report:
    """Prints each row as it is measured, and keeps the rows and their summary as JSON."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.settings, self.rows = name, settings, []
        print(f"\n== {name}")

    def add(self, **row) -> None:
        self.rows.append(row)
        print(_line(row), flush=True)

    def finish(self, **summary) -> None:
        print(f"-- {self.name}: {_line(summary)}", flush=True)
        if self.settings.out is not None:
            self.settings.out.mkdir(parents=True, exist_ok=True)
            text = json.dumps({"summary": summary, "rows": self.rows}, indent=1, default=float)
            (self.settings.out / f"{self.name}.json").write_text(text)


def _line(values: dict) -> str:
    return "  ".join(f"{key}={v:.6g}" if isinstance(v, float) else f"{key}={v}" for key, v in values.items())
