"""Lowers formulas over pairs to links and clauses, and formulas over k alone to the allowed counts."""

from dataclasses import replace

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Rule
from knowclust.compiler.lower.entries import never, origins_of, weights_of
from knowclust.compiler.lower.forest import FALSE, TRUE, truth_of, unroll
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.terms.clauses import Clauses, Pairs
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks
from knowclust.support.arrays import Bools, Floats, Ints


def lower(rule: Rule, formula: bound.Formula, n: int, k: int | None) -> Model:
    if isinstance(formula, bound.Link):  # Links in bulk need no trees.
        iterations = np.arange(rule.iterations)
        links = Pairs(formula.a, formula.b, np.full(rule.iterations, formula.same))
        return _of_links(links, weights_of(rule, iterations), origins_of(rule, iterations), n)
    # CL(0, 0) is false.
    leaves = [Pairs(np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(1, np.bool_))]

    def add_leaves(leaf: bound.Formula, iterations: Ints) -> Ints:
        if isinstance(leaf, bound.Fact):
            return truth_of(leaf, iterations, k)
        assert isinstance(leaf, bound.Link)
        first, a, b = sum(map(len, leaves)), leaf.a[iterations], leaf.b[iterations]
        leaves.append(Pairs(a, b, np.full(len(iterations), leaf.same)))
        return np.where(a == b, TRUE if leaf.same else FALSE, first + np.arange(len(iterations)))

    forest = unroll(rule, formula, add_leaves, lambda: 0)
    clauses = _without_needless_falsehoods(Clauses(forest.formulas, Pairs.join(leaves)))
    single = clauses.take(clauses.formulas.sizes == 1)
    false_weights = weights_of(rule, forest.false_iterations)
    others = Model(
        n,
        (clauses.take(clauses.formulas.sizes > 1),),
        never(origins_of(rule, forest.false_iterations)) if rule.weight is None else (),
        fixed_violation=0.0 if rule.weight is None else float(false_weights.sum()),
    )
    return others.plus(_of_links(single.pairs, single.weight, single.origin, n))


def _without_needless_falsehoods(clauses: Clauses) -> Clauses:
    """In a flat soft `or`, a false part has a violation of 1, which is no better than any link beside it."""
    formulas = clauses.formulas
    owners, is_flat = formulas.owners, formulas.is_flat & (formulas.sizes > 1)
    kept = ~((formulas.node == 0) & is_flat[owners])
    sizes = np.bincount(owners[kept], minlength=len(formulas))
    kept[formulas.starts[1:][is_flat & (sizes == 1)] - 1] = True  # Where every part is false, one stays.
    kept[formulas.starts[:-1][is_flat & (sizes <= 2)]] = False  # A lone link needs no gate.
    position = np.r_[np.where(kept, np.cumsum(kept) - 1, -1), -1]
    starts = np.r_[0, np.cumsum(kept)][formulas.starts]
    node, parent = formulas.node[kept], position[formulas.parent[kept]]
    return Clauses(replace(formulas, starts=starts, node=node, parent=parent), clauses.pairs)


def _of_links(pairs: Pairs, weight: Floats, origin: Ints, n: int) -> Model:
    hard, distinct_rows = np.isinf(weight), pairs.a != pairs.b
    terms = (
        MustLinks(pairs.a, pairs.b, origin).take(hard & pairs.same & distinct_rows),
        CannotLinks(pairs.a, pairs.b, origin).take(hard & ~pairs.same),
        SoftLinks(pairs.a, pairs.b, origin, pairs.same, weight).take(~hard & distinct_rows & (weight > 0)),
    )
    return Model(n, terms, fixed_violation=float(weight[~hard & ~distinct_rows & ~pairs.same].sum()))


def is_about_k(rule: Rule) -> bool:
    """A hard rule such as `k <= 5`, which only narrows the allowed counts."""
    if not isinstance(rule.body, bound.OnPairs) or rule.weight is not None or rule.iterations > 1:
        return False

    def only_facts(formula: bound.Formula) -> bool:
        if isinstance(formula, bound.Junction):
            return all(map(only_facts, formula.parts))
        return isinstance(formula, bound.Fact)

    return only_facts(rule.body.formula) and rule.uses_k


def lower_count(rule: Rule, n: int) -> CountRule:
    """Judged at every k, and not only the allowed ones, so that it stays true when other statements are dropped."""
    assert isinstance(rule.body, bound.OnPairs)
    counts = np.arange(1, n + 1)

    def holds(formula: bound.Formula) -> Bools:
        if isinstance(formula, bound.Fact):
            return np.broadcast_to(formula.truth.at(counts[:, None]) != 0, (len(counts), 1))[:, 0]
        assert isinstance(formula, bound.Junction)
        join = np.all if formula.every else np.any
        return join([np.full(n, formula.every), *map(holds, formula.parts)], axis=0)

    allowed, origin = holds(rule.body.formula), int(rule.origin[0])
    if not allowed.any():
        return CountRule(1, 0, origin)
    low, high = (int(count) for count in counts[allowed][[0, -1]])
    banned = counts[~allowed & (counts > low) & (counts < high)]
    return CountRule(low, high, origin, banned)
