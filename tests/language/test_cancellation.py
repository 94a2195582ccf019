"""Where sums cancel, solvers and the verifier forgive the same: rounding, and nothing more."""

import numpy as np
import pytest

import knowclust as kc

RULES = [
    "sum(debit) = sum(credit)",
    "sum(debit) <= sum(credit)",
    "sum(debit) - sum(credit) >= 0",
    "sum(net) = 0",
]


def ledger(seed):
    """Two accounts of four entries, each of which balances to the cent."""
    rng = np.random.default_rng(seed)
    debit, net = rng.integers(10**9, 10**10, (2, 4)), rng.integers(-(10**6), 10**6, (2, 4))
    debit[:, 0], net[:, 0] = 1, 0
    net[:, -1] -= net.sum(axis=1)
    credit = debit - net
    return {"debit": debit.ravel() / 100, "credit": credit.ravel() / 100, "net": net.ravel() * 9999 / 100}


@pytest.mark.parametrize("backend", ["auto", "sat", "cpsat"])
@pytest.mark.parametrize("rule", RULES)
def test_accounts_that_balance_to_the_cent(rule, backend):
    for seed in range(3):
        problem = kc.compile(f"clusters 2; each cluster: {rule}", ledger(seed))
        assert problem.verify([0, 0, 0, 0, 1, 1, 1, 1]).status == "feasible"
        assert problem.check(backend=backend).status == "feasible"


@pytest.mark.parametrize(("operator", "status"), [("<", "feasible"), (">=", "infeasible")])
def test_a_real_difference_between_large_sums_counts(operator, status):
    problem = kc.compile(
        f"clusters 2; each cluster: sum(a) {operator} sum(b)", {"a": [1e10, 4], "b": [1e10 + 1, 5]}
    )
    assert (problem.verify([0, 1]).status, problem.check().status) == (status, status)
