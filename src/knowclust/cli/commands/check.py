from pathlib import Path

import click

from knowclust.cli.invocation import (
    PATH,
    Invocation,
    out_option,
    shared_options,
    violations_option,
    with_progress,
)


@click.command("check")
@click.argument("file", type=PATH)
@out_option
@violations_option
@click.option("--range", "with_range", is_flag=True, help="Also find the feasible numbers of clusters.")
@shared_options
def command(
    call: Invocation, file: Path, out: Path | None, violations: Path | None, with_range: bool
) -> None:
    """Decide whether the hard rules can be met: a witness, or the conflict."""
    problem = call.load(file, out, [violations])
    result, more = call.search(problem.check), {}
    call.write_labels(out, result)
    call.write_violations(violations, result)
    if with_range and not result.interrupted:
        counts = with_progress(problem.feasible_counts, call.countdown.left())
        more["feasible_k"] = counts.to_dict() if call.as_json else str(counts)
    call.finish(result, **more)
