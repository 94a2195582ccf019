"""Must-links and cannot-links with any number of clusters: closure, and greedy colouring."""

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.poly.outcome import Outcome, merge_down, split_up
from knowclust.compiler import graph
from knowclust.compiler.complexity import clauses as shapes
from knowclust.compiler.complexity.profile import Profile
from knowclust.compiler.misses import find_misses
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Links
from knowclust.support.arrays import Ints, Sets, components, distinct
from knowclust.support.geometry import queries as geometry


def no_count(profile: Profile) -> Outcome:
    form = profile.form
    origins = [rule.origin for rule in form.count_rules]
    if not len(form.counts):
        return Refutation(frozenset(origins), kind="counting")
    words = f"must-links leave {profile.block_count:,} groups of rows, for {form.counts[0]:,} clusters"
    return Refutation(
        frozenset([*origins, *distinct(form.must.origin).tolist()]), kind="counting", words=words
    )


def one_cluster(profile: Profile) -> Outcome:
    return _the_only_candidate(profile.form, np.zeros(profile.form.n, np.int64))


def cluster_for_each_block(profile: Profile) -> Outcome:
    return apart_inside_block(profile) or _the_only_candidate(profile.form, profile.form.blocks.of_row)


def _the_only_candidate(form: NormalForm, labels: Ints) -> Outcome:
    return Refutation() if find_misses(form, labels).broken else labels


def merge_blocks(profile: Profile) -> Outcome:
    return profile.form.blocks.of_row % profile.least


def colour(profile: Profile) -> Outcome:
    """By sides of bicliques where those are few enough, else greedily in reverse deletion order."""
    if refutation := apart_inside_block(profile):
        return refutation
    if profile.sides is not None and profile.sides.max() < profile.most:
        return split_up(profile.sides, profile)
    assert profile.apart_graph and profile.peeling
    edges, vertex = profile.apart_graph
    return split_up(graph.colour_greedily(edges, profile.peeling.order[::-1])[vertex], profile)


def try_alternatives(profile: Profile) -> Outcome:
    """Must-links in DNF. Every disjunct is tried, since the first may leave too few blocks."""
    clauses = shapes.open_clauses(profile.form)
    disjuncts, block = shapes.alternatives(clauses), profile.form.blocks.of_row
    assert disjuncts is not None
    for index in range(len(disjuncts)):
        profile.poll()
        a, b = block[clauses.pairs.a[disjuncts[index]]], block[clauses.pairs.b[disjuncts[index]]]
        touched = distinct(np.r_[a, b])
        left, _ = components(len(touched), np.searchsorted(touched, a), np.searchsorted(touched, b))
        if profile.block_count - len(touched) + left >= profile.least:
            return merge_down(components(profile.block_count, a, b)[1], profile)
    return Refutation()


def apart_inside_block(profile: Profile) -> Refutation | None:
    """A chain of must-links between two rows that a rule keeps apart, if there is one."""
    form = profile.form
    if (found := _apart_pair_in_block(profile)) is None:
        return None
    a, b, origin = found
    chain = graph.shortest_path(graph.from_edges(form.n, form.must.a, form.must.b), a, b)
    assert chain is not None
    origins = form.must.origin[find_links(form.must, chain[:-1], chain[1:], form.n)]
    return Refutation(frozenset([origin, *origins.tolist()]), chain, "chain")


def find_links(links: Links, a: Ints, b: Ints, n: int) -> Ints:
    """For each pair, the first of the links that joins it. There must be one."""
    ends = np.zeros(n, np.bool_)
    ends[a] = ends[b] = True
    near = np.flatnonzero(ends[links.a] & ends[links.b])
    keys = np.minimum(links.a[near], links.b[near]) * n + np.maximum(links.a[near], links.b[near])
    order = np.argsort(keys, kind="stable")
    return near[order[np.searchsorted(keys[order], np.minimum(a, b) * n + np.maximum(a, b))]]


def _apart_pair_in_block(profile: Profile) -> tuple[int, int, int] | None:
    form, count = profile.form, profile.block_count
    block, cannot = form.blocks.of_row, form.cannot
    for i in np.flatnonzero(block[cannot.a] == block[cannot.b])[:1]:
        return int(cannot.a[i]), int(cannot.b[i]), int(cannot.origin[i])

    def keys(sets: Sets) -> Ints:
        return sets.owners * count + block[sets.members]

    if len(form.cliques) and profile.has_must:
        sets = form.cliques.rows
        order = np.argsort(entries := keys(sets), kind="stable")
        for i in np.flatnonzero(np.diff(entries[order]) == 0)[:1]:
            a, b = sets.members[order[i : i + 2]]
            return int(a), int(b), int(form.cliques.origin[entries[order[i]] // count])
    if len(form.bicliques):
        left, right = form.bicliques.left, form.bicliques.right
        left_keys, right_keys = keys(left), keys(right)
        for i in np.flatnonzero(np.isin(left_keys, right_keys))[:1]:
            b = right.members[np.argmax(right_keys == left_keys[i])]
            return int(left.members[i]), int(b), int(form.bicliques.origin[left_keys[i] // count])
    for width, origin in profile.diameters if profile.has_must else ():
        wide = geometry.widest_pairs(width.space.dense, block, count, width.limit, profile.expired)
        if len(wide[0]):
            return int(wide[0][0]), int(wide[1][0]), origin
    return None
