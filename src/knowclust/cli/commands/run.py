from pathlib import Path

import click

from knowclust.cli.shared import PATH, Call, out_option, shared_options


@click.command("run")
@click.argument("file", type=PATH)
@out_option
@click.option("--table", type=PATH, help="Write the program's own table, with a `cluster` column.")
@click.option("--summary", type=PATH, help="Write a row for each cluster, with what the rules bound.")
@click.option("--report", type=PATH, help="Write a self-contained HTML page about the result.")
@click.option("--save", type=PATH, help="Write a model for `kc predict`.")
@click.option("--truth", metavar="COLUMN", help="Score the clustering against this label column.")
@shared_options
def command(call: Call, file: Path, truth: str | None, **paths: Path | None) -> None:
    """Find the best clustering that meets the rules.

    Tables are written as CSV, TSV, Parquet or xlsx, by the file's ending.
    """
    from knowclust import files

    writers = {
        "out": files.write_labels,
        "table": files.write_with_clusters,
        "summary": files.write_summary,
        "save": lambda path, result: result.save(path),
        "report": lambda path, result: result.write_report(path),
    }
    problem = call.load(file, paths.values())
    if truth is not None:
        problem.program.table.column(truth)
    result = call.search(problem.solve)
    found = result.labels is not None
    written = {kind: path for kind in writers if (path := paths[kind]) and (found or kind == "report")}
    for kind, path in written.items():
        writers[kind](path, result)
    measures = result.measures(truth) if found and truth else {}
    call.finish(result, written.values(), **{name: round(value, 4) for name, value in measures.items()})
