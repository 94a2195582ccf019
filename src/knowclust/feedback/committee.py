"""Carries answers over to similar rows. Each expert counts by how well it foresaw the answers so far."""

from collections.abc import Callable

import numpy as np

from knowclust.feedback.experts import Expert, Gaussians, Graph, Kernel, softmax
from knowclust.feedback.sample import Sample
from knowclust.support.arrays import Floats, Ints, no_ints

_SHARPNESS = np.array([0.25, 0.5, 1.0, 2.0])  # How sure an expert should be is learned along with its weight.
_SURPRISE_FLOOR = 0.03  # So that one odd row, or one slip of the oracle, does not silence an expert.
_TRUST = 0.3  # Below 1, since the rows asked about are the hardest, and say less than a fair sample would.
_ROWS_AT_ONCE = 2048


class Committee:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        points, standard = sample.points, sample.standardiser
        self._graphs = [Graph(points, np.ones(len(standard)))]
        if standard.max() > 2 * standard.min(where=standard > 0, initial=np.inf):
            self._graphs.append(Graph(points, standard))
        self._experts: list[Expert] = [
            *self._graphs,
            *(Gaussians(points, standard, own_shapes) for own_shapes in (False, True)),
            *(Kernel(points, standard, selective) for selective in (False, True)),
        ]
        self._surprise = np.zeros((len(self._experts), len(_SHARPNESS)))
        self._scores = np.zeros((len(self._experts), len(sample), 0))
        self._groups = no_ints()
        self.belief = np.zeros((len(sample), 0))  # The chance of each sampled row being in each group.

    @property
    def reached(self) -> Floats:
        return np.mean([graph.reached for graph in self._graphs], axis=0)

    def learn(self, placed: Ints, groups: Ints, count: int) -> None:
        """`placed` goes on from that of the last call. A long run is taken in steps, to put the experts to the test."""
        if not np.array_equal(groups[: len(self._groups)], self._groups):  # Two groups became one.
            self.belief = self.belief[:, :0]
            self._fit(placed, groups, count)
        while (done := len(self._groups)) < len(placed):
            upto = max(2 * done, count, 8) if len(placed) - done > 8 else len(placed)
            self._judge(placed[done:upto], groups[done:upto])
            self._fit(placed[:upto], groups[:upto], count)

    def _judge(self, members: Ints, groups: Ints) -> None:
        foreseeable = groups < self.belief.shape[1]
        if foreseeable.any():
            chances = softmax(self._scores[:, None, members[foreseeable]] * _SHARPNESS[:, None, None])
            right = chances[:, :, np.arange(foreseeable.sum()), groups[foreseeable]]
            self._surprise -= np.log(right + _SURPRISE_FLOOR).sum(axis=2)

    def _fit(self, placed: Ints, groups: Ints, count: int) -> None:
        self._groups, known = groups, np.eye(count)[groups]
        first = self._graphs[0].fit(placed, groups, np.zeros((0, count)))
        start = softmax(2 * first)
        if self.belief.shape[1] == count:
            start = (start + self.belief) / 2
        start[placed] = known
        self._scores = np.array([first, *(expert.fit(placed, groups, start) for expert in self._experts[1:])])
        self.belief = self._vote(self._scores)
        self.belief[placed] = known

    def _vote(self, scores: Floats) -> Floats:
        weights = softmax(-_TRUST * self._surprise.min(axis=1))
        sharpness = softmax(-self._surprise) @ _SHARPNESS
        return np.tensordot(weights, softmax(scores * sharpness[:, None, None]), 1)

    def belief_of_all(self, n: int, expired: Callable[[], bool]) -> np.ndarray:
        """For the `n` rows that the sample was drawn from. Once time is up, only the quickest expert is heard."""
        belief = np.empty((n, self.belief.shape[1]), np.float32)
        for first in range(0, n if n > len(self._sample) else 0, _ROWS_AT_ONCE):
            rows = np.arange(first, min(n, first + _ROWS_AT_ONCE))
            points = self._sample.points_of(rows)
            if expired():
                belief[rows] = softmax(self._experts[len(self._graphs)].scores(points))
            else:
                belief[rows] = self._vote(np.array([expert.scores(points) for expert in self._experts]))
        belief[self._sample.rows] = self.belief
        return belief
