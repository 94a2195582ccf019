"""The options that commands share, and how they load a program and show a result."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from knowclust.grammar.errors import Error
from knowclust.limits import Countdown, Progress, need_threads
from knowclust.support import clock

if TYPE_CHECKING:
    from knowclust.grammar.tree import Expression
    from knowclust.problem import Problem
    from knowclust.result import Result

EXIT_CODES = {"optimal": 0, "feasible": 0, "infeasible": 1, "unknown": 3}
PATH = click.Path(path_type=Path)
_SECONDS_BEFORE_A_BAR = 0.7
_BACKENDS = "auto, poly, sat, cpsat, kmeans or a classical method."

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else.")
_OPTIONS = [
    click.option("--data", type=PATH, help="A table to use instead of the one that the program names."),
    click.option("--set", "lets", multiple=True, metavar="NAME=VALUE", help="Override a top-level `let`."),
    click.option("--backend", default="auto", metavar="NAME", help=_BACKENDS),
    click.option(
        "--option", "options", multiple=True, metavar="NAME=VALUE", help="A classical method's parameter."
    ),
    click.option("--seed", type=int, default=0, show_default=True, help="One seed gives one answer."),
    click.option("--effort", type=float, default=1.0, show_default=True, help="A multiplier on the search."),
    click.option(
        "--time-limit", type=float, metavar="SECONDS", help="Stop then, with the best answer so far."
    ),
    click.option("--threads", type=int, help="By default, one for each core."),
    json_option,
]
out_option = click.option("--out", type=PATH, help="Write each row's id and cluster here.")


def assignments(given: Iterable[str], option: str) -> dict[str, str]:
    pairs = [assignment.partition("=") for assignment in given]
    for name, sign, _ in pairs:
        if not sign:
            raise Error(f"{option} takes NAME=VALUE, not `{name}`")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _value_of(name: str, text: str) -> Expression | str:
    """What `let NAME = text` would mean, or else the text itself, since shells take quotes away."""
    from knowclust.grammar.parser import parse_expression
    from knowclust.grammar.source import Source

    try:
        return parse_expression(Source(f"--set {name}", text))
    except Error:
        return text


@dataclass
class Invocation:
    """One run of a command, with the shared options."""

    data: Path | None
    lets: tuple[str, ...]
    backend: str
    options: tuple[str, ...]
    seed: int
    effort: float
    time_limit: float | None
    threads: int | None
    as_json: bool
    countdown: Countdown = field(init=False)  # The time limit counts from the start of the command.
    written: list[Path] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        need_threads(self.threads)  # Compiling uses them too.
        self.countdown = Countdown(self.time_limit)

    @property
    def params(self) -> dict[str, Any]:
        return {name: _value_of(name, text) for name, text in assignments(self.lets, "--set").items()}

    @property
    def limits(self) -> dict[str, Any]:
        """Keywords for a search."""
        left = self.countdown.left()
        return {"seed": self.seed, "effort": self.effort, "time_limit": left, "threads": self.threads}

    @property
    def method(self) -> dict[str, Any]:
        """The backend and its parameters, as keywords."""
        options = assignments(self.options, "--option")
        for name in options.keys() & {"backend", "progress", *self.limits}:
            raise Error(f"`{name}` is not a method's parameter", help=f"use --{name.replace('_', '-')}")
        return {"backend": self.backend, **options}

    def warn_of_unused_method(self, command: str) -> None:
        if self.backend != "auto" or self.options:
            click.echo(f"warning: --backend and --option play no part in `kc {command}`", err=True)

    def load(
        self, file: Path, out: Path | None = None, others: Iterable[Path | None] = (), frame: Any = None
    ) -> Problem:
        """The compiled program. The labels' file and the other outputs are checked now, so no search is wasted."""
        from knowclust.compiler.program import Inputs
        from knowclust.loading import problem_of, statements_in
        from knowclust.outcome import abridged

        data = self.data if frame is None else frame
        problem = problem_of(Inputs(statements_in(file), data, params=self.params, threads=self.threads))
        for warning in abridged(problem.warnings):
            click.echo(warning.render("warning"), err=True)
        check_outputs([out, *others], [file, *([self.data] if self.data else []), *problem.program.files])
        if out is not None:
            from knowclust.outputs.label_files import labels_file

            labels_file(out, problem.program.table.given)  # Refuses ids that the format cannot hold.
        return problem

    def search(self, method: Callable[..., Result]) -> Result:
        """Run `problem.solve` or `problem.check`."""
        return with_progress(method, **self.method, **self.limits)

    def write_labels(self, out: Path | None, result: Result) -> None:
        if out is not None and result:
            from knowclust.outputs.label_files import write_labels

            write_labels(out, result)
            self.written.append(out)

    def write_violations(self, path: Path | None, result: Result) -> None:
        if path is not None:
            from knowclust.outputs.table_files import own_table
            from knowclust.outputs.unmet import unmet_columns

            own_table(path, unmet_columns(result)).write()
            self.written.append(path)

    def finish(self, result: Result, **more: Any) -> NoReturn:
        if self.as_json:
            print_json(result.to_dict() | more)
        else:
            from knowclust.outputs.summary import show, summarise, text

            show(summarise(result, with_warnings=False))  # `load` has shown them.
            for name, value in more.items():
                show(text(f"\n{name.replace('_', ' ')}: {value}"))
            for path in self.written:
                show(text(f"wrote {path}", "dim"))
        sys.exit(EXIT_CODES[result.status])


def shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the shared options, as one `Invocation` before its other arguments."""

    @functools.wraps(command)
    def with_call(**given: Any) -> None:
        shared = [given.pop(option.name) for option in fields(Invocation) if option.init]
        command(Invocation(*shared), **given)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), with_call)


def table_path(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Refuses an ending that no table is written under, before any search."""
    if path is not None:
        from knowclust.outputs.table_files import check_ending

        check_ending(path)
    return path


violations_option = click.option(
    "--violations", type=PATH, callback=table_path, help="Write a row for each unmet rule or wish."
)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    from knowclust.outputs.atomic import same_file

    taken = dict.fromkeys(inputs, "an input")
    for path in filter(None, outputs):
        for other, role in taken.items():
            if same_file(path, other):
                raise Error(f"{path} is {role} of this command, and will not be written over")
        if path.is_dir() or not path.parent.is_dir():
            problem = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
            raise Error(f"cannot write {path}: {problem}")
        taken[path] = "another output"


def print_json(value: dict[str, Any]) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def print_data(text: str) -> None:
    """What other programs read is UTF-8, as files are, even where standard output has another encoding."""
    click.echo(text.encode(), nl=False)


def with_progress(search: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Search under a progress bar. A conflict is explained under it too, or that would start a bar that nothing stops."""
    with progress_bar() as progress:
        found = search(*arguments, **keywords, progress=progress)
        getattr(found, "explanation", None)
    return found


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """On standard error. It appears only on a terminal, and only once the work has taken a moment."""
    started = clock.now()
    bar: Any = None

    def show(stage: str, done: float | None) -> None:
        nonlocal bar
        if bar is None and sys.stderr.isatty() and clock.now() - started > _SECONDS_BEFORE_A_BAR:
            from rich import progress
            from rich.console import Console

            words = progress.TextColumn("{task.description}", markup=False)
            columns = (progress.SpinnerColumn(), words, progress.BarColumn(), progress.TimeElapsedColumn())
            bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
            bar.add_task(stage)
            bar.start()
        if bar is not None:
            bar.tasks[0].total = None if done is None else 1.0
            bar.update(bar.task_ids[0], description=stage, completed=done or 0)

    try:
        yield show
    finally:
        if bar is not None:
            bar.stop()
