"""Choice sets (Davidson and Ravi), at most one for each component: by matching, greedy colouring or propagation."""

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.poly import two_clusters
from knowclust.backends.poly.links import apart_inside_component
from knowclust.backends.poly.matching import match
from knowclust.backends.poly.outcome import Outcome, merge_down, split_up
from knowclust.compiler.complexity import clauses as shapes
from knowclust.compiler.complexity.profile import Profile
from knowclust.support import graphs
from knowclust.support.arrays import Ints, Sets, connected_components
from knowclust.support.jit import kernel


def _choices(profile: Profile) -> shapes.Choices:
    profile.poll()
    choices = shapes.choice_sets(profile.model)
    profile.poll()
    assert choices is not None
    return choices


def gather_round_cycles(profile: Profile) -> Outcome:
    """Must-link sets. Follow one choice from each owner: every free component and every cycle makes a cluster."""
    choices = _choices(profile)
    (tails, heads), arcs = choices.firsts, choices.arcs
    count, groups = connected_components(len(arcs), tails, heads)
    if count < profile.least:  # Then the sets are symmetric, and the most cycles are pairs.
        mutual = Sets.from_pairs(len(arcs), arcs.owners[choices.mutual], arcs.members[choices.mutual])
        profile.poll()
        mate = match(mutual, profile.least - (len(arcs) - len(tails)), profile.expired)
        _, groups = connected_components(len(arcs), tails, np.where(mate[tails] < 0, heads, mate[tails]))
    return merge_down(groups, profile)


def colour_one_choice(profile: Profile) -> Outcome:
    choices = _choices(profile)
    if refutation := apart_inside_component(profile):
        return refutation
    if not choices.arcs.sizes[choices.owners].all():
        return Refutation()
    edges = shapes.sparse_choice_graph(profile.model, choices)
    return split_up(graphs.colour_greedily(edges, graphs.peel(edges).order[::-1]), profile)


def alternate(profile: Profile) -> Outcome | None:
    """Cannot-link sets in two clusters. None where an owner leads to no free component and no mutual choice.

    Only a longer even cycle can then help, and SAT finds those faster than the polynomial algorithm does.
    """
    parity, choices = two_clusters.solve_links(profile), _choices(profile)
    if isinstance(parity, Refutation):
        return parity
    row = np.empty(profile.component_count, np.int64)
    row[profile.model.components.of_row] = np.arange(profile.model.n)
    tails, heads = row[choices.arcs.owners], row[choices.arcs.members]
    differ, tails, heads = parity.side[tails] ^ parity.side[heads], parity.group[tails], parity.group[heads]
    settled = np.ones(parity.count, np.bool_)
    settled[parity.group[row[choices.owners]]] = False
    settled[tails[(tails == heads) & (differ == 1)]] = True
    profile.poll()
    # Each group takes the flip that parts its owner from a choice whose flip is already fixed.
    mutual = choices.mutual
    profile.poll()
    order = np.argsort(2 * heads + ~mutual, kind="stable")
    profile.poll()
    starts = np.searchsorted(heads[order], np.arange(parity.count + 1))
    seeds = np.r_[np.flatnonzero(settled), heads[mutual & (tails != heads)]]
    profile.poll()
    flips = np.where(settled, 0, -1)
    spread = _spread_flips.sized(parity.count + 3 * len(tails))
    spread(starts, tails[order], 1 ^ differ[order], seeds, int(settled.sum()), flips)
    return None if (flips < 0).any() else parity.labels(flips)


@kernel
def _spread_flips(starts: Ints, choosers: Ints, change: Ints, seeds: Ints, settled: int, flips: Ints) -> None:
    stack = np.empty(len(flips), np.int64)
    for index in range(len(seeds)):
        if index >= settled and flips[seeds[index]] >= 0:
            continue
        stack[0], depth = seeds[index], 1
        flips[stack[0]] = 0
        while depth:
            depth -= 1
            group = stack[depth]
            for entry in range(starts[group], starts[group + 1]):
                if flips[choosers[entry]] < 0:
                    flips[choosers[entry]], stack[depth] = flips[group] ^ change[entry], choosers[entry]
                    depth += 1
