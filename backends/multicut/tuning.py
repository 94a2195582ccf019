"""The tuning constants of correlation clustering. A unit of work is about a nanosecond of one core."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MulticutTuning:
    batch_edges: int = 100_000  # Components are searched together in batches that stay in the cache.
    work: float = 1.2e9  # For the search of all batches,
    work_an_edge: float = 600.0  # with so much more for each edge.
    patience: int = 16  # A component's search ends after so many rounds with no gain.
    noise: float = 0.7  # The greatest standard deviation of the logarithm of an edge's factor.
    # A large batch that loses more than this share of its positive weight is left to simulated annealing.
    frustration: float = 0.5
    enumerated_nodes: int = 12  # A cluster of no more has all its bisections tried.

    proved_edges: int = 50_000  # Branch and cut is tried if the open components have no more edges.
    proof_work: float = 1e9
    program_work: float = 3e6  # To set one linear program up,
    entry_work: float = 1500.0  # with so much for each coefficient;
    pivot_work: float = 40.0  # and for each simplex iteration, so much for each row.
