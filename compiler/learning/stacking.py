"""Stacking (Wolpert): the weights of a logarithmic opinion pool, by the likelihood of the evidence that was left out.

Each expert is first calibrated by temperature scaling. A gamma prior on the weights decides where the evidence is thin.
"""

from dataclasses import dataclass, replace

import numpy as np

from knowclust.compiler.learning.evidence import Folds
from knowclust.compiler.learning.numerics import Array, softmax, typical_margin
from knowclust.compiler.learning.space import Expert, opinion
from knowclust.support.arrays import Floats

_CHANCE_ROWS = 100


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
        chance = np.arange(max(0, last - _CHANCE_ROWS), last) if len(links) else np.arange(0)
        self._fold = np.r_[
            folds.label_fold, np.tile(folds.link_fold, 2), np.repeat(np.arange(count), len(chance))
        ]
        self._member = np.r_[labels.row, links.a, links.b, np.tile(chance, count)]
        self._cuts = np.cumsum([len(labels), len(links), len(links)])
        self._label_trust = labels.trust * (folds.label_fold < count)

    def cases(self, scores: Array) -> Array:
        return np.ascontiguousarray(scores[self._fold, :, self._member].T)

    def log_likelihood(self, probabilities: Array) -> tuple[float, Array]:
        """And its gradient. A link's likelihood is relative to a random pair's, so that one big class gains nothing."""
        folds, error = self._folds, self._folds.tuning.error_rate
        gradient = np.zeros_like(probabilities)
        labelled, a, b, chance = np.split(probabilities, self._cuts, axis=1)
        cells = folds.labels.label, np.arange(len(folds.labels))
        ratios = error + (1 - error) * folds.k * labelled[cells]
        total = self._label_trust @ np.log(ratios)
        gradient[cells] = self._label_trust * (1 - error) * folds.k / ratios
        if not len(links := folds.links):
            return float(total), gradient
        sizes = chance.reshape(folds.k, folds.tuning.folds, -1).mean(axis=2)
        together, by_chance = (a * b).sum(axis=0), (sizes**2).sum(axis=0)[folds.link_fold]
        right, expected = (np.where(links.same, each, 1.001 - each) for each in (together, by_chance))
        ratios = error + (1 - error) * right / expected
        slopes = np.where(links.same, 1, -1) * links.trust * (1 - error) / (ratios * expected)
        by_fold = np.bincount(folds.link_fold, -slopes * right / expected, folds.tuning.folds)
        each = chance.shape[1] // folds.tuning.folds
        gradient[:, self._cuts[0] :] = np.hstack(
            [slopes * b, slopes * a, np.repeat(2 * sizes * by_fold / each, each, 1)]
        )
        return float(total + links.trust @ np.log(ratios)), gradient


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
