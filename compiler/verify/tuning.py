"""The sizes at which the verifier changes method. None of them changes a verdict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VerifierTuning:
    dense_cells: int = 2_000_000  # The largest table of sets by clusters that is made at once.
    chunk_cells: int = 2_000_000  # Likewise of rows by rows.
    few_rows: int = 300  # Up to here, measuring every pair is quickest.
    tree_columns: int = 16  # With more, a tree rules out few pairs, and matrix products measure them sooner.
    neighbours: int = 12  # So many of a row's nearest are tried first for one of another cluster.
    hull_rows: int = 2000  # With more candidates for the farthest pair, the convex hull is worth finding.
    rows_worth_threads: int = 5000
    cells_worth_threads: int = 10_000


DEFAULT_TUNING = VerifierTuning()
