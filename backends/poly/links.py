"""Must-links and cannot-links with any number of clusters: closure, and greedy colouring."""

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.poly.outcome import Outcome, merge_down, split_up
from knowclust.compiler.complexity import clauses as shapes
from knowclust.compiler.complexity.profile import Profile
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.clauses import Clauses
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques
from knowclust.compiler.terms.links import CannotLinks, Links, MustLinks
from knowclust.support import graphs
from knowclust.support.arrays import Ints, Sets, connected_components, distinct
from knowclust.support.geometry import queries


def no_count(profile: Profile) -> Outcome:
    model = profile.model
    origins = [rule.origin for rule in model.count_rules]
    if not len(model.counts):
        return Refutation(frozenset(origins), kind="counting")
    words = f"must-links leave {profile.component_count:,} groups of rows, for {model.counts[0]:,} clusters"
    return Refutation(
        frozenset([*origins, *distinct(model[MustLinks].origin).tolist()]), kind="counting", words=words
    )


def one_cluster(profile: Profile) -> Outcome:
    return _the_only_candidate(profile.model, np.zeros(profile.model.n, np.int64))


def finest_partition(profile: Profile) -> Outcome:
    return apart_inside_component(profile) or _the_only_candidate(
        profile.model, profile.model.components.of_row
    )


def _the_only_candidate(model: Model, labels: Ints) -> Outcome:
    return labels if model.is_met_by(Clustering.of(labels)) else Refutation()


def merge_components(profile: Profile) -> Outcome:
    return profile.model.components.of_row % profile.least


def colour(profile: Profile) -> Outcome:
    """By sides of bicliques where those are few enough, else greedily in reverse deletion order."""
    if refutation := apart_inside_component(profile):
        return refutation
    if profile.sides is not None and profile.sides.max() < profile.most:
        return split_up(profile.sides, profile)
    assert profile.apart_graph and profile.peeling
    edges, vertex = profile.apart_graph
    return split_up(graphs.colour_greedily(edges, profile.peeling.order[::-1])[vertex], profile)


def try_alternatives(profile: Profile) -> Outcome:
    """Must-links in DNF. Every disjunct is tried, since the first may leave too few components."""
    clauses = profile.model[Clauses]
    disjuncts, component = shapes.alternatives(clauses), profile.model.components.of_row
    assert disjuncts is not None
    for index in range(len(disjuncts)):
        profile.poll()
        a, b = component[clauses.pairs.a[disjuncts[index]]], component[clauses.pairs.b[disjuncts[index]]]
        touched = distinct(np.r_[a, b])
        left, _ = connected_components(len(touched), np.searchsorted(touched, a), np.searchsorted(touched, b))
        if profile.component_count - len(touched) + left >= profile.least:
            return merge_down(connected_components(profile.component_count, a, b)[1], profile)
    return Refutation()


def apart_inside_component(profile: Profile) -> Refutation | None:
    """A chain of must-links between two rows that a rule keeps apart, if there is one."""
    model = profile.model
    if (found := _apart_pair_in_component(profile)) is None:
        return None
    a, b, origin = found
    chain = graphs.shortest_path(graphs.from_edges(model.n, model[MustLinks].a, model[MustLinks].b), a, b)
    assert chain is not None
    origins = model[MustLinks].origin[find_links(model[MustLinks], chain[:-1], chain[1:], model.n)]
    return Refutation(frozenset([origin, *origins.tolist()]), chain, "chain")


def find_links(links: Links, a: Ints, b: Ints, n: int) -> Ints:
    """For each pair, the first of the links that joins it. There must be one."""
    ends = np.zeros(n, np.bool_)
    ends[a] = ends[b] = True
    near = np.flatnonzero(ends[links.a] & ends[links.b])
    keys = np.minimum(links.a[near], links.b[near]) * n + np.maximum(links.a[near], links.b[near])
    order = np.argsort(keys, kind="stable")
    return near[order[np.searchsorted(keys[order], np.minimum(a, b) * n + np.maximum(a, b))]]


def _apart_pair_in_component(profile: Profile) -> tuple[int, int, int] | None:
    model, count = profile.model, profile.component_count
    component, cannot = model.components.of_row, model[CannotLinks]
    for i in np.flatnonzero(component[cannot.a] == component[cannot.b])[:1]:
        return int(cannot.a[i]), int(cannot.b[i]), int(cannot.origin[i])

    def keys(sets: Sets) -> Ints:
        return sets.owners * count + component[sets.members]

    if len(model[Cliques]) and profile.has_must:
        sets = model[Cliques].rows
        order = np.argsort(entries := keys(sets), kind="stable")
        for i in np.flatnonzero(np.diff(entries[order]) == 0)[:1]:
            one, other = sets.members[order[i : i + 2]]
            return int(one), int(other), int(model[Cliques].origin[entries[order[i]] // count])
    if len(model[Bicliques]):
        left, right = model[Bicliques].left, model[Bicliques].right
        left_keys, right_keys = keys(left), keys(right)
        for i in np.flatnonzero(np.isin(left_keys, right_keys))[:1]:
            other = right.members[np.argmax(right_keys == left_keys[i])]
            return int(left.members[i]), int(other), int(model[Bicliques].origin[left_keys[i] // count])
    diameter = model[Diameter].for_each_cluster
    for metric, limit, entries in diameter.distinct_bounds() if profile.has_must else ():
        a, b, _ = queries.diametral_pairs(metric.coordinates, component, count, limit, profile.expired)
        if len(a):
            return int(a[0]), int(b[0]), int(diameter.origin[entries[0]])
    return None
