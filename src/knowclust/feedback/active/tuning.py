"""The constants of asking questions. Each bounds the wait for a question, or was fitted on the development sets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class QuestionTuning:
    # The sample.
    sample_rows: int = 2000
    sample_axes: int = 64
    cells_for_open_k: int = 6
    most_cells: int = 64

    # Entailment.
    decided_rows: int = 100  # Up to here a pair is put to the exact check,
    refuted_rows: int = 5000  # and up to here to the polynomial algorithms and the cheap proofs.
    seconds_for_a_pair: float = 0.5
    kept_witnesses: int = 16
    measured_members: int = 32  # Of a must-link component, against a diameter bound.

    # Groups.
    most_deduced_groups: int = 100
    most_presumed_groups: int = 64
    presumed_groups_tried: int = 3  # A row that so many refuse starts a new one.
    group_pairs_compared: int = 3
    most_idle_iterations: int = 500  # In a row without a question: the rules then leave next to nothing open.

    # The classifiers.
    graph_neighbours: int = 10
    graph_regulariser: float = 0.02  # Added to the Laplacian, so that an answer fades along the graph.
    em_iterations: int = 3
    covariance_axes: int = 16  # For a covariance of each group's own.
    most_training_rows: int = 400
    new_training_rows: int = 64  # For label propagation, at each question.

    # Their ensemble.
    inverse_temperatures: tuple[float, ...] = (0.25, 0.5, 1.0, 2.0)
    probability_floor: float = 0.03  # So that one odd row, or one slip of the oracle, silences no classifier.
    learning_rate: float = 0.3  # Below 1, since the rows asked about are the hardest, and no fair sample.
    rows_at_once: int = 2048

    # Where the rules want other clusters than the groups, a row's position counts beside its posterior.
    position_axes: int = 8
    position_weight: float = 0.3


DEFAULT = QuestionTuning()
