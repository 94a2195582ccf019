"""Each classical method refuses a kind of term that it has not been told about."""

import numpy as np
import pytest

import knowclust as kc
from knowclust.backends.classical import methods
from knowclust.backends.classical.options import OPTIONS
from knowclust.backends.kmeans.fast_paths import fast_path
from knowclust.backends.memetic.items import Items
from knowclust.compiler.model.objectives import Moved, SumOfSquares
from knowclust.compiler.terms.links import CannotLinks
from knowclust.support.budget import Budget
from knowclust.support.threads import INLINE

POINTS = np.random.default_rng(0).normal(size=(12, 2))


class Unheard(CannotLinks):
    name = "rule of a new kind"


def with_a_new_kind(source):
    program = kc.compile(source, data=POINTS).program
    return program, program.model.plus(Unheard(np.array([0]), np.array([1]), np.array([1])))


@pytest.mark.parametrize("name", sorted(set(OPTIONS) - {"lofiwkm", "ilofiwkm"}))
def test_a_new_kind_is_refused_at_its_statement(name):
    program, model = with_a_new_kind("clusters 3\nML(4, 5)")
    with pytest.raises(kc.Error, match=r"cannot honour `ML\(4, 5\)`"):
        methods.solve(name, program, model, Budget())


@pytest.mark.parametrize("rule", ["ML(4, 5)", "Balanced()"])
def test_the_fast_paths_take_no_other_kind_or_objective(rule):
    program, model = with_a_new_kind(f"clusters 3\n{rule}")
    repair = program.model.optimising(Moved(np.arange(12) % 3), SumOfSquares(model.metric))
    taken = [fast_path(one, Items.of(one), INLINE, Budget()) for one in (program.model, model, repair)]
    assert [descent is not None for descent in taken] == [True, False, False]
