"""Colouring as set covering (Mehrotra and Trick), for graphs with few independent sets large enough to be of use.

If no independent set has more than `alpha` vertices, every class of a k-colouring has `n - (k - 1) * alpha` or more.
The linear relaxation of that covering problem sees what is a pigeonhole argument to a SAT solver. The sets are listed
by branch and bound with a colouring bound (Tomita and Seki).
"""

import math
from typing import Any, Literal

import numpy as np

from knowclust.backends.cpsat.formula import CpSatFormula
from knowclust.backends.cpsat.runner import run
from knowclust.backends.exact.colouring.cliques import improve_clique
from knowclust.backends.exact.colouring.tuning import ColouringTuning
from knowclust.compiler.boolean.formula import TRUE
from knowclust.support.arrays import Bools, Ints, no_ints
from knowclust.support.budget import Budget
from knowclust.support.jit import kernel


def useful_classes(adjacent: Bools, k: int, budget: Budget) -> Bools | None:
    """Sets by vertices: every class of every k-colouring lies within one of these. None if they are too many."""
    n, free = len(adjacent), ~adjacent & ~np.eye(len(adjacent), dtype=np.bool_)
    tuning = budget.tuned(ColouringTuning)
    alpha = len(improve_clique(free, no_ints(), n, 500, budget.seed, budget.expired))
    while True:
        found = np.zeros((tuning.cover_sets, n), np.bool_)
        least = min(max(1, n - (k - 1) * alpha), alpha + 1)
        count = _list_sets.sized(tuning.listing_steps)(free, least, alpha, found, tuning.listing_steps)
        if count < 0:
            return None
        if (largest := int(found.sum(axis=1).max())) <= alpha:
            return found[:count]
        alpha = largest


def cover(classes: Bools, k: int, budget: Budget, work: float) -> Ints | Literal[False] | None:
    """A colouring from k of the classes, False if there is none, or None if the work ran out."""
    if not classes.any(axis=0).all():
        return False
    formula, ones = CpSatFormula(budget.expired, math.inf), np.ones(len(classes), np.int64)
    chosen = formula.new(len(classes))
    is_tight = k * classes.sum(axis=1).max() == classes.shape[1]  # Then no vertex can be covered twice.
    for holders in classes.T:
        formula.linear(TRUE, chosen[holders, None], ones[holders], 1, 1 if is_tight else len(classes))
    formula.linear(TRUE, chosen[:, None], ones, None, k)
    formula.minimise(chosen, ones)
    # On so plain a model, presolve and cuts cost more than they save.
    plain: dict[str, Any] = {"linearization_level": 2, "cp_model_presolve": False, "cut_level": 0}
    outcome = run(formula, budget, work, stop_after_first_solution=True, **plain)
    if outcome.values is not None:
        return classes[outcome.values[chosen] > 0].argmax(axis=0)
    return False if outcome.status == "infeasible" else None


@kernel
def _list_sets(free: Bools, least: int, alpha: int, found: Bools, steps: int) -> int:
    """Fill `found` with the maximal cliques of `free` that have `least` vertices or more, and say how many.

    Stops at the first with more than `alpha`. Returns -1 if room or steps run out.
    """
    n = len(free)
    candidates = np.zeros((alpha + 2, n), np.int64)  # At each depth, in order of a greedy colouring...
    bound = np.zeros((alpha + 2, n), np.int64)  # ...so that those up to here can add only so many vertices.
    left, chosen, waiting = np.zeros(alpha + 2, np.int64), np.zeros(alpha + 2, np.int64), np.arange(n)
    depth, size, count = 0, n, 0
    while depth >= 0:
        done = colour = 0
        while size:  # Sort the waiting vertices into this depth, a colour at a time.
            first, later = done, 0
            colour += 1
            steps -= 2 * size
            for index in range(size):
                vertex, other = waiting[index], first
                while other < done and not free[vertex, candidates[depth, other]]:
                    other += 1
                if other == done:
                    candidates[depth, done], bound[depth, done] = vertex, colour
                    done += 1
                else:
                    waiting[later] = vertex
                    later += 1
            size, left[depth] = later, done
        if not left[depth] or depth + bound[depth, left[depth] - 1] < least:
            depth -= 1
            continue
        left[depth] -= 1
        chosen[depth] = vertex = candidates[depth, left[depth]]
        for index in range(left[depth]):
            waiting[size] = candidates[depth, index]
            size += free[vertex, waiting[size]]
        steps -= left[depth]
        if steps < 0 or count == len(found):
            return -1
        if size and depth < alpha:
            depth += 1
        elif depth + 1 >= least:
            maximal = True
            steps -= 2 * n
            for vertex in range(n):
                other = 0
                while other <= depth and free[vertex, chosen[other]]:
                    other += 1
                maximal = maximal and other <= depth
            if maximal or depth == alpha:
                for index in range(depth + 1):
                    found[count, chosen[index]] = True
                count += 1
            if depth == alpha:
                break
    return count
