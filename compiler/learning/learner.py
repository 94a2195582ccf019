"""Fits a space to labels and links, by stacking experts in three rounds."""

from dataclasses import replace
from typing import Any

import numpy as np

from knowclust.compiler.learning import classifiers
from knowclust.compiler.learning.classifiers import GaussianMixture, LabelPropagation, Training
from knowclust.compiler.learning.clusterings import discriminant_axes, guided_kmeans
from knowclust.compiler.learning.evidence import Evidence, Folds
from knowclust.compiler.learning.graph import Graph
from knowclust.compiler.learning.numerics import Array, hardmax, softmax, transposed
from knowclust.compiler.learning.sample import Sample
from knowclust.compiler.learning.space import Space
from knowclust.compiler.learning.stacking import Fit, Stack
from knowclust.compiler.learning.tuning import LearningTuning


class Learner:
    def __init__(self, table: Any, evidence: Evidence, k: int, rng, tuning: LearningTuning) -> None:
        n, named = table.shape[0], evidence.rows
        rest = rng.permutation(np.delete(np.arange(n), named))
        rows = np.r_[named, rest][: max(min(tuning.sample_rows, tuning.sample_cells // k), 2 * len(named))]
        member = np.full(n, -1)
        member[rows] = np.arange(len(rows))
        self.sample = sample = Sample(table, rows, tuning.sample_axes, rng, 2 * k + 2)
        self.graphs = [Graph(points, tuning) for points in sample.seen]
        references = int(np.clip(tuning.reference_rows_per_class * k, *tuning.reference_rows))
        self.folds = Folds(evidence.renumbered(member), k, min(len(rows), len(named) + references), rng, tuning)
        self.rng, self.tuning, self.stack = rng, tuning, Stack(self.folds)

    def clusterings(self):
        folds, sample, rng = self.folds, self.sample, self.rng
        k = folds.k
        self.axes = {}
        for view, cautious in ((0, True), (sample.standard, False)):
            points = sample.seen[view]
            self.axes[cautious] = axes = discriminant_axes(points, folds, cautious)
            slopes, offsets = guided_kmeans(points @ axes, folds, rng)
            fit = classifiers.linear(slopes @ transposed(axes), offsets, points, view)
            yield f"disc{int(not cautious)}", fit
            if "g" in self.tuning.x:
                s = self.stack.calibrated(fit)[0].scores
                yield f"gd{int(not cautious)}", GaussianMixture(points, view, False, self.tuning, cautious).fit(self.training(s), softmax(2 * s))
        for view, (points, graph) in enumerate(zip(sample.seen, self.graphs, strict=True)):
            yield f"km{view}", classifiers.linear(*guided_kmeans(points, folds, rng), points, view)
            vectors = graph.eigenvectors(2 * k + 8, rng)
            embedding = _unit_rows(vectors[:, : k + k // 4])
            fit = classifiers.linear(*guided_kmeans(embedding, folds, rng), embedding, view)
            yield f"spec{view}", classifiers.on_anchors(fit.scores, view)
            embedding = _unit_rows(vectors)
            axes = discriminant_axes(embedding, folds, True)
            slopes, offsets = guided_kmeans(embedding @ axes, folds, rng)
            fit = classifiers.linear(slopes @ transposed(axes), offsets, embedding, view)
            yield f"sdisc{view}", classifiers.on_anchors(fit.scores, view)

    def fit(self):
        folds, sample, stack, tuning = self.folds, self.sample, self.stack, self.tuning
        found = [(name, *stack.calibrated(fit)) for name, fit in self.clusterings()]
        best = hardmax(max(found, key=lambda each: each[2])[1].scores)
        x = tuning.x
        V = len(sample.seen)
        hard = [hardmax(fit.scores)[-1] for _, fit, _ in found]
        ent = np.array([-(h.mean(1) * np.log(h.mean(1) + 1e-9)).sum() for h in hard])
        bal = np.exp(3 * (ent - ent.max())) if "b" in x else ent * 0 + 1
        if "a" in x:
            def ag(a, b):
                t = (a @ b.T).astype(float); s, p, q = (t**2).sum(), (t.sum(0)**2).sum(), (t.sum(1)**2).sum(); e = p * q / t.sum()**2
                return max(0.01, (s - e) / ((p + q) / 2 - e + 1e-9))
            A = np.array([[ag(a, b) if a is not b else 0 for a in hard] for b in hard]).sum(1)
            bal *= (A / A.max()) ** 3
        free = len(folds.labels) - folds.labelled_classes + folds.links.same.sum()
        pri = {"disc": 2, "km": 1 / V, "spec": 1.5 / V, "sdisc": 1.5 / V * free / (free + 4 * folds.k + 16), "gd": 2}
        pri = np.array([pri[name.rstrip("012")] for name, _, _ in found]) * bal
        best = hardmax(found[np.argmax(np.log(pri + 1e-9) + [f[2] for f in found])][1].scores)
        for (name, fit, _), each in zip(found, pri / pri.sum()):
            stack.add(_aligned(fit, best, folds.labelled_classes), each + 1e-3, name)
        self.first = scores = stack.pooled()
        PR = {"lp": .2 / V, "lpc": .2 / V, "rbf": .1 / V, "ard": .1, "drbf": .15, "lda": .1, "gmm": .4, "gmmq": .8, "smooth": .6 / V}
        add = lambda name, fit: stack.add(stack.calibrated(fit)[0], PR[name.rstrip("012")], name)
        training = self.training(scores)
        last = sample.standard
        for view, (points, graph) in enumerate(zip(sample.seen, self.graphs, strict=True)):
            propagation = LabelPropagation(graph, view)
            add(f"lp{view}", propagation.fit(training, tuning.graph_ridge))
            shares = propagation.shares(training, 3.0)
            add(f"lpc{view}", classifiers.on_anchors(shares - 0.5*shares.mean(axis=2, keepdims=True), view))
            same = np.eye(points.shape[1], dtype=np.float32)[None]
            add(f"rbf{view}", classifiers.kernel_ridge(points, view, same, training, tuning.kernel_ridge, tuning.kernel_precision))
        points = sample.seen[last]
        add("ard", classifiers.kernel_ridge(points, last, classifiers.fisher_axes(points, training), training, tuning.kernel_ridge, tuning.kernel_precision))
        add("drbf", classifiers.kernel_ridge(points, last, self.axes[False], training, tuning.kernel_ridge, tuning.kernel_precision))
        add("lda0", classifiers.linear_discriminant(sample.seen[0], 0, training, True))
        add("lda1", classifiers.linear_discriminant(points, last, training, False))
        self.second = scores = stack.pooled()
        training, start = self.training(scores), softmax(2 * scores)
        for view, cautious in ((0, True), (last, False)):
            for own in (False, True):
                add(f"gmm{'q' * own}{int(not cautious)}", GaussianMixture(sample.seen[view], view, own, tuning, cautious).fit(training, start))
        start[..., : folds.named] = folds.beliefs(scores)
        for view, graph in enumerate(self.graphs):
            add(f"smooth{view}", classifiers.on_anchors(classifiers.on_graph(graph.smoothed, start), view))
        self.scores = scores = stack.pooled()
        if "r" in x:
            training, start = self.training(scores), softmax(2 * scores)
            for at, name in enumerate(stack.names):
                if name[:3] == "gmm":
                    fit = stack.calibrated(GaussianMixture(sample.seen[last * int(name[-1])], last * int(name[-1]), "q" in name, tuning, name[-1] == "0").fit(training, start))[0]
                    stack.experts[at], stack._opinions[at] = fit.expert, np.log(softmax(fit.scores) + .01)
            self.scores = stack.pooled()

    def training(self, scores: Array) -> Training:
        folds, wanted = self.folds, self.tuning.rows_per_class
        targets = softmax(scores[..., : folds.referenced])
        is_named = np.zeros((folds.count, 1, folds.referenced), np.bool_)
        is_named[:, 0, : folds.named] = folds.is_named
        targets[..., : folds.named] = folds.beliefs(scores)
        lacking = wanted - (targets * is_named).sum(axis=2, keepdims=True)
        confidence = targets * hardmax(targets) * (np.arange(folds.referenced) >= folds.named)
        ranks = np.argsort(np.argsort(-confidence, axis=2, kind="stable"), axis=2)
        is_guess = ((ranks + 0.5 < lacking) & (confidence > 0)).any(axis=1, keepdims=True)
        members = np.flatnonzero((is_named | is_guess).any(axis=(0, 1)))
        return Training(members, (targets * (is_named | is_guess))[..., members])

    def space(self) -> Space:
        tuning, sample, experts = self.tuning, self.sample, self.stack.weighted_experts()
        anchored = {expert.view for expert in experts if expert.basis == "neighbours"}
        views = [replace(view, anchors=sample.seen[at] if at in anchored else None) for at, view in enumerate(sample.views)]
        axes = np.linalg.eigh(sample.points.T @ sample.points)[1][:, -tuning.position_axes :]
        return Space(tuple(views), tuple(experts), tuning.position_weight * axes, tuning.graph_neighbours, tuning.probability_floor, tuning.sharpness)


def _unit_rows(vectors: Array) -> Array:
    vectors = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
    return vectors - vectors.mean(axis=0)


def _aligned(fit: Fit, reference: Array, fixed: int) -> Fit:
    """With the classes that have no label renumbered to agree with the reference, in each fold."""
    from scipy.optimize import linear_sum_assignment

    shared = reference[:, fixed:] @ transposed(hardmax(fit.scores)[:, fixed:])
    order = np.array([np.r_[:fixed, fixed + linear_sum_assignment(each, maximize=True)[1]] for each in shared])
    expert = replace(fit.expert, coefficients=fit.expert.coefficients[order[-1]], offsets=fit.expert.offsets[order[-1]])
    return Fit(fit.scores[np.arange(len(order))[:, None], order], expert)
