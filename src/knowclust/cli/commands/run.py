from importlib.util import find_spec
from pathlib import Path

import click

from knowclust.cli.invocation import PATH, Invocation, out_option, shared_options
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
            help = 'install the extra: `pip install ".[dask]"` in the checkout'
            raise Error("running on a cluster needs Dask", help=help)
        from knowclust.cli.on_dask import run

        run(call, file, scheduler, workers, {**paths, "truth": truth})
    from knowclust.outputs import label_files
    from knowclust.outputs.atomic import check_text_ending
    from knowclust.outputs.saved_model import features_to_save
    from knowclust.outputs.table_files import check_ending

    out = paths.pop("out")
    problem = call.load(file, out, paths.values())
    # Whatever would refuse an output does so before the search.
    if paths["table"]:
        label_files.table_file(paths["table"], problem.program.table.given)
    if paths["summary"]:
        check_ending(paths["summary"])
    if paths["save"]:
        features_to_save(problem.program)
    for path in filter(None, (paths["save"], paths["report"])):
        check_text_ending(path)
    if truth is not None:
        problem.program.table.column(truth)
    result = call.search(problem.solve)
    call.write_labels(out, result)
    writers = {
        "table": label_files.write_with_clusters,
        "summary": label_files.write_summary,
        "save": lambda path, result: result.save(path),
        "report": lambda path, result: result.write_report(path),
    }
    for kind, write in writers.items():
        if (target := paths[kind]) and (result or kind == "report"):
            write(target, result)
            call.written.append(target)
    measures = result.measures(truth) if result and truth else {}
    call.finish(result, **{name: round(value, 4) for name, value in measures.items()})
