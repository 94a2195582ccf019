"""What a session knows, and how each change to the program carries the clustering along."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from knowclust.cli.repl.document import Document
from knowclust.compiler.program import Inputs, build
from knowclust.compiler.settings.dataset import Dataset
from knowclust.compiler.settings.outline import FEATURE_SETTINGS
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.labels import numbered_clusters
from knowclust.problem import Problem
from knowclust.result import Result
from knowclust.support.arrays import Ints, distinct

# How long the answer after each statement may take, unless the session has a time limit of its own.
QUICK_SECONDS = 10.0
MOST_ROWS_FOR_WAYS_OUT = 50_000  # Each takes a search, and that answer must be quick.
_KEPT_COMPILED = 2  # So many steps are undone at once; older ones are compiled again.
_NOT_ABOUT_ROWS = (
    "clusters",
    "optional",
    "pairs",
    "penalty",
    "minimize",
    "maximize",
    "weight",
    "previous",
    "scores",
)


@dataclass(frozen=True)
class Snapshot:
    document: Document
    problem: Problem
    # The clustering being worked on. It outlasts a rule that makes the program infeasible.
    labels: Ints | None = None
    result: Result | None = None  # Those labels, verified against this program.
    witness: Ints | None = None  # Before there is a clustering: the last proof that the rules can be met.
    is_infeasible: bool = False  # Known to be.


@dataclass(frozen=True)
class Uncompiled:
    """A saved session that does not compile: its table has moved, or this release asks about something in it."""

    document: Document
    labels_file: Path | None
    error: Error


@dataclass(frozen=True)
class PackedSnapshot:
    """An old snapshot in little memory. A compiled program takes some hundred bytes a row, and its labels one or two."""

    text: str
    data: Any
    dataset: Dataset
    labels: Any
    witness: Any
    has_result: bool
    is_infeasible: bool

    @classmethod
    def of(cls, state: Snapshot) -> "PackedSnapshot":
        program = state.problem.program
        known = _narrowed(state.labels), _narrowed(state.witness), state.result is not None
        return cls(state.document.text, program.inputs.data, program.dataset, *known, state.is_infeasible)

    def unpacked(self) -> Snapshot:
        document = Document(self.text)
        problem = _problem(Inputs(document.with_imports(), self.data), self.dataset)
        labels = (
            self.labels
            if self.labels is None or self.labels.dtype == object
            else self.labels.astype(np.int64)
        )
        # An imported file may have changed since, so what held then is verified again.
        result = (problem.verify(labels) or None) if self.has_result else None
        witness = None if self.witness is None else kept_labels(problem.verify(self.witness))
        return Snapshot(document, problem, labels, result, witness, self.is_infeasible)


@dataclass
class Session:
    """A change takes effect only once it has succeeded, so a mistake or Ctrl-C leaves the state as it was."""

    state: Snapshot = field(default_factory=lambda: Snapshot(Document(), Problem(build(Inputs([])))))
    earlier: list[Snapshot | PackedSnapshot] = field(default_factory=list)
    # The files loaded or saved here, each with its session's file. Saving that session again may replace them.
    own_files: dict[Path, Path] = field(default_factory=dict)
    uncompiled: Uncompiled | None = None  # Edits go to this until it compiles.
    threads: int | None = None

    def own(self, path: Path, *others: Path | None) -> None:
        self.own_files |= {file.resolve(): path.resolve() for file in (path, *others) if file is not None}

    def owns(self, path: Path, file: Path) -> bool:
        return self.own_files.get(file.resolve()) == path.resolve()

    def become(self, state: Snapshot) -> None:
        self.earlier.append(self.state)
        self.state = state
        if len(self.earlier) > _KEPT_COMPILED and isinstance(
            old := self.earlier[-_KEPT_COMPILED - 1], Snapshot
        ):
            self.earlier[-_KEPT_COMPILED - 1] = PackedSnapshot.of(old)

    def undo(self) -> None:
        if self.uncompiled is not None:
            self.uncompiled = None
            return
        if not self.earlier:
            raise Error("there is nothing to undo")
        last = self.earlier[-1]
        self.state = last if isinstance(last, Snapshot) else last.unpacked()
        self.earlier.pop()

    def compiled(self, document: Document, afresh: bool = False) -> Problem:
        """Unless `afresh`, the table is not read or prepared again where nothing that shapes it has changed."""
        statements, old = document.with_imports(), self.state.problem.program
        before, after = _row_settings(old.inputs.statements), _row_settings(statements)
        same_file = not afresh and "data" in after and before.get("data") == after["data"]
        same_rows = same_file and before == after and "outliers" not in after
        inputs = Inputs(statements, old.inputs.data if same_file else None, threads=self.threads)
        return _problem(inputs, old.dataset if same_rows else None)

    def change(self, document: Document, **limits: Any) -> Result | None:
        """Take the new program, and repair the clustering or else check the rules. None while there are no rows."""
        old, problem = self.state, self.compiled(document)
        if not problem.program.n:
            self.become(Snapshot(document, problem))
            return None
        limits = limits | {"time_limit": limits.get("time_limit") or QUICK_SECONDS}
        has_source = problem.program.source is not None
        same_rows = _same_rows(old.problem, problem) and _keeps_names(old, problem)
        if same_rows and old.labels is not None:
            result = problem.repair(_renumbered_if_needed(problem, old.labels), **limits)
            found = Snapshot(document, problem, kept_labels(result), result)
            state = Snapshot(document, problem, old.labels) if result.labels is None else found
        else:
            is_known = same_rows and old.witness is not None and not has_source
            still = problem.verify(old.witness) if is_known else None
            result = still or problem.check(**limits)
            state = Snapshot(document, problem, witness=kept_labels(result))
        self.become(replace(state, is_infeasible=result.status == "infeasible"))
        return result.without_ways_out() if problem.program.n > MOST_ROWS_FOR_WAYS_OUT else result

    def adopt(self, result: Result, document: Document | None = None) -> None:
        """Make a result's labels the clustering being worked on."""
        state = self.state if document is None else Snapshot(document, self.compiled(document))
        self.become(replace(state, labels=kept_labels(result), result=result))


def kept_labels(result: Result) -> Any:
    """The clusters of a source go by name, since their numbers do not say which are in use."""
    return result.labels if result.program.source is None else result.named_labels


def _keeps_names(old: Snapshot, problem: Problem) -> bool:
    """Whether the old clustering means something under the new program's source, or lack of one."""
    before, after = old.problem.program.source, problem.program.source
    if before is None or after is None or old.labels is None:
        return (before is None) == (after is None)
    return bool((after.find(sorted(set(old.labels.tolist()))) >= 0).any())


def _narrowed(labels: Any) -> Any:
    return (
        labels
        if labels is None or labels.dtype == object
        else labels.astype(np.min_scalar_type(-1 - int(labels.max())))
    )


def _problem(inputs: Inputs, dataset: Dataset | None) -> Problem:
    """Settings about features wait until there are some, since `features` may itself need `missing`."""
    waiting = [s for s in inputs.statements if isinstance(s, t.Setting) and s.name in FEATURE_SETTINGS]
    try:
        return Problem(build(inputs, dataset))
    except Error as error:
        if not any(error.diagnostics[0].span is setting.span for setting in waiting):
            raise
        program = build(
            replace(inputs, statements=[s for s in inputs.statements if s not in waiting]), dataset
        )
        if program.dataset.features is not None:
            raise
        return Problem(program)


def _renumbered_if_needed(problem: Problem, labels: Ints) -> Ints:
    """A dissolved cluster leaves a gap in the numbers, which must close once a rule speaks of them."""
    if labels.dtype == object or not numbered_clusters(problem.program.rules):
        return labels
    return np.where(labels < 0, labels, np.searchsorted(distinct(labels[labels >= 0]), labels))


def _row_settings(statements: Any) -> dict[str, str]:
    """The statements that decide which rows there are and where they lie."""
    settings = {
        s.span.text if s.name in ("empty", "adjacent") else s.name: s.span.text
        for s in statements
        if isinstance(s, t.Setting) and s.name not in _NOT_ABOUT_ROWS
    }
    words = " ".join(settings.values())
    lets = {f"let {s.name.text}": s.span.text for s in statements if isinstance(s, t.Let)}
    return settings | (lets if any(name.removeprefix("let ") in words for name in lets) else {})


def _same_rows(one: Problem, other: Problem) -> bool:
    first, second = one.program.table, other.program.table
    return first is second or (first.n == second.n and first.row_names() == second.row_names())
