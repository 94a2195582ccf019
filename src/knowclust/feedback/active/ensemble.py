"""A quick guess at each sampled row's group, to choose the next question by.

It is an exponentially weighted average (Littlestone and Warmuth) of some of the classifiers that `metric learned` stacks.
In place of cross-validation each has its prequential log loss: how well it predicted the answers before they were given.
"""

import numpy as np

from knowclust.compiler.learning import classifiers
from knowclust.compiler.learning.classifiers import GaussianMixture, LabelPropagation, Training
from knowclust.compiler.learning.graph import Graph
from knowclust.compiler.learning.numerics import one_hot, softmax
from knowclust.compiler.learning.sample import Sample
from knowclust.feedback.active.tuning import QuestionTuning
from knowclust.support.arrays import Floats, Ints, no_ints


class Ensemble:
    def __init__(self, sample: Sample, tuning: QuestionTuning) -> None:
        self._tuning, self._standard = tuning, sample.seen[sample.standard]
        self._learning = learning = tuning.between_questions
        self._graphs = [
            LabelPropagation(Graph(points, learning), view) for view, points in enumerate(sample.seen)
        ]
        self._mixtures = [
            GaussianMixture(self._standard, sample.standard, own, True, learning) for own in (False, True)
        ]
        self._inverse_temperatures = np.array(tuning.inverse_temperatures, np.float32)
        self._log_loss = np.zeros((len(self._graphs) + 4, len(self._inverse_temperatures)))
        self._scores = np.zeros((len(self._log_loss), 0, len(sample)), np.float32)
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
            scores = self._scores[..., members[is_known]][:, None]
            probabilities = softmax(scores * self._inverse_temperatures[:, None, None])
            right = probabilities[:, :, groups[is_known], np.arange(is_known.sum())]
            self._log_loss -= np.log(right + self._tuning.probability_floor).sum(axis=2)

    def _fit(self, placed: Ints, groups: Ints, count: int) -> None:
        self._groups, known = groups, one_hot(groups, count)
        learning, points, most = self._learning, self._standard, self._tuning.most_training_rows
        training = Training(placed[:most], known[None, :, :most])
        fits = [graph.fit(training, learning.graph_ridge) for graph in self._graphs]
        start = softmax(2 * fits[0].scores)
        if self.posterior.shape[1] == count:
            start = (start + self.posterior.T.astype(np.float32)) / 2
        fits += (mixture.fit(Training(placed, known[None]), start) for mixture in self._mixtures)
        for axes in classifiers.plain_axes(points), classifiers.fisher_axes(points, training):
            fits.append(classifiers.kernel_ridge(points, 0, axes, training, learning))
        self._scores = np.concatenate([fit.scores for fit in fits])
        weights = softmax(-self._tuning.learning_rate * self._log_loss.min(axis=1, keepdims=True))[:, 0]
        inverse_temperature = (self._inverse_temperatures @ softmax(-self._log_loss.T)).astype(np.float32)
        self.posterior = np.tensordot(
            weights, softmax(self._scores * inverse_temperature[:, None, None]), 1
        ).T
        self.posterior[placed] = known.T
