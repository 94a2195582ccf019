import os
import sys
from pathlib import Path
from typing import Any

import click

from knowclust.cli.invocation import PATH, Invocation, assignments, out_option, shared_options
from knowclust.grammar.errors import Error, printable


@click.command("ask")
@click.argument("file", type=PATH)
@click.option("--budget", type=int, default=50, show_default=True, help="The most questions to ask.")
@click.option("--strategy", default="auto", metavar="NAME", help="auto, explore, minmax or random.")
@click.option("--pairs", type=PATH, help="Keep the answers here. By default, NAME.pairs.csv beside NAME.kc.")
@out_option
@shared_options
def command(
    call: Invocation, file: Path, budget: int, strategy: str, pairs: Path | None, out: Path | None
) -> None:
    """Ask whether pairs of rows belong together, and cluster by the answers."""
    from knowclust.feedback.answers import PairsFile
    from knowclust.feedback.terminal import terminal_oracle
    from knowclust.outputs.atomic import same_file
    from knowclust.solver import backend_for

    problem = call.load(file, out)
    pairs = pairs or file.with_name(f"{file.stem}.pairs.csv")
    if out is not None and same_file(out, pairs):
        raise Error(f"{out} keeps the answers, and will not be written over")
    backend_for(call.backend, assignments(call.options, "--option"))  # None may pass for a keyword of `ask`.

    def write(text: str, nl: bool = True) -> None:
        click.echo(text, nl=nl, err=call.as_json)

    def read_line(prompt: str) -> str | None:
        write(prompt, nl=False)
        line = sys.stdin.readline() if sys.stdin else ""
        if not (line and sys.stdin.isatty()):  # Nothing has echoed the answer, or ended the line.
            write(printable(line.strip()))
        return line or None

    limits: dict[str, Any] = call.limits | {"time_limit": call.time_limit}  # It counts from the last answer.
    oracle = terminal_oracle(problem, read_line, write)
    result = problem.ask(oracle, budget, strategy, pairs=pairs, **call.method, **limits)
    call.write_labels(out, result)
    if pairs.exists():
        write(printable(f"\nThe answers are in {pairs}. Ask again to go on from them."))
        if not PairsFile(pairs, problem.program).is_named_by(problem.program):
            line = f'pairs "{Path(os.path.relpath(pairs, file.parent)).as_posix()}"'
            write(printable(f"To make them rules for every command, add this line to {file}: {line}"))
    write("")
    call.finish(result, questions=len(result.details["answers"]))
