"""The tuning constants of the search for connected clusters. A unit of work is about a nanosecond of one core."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ConnectedTuning:
    # The features are a map if a typical edge's square is under this share of a cluster's squared radius.
    map_edge: float = 0.3
    relaxed_effort: float = 0.5  # Of the search without contiguity, whose result is repaired into a start.
    # With no greater share of the items cut off, many items are first repaired as they are.
    few_strays: float = 0.02
    # With no more stray pieces for each cluster, each is priced before it is given away.
    reconnected: int = 20

    # Annealing. Temperatures are multiples of what a move on a border costs: the mean, and a low quantile.
    hot: tuple[float, float] = (0.2, 5.0)
    hot_on_a_map: tuple[float, float] = (0.1, 1.0)
    warm: tuple[float, float] = (0.1, 1.2)  # Of the temperature that the parent's first ancestor had.
    mild: float = 0.03  # For labels that are only to be improved.
    cold: float = 0.2
    cooling: tuple[float, float] = (10.0, 100.0)  # The most that the temperature falls by before the polish.
    low_quantile: float = 0.2
    work_an_item: float = 1e4  # Of one schedule, times a factor up to `longest`,
    longest: float = 20.0
    schedule_work: tuple[float, float] = (7e5, 7e8)  # and within these.
    kick_work: float = 0.3  # Of that, for the clusters round a recombination.

    # The weights of hard rules.
    opening: float = 0.5  # Of the mean cost of a move, for a typical row too many or too few.
    firm: float = 10.0  # Of the gap, for a rule on few rows once they have been placed.
    least_growth: tuple[float, float] = (0.03, 0.2)  # In one iteration.
    most_growth: float = 0.3
    whole_growth: float = 30.0  # The logarithm of what a schedule allows for, at the least.
    violated: float = 1.0  # The odds that a bound is violated at first,
    last_violated: float = 1.0  # and how many are at the end.
    pricing: float = 0.5  # The share of its weight with which a bound's multiplier opens,
    priced: float = 0.5  # in this share of the descents.
    bridge_share: float = 1.0  # Of an iteration's work, while a rule is violated.

    # The outer search.
    allowance_an_item: float = 3e6
    allowance: tuple[float, float] = (1.5e9, 5e9)
    # Multiplies that, and `relaxed_effort`, where sites or an earlier clustering say where the clusters are.
    guided_share: float = 0.35
    extension: float = 1.8
    recombining: float = 0.6  # The share of the children that are made so.
    trees: int = 6  # Tried for a balanced split.
    restarting_clusters: int = 12  # With more, the population is small.

    # Coarsening.
    merged_share: float = 0.6  # Of the nodes, those that look for a partner in one round.
    refining_work: float = 150.0  # For each item,
    least_refining_work: float = 2.5e8  # and in all.
