"""A program over a Dask frame, and its results."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.conflict import Conflict, explain
from knowclust.compiler.bound.objective import StatedObjective
from knowclust.compiler.complexity import classify
from knowclust.compiler.model.term import DERIVED, counted
from knowclust.compiler.program import Inputs, Program, build
from knowclust.compiler.tables.alignment import counts_rows, index_of
from knowclust.compiler.verify import Verdict
from knowclust.distributed.accepted import MOST_CLUSTERS, refusal, span_of
from knowclust.distributed.cluster import Runner, shared, task
from knowclust.distributed.compiled import Compiled, compile_on, link_rules
from knowclust.distributed.folders import write_labels
from knowclust.distributed.multilevel import DistributedSearch
from knowclust.distributed.proofs import as_cited, refute_at_once, refute_links
from knowclust.distributed.sources import Folder
from knowclust.distributed.verify import MergedMeasurements, verify
from knowclust.grammar.errors import Error
from knowclust.labels import UNCLUSTERED
from knowclust.outcome import ComplexityClass
from knowclust.problem import Problem
from knowclust.result import Result
from knowclust.solver import Solvable
from knowclust.support.budget import Budget

GATHERED_ROWS = 500_000  # With no cluster running, a frame of no more is solved as any other table.
_BACKEND = "kmeans"
_GATHER_IT = "give `data=frame.compute()`, if the rows fit in one process"


def over_frame(inputs: Inputs) -> Problem | DaskProblem:
    if isinstance(inputs.data, Folder):
        return DaskProblem(compile_on(Runner(), inputs))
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
class _FullSizeProgram(Program):
    """A program whose table is the replicated rows, but which counts more rows than those."""

    rows: int = 0

    @classmethod
    def of(cls, program: Program, rows: int) -> _FullSizeProgram:
        return cls(**{part.name: getattr(program, part.name) for part in fields(Program)}, rows=rows)

    @property
    def n(self) -> int:
        return self.rows


class DaskProblem(Solvable):
    """Made by `compile` and `load` from a Dask frame. It has `solve` and `verify`, which work as a `Problem`'s do.

    `threads` are this process's. A time limit stops the search; labelling and verifying come after it.
    """

    def __init__(self, compiled: Compiled) -> None:
        self.compiled, self.program = compiled, _FullSizeProgram.of(compiled.program, compiled.n)

    def __repr__(self) -> str:
        return f"DaskProblem(rows={self.compiled.n}, partitions={len(self.compiled.partitions)})"

    def __getattr__(self, name: str) -> Any:
        if hasattr(Problem, name) and not name.startswith("_"):
            _needs_one_process(name)
        raise AttributeError(name)

    def _solve(self, backend: str, budget: Budget) -> Answer:
        compiled = self.compiled
        if backend not in ("auto", _BACKEND):
            raise Error(f"the backend `{backend}` cannot be distributed", help=f"use `auto` or `{_BACKEND}`")
        self._need_one_k()
        refutation = refute_at_once(compiled, budget)
        if not refutation and (parts := DistributedSearch(compiled, budget).labels()):
            return Answer("feasible", _BACKEND, _as_array(parts, compiled))
        if refutation := refutation or refute_links(compiled, budget):
            if compiled.links_have_every_k:
                return Answer("infeasible", _BACKEND, refutation=refutation)
            k = compiled.links.k
            note = f"no {k:,} clusters meet the rules; add `clusters {k}` to see why"
            return Answer("unknown", _BACKEND, note=note)
        is_late = budget.expired()
        tried = "time ran out before any merged rows" if is_late else "no merged rows that were tried"
        note = f"{tried} met every rule, which does not show that the rows cannot"
        return Answer("unknown", _BACKEND, note=note)

    def _need_one_k(self) -> None:
        counts, line = self.compiled.links.counts, self.program.clusters
        if len(counts) > 1:
            why = "it leaves the number of clusters open"
        elif counts[0] > MOST_CLUSTERS if len(counts) else not self.compiled.links_have_every_k:
            why = f"it allows no number of clusters up to {MOST_CLUSTERS:,}"
        else:
            return
        span = None if line is None else span_of(self.program, line.origin)
        raise refusal(span, why, f"give one number up to {MOST_CLUSTERS:,}, as in `clusters 100`")

    def _verified(self, answer: Answer, keep_numbers: bool, threads: int | None) -> tuple[Any, Verdict]:
        parts = _by_partition(answer.labels, self.compiled)
        return answer.labels, verify(self.compiled, parts, self.compiled.links.k)

    def _conflict(self, refutation: Refutation, budget: Budget, with_ways_out: bool) -> Conflict:
        """The replicated rows are all the rows that links speak of, so only a conflict among links can be shrunk."""
        program, links = self.compiled.program, self.compiled.links
        if refutation.statements is not None and not refutation.statements <= {DERIVED, *links.origins()}:
            return as_cited(refutation)
        linking = replace(
            _FullSizeProgram.of(program, links.n), rules=link_rules(program), objective=StatedObjective()
        )
        return explain(linking, refutation, budget, with_ways_out=False)

    def answered(
        self, find: Callable[[Budget], Answer], budget: Budget, keep_numbers: bool = False
    ) -> DaskResult:
        return self._result(**vars(super().answered(find, budget, keep_numbers)))

    def verify(self, labels: Any) -> DaskResult:
        """List what any tool's clustering breaks. The labels are whole numbers, in an array or a Dask collection."""
        compiled, start = self.compiled, time.perf_counter()
        given = _by_partition(labels, compiled)
        each = [task(_numbers_in, [part]) for part in given]
        numbers = Runner(compiled.runner).result(task(_numbers_in, each))
        if not len(numbers):
            raise Error("no row is in a cluster")
        if self._numbered_statements() and numbers[-1] != len(numbers) - 1:
            raise Error("the rules speak of clusters by number, so the labels must use every number from 0")
        if (source := self.program.source) is not None and not np.array_equal(
            numbers, np.arange(len(source))
        ):
            raise Error(
                f"the labels number the centres in their file's order, and must use 0 to {len(source) - 1}"
            )
        known = shared(numbers)
        verdict = verify(compiled, [task(_ranks, part, known) for part in given], len(numbers))
        return self._result(
            status="infeasible" if verdict.violations else "feasible",
            program=self.program,
            backend="verifier",
            seconds=time.perf_counter() - start,
            labels=None if verdict.violations else _as_array(given, compiled),
            verdict=verdict,
            numbers=numbers,
            names=None if source is None else source.table.row_names(),
        )

    def _result(self, **found: Any) -> DaskResult:
        compiled = self.compiled
        found["details"] = {"method": f"on Dask, {counted(len(compiled.partitions), 'partition')}"}
        if (dropped := compiled.length - compiled.n) and found["verdict"] is not None:
            found["note"] = f"{counted(dropped, 'row')} dropped for empty cells (cluster -1)"
        return DaskResult(**found, compiled=compiled)


def _as_array(parts: list[Delayed], compiled: Compiled) -> Any:
    pairs = zip(parts, compiled.partitions, strict=True)
    return da.concatenate(
        [da.from_delayed(task(np.asarray, part, "int64"), (p.length,), np.int64) for part, p in pairs]
    )


def _by_partition(labels: Any, compiled: Compiled) -> list[Delayed]:
    if (index := index_of(labels)) is not None and not counts_rows(index):
        message = "labels cannot be matched to distributed rows by their index"
        raise Error(message, help="put them in the rows' order, and give `labels.to_numpy()`")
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

    def write_labels(self, folder: str | os.PathLike[str], format: str = "parquet") -> None:
        """Each row's id and cluster, in a file for each partition. The folder appears whole or not at all."""
        if self.labels is None:
            raise Error(f"there are no labels to write: the status is {self.status}")
        write_labels(
            Path(folder), format, self.compiled, _by_partition(self.labels, self.compiled), self.names
        )

    @cached_property
    def centres(self) -> Any:
        if self.program.source is not None:
            return super().centres
        clustering = self.verdict and self.verdict.clustering
        return clustering.measures.scatter.means if isinstance(clustering, MergedMeasurements) else None

    @cached_property
    def complexity(self) -> ComplexityClass:
        program = self.compiled.program
        only_links = len(link_rules(program)) == sum(rule.weight is None for rule in program.rules)
        if only_links and self.compiled.links_have_every_k:
            return ComplexityClass.of(classify(self.compiled.links), program)
        found = ComplexityClass("unclassified")
        found.family = "not worked out for distributed rows"
        found.reason = (
            "For distributed rows, the class is worked out only for rules on pairs and a `clusters` line."
        )
        found.hard_statements, found.easy_k = [], None
        return found

    def to_dict(self) -> dict[str, Any]:
        dropped = self.compiled.length - self.compiled.n
        return super().to_dict() | ({"dropped": dropped} if dropped else {})

    def to_frame(self, library: str | None = None) -> NoReturn:
        _needs_one_process("to_frame")

    def profile(self, library: str | None = None) -> NoReturn:
        _needs_one_process("profile")

    def unmet(self, library: str | None = None) -> NoReturn:
        _needs_one_process("unmet")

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
