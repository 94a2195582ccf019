"""The constants of the multilevel search over partitions."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DaskTuning:
    refinements: int = 2
    most_refinements: int = 6  # While some rule is still violated.
    later_effort: float = 0.25  # Of a search on finer nodes, when two descents have not met the rules.
    neighbours: int = 6  # A node is on a boundary if one of so many nearest is in another cluster.
    choices: int = 3  # Of nearest centres, that a node's rows are divided among.
    regrouping_features: int = 4  # With fewer, boxes serve better than margins.
    regroupings: int = 16
    # Edges between bands of margin. The finest that there is room for is used.
    margins: tuple[tuple[float, ...], ...] = ((-0.1, -0.03, 0, 0.01, 0.03, 0.1, 0.2), (-0.05, 0, 0.05), (0,))
