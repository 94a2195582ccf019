"""What conflicts ask of a term, for every kind of term, and the paths that only large programs take."""

import numpy as np
import pytest
from oracle import random_case
from term_cases import KINDS, cases, clusterings

import knowclust as kc
from knowclust.backends.answer import Refutation
from knowclust.backends.conflict import explain
from knowclust.backends.conflict.subsets import decide, itemised, violated_origins
from knowclust.backends.conflict.tuning import ConflictTuning
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.verify import verify
from knowclust.support.budget import Budget


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_each_entry_of_an_itemised_term_is_violated_and_dropped_by_itself(kind):
    for case in cases(kind)[:4]:
        model, term = case.alone, case.term
        items, origin = itemised(model, model.origins())
        assert origin.tolist() == term.origin.tolist()
        assert len(items.hard([0])[kind]) == term.is_hard[0]
        assert len(term.named_rows) == len(term) and (term.named_rows.members < model.n).all()
        for clustering in clusterings(model.n, model.k)[::7]:
            violated = np.flatnonzero(term.violation(clustering))
            assert violated_origins(items, clustering).tolist() == violated.tolist(), case


def test_a_few_rules_among_many_rows_are_decided_as_on_the_whole_table():
    rules = ["ML(3, 17)", "CL(17, 29) or ML(3, 8)", "CL(3, 8)", "ML(29, 3) or ML(8, 17)", "CL(8, 29)"]
    for k in ("1", "2", "3", "38", "39", "40", "2..39"):
        for left_out in range(len(rules) + 1):
            lines = ["points 40", f"clusters {k}", *rules[:left_out], *rules[left_out + 1 :]]
            problem = kc.compile("\n".join(lines))
            answer = decide(problem.model, Budget())
            assert answer.status == problem.check().status, lines
            assert answer.labels is None or problem.model.is_met_by(Clustering.of(answer.labels)), lines


def test_a_share_names_the_rows_that_it_counts():
    data = {"g": list("aabbbbbb")}
    result = kc.compile("clusters 3\neach cluster: share(g = a) >= 0.1", data=data).check()
    assert result.conflict[1].rows == ["0", "1"]


def test_the_paths_of_large_programs_agree_with_enumeration():
    budget = Budget(tunings=(ConflictTuning(all_listed_rows=0, large_rows=0, enumerated_conflicts=1),))
    for seed in range(8000, 8080):
        if not (case := random_case(seed, soft=False, n=5, rules=4)).feasible:
            program = kc.compile(case.source, data=case.data).program
            told = explain(program, Refutation(), budget, with_ways_out=seed % 8 == 0)
            lines = {program.statements[origin].line for origin, _ in told.statements}
            assert not case.only_lines(lines).feasible, case.source
            assert all(case.only_lines(lines - {line}).feasible for line in lines), case.source
            for changed in (program.rewritten(*way.rewrite) for way in told.ways_out if way.rewrite):
                assert not verify(changed, decide(changed.model, Budget()).labels).violations, case.source
