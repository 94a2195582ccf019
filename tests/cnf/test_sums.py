import itertools
from fractions import Fraction

import numpy as np
import pytest
from pysat.solvers import Solver

from knowclust.compiler.boolean.cnf import CnfFormula
from knowclust.compiler.boolean.formula import as_lists
from knowclust.compiler.boolean.scaling import integer_sum, integer_weights


@pytest.mark.parametrize("largest", [1, 3, 12, 1000, 2**38])
def test_at_most_holds_for_exactly_the_light_assignments(largest):
    rng = np.random.default_rng(largest)
    for _ in range(40):
        count = int(rng.integers(0, 9))
        weights = rng.integers(1, largest + 1, count) * rng.choice([1, 1, -1], count)
        bound = int(weights[rng.random(count) < 0.5].sum() + rng.integers(-1, 2))
        out = CnfFormula()
        guard, literals = out.new(2), out.new(count, 2)
        out.at_most(-1, guard, literals, weights, bound)
        with Solver(name="minisat22", bootstrap_with=as_lists(np.concatenate(out.pieces))) as solver:
            for signs in itertools.product([1, -1], repeat=count):
                chosen = (literals * np.array(signs, int)[:, None]).ravel().tolist()
                light = weights[np.array(signs) > 0].sum() <= bound
                assert solver.solve([*chosen, int(guard[1]), -int(guard[0])]) == light
                assert solver.solve(chosen)


@pytest.mark.parametrize("kind", ["cents", "thirds", "random", "tiny", "huge"])
def test_whole_bounds_enclose_the_real_ones(kind):
    rng = np.random.default_rng(0)
    for _ in range(40):
        whole_values = rng.integers(-200, 900, 6)
        scale = {"cents": 0.01, "thirds": 1 / 3, "tiny": 1e-30, "huge": 1e30}.get(kind)
        values = rng.normal(size=6) if scale is None else whole_values * scale
        edges = sorted(values[rng.random(6) < 0.5].sum() for _ in range(2))
        low, high = (
            edge + sign * 1e-9 * np.abs(values).max() for edge, sign in zip(edges, (-1, 1), strict=True)
        )
        whole = integer_sum(values, low, high, is_never_empty=True)
        assert whole.is_exact or kind not in ("cents", "thirds")
        for mask in list(itertools.product([False, True], repeat=6))[1:]:
            holds = low <= sum(map(Fraction, values[list(mask)])) <= high
            total = whole.weights[np.array(mask)[whole.positions]].sum()
            assert (whole.sure_low <= total <= whole.sure_high) <= holds <= (whole.low <= total <= whole.high)


def test_whole_weights_keep_proportions():
    weights, scale, exact = integer_weights(np.array([0.5, 1.25, 3.0]))
    assert (weights.tolist(), scale, exact) == ([2, 5, 12], 4.0, True)
