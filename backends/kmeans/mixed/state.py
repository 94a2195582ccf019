"""What the kernels work on: the rules over items, and one clustering with everything that is kept up to date on it.

An item is a row, a must-link block or a coarse block. Tables are flat, with the cluster or the column running fastest.
A list for each item is a pair `X_starts`, `X`. A *seat* is a place in `price` and `weight`: one rule, or one rule in
one cluster. A *cell* is one limit in one cluster.
"""

import numpy as np
from numpy.typing import NDArray

from knowclust.backends.kmeans.mixed.bundle import Bundle
from knowclust.support.arrays import Floats, Ints

EACH, LOCAL = -1, -2  # A formula's `scope`, if not a cluster's number. LOCAL is EACH over few rows.
HARD_STEP = 0.1  # The least that a broken hard rule misses by, so that a hair's breadth still counts.
SHELLS = 32
STRAIN_UNIT = 16  # Two rows a hair too far apart have a strain of 1; at a quarter too far, about this much.


class Model(Bundle):
    """Never written to once built, so threads share it."""

    n: int
    rows: int
    k: int
    d: int
    points: Floats
    narrow_points: NDArray[np.float32]  # In place of `points`, where `is_narrow`.
    is_narrow: int
    masses: Floats
    restless: Ints  # Items that every sweep looks at, as their costs change in ways that are not tracked.
    price: Floats  # For each seat: what a unit missed costs; infinite for a hard rule.

    # Tallies. The first `limits` of them are linear rules over many rows, and are steered by prices.
    limits: int
    tallies: int
    brought_starts: Ints  # For each item, its tallies in order, and how much it adds to each.
    brought: Ints
    amount: Floats
    load_at: Ints  # For each tally: where its k sums start in `load`, or -1 to add them up from `holder`.
    loads: int
    holder_starts: Ints
    holder: Ints
    holder_amount: Floats
    low: Floats  # For each cell. Beyond a bound it costs `rate` a unit, plus `under` or `over`.
    high: Floats
    rate: Floats
    under: Floats
    over: Floats
    leeway: Floats  # An excess up to this is priced, but does not count as broken.
    grain: Floats  # For each limit: what a typical row adds, if anything;
    crowd: Floats  # how many such rows an average cluster holds;
    leverage: Floats  # and what a unit of mass adds, or 0 if its items are restless.
    carrier_starts: Ints  # For each limit that counts few rows, the items that hold just one of them.
    carrier: Ints

    # And/or trees: `formulas` over atoms, and then `clauses` over pairs.
    formulas: int
    clauses: int
    largest_tree: int
    node_starts: Ints
    node: Ints
    parent: Ints
    seat: Ints  # For each tree: its first seat. A formula of scope EACH has k.
    scope: Ints
    eases: Ints  # Whether the miss can fall when an item joins.
    common: int  # The last so many formulas concern every item, and are in no item's list.
    wide: int  # The last so many of those have a width.
    formula_starts: Ints
    formula: Ints
    atom_low: Floats
    atom_high: Floats
    atom_target: Floats
    atom_unit: Floats
    atom_step: Floats
    atom_width: Ints
    term_starts: Ints
    term: Ints
    coefficient: Floats
    clause_starts: Ints
    clause: Ints
    pair_a: Ints
    pair_b: Ints
    pair_same: Ints

    # A vote asks that at least `quorum` of its pairs hold: links, flat clauses, neighbours and separations.
    votes: int
    vote_seat: int
    quorum: Ints
    voter_starts: Ints  # For each vote, the items in its pairs.
    voter: Ints
    ballot_starts: Ints  # For each item, its pairs, in order of vote.
    ballot: Ints
    ballot_other: Ints
    ballot_same: Ints
    tied: NDArray[np.uint8]  # For each item: whether a hard vote may need it beside another.
    excuses: int  # The last so many votes are waived for an item that has a cluster to itself.
    excused: Ints  # For each of those: the item, or -1.
    excuse_starts: Ints
    excuse: Ints
    hermit: NDArray[np.uint8]  # For each item: whether it can meet a hard vote only by being excused.

    cliques: int
    clique_seat: int
    mate_starts: Ints  # For each clique, its items.
    mate: Ints
    clique_starts: Ints
    clique: Ints

    spreads: int  # Each is counted by one of the last tallies.
    spread_seat: int
    spread_most: Ints
    spread_target: Floats

    # Widths. Each measures in its own range of columns, in which every item is a box.
    widths: int
    columns: int
    column_starts: Ints
    column_ends: Ints
    width_limit: Floats
    box_low: Floats
    box_high: Floats
    bulge: Ints  # For each width and item: 1 if the item alone is too wide.
    by_rows: int  # Whether boxes that are too far apart are then compared row by row.
    row_starts: Ints
    row_spots: Floats


class State(Model):
    """One thread's clustering."""

    labels: Ints
    count: Ints  # For each cluster: its items, as a doubly linked list.
    head: Ints
    after: Ints
    before: Ints
    mass: Floats
    centres: Floats  # By column, then by cluster.
    sums: Floats  # Scratch, by cluster and then by column. `recount` leaves the centres here too.
    load: Floats
    miss: Floats  # For each seat of a formula that is not LOCAL.
    ayes: Ints  # For each vote: its pairs that hold.

    # For each width, a cluster's items are kept in shells about an anchor, so that only the outer ones are compared.
    watched: int  # How many widths are in force: none or all.
    anchor: Floats
    rim: Ints  # No shell beyond this is in use.
    shell_head: Ints
    shell_of: Ints
    shell_after: Ints
    shell_before: Ints
    stress: Ints  # For each width and item: the strain of its pairs that are too far apart.
    strain: Ints  # For each width and cluster: the same.

    # What stands in for the hard rules. When `strict`, they are walls and soft rules cost exactly what they should.
    strict: int
    guided: int  # Whether soft widths and spreads have a slope too.
    wall: float
    weight: Floats
    stiffness: Floats  # For each cell: an augmented Lagrangian, whose multiplier is stiffness times shift.
    shift: Floats
    knee: Floats  # Past this excess a soft limit's cost is a straight line.
    pull: Floats  # The multiplier, smoothed. It counts as the objective's, in judging what is worth trying.
    refund: (
        Floats  # The part of `pull` that is taken back out of the toll: all, unless it stands in for a bound.
    )
    smoothing: float
    excess: Floats  # At the last audit.
    growth: float  # Of the weight of a broken rule at an audit,
    stride: float  # by at most this much.
    decay: float  # Of the weight of one that holds.
    pressing: int  # Whether a limit stiffens even while its excess is falling.

    # An item sleeps until its cluster and its rival have drifted as far as its margin.
    drift: Floats
    seen_centres: Floats
    seen_prices: Floats
    radius: float
    heedless: int  # Whether only prices count as drift.
    rival: Ints
    wake_at: Floats
    reluctance: (
        Floats  # The least that moving each item cost when it was last looked at, before any toll on joining.
    )
    alarm: Ints  # For each cluster: the last round in which all its items are awake.
    stirred: Ints  # For each cluster: whether its items have changed.
    round: int

    # Rounds, each a sweep and an audit.
    rounds_left: int
    cooling: float
    afresh: int  # Whether the audit works every formula out again.
    everyone: int
    thorough: int  # Whether a chain tries every item, however reluctant.
    touchy: int  # Whether any move raises the alarm in both its clusters.
    depth: int  # How many more items one move may eject, one after another.
    longest_drag: int  # How many items may move as one to grant a vote.
    chain_work: float  # What is left to spend on chains that only limits and formulas call for.
    temperature: float
    noise: Floats
    random: int
    cursor: int
    item: int
    step: int
    moves: int
    gain: float
    least_gain: float
    work: float

    # What an audit found.
    broken: float
    broken_pairs: float  # The part of that which is of votes, cliques and clauses.
    soft: float
    blame: Floats  # How long each cluster has held too much of something; then, too little.
    unsettled: int  # Soft cells that a higher price may yet mend.

    # Scratch, about the item in hand.
    held: int
    x: Floats
    brings: Floats
    cost: Floats  # Of moving it to each cluster: k of the objective's (the wish), then k of the rules' (the toll).
    total: Floats
    tally: Floats  # Zero between uses.
    partial: Floats
    bearable: float  # Strain beyond this need not be counted.
    found: float
    partners: Ints
    trail: Ints  # The items of a chain or a drag, each with the cluster that it left.

    # A relay: the limit that it is for, and for each cluster the best path so far.
    relaying: int
    muted: int
    path_cost: Floats
    path_item: Ints
    path_from: Ints
    path_done: Ints
