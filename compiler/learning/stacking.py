"""Stacking (Wolpert): the weights of a logarithmic opinion pool, by the likelihood of the evidence that was left out.

Each expert is first calibrated by temperature scaling. A gamma prior on the weights decides where the evidence is thin.
"""

from dataclasses import dataclass, replace

import numpy as np

from knowclust.compiler.learning.evidence import Folds
from knowclust.compiler.learning.numerics import Array, softmax, typical_margin
from knowclust.compiler.learning.space import Expert, opinion
from knowclust.support.arrays import Floats

_CHANCE_ROWS = 150


@dataclass(frozen=True, eq=False)
class Fit:
    scores: Array  # Folds by classes by members.
    expert: Expert  # Of the last fold.

    def times(self, factor: float) -> "Fit":
        expert = self.expert
        scaled = replace(expert, coefficients=expert.coefficients * factor, offsets=expert.offsets * factor)
        return Fit(self.scores * np.float32(factor), scaled)


class Validation:
    """Works on classes by cases. The cases are the labelled members, the links' two ends, and each fold's random rows."""

    def __init__(self, folds: Folds) -> None:
        self._folds, labels, links, count = folds, folds.labels, folds.links, folds.tuning.folds
        last = folds.referenced
        chance = (
            np.arange(max(0, last - _CHANCE_ROWS), last)
            if folds.labelled_classes < folds.k or len(links)
            else np.arange(0)
        )
        self._fold = np.r_[
            folds.label_fold, np.tile(folds.link_fold, 2), np.repeat(np.arange(count), len(chance))
        ]
        self._member = np.r_[labels.row, links.a, links.b, np.tile(chance, count)]
        self._cuts = np.cumsum([len(labels), len(links), len(links)])
        self._label_trust = labels.trust * (folds.label_fold < count)

    def cases(self, scores: Array) -> Array:
        return np.ascontiguousarray(scores[self._fold, :, self._member].T)

    def log_likelihood(self, probabilities: Array) -> tuple[float, Array]:
        """And its gradient. Each observation is set against random rows, so that one big class gains nothing."""
        folds, count = self._folds, self._folds.tuning.folds
        labelled, a, b, chance = np.split(probabilities, self._cuts, axis=1)
        each = chance.shape[1] // count
        shares = (
            chance.reshape(folds.k, count, each).mean(axis=2)
            if each
            else np.full((folds.k, count), 1 / folds.k)
        )
        of_labels, by_labelled, by_shares = self._of_labels(labelled, shares)
        of_links, slopes, by_chance = self._of_links((a * b).sum(axis=0), np.square(shares).sum(axis=0))
        by_shares = (by_shares + 2 * shares * by_chance) / max(each, 1)
        gradient = np.hstack([by_labelled, slopes * b, slopes * a, np.repeat(by_shares, each, axis=1)])
        return of_labels + of_links, gradient.astype(probabilities.dtype)

    def _of_labels(self, labelled: Array, shares: Array) -> tuple[float, Array, Array]:
        """Given that the row is in a class with labels, so that it pays to find the other classes. And two gradients."""
        folds, error, count = self._folds, self._folds.tuning.error_rate, self._folds.tuning.folds
        cells, fold = (folds.labels.label, np.arange(len(folds.labels))), folds.label_fold % count
        has_labels = np.arange(folds.k)[:, None] < folds.labelled_classes
        expected = (shares * has_labels).sum(axis=0)[fold] + 0.01
        slopes = (1 - error) * folds.labelled_classes / expected
        ratios = error + slopes * labelled[cells]
        gradient = np.zeros_like(labelled)
        gradient[cells] = slopes = self._label_trust * slopes / ratios
        by_shares = has_labels * np.bincount(fold, -slopes * labelled[cells] / expected, count)
        return float(self._label_trust @ np.log(ratios)), gradient, by_shares

    def _of_links(self, together: Array, by_chance: Array) -> tuple[float, Array, Array]:
        """From the probabilities that each link's rows, and each fold's random pairs, share a class. And two gradients."""
        folds, links, error = self._folds, self._folds.links, self._folds.tuning.error_rate
        right, expected = (
            np.where(links.same, each, 1.001 - each) for each in (together, by_chance[folds.link_fold])
        )
        ratios = error + (1 - error) * right / expected
        slopes = np.where(links.same, 1, -1) * links.trust * (1 - error) / (ratios * expected)
        by_fold = np.bincount(folds.link_fold, -slopes * right / expected, folds.tuning.folds)
        return float(links.trust @ np.log(ratios)), slopes, by_fold


class Stack:
    def __init__(self, folds: Folds) -> None:
        self.validation, self._tuning = Validation(folds), folds.tuning
        self.experts: list[Expert] = []
        self._opinions: list[Array] = []
        self._priors: list[float] = []
        self.weights = np.zeros(0)

    def calibrated(self, fit: Fit) -> tuple[Fit, float]:
        """At its best temperature; and the log likelihood there."""
        tuning = self._tuning
        factors = np.array(tuning.inverse_temperatures)
        unit, cases = tuning.typical_margin / typical_margin(fit.scores), self.validation.cases(fit.scores)
        fits = [
            self.validation.log_likelihood(softmax(cases * np.float32(unit * each)))[0] for each in factors
        ]
        best = int(np.argmax(fits - np.log(factors) ** 2))
        return fit.times(unit * factors[best]), fits[best]

    def add(self, fit: Fit, prior: float) -> None:
        """`fit` is calibrated, and `prior` is its share of the weight, up to a factor, before any evidence."""
        self.experts.append(fit.expert)
        self._opinions.append(opinion(fit.scores, self._tuning.probability_floor))
        self._priors.append(prior)

    def pooled(self) -> Array:
        """Fit the weights. Gives the pool's scores in every fold."""
        cases = np.array([self.validation.cases(each) for each in self._opinions])
        self.weights = _best_weights(
            cases, np.array(self._priors), self.validation, self._tuning.prior_strength
        )
        return sum(map(np.multiply, self.weights.astype(np.float32), self._opinions), np.zeros(1, np.float32))

    def weighted_experts(self) -> list[Expert]:
        """Without those of next to no weight."""
        least = self._tuning.least_weight * self.weights.max()
        pairs = zip(self.experts, self.weights.tolist(), strict=True)
        return [replace(expert, weight=weight) for expert, weight in pairs if weight >= least]


def _best_weights(opinions: Array, priors: Floats, validation: Validation, strength: float) -> Floats:
    from scipy.optimize import minimize

    priors, flat = priors / priors.sum(), opinions.reshape(len(opinions), -1)

    def loss(roots: Floats) -> tuple[float, Floats]:
        """In the weights' square roots, where the prior is equally curved for all."""
        weights = roots**2
        probabilities = softmax((weights.astype(np.float32) @ flat).reshape(opinions.shape[1:]))
        fit, gradient = validation.log_likelihood(probabilities)
        gradient = probabilities * (gradient - (gradient * probabilities).sum(axis=0))
        penalty = strength * (weights - priors * np.log(weights)).sum()
        return penalty - fit, 2 * roots * (strength * (1 - priors / weights) - flat @ gradient.ravel())

    options, bounds = {"maxiter": 40, "ftol": 1e-5}, [(1e-3, 3)] * len(priors)
    return minimize(loss, np.sqrt(priors), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x ** 2
