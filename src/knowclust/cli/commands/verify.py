from pathlib import Path

import click

from knowclust.cli.invocation import PATH, Invocation, shared_options


@click.command("verify")
@click.argument("file", type=PATH)
@click.option(
    "--labels", type=PATH, required=True, help="A table with a `cluster` column, and ids if rows have them."
)
@shared_options
def command(call: Invocation, file: Path, labels: Path) -> None:
    """List what any tool's clustering breaks."""
    from knowclust.outputs.label_files import read_labels

    call.warn_of_unused_method("verify")
    problem = call.load(file)
    call.finish(problem.verify(read_labels(labels, problem.program.table), threads=call.threads))
