"""Labels and links as noisy observations of the rows' classes, and their folds for cross-validation.

With probability `error_rate` an observation says nothing. Links are combined by loopy belief propagation (Pearl).
"""

from dataclasses import dataclass, field, replace

import numpy as np

from knowclust.compiler.learning.numerics import Array, one_hot, softmax
from knowclust.compiler.learning.tuning import LearningTuning
from knowclust.support.arrays import Bools, Columns, Floats, Ints, distinct, no_bools, no_floats, no_ints


@dataclass(frozen=True, eq=False)
class Labels(Columns):
    """No row has two. `trust` is from 0 to 1."""

    row: Ints = field(default_factory=no_ints)
    label: Ints = field(default_factory=no_ints)
    trust: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)


@dataclass(frozen=True, eq=False)
class Links(Columns):
    a: Ints = field(default_factory=no_ints)
    b: Ints = field(default_factory=no_ints)
    same: Bools = field(default_factory=no_bools)
    trust: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)


@dataclass(frozen=True, eq=False)
class Evidence:
    labels: Labels = field(default_factory=Labels)  # Numbered from 0, without a gap.
    links: Links = field(default_factory=Links)

    def __len__(self) -> int:
        return len(self.labels) + len(self.links)

    @property
    def class_count(self) -> int:
        return int(self.labels.label.max(initial=-1)) + 1

    @property
    def rows(self) -> Ints:
        return distinct(np.r_[self.labels.row, self.links.a, self.links.b])

    def few_enough(self, rng: np.random.Generator, tuning: LearningTuning) -> tuple[Ints, Ints]:
        """The positions of random labels and links that name at most `most_named_rows`, with labels of every class."""
        links, classes = rng.permutation(len(self.links))[: tuning.most_links], self.labels.label
        ends = np.column_stack([self.links.a[links], self.links.b[links]]).ravel()
        firsts = np.sort(np.unique(ends, return_index=True)[1])
        places = np.maximum(_ranks_within(classes, rng) - 1, 0) / np.bincount(classes)[classes]
        room = tuning.most_named_rows - min(len(firsts), tuning.most_named_rows // 2)
        labels = np.argsort(places, kind="stable")[:room]
        room = tuning.most_named_rows - len(labels)
        return labels, links[: firsts[room] // 2] if len(firsts) > room else links

    def doubts(self, opinions: list[Array], error: float) -> Floats:
        """The probability that each label, and then each link, says nothing.

        `opinions` are class probabilities, from other evidence, of the labelled rows and of the links' two ends.
        """
        labelled, a, b = opinions
        k, together = len(a), (a * b).sum(axis=0, dtype=np.float64).clip(0, 1)
        of_labels = k * labelled[self.labels.label, np.arange(len(self.labels))]
        of_links = np.where(self.links.same, k * together, (1 - together) * k / (k - 1))
        return error / (error + (1 - error) * np.r_[of_labels, of_links])

    def renumbered(self, member: Ints) -> "Evidence":
        labels, links = self.labels, self.links
        return Evidence(
            replace(labels, row=member[labels.row]), replace(links, a=member[links.a], b=member[links.b])
        )


def _ranks_within(groups: Ints, rng: np.random.Generator) -> Ints:
    """Each item's place in a shuffle of its group."""
    order = np.lexsort((rng.random(len(groups)), groups))
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


class Folds:
    """Every model is fitted in all folds at once, along a first axis. The last fold leaves nothing out.

    The evidence names members from 0 to `named`. The next few, up to `referenced`, were drawn at random.
    """

    def __init__(
        self, evidence: Evidence, k: int, referenced: int, rng: np.random.Generator, tuning: LearningTuning
    ) -> None:
        from scipy.sparse import csr_array

        self.labels, self.links = labels, links = evidence.labels, evidence.links
        self.k, self.labelled_classes, self.tuning = k, evidence.class_count, tuning
        self.named, self.referenced, self.count = len(evidence.rows), referenced, tuning.folds + 1
        # A class's only label is never left out, so that every fold has the same classes.
        is_alone = np.bincount(labels.label)[labels.label] == 1
        self.label_fold = np.where(is_alone, tuning.folds, self._stratified(labels.label, rng))
        self.link_fold = self._stratified(links.same.astype(np.int64), rng)
        self.label_trust, self.link_trust = (
            self._trust(labels, self.label_fold),
            self._trust(links, self.link_fold),
        )
        self._ends, self._others = np.r_[links.a, links.b], np.r_[links.b, links.a]
        arcs = np.arange(len(self._ends))
        self._incidence = csr_array(
            (np.ones(len(arcs), np.float32), (self._ends, arcs)), (self.named, len(arcs))
        )
        # Folds by classes by named members: the trust of each label.
        self.label_weights = np.zeros((self.count, k, self.named), np.float32)
        self.label_weights[:, :, labels.row] = one_hot(labels.label, k) * self.label_trust[:, None]
        of_links = (self._incidence @ np.tile(self.link_trust, 2).T).T
        # Folds by named members: whether the fold has evidence on it.
        self.is_named = self.label_weights.sum(axis=1) + of_links > 0

    def _stratified(self, groups: Ints, rng: np.random.Generator) -> Ints:
        return np.argsort(np.lexsort((rng.random(len(groups)), groups))) % self.tuning.folds

    def _trust(self, observations: Labels | Links, fold: Ints) -> Array:
        is_kept = (fold != np.arange(self.count)[:, None]) | (fold == self.tuning.folds)
        return (is_kept * observations.trust).astype(np.float32)

    def messages(self, scores: Array, sweeps: int) -> Array:
        """What the evidence adds to the named members' scores, in log odds. Any axes may come before the folds."""
        error, k, count = self.tuning.error_rate, self.k, len(self.links)
        of_labels = self.label_weights * np.float32(np.log(1 + k * (1 - error) / error))
        if not count:
            return of_labels
        # A link's likelihood ratio is linear in the probability that its other row is in the class.
        same = np.tile(self.links.same, 2)
        slope = np.where(same, k, -k / (k - 1)).astype(np.float32) * (1 - error)
        base = np.where(same, error, error + (1 - error) * k / (k - 1)).astype(np.float32)
        trust, prior = np.tile(self.link_trust, 2)[:, None], scores[..., : self.named] + of_labels
        cavity = prior[..., self._others]
        for sweep in range(sweeps):
            arriving = trust * np.log(base + slope * softmax(cavity))
            of_links = (self._incidence @ arriving.reshape(-1, 2 * count).T).T.reshape(prior.shape)
            if sweep + 1 < sweeps:
                cavity = (prior + of_links)[..., self._others] - np.roll(arriving, count, axis=-1)
        return of_labels + of_links

    def beliefs(self, scores: Array) -> Array:
        """The named members' class probabilities, given the evidence too."""
        return softmax(scores[..., : self.named] + self.messages(scores, self.tuning.propagation_sweeps))

    def agreement(self, classes: Ints) -> Array:
        """The log likelihood of each fold's own evidence under hard classes, up to a constant."""
        labels, links, error = self.labels, self.links, self.tuning.error_rate
        kept = ((classes[..., labels.row] == labels.label) * self.label_trust).sum(axis=-1)
        kept += (((classes[..., links.a] == classes[..., links.b]) == links.same) * self.link_trust).sum(
            axis=-1
        )
        return kept * np.log((1 - error) / error)
