"""What a call found, as plain records. `outputs` reads them, and `Result` adds the methods that call on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from knowclust.backends.answer import Status
from knowclust.compiler.model.site_metric import Coordinates
from knowclust.compiler.program import Program
from knowclust.compiler.supervision import learned_from
from knowclust.compiler.tables.dimensions import DATE, NUMBER, Dimension
from knowclust.compiler.verify import StatementViolation, Verdict, of_placed_rows
from knowclust.grammar.errors import Diagnostic
from knowclust.support.arrays import Ints, no_ints

if TYPE_CHECKING:
    from knowclust.backends.conflict import Conflict
    from knowclust.compiler import complexity
    from knowclust.compiler.learning.learner import Learned
    from knowclust.compiler.verify.summary import SummaryColumn

MAX_ROWS_LISTED = 1000
MAX_SUSPECTS = 10_000
_MOST_WARNINGS_SHOWN = 10


def abridged(warnings: Sequence[Diagnostic]) -> list[Diagnostic]:
    """The first few, and how many more there are."""
    more = len(warnings[_MOST_WARNINGS_SHOWN:])
    rest = [Diagnostic(f"and {more:,} more", help="`--json` and `problem.warnings` list them all")]
    return [*warnings[:_MOST_WARNINGS_SHOWN], *(rest if more else [])]


class ComplexityClass(str):
    """The class of deciding feasibility: "P", "NP-complete" or "unclassified", with its `reason`."""

    reason: str
    family: str
    hard_statements: list[CitedStatement]  # Those that make it hard.
    easy_k: int | None  # The least k that would make it easy.

    @classmethod
    def of(cls, found: complexity.Complexity, program: Program) -> ComplexityClass:
        made = cls(found.name)
        made.reason, made.family, made.easy_k = found.reason, found.family, found.easy_k
        made.hard_statements = [CitedStatement.of(program, at) for at in found.hard_statements if at >= 0]
        return made

    @property
    def name(self) -> str:
        return str(self)

    def to_dict(self) -> dict[str, Any]:
        return {"class": self.name, "reason": self.reason}


@dataclass(frozen=True)
class CitedStatement:
    """A statement of the program, with the ids of the rows that matter here."""

    file: str
    line: int
    text: str
    rows: list[str]

    @staticmethod
    def of(program: Program, origin: int, rows: Any = ()) -> CitedStatement:
        statement = program.statements[origin]
        listed = np.array(list(dict.fromkeys(np.asarray(rows)[:MAX_ROWS_LISTED].tolist())), np.int64)
        return CitedStatement(statement.file, statement.line, statement.text, program.table.row_names(listed))


@dataclass(frozen=True)
class Violation(CitedStatement):
    """A statement that does not hold. `message`, `rows` and `clusters` tell of the first place where it fails."""

    message: str
    clusters: list[int | str]  # By name, where they have names.
    places: int  # How many of its links or loop iterations fail.
    miss: float

    @staticmethod
    def described(program: Program, found: StatementViolation, shown: Sequence[int | str]) -> Violation:
        """`shown` has the name or number of each of the verdict's clusters."""
        clusters = [shown[at] for at in found.clusters[:MAX_ROWS_LISTED].tolist()]
        message = f"in cluster {clusters[0]}, {found.words}" if clusters and found.words else found.words
        statement = CitedStatement.of(program, found.origin, found.rows)
        return Violation(
            **vars(statement), message=message, clusters=clusters, places=found.places, miss=found.amount
        )


@dataclass(frozen=True, eq=False)
class NearMiss:
    """The closest attempt of a search that found no clustering. Its labels break hard rules."""

    labels: Ints
    violations: list[Violation]


@dataclass(frozen=True)
class Suspect(CitedStatement):
    """A labelled row, or the two rows of a link, that the rest of the evidence contradicts."""

    kind: str  # "label", "must-link" or "cannot-link"
    positions: list[int]  # Of `rows`, in the table.
    doubt: float  # An estimate of the probability that it is wrong.

    @staticmethod
    def all_of(program: Program, learned: Learned) -> list[Suspect]:
        labels, links, suspects = learned.evidence.labels, learned.evidence.links, []
        origins = np.r_[labels.origin, links.origin]
        for at in learned.doubted[:MAX_SUSPECTS].tolist():
            if (link := at - len(labels)) < 0:
                kind, rows = "label", labels.row[[at]]
            else:
                kind, rows = (
                    "must-link" if links.same[link] else "cannot-link",
                    np.r_[links.a[link], links.b[link]],
                )
            cited, positions = (
                CitedStatement.of(program, origins[at], rows),
                program.table.given_rows(rows).tolist(),
            )
            suspects.append(
                Suspect(**vars(cited), kind=kind, positions=positions, doubt=float(learned.doubts[at]))
            )
        return suspects


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """A status, and labels that have passed the verifier if it is `optimal` or `feasible`."""

    status: Status
    program: Program
    backend: str
    seconds: float
    # In the table's order; -1 for a row that was dropped or left out, or is noise.
    labels: Ints | None = None
    verdict: Verdict | None = None  # What the verifier measured.
    bound: float | None = None  # Proved: no clustering has a better objective.
    note: str = ""
    interrupted: bool = False
    details: Mapping[str, Any] = field(default_factory=dict)
    # For each of the verdict's clusters, its number in `labels`, if that differs.
    numbers: Ints | None = None
    moved_rows: Ints | None = None  # After a repair, or since `previous`: positions in the table.
    explain: Callable[..., Conflict] | None = None
    other_violations: tuple[Violation, ...] = ()
    names: list[str] | None = None  # By label, where the clusters have names.
    attempt: Outcome | None = None  # After `unknown`: the verdict on the closest attempt.

    def __bool__(self) -> bool:
        """Whether there are labels that meet the hard rules."""
        return self.labels is not None

    @property
    def warnings(self) -> list[Diagnostic]:
        return list(self.program.warnings)

    @property
    def clusters(self) -> int | None:
        if self.verdict is None:
            return None
        return self.verdict.clustering.k - int(np.count_nonzero(self.details.get("noise", no_ints())))

    @property
    def cluster_numbers(self) -> Ints:
        """The number in `labels` of each of the verdict's clusters, noise apart."""
        k = self.clusters or 0
        return np.arange(k) if self.numbers is None else self.numbers[:k]

    @property
    def shown_clusters(self) -> list[Any]:
        """What people call those clusters: their names, or else their numbers."""
        return self._shown(self.cluster_numbers)

    @property
    def all_shown_clusters(self) -> list[Any]:
        """Likewise, with the clusters that the verdict makes of noise."""
        assert self.verdict is not None
        return self._shown(np.arange(self.verdict.clustering.k) if self.numbers is None else self.numbers)

    @property
    def has_all_rows(self) -> bool:
        """Whether the table and the verdict's labels are in this process, as they are not on Dask."""
        return self.program.table.n == self.program.n

    @cached_property
    def row_clusters(self) -> Ints:
        """For each row that was not dropped, its place in `shown_clusters`, or -1."""
        assert self.verdict is not None and self.clusters is not None
        labels = self.verdict.clustering.labels
        return (
            labels
            if self.clusters == self.verdict.clustering.k
            else np.where(labels < self.clusters, labels, -1)
        )

    @property
    def near_miss(self) -> NearMiss | None:
        return (
            None
            if self.attempt is None
            else NearMiss(self.attempt.details["labels"], self.attempt.violations)
        )

    def _shown(self, numbers: Ints) -> list[Any]:
        names = self.names or ()
        return [names[number] if number < len(names) else number for number in numbers.tolist()]

    @property
    def named_labels(self) -> np.ndarray | None:
        """Each row's cluster as files show it: by name where clusters have names, with "-1" for none."""
        if self.labels is None or self.names is None:
            return self.labels
        return np.array([*self.names, "-1"], object)[self.labels]

    @property
    def unassigned(self) -> int | None:
        """How many rows are left out, if any is optional."""
        if self.verdict is None or self.program.optional is None:
            return None
        return self.program.n - int(self.verdict.clustering.sizes.sum())

    @property
    def sse(self) -> float | None:
        return None if self.verdict is None else self.verdict.sse

    @property
    def objective(self) -> float | None:
        return None if self.verdict is None else self.verdict.objective

    @property
    def objectives(self) -> list[float]:
        """The value of each objective in turn. The default one is listed where it follows others and has something to measure."""
        if self.verdict is None:
            return []
        goals = self.program.objective.goals
        is_idle = len(goals) > 1 and goals[-1].is_just("sse") and self.sse is None and self.penalty is None
        return self.verdict.objectives[: len(self.verdict.objectives) - is_idle]

    @property
    def changed_rows(self) -> tuple[int, int]:
        """How many rows are new since the earlier clustering, and how many of its own are retired."""
        if "retired" in self.details or (previous := self.program.objective.previous) is None:
            return self.details.get("new", 0), self.details.get("retired", 0)
        return int(np.count_nonzero(previous.of_row < 0)), previous.retired

    @property
    def penalty(self) -> float | None:
        """What one unit of soft violation costs, if any rule is soft."""
        has_soft = any(rule.weight is not None for rule in self.program.rules)
        return self.program.objective.penalty if has_soft else None

    @property
    def scores(self) -> dict[int, float]:
        """Where k was chosen: the silhouette at each k tried."""
        return dict(self.details.get("scores", {}))

    @property
    def linkage(self) -> np.ndarray | None:
        """From a hierarchical backend: a SciPy linkage matrix."""
        return self.details.get("linkage")

    @property
    def moved(self) -> int | None:
        return None if self.moved_rows is None else len(self.moved_rows)

    @cached_property
    def centres(self) -> Any:
        """The clusters' means, or under `clusters at` their sites, in the space that the objective is measured in."""
        from knowclust.compiler.verify.sse import cluster_means

        objective = self.program.objective
        if self.verdict is None or objective.metric is None:
            return None
        if (sites := objective.sites) is not None:
            lengths, used = sites.shaped or sites.metric, self.verdict.clustering.source_rows
            return lengths.positions[used] if isinstance(lengths, Coordinates) else None
        means = cluster_means(
            *of_placed_rows(objective.metric.points, objective.weights, self.verdict.clustering)
        )
        return means[: self.clusters]

    @cached_property
    def suspects(self) -> list[Suspect]:
        """The labels and links that the rest of the evidence contradicts, worst first."""
        program, learned = self.program, self.program.learned
        metric = program.dataset.objective_metric if program.inputs.extent.is_whole else None
        if learned is None and metric is not None:
            learned = learned_from(metric, program.rules, program.clusters, program.inputs.threads)
        return [] if learned is None else Suspect.all_of(program, learned)

    @cached_property
    def complexity(self) -> ComplexityClass:
        from knowclust.compiler.complexity import classify

        return ComplexityClass.of(classify(self.program.model), self.program)

    @cached_property
    def violations(self) -> list[Violation]:
        """The hard rules that labels given to `verify` break."""
        return [*self.other_violations, *self._described(self.verdict.violations if self.verdict else [])]

    @property
    def violations_outside_rules(self) -> list[Violation]:
        """Those that no hard rule's own check shows: of the `clusters` line, or a numbered cluster that is missing."""
        if self.verdict is None or not self.verdict.violations:
            return list(self.other_violations)
        is_hard = np.zeros(len(self.program.statements), np.bool_)
        for rule in self.program.rules:
            is_hard[rule.origin] |= rule.weight is None
        outside = [found for found in self.verdict.violations if not is_hard[found.origin]]
        return [*self.other_violations, *self._described(outside)]

    @cached_property
    def soft_violations(self) -> list[Violation]:
        return self._described(self.verdict.soft if self.verdict else [])

    def _described(self, failures: list[StatementViolation]) -> list[Violation]:
        if self.verdict is None or not failures:
            return []
        shown = self.all_shown_clusters
        return [Violation.described(self.program, found, shown) for found in failures]

    @cached_property
    def quantities(self) -> list[SummaryColumn]:
        """Each cluster's size and whatever else the rules bound."""
        from knowclust.compiler.verify.summary import summary_columns

        return [] if self.verdict is None else summary_columns(self.program, self.verdict.clustering)

    @property
    def summary(self) -> dict[str, np.ndarray]:
        """The quantities as columns, with a row for each cluster. Any frame library takes it."""
        columns = {
            each.label: plain_values(each.values[: self.clusters], each.dimension) for each in self.quantities
        }
        return {"cluster": np.array(self.shown_clusters) if self.names else self.cluster_numbers} | columns

    @cached_property
    def explanation(self) -> Conflict | None:
        """Why the rules cannot be met, and the ways out. It is worked out when first asked for."""
        return self.explain and self.explain()

    def without_ways_out(self) -> Self:
        """The same result, quicker to explain: on a large table each way out takes a search of its own."""
        return replace(self, explain=self.explain and partial(self.explain, with_ways_out=False))

    @cached_property
    def conflict(self) -> list[CitedStatement]:
        """Statements that are infeasible together, while the rest of them are not once any one is dropped."""
        cited = () if self.explanation is None else self.explanation.statements
        return [CitedStatement.of(self.program, origin, rows) for origin, rows in cited]

    @property
    def ways_out(self) -> list[Any]:
        return [] if self.explanation is None else list(self.explanation.ways_out)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        table, conflict = self.program.table, self.explanation
        found: dict[str, Any] = {
            "status": self.status,
            "clusters": self.clusters,
            "names": self.names,
            "objective": self.objective,
            "objectives": [value if math.isfinite(value) else None for value in self.objectives] or None,
            "sse": self.sse,
            "backend": self.backend,
            "seconds": self.seconds,
            "complexity": self.complexity.to_dict(),
            "bound": self.bound,
            "penalty": self.penalty,
            "scores": self.scores or None,
            "dropped": table.whole and table.whole.n - table.n,
            "unassigned": self.unassigned,
            "note": self.note or None,
            "interrupted": self.interrupted or None,
            "warnings": [warning.message for warning in self.warnings] or None,
        }
        if self.verdict is not None:
            found["violations"] = [asdict(violation) for violation in self.violations]
            found["soft_violations"] = [asdict(violation) for violation in self.soft_violations] or None
        if (near_miss := self.near_miss) is not None:
            found["near_miss"] = {"violations": [asdict(violation) for violation in near_miss.violations]}
        if self.program.learned is not None:
            found["suspects"] = [asdict(suspect) for suspect in self.suspects]
        if self.moved_rows is not None:
            found["moved"], found["moved_rows"] = self.moved, table.given.row_names(self.moved_rows)
            found["moved_is_least"] = self.details.get("least")
            found["new_rows"], found["retired_rows"] = self.changed_rows
        if conflict is not None:
            found["conflict"] = [asdict(statement) for statement in self.conflict]
            found["conflict_is_minimal"], found["explanation"] = conflict.minimal, list(conflict.story)
            found["ways_out"] = [way.sentence for way in conflict.ways_out]
        # JSON has no infinity, which is the separation of a single cluster.
        infinite = (math.inf, -math.inf)
        return {
            key: None if value in infinite else value for key, value in found.items() if value is not None
        }

    def __repr__(self) -> str:
        shown = {
            "status": self.status,
            "clusters": self.clusters,
            "objective": self.objective,
            "backend": self.backend,
            "note": self.note or None,
            "warnings": [warning.message for warning in abridged(self.warnings)] or None,
        }
        return f"Result({', '.join(f'{key}={value!r}' for key, value in shown.items() if value is not None)})"


def plain_values(values: np.ndarray, dimension: Dimension) -> np.ndarray:
    if dimension is not NUMBER:
        return np.round(values * 1e6).astype("datetime64[us]" if dimension is DATE else "timedelta64[us]")
    return values.astype(np.int64) if (values % 1 == 0).all() and (np.abs(values) < 2**53).all() else values
