"""The constants of learning. Each bounds its time or memory, or was fitted on the benchmark's development sets."""

from dataclasses import dataclass, field
from typing import NamedTuple

MOST_CLASSES = 256


class Priors(NamedTuple):
    """Each kind of expert's weight before any evidence, up to a factor. Its views share it."""

    kmeans: float = 0.14
    discriminant_kmeans: float = 0.55
    spectral: float = 0.2
    discriminant_spectral: float = 0.2  # With ample evidence.
    propagation: float = 0.2
    smooth_propagation: float = 0.2
    kernel: float = 0.1
    fisher_kernel: float = 0.1
    discriminant_kernel: float = 0.15
    discriminant: float = 0.2
    shared_mixture: float = 0.8
    own_mixture: float = 1.6
    smoothing: float = 0.6


@dataclass(frozen=True)
class LearningTuning:
    # The sample.
    sample_rows: tuple[int, int] = (4000, 12_000)
    # Its rows times the table's, each of which is measured against all of them.
    sample_pairs: int = 700_000_000
    sample_cells: int = 500_000  # Its rows times the classes.
    sample_axes: int = 128
    most_named_rows: int = 2000  # Kernel regression is cubic in these.
    most_links: int = 10_000
    reference_rows_per_class: int = 15
    reference_rows: tuple[int, int] = (100, 400)

    # The evidence.
    error_rate: float = 0.1  # The prior probability that a label or link is wrong.
    folds: int = 5
    propagation_sweeps: int = 3
    class_counts: tuple[int, ...] = (2, 3, 4, 6, 8, 12, 16, 24)  # Tried where neither labels nor k tell.

    # The graph.
    graph_neighbours: int = 10
    graph_regulariser: float = 0.02  # Added to the Laplacian, so that a label fades along the graph.
    chebyshev_degree: int = 28
    subspace_iterations: int = 4
    smoothing_steps: int = 3

    # k-means.
    cells_per_class: int = 3
    lloyd_iterations: int = 10
    named_row_weight: float = 3.0
    sse_nats: float = 100.0  # Between two starts, 1% of the sum of squares weighs as one nat of evidence.

    # The classifiers.
    rows_per_class: int = 10  # A class with fewer named rows is made up to this with confident guesses.
    graph_ridge: float = 0.3
    smooth_graph_ridge: float = 3.0
    kernel_ridge: float = 0.3
    kernel_precision: float = 0.7
    em_iterations: int = 8
    covariance_axes: int = 16  # For a covariance of each class's own.

    # Stacking.
    typical_margin: float = 4.0  # In nats, between a row's best two classes before calibration.
    inverse_temperatures: tuple[float, ...] = (0.12, 0.25, 0.5, 0.7, 1.0, 1.4, 2.0, 3.0)
    probability_floor: float = 0.01  # So that no one expert has a veto.
    prior_strength: float = 4.0
    least_weight: float = 0.02  # As a share of the greatest.
    priors: Priors = field(default_factory=Priors)
    # A clustering's prior falls as this power of its effective number of clusters.
    imbalance_exponent: float = 3.0

    # The space.
    sharpness: float = 3.0
    contradiction_mark: float = 0.3
    position_axes: int = 4
    # Less than any doubt, so that a spare cluster takes odd rows and splits no class.
    position_weight: float = 0.003


DEFAULT = LearningTuning()
