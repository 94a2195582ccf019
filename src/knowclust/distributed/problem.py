"""A program over a Dask frame, and its results."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from knowclust.backends.contract import Budget, Status
from knowclust.backends.plan import known_backend
from knowclust.compiler.program import Inputs, Program, build
from knowclust.distributed.binding import refusal, span_of
from knowclust.distributed.cluster import Runner, shared, task
from knowclust.distributed.compiled import MOST_CLUSTERS, Compiled, compile_on
from knowclust.distributed.folders import write_labels
from knowclust.distributed.proofs import conflict_of, refute_at_once, refute_links
from knowclust.distributed.search import Search
from knowclust.distributed.verify import WholeClustering, verify
from knowclust.grammar.errors import Diagnostic, Error
from knowclust.labels import UNCLUSTERED
from knowclust.limits import Progress, budgeted
from knowclust.problem import Problem
from knowclust.result import Complexity, Result
from knowclust.summary import counted

GATHERED_ROWS = (
    500_000  # With no cluster running, a frame of up to so many rows is solved as any other table.
)
_BACKEND = "kmeans"
_GATHER_IT = "give `data=frame.compute()`, if the rows fit in one process"


def over_frame(inputs: Inputs) -> Problem | DaskProblem:
    if not hasattr(inputs.data, "columns"):  # A Dask array.
        return Problem(build(inputs))
    runner = Runner()
    if runner.client is None and runner.result(inputs.data.shape[0]) <= GATHERED_ROWS:
        return Problem(build(inputs))
    return DaskProblem(compile_on(runner, inputs))


def _needs_one_process(what: str) -> NoReturn:
    raise _NotDistributed(
        f"`{what}` needs all the rows in one process, and these are distributed", help=_GATHER_IT
    )


class _NotDistributed(Error, AttributeError):
    """Also an AttributeError, so that `hasattr` and a notebook's probing work."""


@dataclass(frozen=True, eq=False)
class _Outward(Program):
    """The program as results tell of it: its table is the anchors, but it counts every row."""

    rows: int = 0

    @property
    def n(self) -> int:
        return self.rows


class DaskProblem:
    """Made by `compile` and `load` from a Dask frame. It has `solve` and `verify`, which work as a `Problem`'s do."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled = compiled
        given = {part.name: getattr(compiled.program, part.name) for part in fields(Program)}
        self.program = _Outward(**given, rows=compiled.n)

    def __repr__(self) -> str:
        return f"DaskProblem(rows={self.compiled.n}, partitions={len(self.compiled.partitions)})"

    def __getattr__(self, name: str) -> Any:
        if name == "form" or (hasattr(Problem, name) and not name.startswith("_")):
            _needs_one_process(name)
        raise AttributeError(name)

    @property
    def warnings(self) -> list[Diagnostic]:
        return list(self.program.warnings)

    def solve(
        self,
        backend: str = "auto",
        seed: int = 0,
        effort: float = 1,
        time_limit: float | None = None,
        *,
        threads: int | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> DaskResult:
        """`threads` are this process's. A time limit stops the search; labelling and verifying come after it."""
        if known_backend(backend) not in ("auto", _BACKEND):
            raise Error(f"the backend `{backend}` cannot be distributed", help=f"use `auto` or `{_BACKEND}`")
        if options:
            raise Error(f"the backend `{backend}` has no option `{next(iter(options))}`")
        if len(self.compiled.links.counts) > 1:
            count, help = self.program.clusters, "give one number, as in `clusters 100`"
            if count is None:
                raise Error("choosing the number of clusters cannot be distributed", help=help)
            raise refusal(span_of(self.program, count.origin), "it leaves the number of clusters open", help)
        with budgeted(seed, effort, time_limit, threads, progress) as budget:
            return self._solve(budget)

    def _solve(self, budget: Budget) -> DaskResult:
        compiled, runner, start = self.compiled, Runner(self.compiled.runner), time.perf_counter()

        def result(status: Status, **more: Any) -> DaskResult:
            return self._result(status, _BACKEND, start, interrupted=budget.stop.is_set(), **more)

        refutation = refute_at_once(compiled, budget)
        labels = None if refutation else Search(runner, compiled, compiled.links.k, budget).labels()
        if labels is None:
            if refutation := refutation or refute_links(compiled, budget):
                return result("infeasible", explain=partial(conflict_of, compiled, refutation))
            cause = (
                "time ran out before any blocks of rows"
                if budget.expired()
                else "no blocks of rows that were tried"
            )
            return result("unknown", note=f"{cause} met every rule, which does not show that the rows cannot")
        budget.progress("verifying", None)
        verdict = verify(runner, compiled, labels, compiled.links.k)
        if verdict.violations:
            broken = self.program.statements[verdict.violations[0].origin]
            return result(
                "unknown", note=f"the blocks' clustering breaks `{broken.text}`, and the verifier refused it"
            )
        return result("feasible", verdict=verdict, parts=labels)

    def verify(self, labels: Any) -> DaskResult:
        """List what any tool's clustering breaks. The labels are whole numbers, in an array or a Dask collection."""
        compiled, runner, start = self.compiled, Runner(self.compiled.runner), time.perf_counter()
        given = _by_partition(labels, compiled)
        numbers = runner.result(task(_numbers_in, [task(_numbers_in, [part]) for part in given]))
        if not len(numbers):
            raise Error("no row is in a cluster")
        is_numbered = any(rule.cluster_numbers is not None for rule in self.program.rules)
        if is_numbered and numbers[-1] != len(numbers) - 1:
            raise Error("the rules speak of clusters by number, so the labels must use every number from 0")
        known = shared(numbers)
        verdict = verify(runner, compiled, [task(_ranks, part, known) for part in given], len(numbers))
        if verdict.violations:
            return self._result("infeasible", "verifier", start, verdict=verdict, numbers=numbers)
        return self._result("feasible", "verifier", start, verdict=verdict, numbers=numbers, parts=given)

    def _result(
        self, status: Status, backend: str, start: float, parts: list[Delayed] | None = None, **more: Any
    ) -> DaskResult:
        compiled, labels = self.compiled, None
        if parts is not None:
            pairs = zip(parts, compiled.partitions, strict=True)
            chunks = [
                da.from_delayed(task(np.asarray, part, "int64"), (p.length,), np.int64) for part, p in pairs
            ]
            labels = da.concatenate(chunks)
        details = {"method": f"on Dask, {counted(len(compiled.partitions), 'partition')}"}
        if compiled.n < compiled.length and "verdict" in more:
            more["note"] = (
                f"{counted(compiled.length - compiled.n, 'row')} dropped for empty cells (cluster -1)"
            )
        seconds = time.perf_counter() - start
        return DaskResult(
            status,
            self.program,
            backend,
            seconds,
            labels,
            details=details,
            compiled=compiled,
            parts=parts,
            **more,
        )


def _by_partition(labels: Any, compiled: Compiled) -> list[Delayed]:
    if hasattr(labels, "to_dask_array"):
        labels = labels.to_dask_array(lengths=True)
    labels = labels if isinstance(labels, da.Array) else np.asarray(labels)
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise Error("the labels of distributed rows must be whole numbers, one for each row")
    if isinstance(labels, da.Array) and np.isnan(labels.shape[0]):
        labels = labels.copy().compute_chunk_sizes()
    if len(labels) != compiled.length:
        raise Error(f"there are {len(labels)} labels for {compiled.length} rows")
    if isinstance(labels, np.ndarray):
        return [shared(labels[p.first : p.first + p.length].copy()) for p in compiled.partitions]
    return list(labels.rechunk((tuple(p.length for p in compiled.partitions),)).to_delayed())


def _numbers_in(parts: list[np.ndarray]) -> np.ndarray:
    numbers = np.unique(np.concatenate(parts)).astype(np.int64)
    if len(numbers := numbers[numbers >= 0]) > MOST_CLUSTERS:
        raise Error(
            f"distributed rows can be verified in at most {MOST_CLUSTERS:,} clusters", help=_GATHER_IT
        )
    return numbers


def _ranks(labels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.where(labels < 0, UNCLUSTERED, np.searchsorted(numbers, labels))


@dataclass(frozen=True, eq=False, repr=False)
class DaskResult(Result):
    """`labels` is a lazy Dask array, which the cluster holds. `numpy.asarray` gathers it."""

    compiled: Compiled = field(kw_only=True)
    parts: list[Delayed] | None = None  # The labels of each partition.

    def write_labels(self, folder: str | os.PathLike[str], format: str = "parquet") -> None:
        """Each row's id and cluster, in a file for each partition. The folder appears whole or not at all."""
        if self.parts is None:
            raise Error(f"there are no labels to write: the status is {self.status}")
        write_labels(Path(folder), format, self.compiled, self.parts)

    @cached_property
    def centres(self) -> Any:
        clustering = self.verdict and self.verdict.clustering
        return clustering.measures.scatter.means if isinstance(clustering, WholeClustering) else None

    @cached_property
    def complexity(self) -> Complexity:
        found = Complexity("unclassified")
        found.family = "not worked out for distributed rows"
        found.reason = "The class is not worked out for distributed rows."
        found.hard_statements, found.easy_k = [], None
        return found

    def to_dict(self) -> dict[str, Any]:
        dropped = self.compiled.length - self.compiled.n
        return super().to_dict() | ({"dropped": dropped} if dropped else {})

    def measures(self, truth: Any = None) -> NoReturn:
        _needs_one_process("measures")

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        _needs_one_process("save")

    def write_report(self, path: str | os.PathLike[str]) -> NoReturn:
        _needs_one_process("write_report")

    def plot(self) -> NoReturn:
        _needs_one_process("plot")

    def _repr_html_(self) -> None:  # type: ignore[override]
        """A notebook then shows the plain form."""
