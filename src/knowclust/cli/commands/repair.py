from pathlib import Path

import click

from knowclust.cli.invocation import (
    PATH,
    Invocation,
    check_outputs,
    out_option,
    shared_options,
    violations_option,
    with_progress,
)
from knowclust.grammar.errors import Error


@click.command("repair")
@click.argument("file", type=PATH)
@click.option("--labels", type=PATH, required=True, help="The clustering to start from.")
@out_option
@violations_option
@shared_options
def command(call: Invocation, file: Path, labels: Path, out: Path | None, violations: Path | None) -> None:
    """Meet the rules by moving the fewest rows of a clustering."""
    from knowclust.outputs.atomic import same_file
    from knowclust.outputs.label_files import holds_only_labels

    call.warn_of_unused_method("repair")
    problem = call.load(file, out, [violations])
    check_outputs([violations], [labels])
    if out and same_file(out, labels) and not holds_only_labels(labels, problem.program.table):
        message = f"{out} holds more than labels, and will not be written over"
        raise Error(message, help="give --out another file")
    result = with_progress(problem.repair, labels, **call.limits)
    call.write_labels(out, result)
    call.write_violations(violations, result)
    call.finish(result)
