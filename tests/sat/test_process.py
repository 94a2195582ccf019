import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import knowclust as kc
from knowclust.backends import sat
from knowclust.backends.sat import solver
from knowclust.support.budget import Budget

# A pigeonhole formula, that neither symmetry breaking nor a counting argument reaches.
HARD = "points 90\nclusters 22\neach cluster: size <= 4 or size >= 91"
EASY = "points 6\nclusters 3\nMaxSize(2)\nCL(0, 1)"


def workers(parent):
    return [child for child in parent.children() if any("worker.py" in word for word in child.cmdline())]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def in_python(code, **options):
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, **options)


def test_a_time_limit_leaves_nothing_running():
    threads = threading.active_count()
    answer = sat.decide(kc.compile(HARD).program.model, Budget().within(0.5))
    assert (answer.status, answer.labels, answer.note) == ("unknown", None, "the time limit ran out")
    assert not workers(psutil.Process())
    assert threading.active_count() <= threads


def test_a_killed_solver_is_no_verdict():
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(sat.decide, kc.compile(HARD).program.model, Budget())
        wait_for(lambda: workers(psutil.Process()))[0].kill()
        assert answer.result().status == "unknown"
        assert "ended early" in answer.result().note


def test_threads_get_the_same_answer():
    budget = Budget(tunings=(solver.SatTuning(brief_literals=0),))
    form = kc.compile(EASY).program.model
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: tuple(sat.decide(form, budget).labels), range(4)))) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs process groups and fork")
def test_after_ctrl_c_the_next_answers_are_right_in_a_fork_too():
    code = f"""
import os, knowclust as kc
stopped = kc.compile({HARD!r}).check(backend="sat")
wish = kc.compile({EASY + chr(10) + "soft: ML(0, 1)"!r})
if not os.fork():
    os._exit(wish.solve(backend="sat").status != "optimal")
print(stopped.status, stopped.interrupted, os.wait()[1], wish.solve(backend="sat").status)
"""
    with in_python(code, start_new_session=True) as python:
        wait_for(lambda: workers(psutil.Process(python.pid)))
        os.killpg(python.pid, signal.SIGINT)
        assert python.communicate()[0].split() == ["unknown", "True", "0", "optimal"]


def test_the_solver_does_not_outlive_its_parent():
    with in_python(f"import knowclust as kc; kc.compile({HARD!r}).check(backend='sat')") as python:
        (worker,) = wait_for(lambda: workers(psutil.Process(python.pid)))
        wait_for(lambda: worker.cpu_times().user > 0.2)
        python.kill()

    def is_gone():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_for(is_gone)


@pytest.mark.parametrize(
    "rules", ["CL(a, b) or ML(c, d)\nCL(a, c)\nMaxSize(2)", "Apart(a, b, c)\nApart(b, c, d)\nCL(a, d)"]
)
def test_a_tiny_check_loads_no_large_library(rules):
    source = f"points a, b, c, d, e\nclusters 3\n{rules}"
    code = f"""
import sys, knowclust as kc
print(kc.compile({source!r}).check().status, *{{"numba", "scipy", "ortools", "polars"}} & set(sys.modules))
"""
    with in_python(code) as python:
        assert python.communicate()[0].split() in (["feasible"], ["infeasible"])
