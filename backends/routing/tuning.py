"""The tuning constants of routing."""

from dataclasses import dataclass

from knowclust.support.budget import Budget


@dataclass(frozen=True)
class RoutingTuning:
    # Of a time limit, for a search that may end with no valid clustering. The rest is for finding any.
    search_share: float = 0.75
    # So few must-link components are solved exactly in less time than the local search takes to load.
    exact_first_components: int = 12
    # On more rows a witness takes a noticeable time and is seldom needed, so it waits for the search to fail,
    eager_witness_rows: int = 250_000
    witness_rows_a_second: int = 50_000  # unless at this rate the limit would leave no time for it then.

    # Of a time limit, for an objective whose ties another is to break.
    earlier_share: float = 0.6
    # The ties of a sum of squares are listed for up to so many must-link components, with so much work at each k.
    tied_components: int = 40
    tied_work: float = 1e9
    # With more, and a clustering in hand, another k gets this share of the effort and so many seconds of exact search.
    other_k: tuple[float, float] = (1.0, 5.0)
    # An earlier objective seldom has its value there too.
    other_k_for_ties: tuple[float, float] = (0.15, 0.2)

    # With k open, annealing goes on from correlation clustering that is not proved: always up to so many links,
    few_links: int = 10_000
    annealed_links: int = 5_000_000  # never beyond so many,
    close_gap: float = 0.01  # and otherwise if the gap is over this share of the positive links' cost.
    # Up to here the distances of `diversity` become soft links, for the exact methods.
    listed_rows: int = 160

    scan_effort: float = 0.4  # At each k that the silhouette compares, where centres are at sites.
    # Of rows and sites. With no more, the exact side follows a heuristic choice of sites.
    provable_pairs: int = 1500
    floored_counts: int = 300  # With more values of k than this, no bound is worked out for each.
    smallest_counts: int = 10  # With no `clusters` line, so many feasible values of k from 2 are tried.
    failures_before_a_jump: int = 2  # Then the least feasible k is looked for, and not stepped up to.
    counts_at_once: int = 24  # A longer range of k is sampled, and then narrowed around its best.


def leaving_time(budget: Budget) -> Budget:
    return budget.share(budget.tuned(RoutingTuning).search_share)
