"""`kc run` on a Dask cluster."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from knowclust.cli.invocation import Invocation, check_outputs
from knowclust.compiler.settings.dataset import file_options
from knowclust.compiler.settings.outline import Outline, path_of, read_source, with_imports
from knowclust.distributed.cluster import connected
from knowclust.distributed.folders import FORMATS, check_folder
from knowclust.distributed.problem import DaskResult
from knowclust.distributed.sources import Folder
from knowclust.grammar.errors import Error
from knowclust.outputs.label_files import write_summary
from knowclust.outputs.table_files import check_ending


def run(
    call: Invocation, file: Path, scheduler: str | None, workers: int | None, asked: Mapping[str, Any]
) -> NoReturn:
    """`asked` has the command's other options, by name."""
    if scheduler is not None and workers is not None:
        raise Error("give --scheduler to use a cluster or --workers to start one, not both")
    for name, value in asked.items():
        if value is not None and name not in ("out", "summary"):
            message = f"--{name} needs all the rows in one process"
            raise Error(message, help="on Dask, use --out and --summary")
    setting = Outline.of(with_imports(read_source(file))).settings.get("data")
    if call.data is None and (setting is None or setting.name != "data"):
        raise Error("there is no data to distribute", help='add `data "FOLDER"`, or give --data')
    with Error.pointing_at(None if call.data or not setting else setting.span):
        data = call.data or path_of(setting)  # type: ignore[arg-type]
        folder = Folder.of(data, **file_options(setting, data))
    out, summary = asked["out"], asked["summary"]
    for path in filter(None, (out, summary)):
        if path.resolve().is_relative_to(data.resolve()):
            raise Error(f"cannot write {path}: it would become part of the data")
    if summary is not None:
        check_ending(summary)
    if out is not None:
        check_folder(out)
        check_outputs([summary], [out])
    with connected(scheduler, workers):
        problem = call.load(file, others=[summary], frame=folder)
        result = call.search(problem.solve)
        assert isinstance(result, DaskResult)
        if result.labels is not None and out is not None:
            result.write_labels(out, FORMATS.get(out.suffix.lower(), folder.format))
    if result.labels is not None and summary is not None:
        write_summary(summary, result)
    call.written += filter(None, (out, summary) if result else ())
    call.finish(result)
