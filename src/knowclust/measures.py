"""How good a clustering is, and how useful a set of links is."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knowclust.backends.silhouette import Silhouette
from knowclust.compiler import views
from knowclust.compiler.tables.frames import as_column
from knowclust.grammar.errors import Error
from knowclust.problem import Problem
from knowclust.result import Result
from knowclust.support.arrays import Bools, Floats, Ints

_MOST_COMPARED = 2000  # Each link is compared with at most so many of the other kind.
_CHUNK_CELLS = 1_000_000
_TOUCHING = 1e-9  # An overlap this short, as a share of a link's length, is rounding.


def of_result(result: Result, truth: Any = None) -> dict[str, float]:
    """Dropped rows count in no measure. Noise has no silhouette, and each noise row is a cluster in the others."""
    if result.verdict is None:
        raise Error(f"there is no clustering to measure: the status is `{result.status}`")
    program, labels = result.program, result.verdict.clustering.labels
    found, table = {}, program.table
    if (space := program.objective.space) is not None:
        rows = np.flatnonzero(~result.details["noise"]) if "noise" in result.details else slice(None)
        found["silhouette"] = Silhouette(space.points[rows]).score(labels[rows]) if result.clusters else 0.0
    if truth is None:
        return found
    is_column = isinstance(truth, str)
    classes = (
        table.column(truth).codes
        if is_column
        else table.kept(_codes("the true labels", truth, table.given.n))
    )
    counts = Contingency.of(classes, labels)
    return found | {"nmi": counts.nmi, "ari": counts.adjusted_rand, "pairwise_f": counts.pairwise_f}


def nmi(truth: Any, labels: Any) -> float:
    """Mutual information over the mean of the two entropies: from 0 to 1."""
    return _compared(truth, labels).nmi


def adjusted_rand(truth: Any, labels: Any) -> float:
    """Agreement over pairs of rows: 1 if perfect, and about 0 by chance."""
    return _compared(truth, labels).adjusted_rand


def pairwise_f(truth: Any, labels: Any) -> float:
    """The harmonic mean of precision and recall over the pairs that share a cluster."""
    return _compared(truth, labels).pairwise_f


def _compared(truth: Any, labels: Any) -> Contingency:
    classes = _codes("the true labels", truth)
    return Contingency.of(classes, _codes("the labels", labels, len(classes)))


def _codes(what: str, values: Any, n: int | None = None) -> Ints:
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise Error(f"{what} must be a list or an array, with one for each row")
    if n is not None and len(values) != n:
        raise Error(f"{what} have {len(values):,} entries, but there are {n:,} rows")
    return as_column(what, values).codes


@dataclass(frozen=True, eq=False)
class Contingency:
    """How many rows are in each class, each cluster, and each pair of them that has any."""

    classes: Ints
    clusters: Ints
    cells: Ints

    @classmethod
    def of(cls, classes: Ints, clusters: Ints) -> Contingency:
        """Rows with no label on either side are left out."""
        if not (known := (classes >= 0) & (clusters >= 0)).any():
            raise Error("no clustered row has a true label")
        classes, clusters = classes[known], clusters[known]
        sides = classes, clusters, classes * (clusters.max() + 1) + clusters
        return cls(*(np.unique(side, return_counts=True)[1] for side in sides))

    @property
    def nmi(self) -> float:
        shares = (counts / counts.sum() for counts in (self.classes, self.clusters, self.cells))
        a, b, joint = (-float(share @ np.log(share)) for share in shares)
        return 1.0 if a + b == 0 else min(1.0, max(0.0, 2 * (a + b - joint) / (a + b)))

    @property
    def _pairs(self) -> list[int]:
        return [int(counts @ (counts - 1)) // 2 for counts in (self.classes, self.clusters, self.cells)]

    @property
    def adjusted_rand(self) -> float:
        (a, b, both), n = self._pairs, int(self.cells.sum())
        every = n * (n - 1) // 2
        return 1.0 if a == b == both else 2 * (both * every - a * b) / ((a + b) * every - 2 * a * b)

    @property
    def pairwise_f(self) -> float:
        a, b, both = self._pairs
        return 2 * both / (a + b) if a + b else 1.0


def informativeness(problem: Problem, backend: str = "kmeans", runs: int = 5, **options: Any) -> float:
    """The share of the links that the backend breaks when it is given none, averaged over `runs` seeds."""
    return float(_LinkSet.of(problem).broken_unaided(backend, runs, options).mean())


def coherence(problem: Problem) -> float:
    """The share of (must-link, cannot-link) pairs in which neither, projected on the other, overlaps it."""
    links = _LinkSet.of(problem)
    if links.same.all() or not links.same.any():
        raise Error("coherence compares must-links with cannot-links, and this program has only one kind")
    return float(links.coherent(links.same).mean())


def most_useful(
    problem: Problem, count: int, backend: str = "kmeans", runs: int = 5, **options: Any
) -> tuple[Ints, Ints]:
    """The `count` links of greatest informativeness plus coherence, as `must_link` and `cannot_link` positions."""
    _need_whole("the number of links", count, 0)
    links = _LinkSet.of(problem)
    scores = links.broken_unaided(backend, runs, options)
    if links.same.any() and not links.same.all():
        for kind in (links.same, ~links.same):
            scores[kind] += links.coherent(kind)
    best = np.argsort(-scores, kind="stable")[:count]
    pairs = problem.program.table.given_rows(np.column_stack([links.a, links.b])[best])
    return pairs[links.same[best]], pairs[~links.same[best]]


def _need_whole(what: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise Error(f"{what} must be a whole number from {least}, not {value!r}")


@dataclass(frozen=True, eq=False)
class _LinkSet:
    """A program's links, hard and soft, each once. A set that stays together counts as a chain of them."""

    problem: Problem
    a: Ints
    b: Ints
    same: Bools

    @classmethod
    def of(cls, problem: Problem) -> _LinkSet:
        form = problem.form
        if form.objective.space is None:
            message = "links are measured against distances, but the program names no features"
            raise Error(message, help=problem.program.dataset.features_hint())
        if views.listed_pair_count(form) > views.MAX_PAIRS:
            raise Error(f"the rules stand for more than {views.MAX_PAIRS:,} links, too many to measure")
        kinds = form.must, views.listed_cannot_links(form), form.soft_links
        a, b = np.concatenate([kind.a for kind in kinds]), np.concatenate([kind.b for kind in kinds])
        same = np.r_[np.ones(len(kinds[0]), np.bool_), np.zeros(len(kinds[1]), np.bool_), kinds[2].same]
        keys = 2 * (np.minimum(a, b) * form.n + np.maximum(a, b)) + same
        if not len(firsts := np.sort(np.unique(keys, return_index=True)[1])):
            raise Error("the program has no links to measure")
        return cls(problem, a[firsts], b[firsts], same[firsts])

    def broken_unaided(self, backend: str, runs: int, options: dict[str, Any]) -> Floats:
        """For each link, the share of runs without rules that break it."""
        _need_whole("`runs`", runs, 1)
        unaided, broken = Problem(replace(self.problem.program, rules=())), np.zeros(len(self.a))
        first_seed = options.pop("seed", 0)
        for run in range(runs):
            result = unaided.solve(backend, first_seed + run, **options)
            if result.verdict is None:
                raise Error(
                    f"`{backend}` gave no clustering without the rules: its status is `{result.status}`"
                )
            labels = result.verdict.clustering.labels
            broken += (labels[self.a] == labels[self.b]) != self.same
        return broken / runs

    def coherent(self, kind: Bools) -> Floats:
        """For each link under this mask, the share of the others that it does not overlap."""
        these, those = np.flatnonzero(kind), np.flatnonzero(~kind)
        if len(those) > _MOST_COMPARED:
            those = np.random.default_rng(0).choice(those, _MOST_COMPARED, replace=False)
        others, shares = self._ends(those), []
        step = max(1, _CHUNK_CELLS // max(len(those), others[0].shape[1]))
        for first in range(0, len(these), step):
            own = self._ends(these[first : first + step])
            shares.append(1 - (_overlaps(*own, *others) | _overlaps(*others, *own).T).mean(axis=1))
        return np.concatenate(shares)

    def _ends(self, links: Ints) -> list[Floats]:
        space = self.problem.program.objective.space
        assert space is not None
        if space.is_sparse:
            return [space.points[end[links]].toarray() for end in (self.a, self.b)]
        origin = space.points[0].astype(np.float64)  # Products of numbers far from zero lose digits.
        return [space.points[end[links]] - origin for end in (self.a, self.b)]


def _overlaps(a: Floats, b: Floats, u: Floats, v: Floats) -> Bools:
    """Whether segment `u[j]`-`v[j]`, projected on the line of `a[i]`-`b[i]`, covers some length of that."""
    along = b - a
    start, length = np.einsum("ij,ij->i", a, along)[:, None], np.einsum("ij,ij->i", along, along)[:, None]
    one, other = along @ u.T - start, along @ v.T - start
    covered = np.minimum(np.maximum(one, other), length) - np.maximum(np.minimum(one, other), 0)
    return covered > _TOUCHING * length
