"""The tuning constants of annealing. A unit of work is about a nanosecond of one core."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AnnealingTuning:
    # Laying the costs out.
    matrix_items: int = 3000  # Up to here, the costs may be a matrix:
    matrix_density: float = 0.03  # if this share of the pairs have one.
    table_cells: int = 30_000_000  # The most in a table of each item's cost in each cluster.
    local_clusters: int = 32  # With more, an item of a sparse graph is offered its neighbours' clusters only.
    # Where k is open there is room for twice the start's clusters, and so many more.
    spare_clusters: int = 16

    # One proposal.
    window: int = 512  # The partners that an item is offered,
    local_window: int = 12  # or, in a sparse graph, those in one cluster.
    tries: int = 6  # How many of those, and how many clusters, the rules may turn down.

    # One run. Its temperature is steered so that the share of proposals that go uphill falls between these:
    move_rates: tuple[float, float] = (0.3, 0.005)
    swap_rates: tuple[float, float] = (1.0, 0.012)  # likewise, for each window of partners.
    lingering: float = 1.5  # Above 1, a run stays warm for longer.
    # How far into that schedule a run from a good clustering starts.
    reheated: tuple[float, float] = (0.1, 0.55)
    stages: int = 100
    least_stage_work: float = 2e5
    gain: float = 0.15  # The power of the rate's error by which the temperature changes.
    call_work: float = 2e4  # The interpreter's share of a stage,
    rules_work: float = 2e5  # and of setting the rules' penalties.
    slice_work: float = 5e7  # How long a kernel may keep Ctrl-C waiting.

    # The whole search.
    work: float = 2.5e9  # With swaps,
    move_work: float = 2.2e10  # and without.
    most_sweeps: float = 2000.0  # For each item, if that is less.
    first_sweeps: int = 150  # Of the first runs. Later ones are longer,
    longest_share: float = 0.08  # up to this share of the work.
    least_sweeps: int = 40  # If the work allows fewer, there is only a descent.
    fresh_share: float = 0.5  # Of the work. After it, runs start from the best clusterings.
    elite: int = 6  # There are so many of those at first, and one in the end.
    reheated_share: float = 0.015  # The work of such a run.
    repeats: int = 8  # It ends once so many runs have found the best.

    # Many rows. A descent's work falls with the square of their number from here,
    many_items: int = 12_000
    exact_share: float = 0.06  # but not below this share of the work of assigning a whole start exactly.
    exact_batches: int = 12  # So many batches are, if they are no more than a quarter of all,
    assigned_clusters: int = 1000  # to so many clusters at a time.
    focus_items: int = 64  # The fewest central items that swaps are confined to,
    focus_stages: int = 20  # and how often their number is chosen anew.

    # Rules that ask clusters to be alike.
    alike_effort: float = 0.2
    count_weight: float = 4.0  # A row too many in a count is as bad as so many standard deviations in a sum.
    alike_rows: int = 50  # With so many rows in a cluster, the general search has nothing to add.
