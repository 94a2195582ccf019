"""Small programs sent down the ways that only large ones take, against enumeration."""

import numpy as np
import pytest
from oracle import random_case

import knowclust as kc
from knowclust.backends import exact, sat
from knowclust.backends.exact.colouring.tuning import ColouringTuning
from knowclust.compiler.boolean.cnf import CnfTuning
from knowclust.compiler.complexity.profile import ProfileLimits
from knowclust.compiler.encoding import EncodingTuning
from knowclust.support.budget import Budget

TUNINGS = EncodingTuning(0, 0, 0), CnfTuning(0, 0), ColouringTuning(listed_edges=0), ProfileLimits(0, 0, 0, 0)


@pytest.mark.parametrize("decide", [exact.decide, sat.decide])
def test_verdicts(decide):
    for seed in range(7000, 7150):
        case = random_case(seed, soft=False)
        hint = np.random.default_rng(seed).integers(0, 2, case.n) if seed % 4 == 0 else None
        answer = decide(kc.compile(case.source, data=case.data).program.model, Budget(tunings=TUNINGS), hint)
        assert answer.status == ("feasible" if case.feasible else "infeasible"), case.source
        assert answer.labels is None or case.holds(answer.labels), case.source
