"""The classifiers' exponentially weighted average (Littlestone and Warmuth), with temperature scaling.

Each is weighted by its prequential log loss: how well it predicted the answers before they were given.
"""

from collections.abc import Callable

import numpy as np

from knowclust.feedback.active.classifiers import (
    Classifier,
    GaussianMixture,
    KernelRidge,
    LabelPropagation,
    softmax,
)
from knowclust.feedback.active.sample import Sample
from knowclust.feedback.active.tuning import QuestionTuning
from knowclust.support.arrays import Floats, Ints, no_ints


class Ensemble:
    def __init__(self, sample: Sample, tuning: QuestionTuning) -> None:
        self._sample, self._tuning = sample, tuning
        points, standard = sample.points, sample.standardiser
        self._graphs = [LabelPropagation(points, np.ones(len(standard)), tuning)]
        if standard.max() > 2 * standard.min(where=standard > 0, initial=np.inf):
            self._graphs.append(LabelPropagation(points, standard, tuning))
        self._classifiers: list[Classifier] = [
            *self._graphs,
            *(GaussianMixture(points, standard, own, tuning) for own in (False, True)),
            *(KernelRidge(points, standard, selective, tuning) for selective in (False, True)),
        ]
        self._inverse_temperatures = np.array(tuning.inverse_temperatures)
        self._log_loss = np.zeros((len(self._classifiers), len(self._inverse_temperatures)))
        self._scores = np.zeros((len(self._classifiers), len(sample), 0))
        self._groups = no_ints()
        # The probability of each sampled row being in each group.
        self.posterior = np.zeros((len(sample), 0))

    @property
    def coverage(self) -> Floats:
        return np.mean([graph.coverage for graph in self._graphs], axis=0)

    def learn(self, placed: Ints, groups: Ints, count: int) -> None:
        """`placed` goes on from that of the last call. A long run is taken in steps, to put the classifiers to the test."""
        if not np.array_equal(groups[: len(self._groups)], self._groups):  # Two groups became one.
            self.posterior = self.posterior[:, :0]
            self._fit(placed, groups, count)
        while (done := len(self._groups)) < len(placed):
            upto = max(2 * done, count, 8) if len(placed) - done > 8 else len(placed)
            self._add_losses(placed[done:upto], groups[done:upto])
            self._fit(placed[:upto], groups[:upto], count)

    def _add_losses(self, members: Ints, groups: Ints) -> None:
        is_known = groups < self.posterior.shape[1]
        if is_known.any():
            scores = self._scores[:, None, members[is_known]]
            probabilities = softmax(scores * self._inverse_temperatures[:, None, None])
            right = probabilities[:, :, np.arange(is_known.sum()), groups[is_known]]
            self._log_loss -= np.log(right + self._tuning.probability_floor).sum(axis=2)

    def _fit(self, placed: Ints, groups: Ints, count: int) -> None:
        self._groups, known = groups, np.eye(count)[groups]
        first = self._graphs[0].fit(placed, groups, np.zeros((0, count)))
        start = softmax(2 * first)
        if self.posterior.shape[1] == count:
            start = (start + self.posterior) / 2
        start[placed] = known
        others = (classifier.fit(placed, groups, start) for classifier in self._classifiers[1:])
        self._scores = np.array([first, *others])
        self.posterior = self._average(self._scores)
        self.posterior[placed] = known

    def _average(self, scores: Floats) -> Floats:
        weights = softmax(-self._tuning.learning_rate * self._log_loss.min(axis=1))
        inverse_temperature = softmax(-self._log_loss) @ self._inverse_temperatures
        return np.tensordot(weights, softmax(scores * inverse_temperature[:, None, None]), 1)

    def posterior_of_all(self, n: int, expired: Callable[[], bool]) -> np.ndarray:
        """For the `n` rows that the sample was drawn from. Once time is up, only the quickest classifier is used."""
        posterior = np.empty((n, self.posterior.shape[1]), np.float32)
        for first in range(0, n if n > len(self._sample) else 0, self._tuning.rows_at_once):
            rows = np.arange(first, min(n, first + self._tuning.rows_at_once))
            points = self._sample.points_of(rows)
            if expired():
                posterior[rows] = softmax(self._classifiers[len(self._graphs)].scores(points))
            else:
                scores = [classifier.scores(points) for classifier in self._classifiers]
                posterior[rows] = self._average(np.array(scores))
        posterior[self._sample.rows] = self.posterior
        return posterior
