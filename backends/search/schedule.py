"""What one iteration of the search does: a sweep over the items, and then an update of the penalties."""

import math
from typing import Any, NamedTuple, get_type_hints

import numpy as np


class Iteration(NamedTuple):
    """The defaults make a greedy sweep of single moves that changes no penalty. Costs are in the objective's units."""

    # Simulated annealing.
    temperature: float = 0.0
    least_degree: float = 0.0  # Items in fewer pairs move greedily.
    # Which items and clusters are looked at.
    shuffles: bool = False
    shortlist_looks: int = 0  # How many looks a shortlist serves before it is renewed.
    # Don't-look bits.
    wakes_all: bool = False
    wakes_clusters: bool = False  # Whether a move wakes both its clusters.
    tracks_centres: bool = True  # Whether their travel counts as drift.
    extra_drift: float = 0.0  # Annealing moves no centre far, but it is a reason to look again.
    # Compound moves.
    ejections: int = 0  # The depth of an ejection chain.
    focuses: bool = False  # Whether one starts only where a rule has lately been violated.
    tries_all: bool = False  # Whether it tries every member of a cluster, however reluctant.
    chain_work: float = 0.0  # What may be spent on those that only crowded clusters call for.
    kempe_length: int = 0  # The most items in a Kempe chain.
    # Whether those start from violated pairs, and not from items that would gain.
    repairs_pairs: bool = False
    relinks: bool = False  # Whether they follow the guide, and there are no other moves.
    augments: bool = False  # Whether it begins with augmenting paths.
    # The weights of constraints on pairs.
    increment: float = 0.0
    pair_growth: float = 0.0
    leak: float = 0.0
    hard_floor: float = 0.0
    soft_floor: float = 0.0
    # The weights of constraints on clusters, and the penalty parameters of the augmented Lagrangian.
    updates_duals: bool = False
    growth: float = 0.0
    decay: float = 1.0
    most_growth: float = math.inf  # In one iteration, of a weight of either sort.
    insists: bool = False  # Whether a penalty parameter grows even while its violation is falling.
    smoothing: float = 0.0  # Of the multipliers.
    # The end.
    measures: bool = False  # Whether the soft cost is wanted.
    stops_if_feasible: bool = False


_RECORD = np.dtype(list(get_type_hints(Iteration).items()), align=True)


def schedule(iteration: Iteration, count: int = 1, **columns: Any) -> np.ndarray:
    """`count` iterations as an array of records. `columns` are the fields that vary along it."""
    records = np.array([iteration], _RECORD).repeat(count)
    for name, values in columns.items():
        records[name] = values
    return records
