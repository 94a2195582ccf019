from importlib.util import find_spec
from pathlib import Path

import click

from knowclust.cli.invocation import PATH, Invocation, check_labels_file, out_option, shared_options
from knowclust.grammar.errors import Error


@click.command("run")
@click.argument("file", type=PATH)
@out_option
@click.option("--table", type=PATH, help="Write the program's own table, with a `cluster` column.")
@click.option("--summary", type=PATH, help="Write a row for each cluster, with what the rules bound.")
@click.option("--report", type=PATH, help="Write a self-contained HTML page about the result.")
@click.option("--save", type=PATH, help="Write a model for `kc predict`.")
@click.option("--truth", metavar="COLUMN", help="Score the clustering against this label column.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
@click.option(
    "--workers", type=click.IntRange(1, 256), metavar="N", help="Run on N new Dask workers on this machine."
)
@shared_options
def command(
    call: Invocation,
    file: Path,
    truth: str | None,
    scheduler: str | None,
    workers: int | None,
    **paths: Path | None,
) -> None:
    """Find the best clustering that meets the rules.

    Tables are written as CSV, TSV, Parquet or xlsx, by the file's ending. On Dask, the data and --out are folders.
    """
    if scheduler is not None or workers is not None:
        if not all(map(find_spec, ("dask", "distributed", "pyarrow"))):
            raise Error(
                "running on a cluster needs Dask",
                help='install the extra: `pip install ".[dask]"` in the checkout',
            )
        from knowclust.cli.on_dask import run

        run(call, file, scheduler, workers, {**paths, "truth": truth})
    from knowclust.outputs import label_files
    from knowclust.outputs.table_files import check_ending

    writers = {
        "out": label_files.write_labels,
        "table": label_files.write_with_clusters,
        "summary": label_files.write_summary,
        "save": lambda path, result: result.save(path),
        "report": lambda path, result: result.write_report(path),
    }
    problem = call.load(file, paths.values())
    check_labels_file(paths["out"], problem)
    if paths["table"]:
        label_files.table_file(
            paths["table"], problem.program.table.given
        )  # Refuses what the format cannot hold.
    if paths["summary"]:
        check_ending(paths["summary"])
    if truth is not None:
        problem.program.table.column(truth)
    result = call.search(problem.solve)
    found = result.labels is not None
    written = {kind: path for kind in writers if (path := paths[kind]) and (found or kind == "report")}
    for kind, path in written.items():
        writers[kind](path, result)
    measures = result.measures(truth) if found and truth else {}
    call.finish(result, written.values(), **{name: round(value, 4) for name, value in measures.items()})
