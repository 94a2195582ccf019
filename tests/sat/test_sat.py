import itertools

import numpy as np
import pytest
from oracle import PENALTY, random_case

import knowclust as kc
from knowclust.backends import sat
from knowclust.backends.sat.solver import SatTuning
from knowclust.compiler.encoding import EncodingTuning
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.compiler.terms.linear import Linear
from knowclust.support.budget import Budget


def agrees_with_enumeration(seeds, *tunings, hinted=False, **options):
    for seed in seeds:
        case = random_case(seed, **options)
        hint = np.random.default_rng(seed).integers(0, 3, case.n) if hinted else None
        answer = sat.decide(
            kc.compile(case.source, data=case.data).program.model, Budget(tunings=tunings), hint
        )
        assert answer.status == ("feasible" if case.feasible else "infeasible"), case.source
        assert answer.labels is None or case.holds(answer.labels), case.source


def test_verdicts():
    agrees_with_enumeration(range(2000, 2200))


def test_verdicts_with_lazy_geometry_and_hints():
    agrees_with_enumeration(range(2200, 2400), EncodingTuning(eager_cells=0), hinted=True, soft=False)


def test_verdicts_over_growing_ranges_of_k():
    agrees_with_enumeration(range(2500, 2560), k="open")


def test_verdicts_in_the_child():
    tunings = EncodingTuning(eager_cells=0), SatTuning(brief_literals=0, guided_conflicts=1)
    agrees_with_enumeration(range(2400, 2425), *tunings, hinted=True)


def test_least_soft_cost_is_optimal_only_without_features():
    for seed in range(3000, 3030):
        case = random_case(seed, k="fixed", n=5, rules=4)
        for rule in case.rules[2:]:
            rule.weight = 1 + seed % 3
        if not case.feasible:
            continue
        model, least = (
            kc.compile(case.source, data=case.data).program.model,
            min(map(case.soft_miss, case.feasible)),
        )
        if seed % 3:
            model = model.optimising(SumOfSquares())
        answer = sat.solve(model, Budget())
        assert case.holds(answer.labels)
        assert case.soft_miss(answer.labels) == pytest.approx(least, abs=1e-6), case.source
        assert answer.status == ("optimal" if seed % 3 else "feasible")
        assert answer.bound == (pytest.approx(PENALTY * least, abs=1e-5) if seed % 3 else None)


def test_a_sum_a_hair_over_its_bound_is_never_accepted():
    values = np.random.default_rng(0).random(3) + 1
    model = kc.compile("clusters 1\nCapacity(w, 3)", data={"w": values}).program.model
    for high, status in ((values.sum() - 2e-13, "infeasible"), (values.sum() + 2e-13, "feasible")):
        model[Linear].bounds.high[:] = high
        assert sat.decide(model, Budget()).status == status


def test_weights_that_rounding_blurs_prove_nothing():
    rules = "soft 1000000000000000: CL(0, 1); soft 3: ML(2, 0); soft 2: ML(2, 1)"
    assert kc.compile(f"clusters 2; {rules}").solve(backend="sat").status == "feasible"


@pytest.mark.parametrize("seed", range(6))
def test_a_soft_sum_that_rounding_blurs_proves_nothing_false(seed):
    cells = np.r_[1e14, np.random.default_rng(seed).integers(1, 9, 4)]
    problem = kc.compile("clusters 2; cluster 0: size = 3; soft: cluster 0: sum(w) <= 2", data={"w": cells})
    least = min(problem.verify(labels).objective for labels in set(itertools.permutations([0, 0, 0, 1, 1])))
    result = problem.solve("sat")
    assert result.status == "feasible" or result.objective == pytest.approx(least, rel=1e-9, abs=0)
