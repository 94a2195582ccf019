"""What a call gives back. Its methods import `outputs` late, so that a call pays only for what it shows."""

from os import PathLike
from typing import Any

from knowclust.grammar.errors import Error
from knowclust.outcome import Outcome


class Result(Outcome):
    """A status, and labels that have passed the verifier if it is `optimal` or `feasible`."""

    def __str__(self) -> str:
        from knowclust.outputs.summary import as_text, summarise

        return as_text(summarise(self))

    def to_frame(self, library: str | None = None) -> Any:
        """Each row's id and `cluster`, in the kind of frame that came in, or that of "pandas", "polars" or "pyarrow"."""
        from knowclust.outputs.frames import labels_frame

        return labels_frame(self, library)

    def profile(self, library: str | None = None) -> Any:
        """A frame with a row for each cluster: each feature's mean or commonest value, beside the whole table's."""
        from knowclust.outputs.frames import as_frame
        from knowclust.outputs.profile import profile_columns

        return as_frame(profile_columns(self), self.program.table, library)

    def unmet(self, library: str | None = None) -> Any:
        """A frame with a row for each broken rule and each unmet wish, as `--violations` writes."""
        from knowclust.outputs.frames import as_frame
        from knowclust.outputs.unmet import unmet_columns

        return as_frame(unmet_columns(self), self.program.table, library)

    def measures(self, truth: Any = None) -> dict[str, float]:
        """The silhouette and, against a label column or an array of labels, NMI, adjusted Rand and pairwise F."""
        from knowclust.outputs.scores import of_result

        return of_result(self, truth)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model that `kc predict` and `kc.load_model` read."""
        from knowclust.outputs.saved_model import Model

        Model.of(self).save(path)

    def write_report(self, path: str | PathLike[str]) -> None:
        """Write one self-contained HTML page about this result."""
        from knowclust.outputs.atomic import write_text
        from knowclust.outputs.report.page import page

        write_text(path, page(self))

    def plot(self) -> Any:
        """The report's pictures, as a matplotlib figure."""
        from knowclust.outputs.report.figure import plot

        return plot(self)

    def _repr_html_(self) -> str:
        from knowclust.outputs.report.page import notebook_html

        return notebook_html(self)


class NoClustering(Error):
    """Raised by the estimator, which has no status to return. `result` has the conflict, if there is one."""

    def __init__(self, result: Result, message: str | None = None) -> None:
        message = message or str(result)
        super().__init__(message)
        self.args, self.result = (message,), result

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:  # Parallel searches send errors between processes.
        return NoClustering, (self.result, *self.args)

    def __str__(self) -> str:
        return self.args[0]
