"""Each broken rule and each unmet wish, in the user's names."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from knowclust.compiler.bound import Rule
from knowclust.compiler.verify.places import Place, places
from knowclust.labels import UNCLUSTERED
from knowclust.outcome import MAX_ROWS_LISTED, Outcome
from knowclust.outputs.asked import Request, requests
from knowclust.outputs.wording import some
from knowclust.support.arrays import Ints

_MOST_ROWS_LOCATED = 8


@dataclass(frozen=True)
class Unmet:
    file: str
    line: int
    rule: str  # The statement, or the one inside a loop.
    subject: str  # What the loops' variables stand for here.
    clusters: list[str]
    rows: list[str]
    message: str
    miss: float | None
    weight: float | None  # None for a hard rule.

    def account(self, request: Request) -> str:
        """One line, to stand under the rule that it belongs to."""
        lead = self.subject or (f"line {self.line}" if request.copies > 1 else "")
        is_told = len(self.rows) <= _MOST_ROWS_LOCATED and all(row in self.message for row in self.rows)
        words = "; ".join(
            filter(None, [self.message, "" if is_told else f"rows {some(self.rows, _MOST_ROWS_LOCATED)}"])
        )
        is_repeated = is_told and not self.message.startswith("in cluster")
        lead = "" if is_repeated and set(self.subject.split(", ")) <= set(self.rows) else lead
        return ": ".join(filter(None, [lead, words])) or "it does not hold"


def unmet(result: Outcome) -> Iterator[Unmet]:
    """After `unknown`, those of the closest attempt. After `infeasible`, the statements in conflict."""
    if result.attempt is not None:
        result = result.attempt
    for one in result.conflict:
        yield Unmet(one.file, one.line, one.text, "", [], one.rows, "in conflict", None, None)
    for other in result.violations_outside_rules:
        yield Unmet(other.file, other.line, other.text, "", [], [], other.message, other.miss, None)
    if result.verdict is not None:
        for request in sorted(requests(result), key=lambda request: request.is_soft):
            yield from unmet_in(result, request)


def unmet_in(result: Outcome, request: Request) -> Iterator[Unmet]:
    names = [*map(str, result.all_shown_clusters), "no cluster"] if request.may_fail else []
    for rule in request.rules if request.may_fail else ():
        for place in places(rule, request.checker):
            yield _described(result, rule, place, names)


def _described(result: Outcome, rule: Rule, place: Place, names: list[str]) -> Unmet:
    assert result.verdict is not None
    program, labels = result.program, result.verdict.clustering.labels
    words, rows, clusters = place.evidence
    subjects, own = rule.subjects(place.iteration) if rule.subjects else ([], [])
    rows = np.array(list(dict.fromkeys([*own, *rows[:MAX_ROWS_LISTED].tolist()])), np.int64)
    ids = program.table.row_names(rows)
    if len(clusters) == 1 and words:
        words = f"in cluster {names[clusters[0]]}, {words}"
    is_scattered = len(clusters) != 1 or (labels[rows] != clusters[0]).any()
    if is_scattered and 0 < len(rows) <= _MOST_ROWS_LOCATED and result.has_all_rows:
        words = "; ".join(filter(None, [words, _whereabouts(ids, labels[rows], names)]))
    elif not words and len(clusters):
        words = f"broken in {len(clusters):,} clusters"
    held = clusters if len(clusters) else np.unique(labels[rows])
    return Unmet(
        *program.written(rule, place.origin),
        ", ".join(subjects),
        [names[cluster] for cluster in held[:MAX_ROWS_LISTED].tolist() if cluster != UNCLUSTERED],
        ids,
        words,
        place.amount,
        place.weight,
    )


def _whereabouts(ids: list[str], clusters: Ints, names: list[str]) -> str:
    groups: dict[int, list[str]] = {}
    for name, cluster in zip(ids, clusters.tolist(), strict=True):
        groups.setdefault(cluster, []).append(name)
    return "; ".join(
        f"{', '.join(members)} {'are' if members[1:] else 'is'} in {'cluster ' * (cluster >= 0)}{names[cluster]}"
        for cluster, members in groups.items()
    )


def unmet_columns(result: Outcome) -> dict[str, Any]:
    """A row for each. The folder is left out of a file's name, since it is private."""
    import polars as pl

    found = list(unmet(result))
    texts = {
        "kind": ["hard" if one.weight is None else "soft" for one in found],
        "rule": [one.rule for one in found],
        "for": [one.subject for one in found],
        "message": [one.message for one in found],
        "clusters": ["; ".join(one.clusters) for one in found],
        "rows": ["; ".join(one.rows) for one in found],
    }
    return {
        **{
            name: pl.Series([cell or None for cell in cells], dtype=pl.String)
            for name, cells in texts.items()
        },
        "miss": np.array([one.miss for one in found], np.float64),
        "weight": np.array([one.weight for one in found], np.float64),
        "file": pl.Series([Path(one.file).name for one in found], dtype=pl.String),
        "line": np.array([one.line for one in found], np.int64),
    }
