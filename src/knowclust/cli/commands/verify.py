from pathlib import Path

import click

from knowclust.cli.invocation import PATH, Invocation, check_outputs, shared_options, violations_option


@click.command("verify")
@click.argument("file", type=PATH)
@click.option(
    "--labels", type=PATH, required=True, help="A table with a `cluster` column, and ids if rows have them."
)
@violations_option
@shared_options
def command(call: Invocation, file: Path, labels: Path, violations: Path | None) -> None:
    """List what any tool's clustering breaks."""
    from knowclust.outputs.label_files import read_labels

    call.warn_of_unused_method("verify")
    problem = call.load(file, others=[violations])
    check_outputs([violations], [labels])
    result = problem.verify(read_labels(labels, problem.program.table), threads=call.threads)
    call.write_violations(violations, result)
    call.finish(result)
