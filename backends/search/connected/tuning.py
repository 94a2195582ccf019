"""The tuning constants of the search for connected clusters. A unit of work is about a nanosecond of one core."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ConnectedTuning:
    # The features are a map if a typical edge's square is under this share of a cluster's squared radius.
    map_edge: float = 0.3
    relaxed_effort: float = 0.5  # Of the search without contiguity, whose result is mended into a start.
    few_strays: float = (
        0.02  # With no greater share of the items cut off, many items are first mended as they are.
    )

    # Annealing. Temperatures are multiples of what a move on a border costs: the mean, and a low quantile.
    hot: tuple[float, float] = (0.15, 0.8)
    warm: tuple[float, float] = (0.03, 0.4)
    cold: float = 0.2
    low_quantile: float = 0.2
    work_an_item: float = 3e4  # Of one schedule, times a factor up to `longest`,
    longest: float = 6.0
    schedule_work: tuple[float, float] = (2e6, 5e8)  # and within these.
    kick_work: float = 0.3  # Of that, for the clusters round a recombination.

    # The weights of hard rules.
    opening: float = 0.5  # Of the mean cost of a move, for a typical row too many or too few.
    firm: float = 10.0  # Of the gap, for a rule on few rows once they have been placed.
    growth: tuple[float, float] = (0.02, 0.3)  # The least and the most in one iteration.
    whole_growth: float = 30.0  # The logarithm of what a schedule allows for, at the least.
    violated: float = 1.0  # The odds that a bound is violated at first,
    last_violated: float = 1.0  # and how many are at the end.
    pricing: float = 0.5  # The share of its weight with which a bound's multiplier opens.
    bridge_share: float = 1.0  # Of an iteration's work, while a rule is violated.

    # The outer search.
    allowance_an_item: float = 2e6
    allowance: tuple[float, float] = (1e9, 5e9)
    extension: float = 2.0
    recombining: float = 0.6  # The share of the children that are made so.
    trees: int = 6  # Tried for a balanced split.
    restarting_clusters: int = 12  # With more, the population is small.

    # Coarsening.
    merged_share: float = 0.6  # Of the nodes, those that look for a partner in one round.
    refining_work: float = 2000.0  # For each item.
