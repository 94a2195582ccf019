from pathlib import Path

import click

from knowclust.cli.invocation import (
    PATH,
    Invocation,
    check_labels_file,
    out_option,
    progress_bar,
    shared_options,
)
from knowclust.grammar.errors import Error


@click.command("repair")
@click.argument("file", type=PATH)
@click.option("--labels", type=PATH, required=True, help="The clustering to start from.")
@out_option
@shared_options
def command(call: Invocation, file: Path, labels: Path, out: Path | None) -> None:
    """Meet the rules by moving the fewest rows of a clustering."""
    from knowclust.outputs.atomic import same_file
    from knowclust.outputs.label_files import holds_only_labels, read_labels, write_labels

    problem = call.load(file, [out])
    check_labels_file(out, problem)
    if out and same_file(out, labels) and not holds_only_labels(labels, problem.program.table):
        raise Error(
            f"{out} holds more than labels, and will not be written over", help="give --out another file"
        )
    with progress_bar() as progress:
        result = problem.repair(read_labels(labels, problem.program.table), **call.limits(progress))
        _ = result.explanation  # It reports progress too, and would start a bar that nothing stops.
    if out and result.labels is not None:
        write_labels(out, result)
    call.finish(result, [out] if result.labels is not None else [])
