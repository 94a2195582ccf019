"""The tuning constants of facility location. A unit of work is about a nanosecond of one core."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LocationTuning:
    # Sites are chosen for at most so many rows, or so many for each cluster. More are merged into coarse nodes.
    rows: int = 6000
    rows_a_cluster: int = 40
    pairs: float = 5e7  # And from so many sites that there are at most this many pairs of a row and a site.
    sample_a_node: int = 40  # The nodes are made of a sample of the rows,
    coarse_share: float = 0.5  # and are searched with this share of the effort.
    # Of rows and sites: how many are priced in moving each cluster to its best site.
    siting_pairs: float = 2e7
    refinements: int = 20  # Then on all the rows, the sites move to their clusters' best at most so often,
    refinement_work: float = 2e9  # or for this much work.

    # Swaps.
    # A site is priced for the rows that would pay less there than at their third choice.
    listed_rank: int = 3
    swap_work: float = 4e9
    swap_work_a_pair: float = 1500  # For each pair of a row and a site, if that is less.
    first_sites: int = 10  # Where their number is open.
    swap_rounds: int = 8
    swap_temperature: float = 0.002  # Of a cluster's cost.
    # The subgradient method.
    bound_iterations: int = 400  # In a round.
    bound_patience: int = 20
    bound_effort: float = 0.3  # With less effort there is no bound.

    # Covering.
    cover_work: tuple[float, ...] = (3e7, 3e8, 6e9)  # Before each attempt at a proof.
    cover_rounds: int = 3  # How many of those are made.
    first_step: float = 0.06  # The share by which the radius is first lowered,
    least_step: float = 0.002  # and below which it is lowered by as little as it can be.
    all_rows_a_cluster: int = 16  # With no more, all the rows are to be covered from the start.
    proof_work: tuple[float, ...] = (0.3, 1.5, 0.5)  # In CP-SAT's units.

    # Ruin and recreate.
    neighbours: int = 14
    capacitated_work: float = 5e9
    capacitated_work_a_row: float = 6e6  # For each row, if that is less.
    median_effort: float = 0.2  # Of the start, which pays no heed to the loads.
    epochs: int = 200
    temperatures: tuple[float, float] = (0.12, 0.004)  # Of a cluster's cost, over the root of its size.
    count_penalty: float = 0.04  # Of a cluster's cost: the penalty parameter on the number of clusters.
    feasible_from: float = 0.8  # The share of the epochs after which every bound is to hold.
