"""Small programs sent down the ways that only large ones take, against enumeration."""

from importlib import import_module

import numpy as np
import pytest
from oracle import random_case

import knowclust as kc
from knowclust.backends import exact, sat
from knowclust.backends.exact.colouring.tuning import ColouringTuning
from knowclust.backends.sat.solver import SatTuning
from knowclust.compiler.boolean.cnf import CnfTuning
from knowclust.compiler.encoding import EncodingTuning
from knowclust.support.budget import Budget

TUNINGS = SatTuning(open_cells=0), EncodingTuning(0, 0, 0), CnfTuning(0, 0), ColouringTuning(listed_edges=0)
THRESHOLDS = {
    "compiler.complexity.profile": "_MAX_MEASURED_ROWS _MAX_SIGNATURE_RULES",
    "compiler.complexity.presolve": "_MAX_PINNED_CLUSTERS",
    "support.geometry.pairs": "_BRUTE_FORCE_POINTS",
}


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    for module, names in THRESHOLDS.items():
        for name in names.split():
            monkeypatch.setattr(import_module(f"knowclust.{module}"), name, 0)


@pytest.mark.parametrize("decide", [exact.decide, sat.decide])
def test_verdicts(decide):
    for seed in range(7000, 7150):
        case = random_case(seed, soft=False)
        hint = np.random.default_rng(seed).integers(0, 2, case.n) if seed % 4 == 0 else None
        answer = decide(kc.compile(case.source, data=case.data).program.model, Budget(tunings=TUNINGS), hint)
        assert answer.status == ("feasible" if case.feasible else "infeasible"), case.source
        assert answer.labels is None or case.holds(answer.labels), case.source
