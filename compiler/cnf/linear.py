"""Linear atoms as clauses, hard or at a price."""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler.cnf.builder import Builder, values
from knowclust.compiler.cnf.sums import at_most
from knowclust.compiler.normal import DERIVED
from knowclust.compiler.whole import in_whole_numbers
from knowclust.support.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Linear:
    """`low <= value <= high`, where each true literal adds its coefficient. Otherwise it misses as an atom does."""

    coefficients: Floats
    low: float
    high: float
    target: float
    unit: float
    step: float
    weight: float
    complete: bool = False  # Whether some literal is sure to be true.


@dataclass(frozen=True, eq=False)
class Rounded:
    """An upper bound whose clauses let through a sum that is a hair too great."""

    guard: Ints
    literals: Ints
    coefficients: Floats
    high: float

    def refine(self, out: Builder, labels: Ints, truth: Bools) -> bool:
        """Rule out each choice of literals that did get through."""
        chosen = values(truth, self.literals)
        over = values(truth, self.guard) & (self.coefficients @ chosen > self.high)
        out.add_columns(DERIVED, -self.guard[over], np.where(chosen, -self.literals, self.literals)[:, over])
        return bool(over.any())


def add_linear(out: Builder, origin: Ints, active: Ints, literals: Ints, atom: Linear) -> list[Rounded]:
    """The atom for each active column of `literals`. Returns the bounds that whole numbers did not capture."""
    count = len(literals)
    whole = in_whole_numbers(
        np.arange(count), atom.coefficients, atom.low, atom.high, count + (not atom.complete)
    )
    counted, rounded = literals[whole.blocks], []
    if np.isfinite(atom.weight):
        errors = atom.coefficients.copy()
        errors[whole.blocks] -= whole.weights / whole.scale
        # A sum that misses by less than rounding can tell is charged as the next whole one.
        off = float(np.abs(errors).sum()) + (0.0 if whole.exact else 1 / whole.scale)
        out.blur += len(active) * atom.weight * atom.unit * off
    sides = (
        (1, whole.high, whole.sure_high, whole.most, atom.high),
        (-1, -whole.low, -whole.sure_low, -whole.least, -atom.low),
    )
    for sign, bound, sure, most, real_bound in sides:
        if sure >= most:
            continue
        kept = active
        if np.isfinite(atom.weight):
            kept = out.new(len(active))
            missed = out.new(len(active))
            out.add(origin, -active, kept, missed)
            first = (bound + 1) / whole.scale - sign * atom.target
            first = first if first > 1e-9 * abs(atom.target) else 0.0
            out.charge(origin, missed, atom.weight * (first * atom.unit + atom.step))
            # Binary digits pay for however much the sum passes the first value that misses.
            worth = 1 << np.arange(max(0, most - bound - 1).bit_length())
            further = out.new(len(worth), len(active))
            out.charge(origin, further, worth[:, None] * (atom.weight * atom.unit / whole.scale))
            terms = np.concatenate([counted, further]), np.concatenate([sign * whole.weights, -worth])
            at_most(out, origin, active, *terms, bound + 1)
        at_most(out, origin, kept, counted, sign * whole.weights, bound)
        if sure != bound:
            rounded.append(Rounded(kept, literals, sign * atom.coefficients, real_bound))
    return rounded
