"""Repair's constants."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RepairTuning:
    # The number of clusters.
    nearest_counts: int = 12
    # Other clusters to dissolve are tried while the tries handle fewer rows in all.
    dissolved_rows: int = 20_000
    bounded_rows: int = 200_000  # Likewise, the untried numbers of clusters get a lower bound each.

    # Under a bound on moves, a repair goes before the exact methods if there are more components,
    decided_components: int = 12
    deciding_share: float = 0.7  # and gets this share of the time.

    # The search tree. Its work is counted in rows looked at by one term.
    few_violations: int = 8
    tree_work: float = 2e7
    node_work: float = 10_000  # The interpreter's share, for each term.
    tree_moves: int = 2_000_000  # A node with more possible moves is not expanded.
    whole_rows: int = 10_000  # With more, a leaf is judged only on the clusters concerned.
    measured_rows: int = 200  # Up to here every tie is broken by the true cost.

    bounded_entries: int = 64  # So many violated linear entries get a lower bound of their own.

    # Links.
    listed_pairs: int = 5_000_000  # Cliques and bicliques count as links if there are no more.
    link_iterations: int = 60
    link_cells: int = 50_000_000

    # Flows, and the aggregated integer program.
    arcs: int = 60_000  # A flow cannot be stopped, so each is kept to about this size.
    routes: int = 2000  # So many pairs of clusters have a price of their own,
    route_shares: tuple[float, ...] = (0.1, 0.3, 0.6)  # in steps, since the nearest rows go first,
    route_sample: int = 200  # as estimated on so many rows.

    # CP-SAT.
    tiny_cells: int = 1500  # Components times clusters. Up to here it goes before the search.
    cpsat_terms: int = 150_000
    cpsat_work: float = 1.0  # In its own units.
    exact_components: int = 24  # Up to here it breaks ties by the true sum of squares.

    # The local search.
    # So many join a region for each cluster that is concerned, and for its farthest row.
    nearest_clusters: int = 4
    few_moves: int = 25  # If no more may do, it goes before aggregation, and also tries by the rules alone:
    first_effort: float = 0.05  # with this much effort,
    first_clusters: int = 500  # and before all else up to this k, since it tries each row in every cluster.
    search_effort: float = 0.3
    short_seconds: float = 30.0  # With less time left, a witness is looked for before the slower methods run.
    witness_time: float = 0.15  # Of the time that is left.

    folded_columns: int = 200  # Of a wide sparse matrix.
    chunk_cells: int = 1 << 21
