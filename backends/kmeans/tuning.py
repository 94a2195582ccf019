"""The fast paths' constants. Work is counted in about a nanosecond of one core each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FastPathTuning:
    # Many rows: progressive sampling.
    sample_per_cluster: int = 128
    least_sample: int = 2048
    passes_without_sampling: int = 500  # If the allowance holds this many, the search runs on all the rows.
    warm_start_effort: float = 0.4  # Up to this effort, the warm start is all there is.

    # Many clusters: regions.
    most_clusters: int = 2000  # More are searched by regions.
    region_clusters: int = 300
    region_seeds: int = 8192  # At most, to estimate how many clusters each first region needs.
    repeat_gain: float = 0.03  # A round that gains this share of the cost is repeated,
    rounds_per_stage: int = 3  # up to this many times on average.
    longest_pass: float = 1e9  # A pass over all rows and clusters cannot be cut short.

    # Hartigan's method.
    parallel_pass: float = 1e6  # A pass of more work is split into chunks.
    exact_per_cluster: int = 200  # With no more rows for each cluster, a descent goes on until no move gains.
    poll_work: float = 3e7  # Between two looks at the budget.

    # Bounds on sizes.
    # With no more rows in a cluster every move shifts the means, and flows miss too much. The general search goes
    # on with those, unless they are so many that finding each cluster's neighbours would take too long.
    least_per_cluster: int = 4
    most_handed_over: int = 20_000
    flow_batch: int = 50_000  # Rows in one flow. Heaps of more would not stay in the processor's cache.
    swap_rows: int = 5000  # With no more rows, a descent goes on until no move or swap gains.
    lagrangian_work: float = 2e9  # At most, since it runs on one thread.
    greedy_rounds: int = 12  # Of placing rows in clusters that have too few.
    capped_flows: int = 16
