from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from knowclust.cli.invocation import PATH, Invocation, out_option, shared_options, violations_option
from knowclust.grammar.errors import Error

if TYPE_CHECKING:
    from knowclust.compiler.program import Program
    from knowclust.result import Result


@click.command("run")
@click.argument("file", type=PATH)
@out_option
@click.option("--table", type=PATH, help="Write the program's own table, with a `cluster` column.")
@click.option("--summary", type=PATH, help="Write a row for each cluster, with what the rules bound.")
@violations_option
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
    out, violations = paths.pop("out"), paths.pop("violations")
    problem = call.load(file, out, [*paths.values(), violations])
    writers = {kind: _writer(kind, path, problem.program) for kind, path in paths.items() if path}
    if truth is not None:
        problem.program.table.column(truth)
    result = call.search(problem.solve)
    call.write_labels(out, result)
    for kind, path in paths.items():
        if path and (result or kind == "report"):
            writers[kind](result)
            call.written.append(path)
    call.write_violations(violations, result)
    measures = result.measures(truth) if result and truth else {}
    call.finish(result, **{name: round(value, 4) for name, value in measures.items()})


def _writer(kind: str, path: Path, program: Program) -> Callable[[Result], None]:
    """Whatever would refuse an output does so here, before the search."""
    from knowclust.outputs import atomic, label_files, saved_model, table_files

    if kind == "table":
        table = label_files.table_file(path, program.table.given)
        cells = label_files.cluster_cells
        return lambda result: table.with_column("cluster", cells(result.labels, result.names)).write()
    if kind == "summary":
        table_files.check_ending(path)
        return partial(label_files.write_summary, path)
    atomic.check_text_ending(path)
    if kind == "save":
        saved_model.features_to_save(program)
        return lambda result: result.save(path)
    return lambda result: result.write_report(path)
