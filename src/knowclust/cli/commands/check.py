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


@click.command("check")
@click.argument("file", type=PATH)
@out_option
@click.option(
    "--range", "with_range", is_flag=True, help="Also find the numbers of clusters that are feasible."
)
@shared_options
def command(call: Invocation, file: Path, out: Path | None, with_range: bool) -> None:
    """Decide whether the hard rules can be met: a witness, or the conflict."""
    problem = call.load(file, [out])
    check_labels_file(out, problem)
    result, more = call.search(problem.check), {}
    if out and result.labels is not None:
        from knowclust.outputs.label_files import write_labels

        write_labels(out, result)
    if with_range and not result.interrupted:
        with progress_bar() as progress:
            counts = problem.feasible_counts(call.countdown.left(), progress=progress)
        more["feasible_k"] = counts.to_dict() if call.as_json else str(counts)
    call.finish(result, [out] if result.labels is not None else [], **more)
