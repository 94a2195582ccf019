"""The search's tuning constants.

Penalties and temperatures are multiples of `Scale.gap` or `Scale.margin`, which are about what it costs a row or an item
to go to its second-best cluster. A unit of work is about a nanosecond of one core.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Laying the terms out.
    rare_share: float = 1 / 8  # The items of a rule on less than this share of the rows never sleep.
    few_rows_a_cluster: int = 16  # A count of fewer needs its rows to move one by one.
    most_constraints: int = 4000  # Further linear constraints go to `kernels/formulas.py`,
    coefficients: int = 20_000_000  # as are those past this many coefficients in all,
    coefficients_a_row: int = 24  # or this many for each row if that is more.
    listed_degree: int = 16  # A biclique is listed as links if it has at most so many for each of its items.
    all_pairs_rows: int = 600  # Up to here, every pair within a rule's radius is listed.
    neighbours: int = 12  # Beyond, so many for each row under a rule on neighbours,
    near_pairs: int = 1_000_000  # and about so many in all for a soft separation.

    # Sizes of problem, in items.
    tiny_items: int = 30  # With so few, every item is always awake and tries every chain.
    small_items: int = 1000  # So few are annealed, and polished until nothing gains.
    focused_items: int = 5000  # With more, a repair starts chains only where a rule is violated.
    shuffled_items: int = 30_000  # More are swept in order, for the cache's sake.
    one_descent_items: int = 6000  # With more, a previous clustering is improved by just one descent.

    # Shortlists of clusters.
    shortlist: int = 8
    shortlist_clusters: int = 24  # With no more clusters, every look takes in all of them.
    shortlist_looks: int = 6  # How many looks one serves.
    shortlist_penalty: float = 2.0  # The most that a penalty counts against a cluster's place on one.
    neighbour_clusters: int = 32  # Among many clusters, one is renewed from so many near the item's own.

    # Compound moves.
    partners: int = 48  # How many members an ejection chain tries. A cluster of no more is *small*.
    ejections: int = 3
    kempe_length: int = 32
    exchange_shortlist: int = 12
    pricing_rounds: int = 30
    exchange_patience: int = 16  # The most exchanges in a row that may gain next to nothing,
    exchange_tolerance: float = 3e-4  # which is this share of the cost.

    # Penalties.
    opening_weight: float = 0.5
    opening_parameter: float = 3.0  # A cluster a third over a bound has a multiplier of one gap.
    most_shift: float = 0.3  # Of a cluster's usual sum.
    inherited: float = 30.0  # A child takes over penalties of at most so many times the opening ones.
    exact_count: int = 6  # A count of no more rows in a cluster is repaired by exact penalty functions.
    exact_weight: float = 1e4  # Of a hard rule in an exact phase.

    # Annealing.
    temperature: float = 0.3
    annealed_looks: int = 2_000_000
    sweeps: tuple[int, int] = (80, 160)  # Under pair constraints alone, the least and the most.
    increment: float = 0.15
    leaks: tuple[float, float] = (0.03, 0.003)  # What a weight loses in the first sweep, and in the last.
    hard_floor: float = 0.1
    # Where rows are dear to leave out, the gap is taken for up to so many times itself.
    most_steering: float = 30.0
    soft_floor: float = 2.0  # A soft constraint that costs less is always charged in full.
    extra_drift: float = 0.15
    least_frustration: float = 0.08  # From here, annealing keeps the weights equal,
    even_sweeps: int = 400  # for so many sweeps,
    even_work: float = 1e9  # or for this much work if that is less.
    forcing_sweeps: int = 600
    relinkings: int = 3

    # One descent.
    tolerance: float = 1e-4  # A phase ends when an iteration gains less than this share of the cost.
    hopeless: float = 1.002  # A child that costs so many times its parent before repair is given up.
    resplits: int = 3
    least_phase_work: float = 1e9  # A phase may take about this much work,
    phase_sweeps: int = 40  # and so many sweeps' more.
    setup_work: float = 2.5e5  # The interpreter's share of a descent,
    call_work: float = 8e3  # and of a call to a kernel.
    slice_work: float = 3e7  # How long a kernel may keep Ctrl-C waiting.

    # The outer search.
    patience: float = 1.5e8  # The work that may go by without a gain,
    patience_an_item: float = 1e5  # with so much more for each item;
    least_descents: int = 50  # and on a small problem, at least so many descents'.
    extension: float = 6.0  # Gains prolong the search to at most so many times that.
    most_allowance: float = 2e9
    # Under pair constraints alone, descents are long and reliable. This scales the patience,
    pair_patience: float = 0.6
    pair_repeats: float = 0.35  # and this how often the best must be found again.
    long_sweep: float = 1e7  # About here, a search under pair constraints alone shrinks to one descent.

    # Regions.
    region_items: tuple[int, int] = (100, 300)  # A region has a third of the items, within these,
    region_clusters: tuple[int, int] = (7, 100)  # and within these numbers of clusters.
    least_regions: float = 2.4  # With room for fewer, the population searches the whole.
    region_work: float = 1e7  # Its patience.
    region_setup_work: float = 3e6
    # With at most this share of the clusters violated, only their regions are searched,
    few_violated: float = 0.05
    repair_rounds: int = 12  # for at most so many rounds.

    # Multilevel refinement.
    coarse_nodes: int = 3000
    coarse_nodes_a_cluster: int = 80
    coarse_tolerance: float = 0.06  # Of a bound.
    stiffenings: int = 8  # How often the repair on the rows doubles every penalty parameter.
    firm_weight: float = 100.0  # Of a rule that the coarse level has settled.

    def region_size(self, items: int, k: int) -> float:
        """In clusters."""
        wanted = min(max(items / 3, self.region_items[0]), self.region_items[1])
        return min(max(wanted * k / items, self.region_clusters[0]), self.region_clusters[1])

    def coarse_size(self, k: int) -> int:
        return max(self.coarse_nodes, self.coarse_nodes_a_cluster * k)
