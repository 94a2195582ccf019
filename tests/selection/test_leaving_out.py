"""With a cluster for the rows that are left out, the search's kernels count what the model does."""

import numpy as np
import pytest
from selections import random_selection

import knowclust as kc
from knowclust.backends.memetic.items import Items
from knowclust.backends.routing.lexicographic import Priced
from knowclust.backends.search.choosing_rows import for_kernels
from knowclust.backends.search.leaving_out import LeavingOut
from knowclust.backends.search.previous import with_names_settled
from knowclust.backends.search.run import Run
from knowclust.backends.selection.subproblems import without_constants
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.support.budget import Budget


def test_violations_and_costs():
    checked = 0
    for seed in range(150):
        if (case := random_selection(seed)).maker.names:
            continue
        model = kc.compile(case.source, data=case.maker.data).program.model.at(case.counts[0])
        if not len(model.counts) or model.components.count < model.n:
            continue
        model = model.optimising(SumOfSquares(model.metric))
        model = for_kernels(without_constants(with_names_settled(Priced.of(model).model, None)))
        descent, k = LeavingOut(model, items := Items.of(model), Budget(), False), model.k
        rng = np.random.default_rng(seed)
        for _ in range(6):
            labels = rng.permutation(np.r_[np.arange(k), rng.integers(-1, k, model.n - k)])
            if descent.may_leave[labels < 0].all():
                violation, cost = Run(descent.level, descent.scale, labels % (k + 1), 0).score()
                clustering, checked = model.clustering(labels), checked + 1
                assert (not violation) == model.is_met_by(clustering), (seed, labels)
                expected = model.objectives[0].value(clustering) + model.soft_cost(clustering)
                assert cost * model.penalty / items.penalty == pytest.approx(expected, abs=1e-6), (
                    seed,
                    labels,
                )
    assert checked > 50
