"""Random programs against enumeration on every backend that accepts them, for as long as you like.

    python tests/soak.py FIRST_SEED COUNT

A complete backend must give enumeration's verdict. Any other may refuse a rule or say `unknown`, but is never wrong.
"""

import sys
import time
from collections import Counter

from oracle import random_case

import knowclust as kc
from knowclust.backends.plan import BACKENDS

COMPLETE = ("check", "auto", "poly", "sat", "cpsat")


def judge(case, backend, problem):
    """The backend's status, or "refused". Raises AssertionError where it is wrong."""
    try:
        result = problem.check() if backend == "check" else problem.solve(backend, effort=0.05, threads=1)
    except kc.Error:
        assert backend not in ("check", "auto", "sat", "cpsat", "kmeans"), "refused"
        return "refused"
    assert "verifier refused" not in result.note, result.note
    assert result.status != "unknown" or backend not in COMPLETE, result.note
    assert result.status != "infeasible" or not case.feasible, "wrongly infeasible"
    if result.labels is not None:
        labels = result.verdict.clustering.labels
        assert case.holds(labels), "a rule is broken"
        assert abs(result.objective - case.cost(labels)) < 1e-6, "wrong objective"
        assert result.status != "optimal" or result.objective < min(map(case.cost, case.feasible)) + 1e-6, (
            "not optimal"
        )
    return result.status


def main(first, count):
    outcomes, seconds = Counter(), Counter()
    for seed in range(first, first + count):
        case = random_case(
            seed, k=None if seed % 4 == 0 else "fixed", n=None if seed % 4 == 1 else 4 + seed % 8 // 4
        )
        problem = kc.compile(case.source, data=case.data)
        for backend in ("check", *BACKENDS):
            start = time.process_time()
            try:
                outcomes[judge(case, backend, problem)] += 1
            except Exception as fault:
                outcomes["WRONG"] += 1
                print(f"seed {seed}, {backend}: {fault!r}\n{case.source}{case.data}\n", flush=True)
            seconds[backend] += time.process_time() - start
    print(
        f"{count} programs:", dict(outcomes), {backend: round(spent, 1) for backend, spent in seconds.items()}
    )
    return outcomes["WRONG"]


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])) > 0)
