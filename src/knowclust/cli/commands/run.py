from pathlib import Path

import click

from knowclust.cli.shared import PATH, Call, out_option, shared_options


@click.command("run")
@click.argument("file", type=PATH)
@out_option
@click.option("--report", type=PATH, help="Write a self-contained HTML page about the result.")
@click.option("--save", type=PATH, help="Write a model for `kc predict`.")
@click.option("--truth", metavar="COLUMN", help="Score the clustering against this label column.")
@shared_options
def command(
    call: Call, file: Path, out: Path | None, report: Path | None, save: Path | None, truth: str | None
) -> None:
    """Find the best clustering that meets the rules."""
    problem = call.load(file, [out, report, save])
    if truth is not None:
        problem.program.table.column(truth)
    result = call.search(problem.solve)
    found, measures = result.labels is not None, {}
    if found and out:
        from knowclust.files import write_labels

        write_labels(out, result)
    if found and save:
        result.save(save)
    if found and truth:
        measures = {name: round(value, 4) for name, value in result.measures(truth).items()}
    if report:
        from knowclust.report.page import write_report

        write_report(report, result)
    call.finish(result, [out, report, save] if found else [report], **measures)
