"""Random programs on every backend that accepts them, for as long as you like.

    python tests/soak.py planted FIRST_SEED COUNT [--seconds 0.03] [--every-backend]
    python tests/soak.py enumerated FIRST_SEED COUNT
    python tests/soak.py mixed FIRST_SEED COUNT

`planted` programs have 12 to 300 rows and tight sums, and no backend may claim what a known clustering disproves.
The backends take turns unless `--every-backend` is given. `enumerated` programs are tiny and use the whole language:
a complete backend must give enumeration's verdict, and any other may refuse or say `unknown`, but is never wrong.
`mixed` programs are tiny too, and combine centres, distances, adjacency, scores, optional rows and objectives.
"""

import argparse
import sys
import time
from collections import Counter, defaultdict
from functools import partial

import mixed
import planted_sums
from oracle import random_case

import knowclust as kc
from knowclust.backends.routing.methods import BACKENDS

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


def enumerated(seed, _):
    """The program, and a check of it for each backend."""
    case = random_case(
        seed, k=None if seed % 4 == 0 else "fixed", n=None if seed % 4 == 1 else 4 + seed % 8 // 4
    )
    problem = kc.compile(case.source, data=case.data)
    return case, {backend: partial(judge, case, backend, problem) for backend in ("check", *BACKENDS)}


def planted(seed, options):
    case = planted_sums.plant(seed)
    backends = planted_sums.BACKENDS if options.every_backend else planted_sums.in_turn(seed)
    return case, {backend: partial(case.judge, backend, options.seconds) for backend in backends}


def mixes(seed, _):
    case = mixed.random_case(seed)
    return case, {backend: partial(case.judge, backend) for backend in mixed.BACKENDS}


def main(options):
    outcomes, seconds, wrong = defaultdict(Counter), Counter(), 0
    for done, seed in enumerate(range(options.first, options.first + options.count), 1):
        case, checks = FAMILIES[options.family](seed, options)
        for backend, check in checks.items():
            start = time.process_time()
            try:
                outcomes[backend][check()] += 1
            except Exception as fault:
                wrong += 1
                print(f"seed {seed}, {backend}: {fault!r}\n{case.source}", flush=True)
            seconds[backend] += time.process_time() - start
        if done % 100 == 0 or done == options.count:
            print(
                f"{done} programs, to seed {seed}: {wrong} wrong, {time.process_time():.0f} CPU s", flush=True
            )
    for backend, counts in outcomes.items():
        print(f"{backend:>12} {seconds[backend]:7.1f} s  {dict(counts)}")
    return wrong


FAMILIES = {"planted": planted, "enumerated": enumerated, "mixed": mixes}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--seconds", type=float, default=0.03, help="the usual time limit of a planted run")
    parser.add_argument("--every-backend", action="store_true")
    sys.exit(main(parser.parse_args()) > 0)
