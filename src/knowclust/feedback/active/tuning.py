"""The constants of asking questions. Each bounds the wait for a question, or was fitted on the development sets."""

from dataclasses import dataclass

from knowclust.compiler.learning.tuning import LearningTuning, Priors

_BETWEEN_QUESTIONS = LearningTuning(graph_ridge=0.03, kernel_ridge=0.1, em_iterations=3)
# Answers lie along the borders, which local methods follow better than Gaussians do.
_PRIORS = Priors(
    propagation=0.8, kernel=0.5, fisher_kernel=0.5, shared_mixture=0.4, own_mixture=0.6, smoothing=0.3
)
_AT_THE_END = LearningTuning(error_rate=0.01, graph_ridge=0.03, kernel_ridge=0.1, priors=_PRIORS)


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

    # The guess between questions.
    between_questions: LearningTuning = _BETWEEN_QUESTIONS
    most_training_rows: int = 400
    inverse_temperatures: tuple[float, ...] = (0.25, 0.5, 1.0, 2.0)
    probability_floor: float = 0.03  # So that one odd row, or one slip of the oracle, silences no classifier.
    learning_rate: float = 0.3  # Below 1, since the rows asked about are the hardest, and no fair sample.

    # The space at the end. Answers are taken to be right, though they are about the hardest rows.
    at_the_end: LearningTuning = _AT_THE_END


DEFAULT = QuestionTuning()
