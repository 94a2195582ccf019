import os
import sys
from pathlib import Path

import click

from knowclust.cli.invocation import (
    PATH,
    Invocation,
    assignments,
    check_labels_file,
    out_option,
    shared_options,
)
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

    problem = call.load(file, [out])
    check_labels_file(out, problem)
    pairs = pairs or file.with_name(f"{file.stem}.pairs.csv")
    if out is not None and same_file(out, pairs):
        raise Error(f"{out} keeps the answers, and will not be written over")
    options = assignments(call.options, "--option")
    backend = backend_for(call.backend, options)

    def write(text: str, nl: bool = True) -> None:
        click.echo(text, nl=nl, err=call.as_json)

    def read_line(prompt: str) -> str | None:
        write(prompt, nl=False)
        line = sys.stdin.readline() if sys.stdin else ""
        if not (line and sys.stdin.isatty()):  # Nothing has echoed the answer, or ended the line.
            write(printable(line.strip()))
        return line or None

    result = problem.ask(
        terminal_oracle(problem, read_line, write),
        budget,
        strategy,
        call.seed,
        backend=backend,
        pairs=pairs,
        effort=call.effort,
        time_limit=call.time_limit,
        threads=call.threads,
        **options,
    )
    written = out if result.labels is not None else None
    if written:
        from knowclust.outputs.label_files import write_labels

        write_labels(written, result)
    if pairs.exists():
        write(printable(f"\nThe answers are in {pairs}. Ask again to go on from them."))
        if not PairsFile(pairs, problem.program).is_named_by(problem.program):
            line = f'pairs "{Path(os.path.relpath(pairs, file.parent)).as_posix()}"'
            write(printable(f"To make them rules for every command, add this line to {file}: {line}"))
    write("")
    call.finish(result, [written], questions=len(result.details["answers"]))
