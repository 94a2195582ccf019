"""The tuning constants of graph colouring."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ColouringTuning:
    listed_edges: int = 5_000_000  # With more, or with a diameter, the graph stays implicit.
    implicit_rows: int = 200_000  # The largest implicit graph, in rows and in vertices times colours.
    implicit_cells: int = 5_000_000
    subgraph_vertices: int = 4000  # The largest subgraph of one that is coloured exactly,
    vertices_a_round: int = 100  # or so many for each round, where rounds are limited.
    greedy_clique_edges: int = 200_000  # Up to here a clique is sought before every solve.
    hinted_steps: int = 5_000_000  # Of local search from a hint, before anything else.
    most_cells: int = 100_000_000  # Vertices times colours.
    dsatur_vertices: int = 20_000
    dense_vertices: int = 4000  # Up to here a graph is also kept as a matrix,
    product_vertices: int = 1000  # and up to here such matrices are multiplied.
    ordered_vertices: int = 200  # Symmetry is broken on so many.
    brief_clauses: int = 100_000  # With more, local search goes first, for so many steps a clause:
    steps_a_clause: int = 200
    # The first round of search. Each later one is twice as long.
    local_steps: int = 50_000_000
    sat_work: int = 10_000_000  # Conflicts times variables, of which there count as being at least this many:
    sat_variables: int = 2000
    cover_work: float = 2.5
    # Set covering is tried if no more are of use, and they are listed in so many steps:
    cover_sets: int = 5000
    listing_steps: int = 100_000_000
