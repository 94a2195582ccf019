"""Setting a run's penalties between phases: their opening values, those of a parent or a coarser level, and exact ones.

The penalties are the constraint weights of `weights.py`, and the multipliers and penalty parameters of
`kernels/lagrangian.py`. *Opening* values are those that a run starts with. In an *exact* phase a soft rule costs its
true price, and a hard one has an exact (L1) penalty function.
"""

from dataclasses import dataclass

import numpy as np

from knowclust.backends.search.level import CLUSTER_TERMS, PAIR_TERMS, Level, Scale
from knowclust.backends.search.terms import State
from knowclust.backends.search.weights import Weights
from knowclust.support.arrays import Bools, Floats


@dataclass(frozen=True, eq=False)
class PenaltyState:
    """A copy of a run's constraint weights, penalty parameters and multipliers."""

    weights: dict[str, Floats]
    parameter: Floats
    multiplier: Floats


class Penalties:
    def __init__(self, state: State, level: Level, scale: Scale) -> None:
        self.level, self.scale, self.tuning = level, scale, level.tuning
        self.formulas, self.lagrangian = state.formulas, state.lagrangian
        fields = filter(level.has, (*PAIR_TERMS, *CLUSTER_TERMS, "assignment"))
        self.weights: dict[str, Weights] = {field: getattr(state, field).weights for field in fields}
        # Among very few items, a multiplier says little about which moves are worth trying.
        self.smooths = not level.is_tiny
        self.reopen()

    def reopen(self) -> None:
        self.set(self._opening())

    def snapshot(self) -> PenaltyState:
        duals = self.lagrangian.duals
        multiplier = duals.multiplier.copy() if self.smooths else duals.parameter * duals.shift
        return PenaltyState(
            {field: w.current.copy() for field, w in self.weights.items()}, duals.parameter.copy(), multiplier
        )

    def inherit(self, parent: PenaltyState, moved: Bools, is_feasible: bool) -> None:
        """Half a parent's penalties, except in the clusters that have `moved`."""
        opening, most, k = self._opening(), self.tuning.inherited, self.level.k
        for field, weights in opening.weights.items():
            halved = np.clip(0.5 * parent.weights[field], weights, most * self.scale.gap)
            first = self.formulas.first
            for f in np.flatnonzero(np.diff(first) == k)[: 100 if field == "formulas" else 0]:
                # A cluster that was split to repair a violation has to keep its kind. Any other may find a new one.
                line = slice(first[f], first[f + 1])
                halved[line] = (
                    np.where(moved, weights[line], halved[line]) if is_feasible else np.median(halved[line])
                )
            np.copyto(weights, halved, where=np.isinf(self.weights[field].price))
        if len(opening.parameter):
            halved = np.clip(0.5 * parent.parameter, opening.parameter, most * opening.parameter)
            opening.parameter[:, ~moved], opening.multiplier[:, ~moved] = (
                halved[:, ~moved],
                parent.multiplier[:, ~moved],
            )
        self.set(opening)

    def hand_down(self, coarse: PenaltyState, coarse_level: Level) -> None:
        """Constraints on many rows keep their duals. Whatever else the coarse level has settled is held firmly."""
        t, own, firm = self.lagrangian, self._opening(), self.tuning.firm_weight * self.scale.gap
        if self.level.has("formulas"):
            own.weights["formulas"][
                np.isinf(self.formulas.weights.price) & (self.formulas.violation == 0)
            ] = firm
        places = {key: place for place, key in enumerate(coarse_level.constraints.keys)}
        for q, key in enumerate(self.level.constraints.keys):
            if key in places and t.leverage[q] == 0 and t.rows_a_cluster[q] < self.tuning.few_rows_a_cluster:
                own.parameter[q] = 2 * firm / t.unit[q] ** 2
            elif key in places:
                own.parameter[q], own.multiplier[q] = (
                    coarse.parameter[places[key]],
                    coarse.multiplier[places[key]],
                )
        self.set(own)

    def hold_firmly(self) -> None:
        """So that a few violations are repaired, and little else changes."""
        self.set(self._opening(self.tuning.firm_weight))

    def hold_at(self, weight: float, firmness: float) -> None:
        """Charge up to this weight for one row too many or too few, and keep the multipliers.

        At a `firmness` of 0 a sum may stray by a good part of itself for that, and at 1 by about one row.
        """
        now, t = self.snapshot(), self.lagrangian
        gentle = np.minimum(self.tuning.opening_parameter / np.maximum(t.rows_a_cluster, 3.0), 0.5)
        now.parameter[:] = (gentle ** (1 - firmness) * 0.5**firmness * weight / t.unit**2)[:, None]
        for field in filter(self.level.has, CLUSTER_TERMS):
            now.weights[field][:] = np.minimum(self.weights[field].price, weight)
        if self.level.has("lagrangian"):
            now.multiplier[:] = t.duals.parameter * t.duals.shift
        self.set(now)

    def stiffen(self) -> None:
        """Double the penalty parameters, and keep the multipliers."""
        duals = self.lagrangian.duals
        duals.parameter[:], duals.shift[:], duals.cap[:] = 2 * duals.parameter, duals.shift / 2, duals.cap / 2

    def make_exact(self, hard_weight: float) -> None:
        """Soft rules cost their prices. Where bounds have a tolerance they widen by it, and their multipliers stand in."""
        for weights in self.weights.values():
            np.minimum(weights.price, hard_weight, out=weights.current)
        if self.level.has("lagrangian"):
            bounds, duals, unit = self.lagrangian.bounds, self.lagrangian.duals, self.lagrangian.unit[:, None]
            duals.parameter[:] = np.where(np.isinf(bounds.price), hard_weight / unit, bounds.price)
            duals.refund[bounds.tolerance > 0] = 0.0
            self._shift_bounds(-bounds.tolerance, 0.0)

    def raise_violated(self, growth: float) -> None:
        """In an exact phase. The constraint's other clusters rise a little too, or a surplus would visit each in turn."""
        parameter, is_violated = self.lagrangian.duals.parameter, self.excess() != 0
        parameter[is_violated] *= 1 + growth
        parameter[is_violated.any(axis=1)[:, None] & np.isinf(self.lagrangian.bounds.price)] *= 1 + growth / 6

    def aim_inside(self) -> bool:
        """Penalise hard bounds on very many rows from a little inside, where there is the room. Returns whether there is.

        Otherwise every cluster at a bound is exactly full, and a last surplus wanders among them.
        """
        t, bounds = self.lagrangian, self.lagrangian.bounds
        if not self.level.has("lagrangian"):
            return False
        rows = np.minimum(0.003 * t.rows_a_cluster, 4)
        # A power of two, so that whole bounds stay exact.
        margin = np.where(rows >= 0.5, np.ldexp(1.0, np.frexp(rows * t.unit)[1]), 0.0)[:, None]
        with np.errstate(over="ignore"):
            room = np.minimum((bounds.high - t.sums).mean(axis=1), (t.sums - bounds.low).mean(axis=1))
            room = np.minimum(room[:, None], bounds.high - bounds.low)
        margin = np.where(np.isinf(bounds.price) & (4 * margin <= room), margin, 0.0)
        self._shift_bounds(margin, margin)
        return bool(margin.any())

    def aim_at_bounds(self) -> None:
        own, stated = self.lagrangian.bounds, self.level.terms["lagrangian"].bounds
        own.low[:], own.high[:], own.tolerance[:] = stated.low, stated.high, stated.tolerance

    def excess(self) -> Floats:
        """Of each hard linear constraint in each cluster: positive over its bounds, and negative under them."""
        t, bounds = self.lagrangian, self.lagrangian.bounds
        excess = t.sums - t.sums.clip(bounds.low - bounds.tolerance, bounds.high + bounds.tolerance)
        return excess * np.isinf(bounds.price)

    def cost_of_tolerance(self) -> float:
        """About what it would take to meet the bounds that coarse nodes may overstep."""
        stated, t = self.level.terms["lagrangian"].bounds, self.lagrangian
        bound = np.where(t.duals.multiplier > 0, stated.high, stated.low)
        excess = np.clip(
            t.sums - np.where(np.isfinite(bound), bound, t.sums), -stated.tolerance, stated.tolerance
        )
        return float((t.duals.multiplier * excess).sum())

    def _shift_bounds(self, inwards: Floats, tolerance: Floats | float) -> None:
        bounds = self.lagrangian.bounds
        bounds.low[:], bounds.high[:], bounds.tolerance[:] = (
            bounds.low + inwards,
            bounds.high - inwards,
            tolerance,
        )

    def _opening(self, firmness: float | None = None) -> PenaltyState:
        t, tuning, scale, weights = self.lagrangian, self.tuning, self.scale, {}
        for field, (price, _) in self.weights.items():
            if field in CLUSTER_TERMS:
                softening = self.formulas.softening if field == "formulas" and not firmness else 1.0
                hard, soft = (firmness or tuning.opening_weight) * scale.gap * softening, price
            else:
                opening = tuning.opening_weight if self.level.has_cluster_rules else tuning.hard_floor
                hard, soft = (
                    (firmness or opening) * scale.margin,
                    np.minimum(price, tuning.soft_floor * scale.margin),
                )
            weights[field] = np.where(np.isinf(price), hard, soft)
        gaps = 2 * firmness if firmness else tuning.opening_parameter / np.maximum(t.rows_a_cluster, 3.0)
        parameter = np.repeat(gaps * scale.gap / t.unit**2, t.sums.shape[1]).reshape(t.sums.shape)
        return PenaltyState(weights, parameter, np.zeros(parameter.shape))

    def set(self, penalties: PenaltyState) -> None:
        for field, weights in penalties.weights.items():
            self.weights[field].current[:] = weights
        if self.level.has("lagrangian"):
            duals, multiplier = self.lagrangian.duals, penalties.multiplier
            duals.parameter[:], duals.shift[:], duals.slope[:] = (
                penalties.parameter,
                multiplier / penalties.parameter,
                multiplier,
            )
            duals.cap[:] = self.lagrangian.bounds.price / penalties.parameter
            duals.multiplier[:] = duals.refund[:] = multiplier * self.smooths
