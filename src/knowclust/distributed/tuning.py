"""The constants of the multilevel search over partitions."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DaskTuning:
    refinements: int = 2
    most_refinements: int = 6  # While some rule is still violated.
    polishing_effort: float = 1e-6  # The search then only improves the clustering that it is given.
    neighbours: int = 6  # A node is on a boundary if one of so many nearest is in another cluster.
    choices: int = 3  # Of nearest centres, that a node's rows are divided among.
    regrouping_features: int = 4  # With fewer, boxes serve better than margins.
    regroupings: int = 16
    # Edges between bands of margin. The finest that there is room for is used.
    margins: tuple[tuple[float, ...], ...] = ((-0.1, -0.03, 0, 0.01, 0.03, 0.1, 0.2), (-0.05, 0, 0.05), (0,))
