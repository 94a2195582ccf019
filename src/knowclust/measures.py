"""How well two clusterings agree, and how useful a set of links is: informativeness and coherence (Davidson,
Wagstaff and Basu)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knowclust.compiler.terms.implied import listed_cannot_links, listed_pair_count
from knowclust.compiler.terms.links import MustLinks, SoftLinks
from knowclust.grammar.errors import Error
from knowclust.limits import need_whole
from knowclust.outputs.scores import adjusted_rand, nmi, pairwise_f
from knowclust.problem import Problem
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.geometry.pairs import MAX_PAIRS

__all__ = ["adjusted_rand", "coherence", "informativeness", "most_useful", "nmi", "pairwise_f"]

_MOST_COMPARED = 2000  # Each link is compared with at most so many of the other kind.
_CHUNK_CELLS = 1_000_000
_TOUCHING = 1e-9  # An overlap this short, as a share of a link's length, is rounding.


def informativeness(problem: Problem, backend: str = "kmeans", runs: int = 5, **options: Any) -> float:
    """The share of the links that the backend breaks when it is given none, averaged over `runs` seeds."""
    return float(_LinkSet.of(problem).violation_rates(backend, runs, options).mean())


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
    need_whole("the number of links", count, 0)
    links = _LinkSet.of(problem)
    scores = links.violation_rates(backend, runs, options)
    if links.same.any() and not links.same.all():
        for kind in (links.same, ~links.same):
            scores[kind] += links.coherent(kind)
    best = np.argsort(-scores, kind="stable")[:count]
    pairs = problem.program.table.given_rows(np.column_stack([links.a, links.b])[best])
    return pairs[links.same[best]], pairs[~links.same[best]]


@dataclass(frozen=True, eq=False)
class _LinkSet:
    """A program's links, hard and soft, each once. A set that stays together counts as a chain of them."""

    problem: Problem
    a: Ints
    b: Ints
    same: Bools

    @classmethod
    def of(cls, problem: Problem) -> _LinkSet:
        model = problem.model
        if model.metric is None:
            message = "links are measured against distances, but the program names no features"
            raise Error(message, help=problem.program.dataset.features_hint())
        if listed_pair_count(model) > MAX_PAIRS:
            raise Error(f"the rules stand for more than {MAX_PAIRS:,} links, too many to measure")
        kinds = model[MustLinks], listed_cannot_links(model), model[SoftLinks]
        a, b = np.concatenate([kind.a for kind in kinds]), np.concatenate([kind.b for kind in kinds])
        same = np.concatenate([kind.same for kind in kinds])
        keys = 2 * (np.minimum(a, b) * model.n + np.maximum(a, b)) + same
        if not len(firsts := np.sort(np.unique(keys, return_index=True)[1])):
            raise Error("the program has no links to measure")
        return cls(problem, a[firsts], b[firsts], same[firsts])

    def violation_rates(self, backend: str, runs: int, options: dict[str, Any]) -> Floats:
        """For each link, the share of runs without rules that break it."""
        need_whole("`runs`", runs, 1)
        unconstrained, violated = Problem(replace(self.problem.program, rules=())), np.zeros(len(self.a))
        first_seed = options.pop("seed", 0)
        for run in range(runs):
            result = unconstrained.solve(backend, first_seed + run, **options)
            if result.verdict is None:
                message = f"`{backend}` gave no clustering without the rules: its status is `{result.status}`"
                raise Error(message)
            labels = result.verdict.clustering.labels
            violated += (labels[self.a] == labels[self.b]) != self.same
        return violated / runs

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
        metric = self.problem.program.objective.metric
        assert metric is not None
        if metric.is_sparse:
            return [metric.points[end[links]].toarray() for end in (self.a, self.b)]
        origin = metric.points[0].astype(np.float64)  # Products of numbers far from zero lose digits.
        return [metric.points[end[links]] - origin for end in (self.a, self.b)]


def _overlaps(a: Floats, b: Floats, u: Floats, v: Floats) -> Bools:
    """Whether segment `u[j]`-`v[j]`, projected on the line of `a[i]`-`b[i]`, covers some length of that."""
    along = b - a
    start, length = np.einsum("ij,ij->i", a, along)[:, None], np.einsum("ij,ij->i", along, along)[:, None]
    one, other = along @ u.T - start, along @ v.T - start
    covered = np.minimum(np.maximum(one, other), length) - np.maximum(np.minimum(one, other), 0)
    return covered > _TOUCHING * length
