"""Fits a space to labels and links. No one method suits all data, so it stacks many, in three rounds.

1. Clusterings under the evidence find every class, with a label or without.
2. Classifiers learn from the named rows, with the classes that the evidence and the first round give those.
3. Gaussian mixtures and the graph start from the second round's classes of all rows.

After each round, all experts so far are pooled. Every fold goes through all three by itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from threadpoolctl import threadpool_limits

from knowclust.compiler.learning import classifiers
from knowclust.compiler.learning.classifiers import GaussianMixture, LabelPropagation, Training
from knowclust.compiler.learning.clusterings import discriminant_axes, guided_kmeans
from knowclust.compiler.learning.evidence import Evidence, Folds
from knowclust.compiler.learning.graph import Graph
from knowclust.compiler.learning.numerics import Array, hardmax, softmax, transposed
from knowclust.compiler.learning.sample import Sample
from knowclust.compiler.learning.space import Space
from knowclust.compiler.learning.stacking import Fit, Stack
from knowclust.compiler.learning.tuning import DEFAULT, LearningTuning
from knowclust.support.arrays import Floats, Ints
from knowclust.support.interrupt import Expired, never
from knowclust.support.threads import Pool


@dataclass(frozen=True, eq=False)
class Learned:
    space: Space
    points: Floats  # Every row's place in it.
    evidence: Evidence
    # For each label and then each link: the probability, given the rest, that it says nothing.
    doubts: Floats
    doubted: Ints  # The positions in `doubts` that are above the prior probability, worst first.


class _Candidate(NamedTuple):
    fit: Fit
    prior: float


def learn(
    points: Any,
    evidence: Evidence,
    counts: range,
    threads: int = 1,
    expired: Expired = never,
    tuning: LearningTuning = DEFAULT,
) -> Learned:
    """`points` may be sparse. `counts` are the numbers of clusters allowed. Once time is up, no more experts are fitted."""
    rng = np.random.default_rng(0)
    kept, tried = evidence.few_enough(rng, tuning), _class_counts(evidence.class_count, counts, tuning)
    used = Evidence(evidence.labels.take(kept[0]), evidence.links.take(kept[1]))
    named, n = used.rows, points.shape[0]
    size = int(np.clip(tuning.sample_pairs // n, *tuning.sample_rows))
    size = max(min(size, tuning.sample_cells // tried[-1]), 2 * len(named))
    rows = np.r_[named, rng.permutation(np.delete(np.arange(n), named))][:size]
    member = np.full(n, -1)
    member[rows] = np.arange(len(rows))
    # The matrices are small, and their last digits must not depend on the number of threads.
    with threadpool_limits(1), Pool(threads) as pool:
        sample = Sample(points, rows, tuning.sample_axes, rng, 2 * tried[-1] + 2)
        graphs = [Graph(seen, tuning) for seen in sample.seen]
        learners = (_Learner(sample, graphs, used.renumbered(member), k, rng, expired, tuning) for k in tried)
        learner = max(learners, key=lambda each: each.log_likelihood)
        learner.finish()
        space = learner.space()
        placed = space.place(points, pool)
    # What the fit never saw is judged by the space, and the rest by the fold that left it out.
    named_rows = evidence.labels.row, evidence.links.a, evidence.links.b
    doubts = evidence.doubts([space.probabilities(placed[each]) for each in named_rows], tuning.error_rate)
    # A spare cluster will take the rows whose evidence is contradicted, to save their penalties. Unless they lie a
    # little apart, it has the same centre as their class, and takes half of that too.
    of_rows = np.r_[doubts, doubts[len(evidence.labels) :]]
    placed[np.concatenate(named_rows)[of_rows > tuning.error_rate], -1] = tuning.contradiction_mark
    doubts[np.r_[kept[0], len(evidence.labels) + kept[1]]] = used.doubts(
        learner.held_out(), tuning.error_rate
    )
    order = np.argsort(-doubts, kind="stable")
    return Learned(space, placed, evidence, doubts, order[doubts[order] > tuning.error_rate])


def _class_counts(labelled: int, counts: range, tuning: LearningTuning) -> list[int]:
    least = max(2, labelled, counts.start)
    if labelled > 1:
        return [least]
    return [least, *(count for count in tuning.class_counts if count > least and count in counts)]


class _Learner:
    """Making one runs the first round."""

    def __init__(
        self,
        sample: Sample,
        graphs: list[Graph],
        evidence: Evidence,
        k: int,
        rng: np.random.Generator,
        expired: Expired,
        tuning: LearningTuning,
    ) -> None:
        self._sample, self._graphs, self._rng, self._expired, self._tuning = (
            sample,
            graphs,
            rng,
            expired,
            tuning,
        )
        references = int(np.clip(tuning.reference_rows_per_class * k, *tuning.reference_rows))
        self.folds = folds = Folds(
            evidence, k, min(len(sample), len(evidence.rows) + references), rng, tuning
        )
        self._stack = Stack(folds)
        # The views in which covariances are estimated, and whether cautiously.
        self._covariance_views = (0, True), (sample.standard, False)
        self._axes = [
            discriminant_axes(sample.seen[view], folds, how) for view, how in self._covariance_views
        ]
        self._add_clusterings()
        self.scores = self._stack.pooled()
        validation = self._stack.validation
        self.log_likelihood = validation.log_likelihood(softmax(validation.cases(self.scores)))[0]

    def finish(self) -> None:
        for candidates in (self._classifiers, self._mixtures):
            for fit, prior in self._in_time(candidates()):
                self._stack.add(self._stack.calibrated(fit)[0], prior)
            self.scores = self._stack.pooled()

    def held_out(self) -> list[Array]:
        """The beliefs about the labelled members and the links' two ends, each in the fold that left it out."""
        folds, beliefs = self.folds, self.folds.beliefs(self.scores)
        ends = (beliefs[folds.link_fold, :, members].T for members in (folds.links.a, folds.links.b))
        return [beliefs[folds.label_fold, :, folds.labels.row].T, *ends]

    def space(self) -> Space:
        tuning, sample, experts = self._tuning, self._sample, self._stack.weighted_experts()
        anchored = {expert.view for expert in experts if expert.basis == "neighbours"}
        views = (
            replace(view, anchors=sample.seen[at]) if at in anchored else view
            for at, view in enumerate(sample.views)
        )
        position = (
            tuning.position_weight
            * np.linalg.eigh(sample.points.T @ sample.points)[1][:, -tuning.position_axes :]
        )
        return Space(
            tuple(views),
            tuple(experts),
            position,
            tuning.graph_neighbours,
            tuning.probability_floor,
            tuning.sharpness,
        )

    def _in_time(self, candidates: Iterator[_Candidate]) -> Iterator[_Candidate]:
        while not self._expired() and (candidate := next(candidates, None)):
            yield candidate

    def _add_clusterings(self) -> None:
        candidates = self._clusterings()
        fits, priors = zip(next(candidates), *self._in_time(candidates), strict=True)
        fits, likelihoods = zip(*map(self._stack.calibrated, fits), strict=True)
        # One big cluster and a few outliers contradicts little, and says as little.
        shares = np.array([hardmax(fit.scores[-1]).mean(axis=1) for fit in fits]) + 1e-9
        entropies = -(shares * np.log(shares)).sum(axis=1) / shares.sum(axis=1) ** 2
        balanced = np.array(priors) * np.exp(self._tuning.imbalance_exponent * (entropies - entropies.max()))
        balanced = balanced * sum(priors) / (balanced.sum() + 1e-9) + 1e-3
        best = hardmax(fits[int(np.argmax(np.log(balanced) + likelihoods))].scores)
        for fit, prior in zip(fits, balanced.tolist(), strict=True):
            self._stack.add(_aligned(fit, best, self.folds.labelled_classes), prior)

    def _kmeans(self, points: Array, view: int, axes: Array | None = None) -> Fit:
        slopes, offsets = guided_kmeans(points if axes is None else points @ axes, self.folds, self._rng)
        return classifiers.linear(
            slopes if axes is None else slopes @ transposed(axes), offsets, points, view
        )

    def _clusterings(self) -> Iterator[_Candidate]:
        folds, seen, priors = self.folds, self._sample.seen, self._tuning.priors
        for (view, _), axes in zip(self._covariance_views, self._axes, strict=True):
            yield _Candidate(self._kmeans(seen[view], view, axes), priors.discriminant_kmeans / 2)
        k, freedom = folds.k, len(folds.labels) - folds.labelled_classes + int(folds.links.same.sum())
        for view, graph in enumerate(self._graphs):
            yield _Candidate(self._kmeans(seen[view], view), priors.kmeans / len(seen))
            vectors = graph.eigenvectors(2 * k + 8, self._rng)
            fit = self._kmeans(_on_sphere(vectors[:, : k + k // 4]), view)
            yield _Candidate(classifiers.on_anchors(fit.scores, view), priors.spectral / len(seen))
            vectors, ampleness = _on_sphere(vectors), freedom / (freedom + 2 * vectors.shape[1])
            fit = self._kmeans(vectors, view, discriminant_axes(vectors, folds, True))
            yield _Candidate(
                classifiers.on_anchors(fit.scores, view), ampleness * priors.discriminant_spectral / len(seen)
            )

    def _classifiers(self) -> Iterator[_Candidate]:
        tuning, priors, seen, standard = (
            self._tuning,
            self._tuning.priors,
            self._sample.seen,
            self._sample.standard,
        )
        training = self._training()

        def kernel_ridge(view: int, axes: Array) -> Fit:
            return classifiers.kernel_ridge(seen[view], view, axes, training, tuning)

        for view, graph in enumerate(self._graphs):
            propagation = LabelPropagation(graph, view)
            yield _Candidate(propagation.fit(training, tuning.graph_ridge), priors.propagation / len(seen))
            smooth = propagation.fit_smoothly(training, tuning.smooth_graph_ridge)
            yield _Candidate(smooth, priors.smooth_propagation / len(seen))
            yield _Candidate(
                kernel_ridge(view, classifiers.plain_axes(seen[view])), priors.kernel / len(seen)
            )
        yield _Candidate(
            kernel_ridge(standard, classifiers.fisher_axes(seen[standard], training)), priors.fisher_kernel
        )
        yield _Candidate(kernel_ridge(standard, self._axes[1]), priors.discriminant_kernel)
        for view, how in self._covariance_views:
            yield _Candidate(
                classifiers.linear_discriminant(seen[view], view, training, how), priors.discriminant / 2
            )

    def _mixtures(self) -> Iterator[_Candidate]:
        priors, training, start = self._tuning.priors, self._training(), softmax(2 * self.scores)
        for view, how in self._covariance_views:
            for own, prior in ((False, priors.shared_mixture), (True, priors.own_mixture)):
                mixture = GaussianMixture(self._sample.seen[view], view, own, how, self._tuning)
                yield _Candidate(mixture.fit(training, start), prior / 2)
        start[..., : self.folds.named] = self.folds.beliefs(self.scores)
        for view, graph in enumerate(self._graphs):
            smoothed = classifiers.on_graph(graph.smoothed, start)
            yield _Candidate(classifiers.on_anchors(smoothed, view), priors.smoothing / len(self._graphs))

    def _training(self) -> Training:
        """The members that each fold names and, for a class that has few, the surest of the random ones."""
        folds = self.folds
        targets = softmax(self.scores[..., : folds.referenced])
        targets[..., : folds.named] = folds.beliefs(self.scores)
        is_used = np.zeros((folds.count, 1, folds.referenced), np.bool_)
        is_used[:, 0, : folds.named] = folds.is_named
        lacking = self._tuning.rows_per_class - (targets * is_used).sum(axis=2, keepdims=True)
        confidence = targets * hardmax(targets) * (np.arange(folds.referenced) >= folds.named)
        ranks = np.argsort(np.argsort(-confidence, axis=2, kind="stable"), axis=2)
        is_used |= ((ranks + 0.5 < lacking) & (confidence > 0)).any(axis=1, keepdims=True)
        members = np.flatnonzero(is_used.any(axis=(0, 1)))
        return Training(members, (targets * is_used)[..., members])


def _on_sphere(vectors: Array) -> Array:
    """As Ng, Jordan and Weiss embed rows, and then centred."""
    vectors = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
    return vectors - vectors.mean(axis=0)


def _aligned(fit: Fit, reference: Array, fixed: int) -> Fit:
    """With the classes after the first `fixed` renumbered to agree with the reference, in each fold."""
    shared = reference[:, fixed:] @ transposed(hardmax(fit.scores)[:, fixed:])
    order = np.array(
        [np.r_[:fixed, fixed + linear_sum_assignment(each, maximize=True)[1]] for each in shared]
    )
    expert = fit.expert
    expert = replace(expert, coefficients=expert.coefficients[order[-1]], offsets=expert.offsets[order[-1]])
    return Fit(fit.scores[np.arange(len(order))[:, None], order], expert)
