"""A program's labels and links as evidence, and the `metric learned` line that fits a space to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Rule, each_iteration
from knowclust.compiler.bound.objective import Goal, StatedObjective
from knowclust.compiler.learning.evidence import Evidence, Labels, Links
from knowclust.compiler.learning.tuning import MOST_CLASSES
from knowclust.compiler.lower import lower
from knowclust.compiler.lower.recognise import Counts
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.settings.dataset import Dataset
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.grammar.errors import Diagnostic, Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats, Ints, connected_components
from knowclust.support.budget import usable_cores

if TYPE_CHECKING:
    from knowclust.compiler.learning.learner import Learned

# Where `metric learned` is suggested: at least so many labels and links, on at most this share of the rows.
_FEWEST_OBSERVATIONS = 5
_SMALL_SHARE = 0.25


def learned_for_line(
    span: Span,
    metric: Metric,
    rules: Sequence[Rule],
    clusters: CountRule | None,
    goals: Sequence[Goal],
    threads: int | None,
) -> Learned:
    if not any(goal.has("sse") for goal in goals) or any(
        goal.has("diameter", "separation") for goal in goals
    ):
        message = "`metric learned` shapes `sse`, and no other distance may be optimised with it"
        raise Error(message, span, "drop this line, or minimise `sse` and bound the others in rules")
    if clusters is not None and clusters.low > MOST_CLASSES:
        raise Error(f"`metric learned` tells at most {MOST_CLASSES} clusters apart", span)
    if (learned := learned_from(metric, rules, clusters, threads)) is None:
        help = 'add labels or links, such as `soft: Labels(COLUMN)` or `pairs "FILE"`; in the estimator, give `y`'
        raise Error("`metric learned` has nothing to learn from", span, help)
    return learned


def learned_from(
    metric: Metric, rules: Sequence[Rule], clusters: CountRule | None, threads: int | None
) -> Learned | None:
    """None where there is no label or link."""
    n = metric.points.shape[0]
    if not len(evidence := evidence_of(rules, n)):
        return None
    from knowclust.compiler.learning.learner import learn

    low, high = (1, n) if clusters is None else (min(clusters.low, n, MOST_CLASSES), min(clusters.high, n))
    return learn(metric.points, evidence, range(low, high + 1), threads or usable_cores())


def suggestions(dataset: Dataset, rules: Sequence[Rule], goals: Sequence[Goal]) -> list[Diagnostic]:
    """For a program with no `metric` line."""
    if dataset.features is None or dataset.features.kind == "geo" or not goals[0].is_just("sse"):
        return []
    is_named = np.zeros(n := dataset.table.n, np.bool_)
    for rows in (rows for rule in rules for rows in _rows_named(rule)):
        is_named[rows] = True
    if not 0 < is_named.sum() <= _SMALL_SHARE * n or len(evidence_of(rules, n)) < _FEWEST_OBSERVATIONS:
        return []
    help = "add `metric learned` to carry them over to the other rows, or `metric euclidean` to keep plain distances"
    help = help.replace("euclidean", "cosine") if dataset.features.cosine else help
    return [Diagnostic("labels and links name few of the rows, and hardly affect the rest", help=help)]


def _rows_named(rule: Rule) -> list[Ints]:
    """By a rule that may come down to labels or links; nothing for any other."""
    if isinstance(rule.body, bound.Spread):
        return [rule.body.rows.sets.members]
    named: list[Ints] = []
    for leaf in (
        bound.leaves(rule.body.formula) if isinstance(rule.body, bound.OnPairs | bound.OnClusters) else ()
    ):
        if isinstance(leaf, bound.Link):
            named += leaf.a, leaf.b
        elif isinstance(leaf, bound.Compare) and all(each.kind == "count" for _, each in leaf.terms):
            named += (each.rows.sets.members for _, each in leaf.terms if each.rows is not None)
        elif not isinstance(leaf, bound.Fact):
            return []
    return named


def evidence_of(rules: Sequence[Rule], n: int) -> Evidence:
    """What the rules would say of pairs of rows if all were hard. The largest set of labels stays so; the rest is links."""
    rules = [rule for rule in rules if not rule.uses_k and _rows_named(rule)]
    if not rules:
        return Evidence()
    hardened, origins, trust = _hardened(rules)
    model = lower(n, hardened, None, StatedObjective())
    pins = _pins(model[Linear])
    labels = max([pins, *_labellings(model)], key=len)
    links = Links.join(list(_links(model, Labels() if labels is pins else pins)))
    is_labelled = (
        np.isin(links.origin, labels.origin) & np.isin(links.a, labels.row) & np.isin(links.b, labels.row)
    )
    links = links.take(~is_labelled & (links.a != links.b) & (trust[links.origin] > 0))
    pairs = np.minimum(links.a, links.b) * n + np.maximum(links.a, links.b)
    links = links.take(np.unique(2 * pairs + links.same, return_index=True)[1])
    labels = labels.take(trust[labels.origin] > 0)
    labels = labels.take(np.unique(labels.row, return_index=True)[1])
    # Classes are numbered by their first rows, so that their names do not matter.
    _, firsts, classes = np.unique(labels.label, return_index=True, return_inverse=True)
    return Evidence(
        Labels(
            labels.row, np.argsort(np.argsort(firsts))[classes], trust[labels.origin], origins[labels.origin]
        ),
        replace(links, trust=trust[links.origin], origin=origins[links.origin]),
    )


def _hardened(rules: Sequence[Rule]) -> tuple[list[Rule], Ints, Floats]:
    """With a new origin for each statement and weight; and for each of those, its statement and how far it is trusted.

    A hard rule is trusted in full, as is a soft one of at least the median weight.
    """
    keys = []
    for rule in rules:
        weight = np.array([-1.0]) if rule.weight is None else rule.weight
        is_shared = len(rule.origin) == 1 and (weight == weight[:1]).all()
        keys.append(rule.origin + 1j * (weight[:1] if is_shared else each_iteration(weight, rule.iterations)))
    kinds, numbers = np.unique(np.concatenate(keys), return_inverse=True)
    parts = np.split(numbers, np.cumsum([len(each) for each in keys])[:-1])
    weights = kinds.imag
    median = np.median(weights[weights > 0]) if (weights > 0).any() else 1.0
    hardened = [replace(rule, origin=part, weight=None) for rule, part in zip(rules, parts, strict=True)]
    return hardened, kinds.real.astype(np.int64), np.where(weights < 0, 1, np.minimum(weights / median, 1))


def _labels(rows: Ints, classes: Ints, origins: Ints) -> Labels:
    return Labels(rows, classes, np.ones(len(rows)), origins)


def _pins(linear: Linear) -> Labels:
    """Sets that must be wholly in a numbered cluster."""
    if not len(linear):
        return Labels()
    entries = np.flatnonzero(Counts(linear).all & (linear.cluster >= 0))
    if len(set(linear.cluster[entries].tolist())) > MOST_CLASSES:
        return Labels()
    sets = linear.counted_rows(entries)
    return _labels(sets.members, linear.cluster[entries][sets.owners], linear.origin[entries][sets.owners])


def _labellings(model: Model) -> Iterator[Labels]:
    """A statement that keeps just one set of rows apart gives a class to each of them, and to all that it joins to it."""
    must, cannot, cliques = model[MustLinks], model[CannotLinks], model[Cliques]
    origins, counts = np.unique(np.r_[cannot.origin, cliques.origin], return_counts=True)
    lone = origins[counts == 1]
    for origin in lone[np.isin(lone, np.r_[must.origin, cliques.origin])][:MOST_CLASSES].tolist():
        pair, links = cannot.take(cannot.origin == origin), must.take(must.origin == origin)
        leaders = (
            np.r_[pair.a, pair.b] if len(pair) else cliques.rows[int((cliques.origin == origin).argmax())]
        )
        rows, ends = np.unique(np.r_[links.a, links.b, leaders], return_inverse=True)
        a, b, firsts = np.split(ends, [len(links), 2 * len(links)])
        component = connected_components(len(rows), a, b)[1]
        if len(set(component[firsts].tolist())) == len(leaders) <= MOST_CLASSES:
            is_inside = np.isin(component, component[firsts])
            yield _labels(rows[is_inside], component[is_inside], np.full(is_inside.sum(), origin))


def _links(model: Model, pins: Labels) -> Iterator[Links]:
    """A set stands for a few links to each of its rows, and not for all its pairs."""

    def links(a: Ints, b: Ints, same: bool | np.ndarray, origins: Ints) -> Links:
        return Links(a, b, np.broadcast_to(same, len(a)), np.ones(len(a)), origins)

    for term in model[MustLinks], model[CannotLinks]:
        yield links(term.a, term.b, term.same, term.origin)
    pins = pins.take(np.argsort(pins.label, kind="stable"))
    yield links(pins.row[:-1], pins.row[1:], pins.label[:-1] == pins.label[1:], pins.origin[1:])
    cliques, bicliques = model[Cliques], model[Bicliques]
    sides = [(cliques.rows, cliques.rows, cliques.origin)] if len(cliques) else []
    if len(bicliques):
        sides += (
            (bicliques.left, bicliques.right, bicliques.origin),
            (bicliques.right, bicliques.left, bicliques.origin),
        )
    for these, those, origins in sides:
        owners = these.owners
        places = (np.arange(len(owners)) - these.starts[owners] + 1) % those.sizes[owners]
        yield links(these.members, those.members[those.starts[owners] + places], False, origins[owners])
