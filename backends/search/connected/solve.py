"""The search for the best connected clusters under a model's other rules: its start, its levels, and its outer search."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.descent import Candidate
from knowclust.backends.memetic.items import Items
from knowclust.backends.memetic.population import PopulationTuning, evolve
from knowclust.backends.search import coarsening
from knowclust.backends.search.coarse_problem import contract
from knowclust.backends.search.connected.agglomeration import agglomerate
from knowclust.backends.search.connected.contiguity import Contiguity
from knowclust.backends.search.connected.descent import Connected
from knowclust.backends.search.connected.tuning import ConnectedTuning
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.level import Level
from knowclust.backends.search.previous import carried_over, counted_moves, homes
from knowclust.backends.search.tuning import Tuning
from knowclust.backends.search.windows import with_windows_as_diameters
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Ints, Sets, no_ints
from knowclust.support.budget import Budget
from knowclust.support.graphs import from_edges
from knowclust.support.threads import Pool

_SAMPLE = 4096


def search_connected(
    model: Model,
    neighbours: Sets,
    budget: Budget,
    start: Ints | None,
    first_feasible: bool,
    unconnected: Callable[[Budget], Ints],
) -> tuple[Ints, bool]:
    """Labels for the rows, and whether they are connected and meet the hard rules.

    The model leaves contiguity out, and has at least k must-link components, each connected. `unconnected` searches it
    as it is. A `start` may have any pieces, and may leave clusters empty.
    """
    k, tuning, rng = model.k, budget.tuned(ConnectedTuning), np.random.default_rng([budget.seed, 1])
    share = tuning.relaxed_effort * (tuning.guided_share if model.is_numbered else 1)
    relaxed_budget = replace(budget, effort=budget.effort * share)
    model, budget = with_windows_as_diameters(model), budget.retuned(Tuning, coarse_tolerance=0.0)
    if k > tuning.restarting_clusters:
        budget = budget.retuned(PopulationTuning, size=2, first_restarts=2)
    with Pool(budget.threads) as pool:
        items = Items.of(model, pool, budget)
        if len(items) < model.n:
            neighbours = from_edges(
                len(items), items.of_row[neighbours.owners], items.of_row[neighbours.members]
            )
        is_map, previous = _is_map(items, neighbours, k, tuning, rng), counted_moves(model) or model.previous
        guide = labels = None if start is None else items.item_labels(start)
        if previous is not None:
            guide = carried_over(items, homes(items, previous.pinned(k).previous, k), k, rng)[0]
        elif start is None and (is_map or model.is_numbered):
            guide = items.item_labels(unconnected(relaxed_budget))
        level = Level(model, Layout(items, k, budget))
        contiguity, labels = Contiguity(level, neighbours), guide if labels is None else labels
        descent, strays = Connected(level, contiguity, labels, None, is_map, first_feasible), 1.0
        if labels is not None and guide is not None:
            repaired = descent.repaired(labels, rng)
            if previous is not None or model.is_numbered:
                descent.guide = repaired if guide is labels else descent.repaired(guide, rng)
                descent.allowance *= tuning.guided_share if level.has_features else 1
            labels, strays = repaired, float(np.mean(repaired != labels))
        if len(items) > 2 * level.tuning.coarse_size(k):
            best = _by_levels(descent, labels, strays <= tuning.few_strays, pool, rng)
        else:
            best = _evolved(descent, labels, pool)
    return items.row_labels(best.labels), not best.violation


def _is_map(items: Items, neighbours: Sets, k: int, tuning: ConnectedTuning, rng: Generator) -> bool:
    """Whether adjacent items are so close in the features that compact clusters are nearly connected."""
    if not len(neighbours.members) or not np.ptp(items.points[:: 1 + len(items) // _SAMPLE], axis=0).any():
        return False
    edges = rng.integers(len(neighbours.members), size=_SAMPLE)
    a, b = (
        items.points[neighbours.starts.searchsorted(edges, "right") - 1],
        items.points[neighbours.members[edges]],
    )
    centres = seeding.plus_plus_centres(items.points, items.weights, k, rng)
    radius = np.median(distances.nearest(a, centres)[1])
    return bool(np.median(np.square(a - b).sum(axis=1)) < tuning.map_edge * radius)


def _evolved(descent: Connected, labels: Ints | None, pool: Pool) -> Candidate:
    budget = descent.budget
    start = None if labels is None else descent.improve(labels, budget.seed)
    return evolve(descent, pool, budget, start, first_feasible=descent.first_feasible)


def _by_levels(
    fine: Connected, labels: Ints | None, is_nearly_connected: bool, pool: Pool, rng: Generator
) -> Candidate:
    """Multilevel refinement, on coarse nodes that are connected and that each lie within one cluster of the labels."""
    level, budget, tuning = fine.level, fine.budget, fine.tuning
    work = max(tuning.refining_work * len(fine.items), tuning.least_refining_work) * budget.effort**0.5
    found = []
    if labels is not None and is_nearly_connected:
        found.append(fine.improve(labels, budget.seed, work))
        if not found[0].violation and (fine.is_map or fine.first_feasible) and budget.effort <= 1:
            return found[0]
        labels = found[0].labels
    graphs = []

    def nodes(model: Model, layout: Layout, classes: Ints, pool: Pool, rng: Generator) -> tuple[int, Ints]:
        classes = classes if labels is None else coarsening.mixed_in(classes, labels)
        points, target = (
            fine.points if level.has_features else fine.points[:, :0],
            level.tuning.coarse_size(fine.k),
        )
        group, graph = agglomerate(
            fine.neighbours, points, fine.weights, target, tuning.merged_share, rng, 0.1, classes
        )
        graphs.append(graph)
        return len(graph), group

    budget.progress("coarsening", None)
    coarse = contract(level.model, level.layout, no_ints(), pool, budget.seed, nodes)
    above = Level(coarse.model, Layout(coarse.items, fine.k, budget, is_coarse=True, watched_rows=no_ints()))
    start = None if labels is None else labels[coarsening.first_members(coarse.of_item, len(coarse.items))]
    guide = None if fine.guide is None else start
    descent = Connected(above, Contiguity(above, graphs[0]), start, guide, fine.is_map, fine.first_feasible)
    labels = _evolved(descent, start, pool).labels[coarse.of_item]
    budget.progress("refining", None)
    for _ in range(3):
        found.append(fine.improve(labels, int(rng.integers(2**31)), work))
        if not found[-1].violation or budget.expired():
            break
        labels, work = found[-1].labels, 2 * work
    return min(found, key=lambda one: one.rank)
