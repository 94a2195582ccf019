"""Subsets of a program's hard rules: making them, and the feasibility oracle that decides them.

A rule is known by its origin. That is its statement or, in an itemised model, one entry of a term.
"""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from knowclust.backends import exact, repair
from knowclust.backends.answer import Answer
from knowclust.compiler.bound import Rule
from knowclust.compiler.lower.pairs import is_about_k
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import CountRule, Model, Pending
from knowclust.compiler.model.term import DERIVED, ClusterTerm
from knowclust.compiler.program import Program
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.support.arrays import Bools, Columns, Ints, distinct, no_ints
from knowclust.support.budget import Budget

_KEPT_LOWERINGS = 8  # Question after question asks for a rule at the same few k.

Edge = tuple[int, int, bool, int]  # Two rows, whether they must be together, and the origin.


@dataclass(frozen=True, eq=False)
class HardLinks(Columns):
    """A model's must-links, and then its cannot-links."""

    a: Ints
    b: Ints
    same: Bools
    origin: Ints

    @classmethod
    def of(cls, model: Model) -> "HardLinks":
        must, cannot = model[MustLinks], model[CannotLinks]
        return cls(*(np.r_[getattr(must, name), getattr(cannot, name)] for name in cls._names()))

    def edges(self, most: int | None = None) -> list[Edge]:
        columns = self.a, self.b, self.same, self.origin
        return list(zip(*(column[:most].tolist() for column in columns), strict=True))


def only_links(model: Model) -> bool:
    return model.only(MustLinks, CannotLinks)


def _depends_on_k(rule: Rule) -> bool:
    return rule.weight is None and rule.uses_k and not is_about_k(rule)


def at_any_k(program: Program) -> Model:
    """The hard rules with no value of k folded into them, so that what fixes k can be dropped or changed."""
    if not (dependent := tuple(filter(_depends_on_k, program.rules))):
        return program.model.hard()
    others = replace(program, rules=tuple(rule for rule in program.rules if not _depends_on_k(rule))).model
    # Where no k is allowed, lowering has none to fold in, and leaves these rules pending.
    unfolded = replace(program, rules=dependent, clusters=(no_k := CountRule(1, 0))).model
    remembering = (replace(rule, lower=lru_cache(_KEPT_LOWERINGS)(rule.lower)) for rule in unfolded.pending)
    needs = (rule for rule in unfolded.count_rules if rule is not no_k)  # Numbered clusters must exist.
    return replace(others.hard(), pending=tuple(remembering)).plus(*needs)


def decide(model: Model, budget: Budget, hint: Ints | None = None) -> Answer:
    """Whether a model of hard rules is feasible. Rules about a few rows take as long as they do, not the table."""
    if budget.expired():
        return Answer("unknown", "exact")
    kept = _rows_that_matter(model)
    if kept is not None and 2 * np.count_nonzero(kept) <= model.n:
        rows, position = np.flatnonzero(kept), np.where(kept, np.cumsum(kept) - 1, 0)
        terms = tuple(small for term in model.terms if (small := term.contract(position)) is not None)
        if len(terms) == len(model.terms):
            answer = exact.decide(Model(len(rows), terms, model.count_rules), budget.silent())
            if answer.refutation is not None:
                return replace(
                    answer, refutation=replace(answer.refutation, rows=rows[answer.refutation.rows])
                )
            return answer if answer.labels is None else replace(answer, labels=answer.labels[position])
    return repair.decide(model, budget.silent(), hint)


def _rows_that_matter(model: Model) -> Bools | None:
    """Those in some rule's scope, and enough others to fill the clusters. None where any row may matter."""
    # A rule about each cluster speaks of the non-empty ones, which any row can make.
    if (
        model.pending
        or model.candidates
        or model.is_selective
        or not len(model.counts)
        or any(isinstance(term, ClusterTerm) for term in model.terms)
    ):
        return None
    kept = np.zeros(model.n, np.bool_)
    for term in model.terms:
        if (scope := term.scope) is None:
            return None
        kept[scope.members] = True
    enough = model.counts[min(np.searchsorted(model.counts, kept.sum()), len(model.counts) - 1)]
    kept[np.flatnonzero(~kept)[:enough]] = True
    return kept


def violated_origins(model: Model, clustering: Clustering) -> Ints:
    model = model.at(k := model.count_of(clustering))
    counts = [rule.origin for rule in model.count_rules if not rule.low <= k <= rule.high or k in rule.banned]
    entries = (term.origin[term.violation(clustering) > 0] for term in model.terms)
    return distinct(np.concatenate([np.array(counts, np.int64), *entries]))


def itemised(model: Model, statements: Ints) -> tuple[Model, Ints]:
    """The model in which each entry of these statements has an origin of its own, and each new origin's old one.

    Everything else gets the origin DERIVED, and so is never dropped.
    """
    terms, old = [], no_ints()
    for term in model.terms:
        chosen = np.isin(term.origin, statements)
        terms.append(term.with_origin(np.where(chosen, len(old) + np.cumsum(chosen) - 1, DERIVED)))
        old = np.r_[old, term.origin[chosen]]
    count_rules = tuple(replace(rule, origin=DERIVED) for rule in model.count_rules)
    pending = tuple(Pending(partial(_lowered_as_derived, rule), DERIVED, True) for rule in model.pending)
    return replace(model, terms=tuple(terms), count_rules=count_rules, pending=pending), old


def _lowered_as_derived(rule: Pending, k: int) -> Model:
    return itemised(rule.lower(k), no_ints())[0]
