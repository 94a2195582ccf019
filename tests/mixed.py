"""Tiny random programs that mix sources, centres, distances, adjacency, scores, optional rows and objectives.

Each of those is compared with an enumeration of its own elsewhere, which tests the verifier too. Here the verifier
judges every labelling, and the backends are compared with the best of them.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import knowclust as kc
from knowclust.compiler.verify import verify

BACKENDS = ("check", "auto", "kmeans", "sat", "cpsat")
ROWS = 5

CLUSTERS = (
    "clusters 2",
    "clusters 2",
    "clusters 3",
    "clusters 2 at rows",
    'clusters 2 at "sites.csv" id site',
    'clusters any at "sites.csv" id site',
    'clusters at "sites.csv" id site',
    'clusters 2 from "sites.csv" id site',
    'clusters any from "sites.csv" id site',
)
METRICS = ("", "", "", "", "metric manhattan", "metric path", 'distances "distances.csv"')
SETTINGS = ("optional rows", "optional {0, 1}", "weight load", "previous before", 'scores "scores.csv"')
RULES = (
    "Connected()",
    "each cluster: pieces <= 2",
    "Capacity(load, 7)",
    "MinSize(2)",
    "Balanced()",
    "Even(kind)",
    "ApartBy(kind)",
    "Diameter(6)",
    "ML(0, 3)",
    "CL(1, 2)",
    "each cluster: distinct(kind) <= 2",
    "each cluster: std(load) <= 1",
    "cut <= 3",
    "range(sum(load)) <= 3",
    "dispersion >= 2",
)
GOALS = (
    "minimize sse",
    "maximize sse",
    "minimize cut",
    "maximize diversity",
    "minimize diversity",
    "maximize dispersion",
    "minimize diameter",
    "maximize separation",
    "minimize range(sum(load))",
    "minimize sse + 5 * cut",
    "minimize sse - diversity",
)
# What a line makes sayable: rules, and goals.
ALLOWED_BY = {
    " at ": (["Radius(5)"], ["minimize distance", "minimize radius", "minimize distance + cut"]),
    "sites": (["each cluster: sum(load) <= cluster.room"], ["minimize total(cluster.room)"]),
    "optional": (["unassigned <= 1"], ["minimize sse + 9 * unassigned"]),
    "previous": (["moved <= 2"], ["minimize moved", "minimize sse + 9 * moved"]),
    "scores": ([], ["maximize score", "minimize score", "minimize sse - score", "maximize score - cut"]),
}


@dataclass
class Case:
    source: str
    data: dict
    tables: dict

    @cached_property
    def problem(self):
        """None if the program is refused, as some mixes have no meaning."""
        try:
            return kc.compile(self.source, data=self.data, tables=self.tables)
        except kc.Error:
            return None

    @cached_property
    def best(self):
        """The best objectives, as ones to minimise. None if there is no valid clustering."""
        program = self.problem.program
        width = program.clusters.high if program.source is None else len(program.source)
        found = []
        for labels in itertools.product(range(-(program.optional is not None), width), repeat=ROWS):
            used = len(set(labels) - {-1})
            has_gap = program.source is None and used <= max(labels)
            if not has_gap and used and program.clusters.low <= used <= program.clusters.high:
                verdict = verify(program, np.array(labels))
                found += [] if verdict.violations else [self.signed(verdict.objectives)]
        # One cluster has an infinite separation, and is taken only if nothing else is feasible.
        places = [at for at, goal in enumerate(program.objective.goals) if goal.is_just("separation")]
        if places and found:
            at, best = places[0], min(found)
            found = [each for each in found if each[:at] == best[:at] and each[at] > -np.inf] or found
        return min(found, default=None)

    def signed(self, objectives):
        goals = self.problem.program.objective.goals
        return [round(-v if goal.is_maximised else v, 6) for goal, v in zip(goals, objectives, strict=True)]

    def judge(self, backend):
        """The backend's status, or "refused". Raises AssertionError where it is wrong."""
        if self.problem is None:
            return "refused"
        try:
            result = (
                self.problem.check()
                if backend == "check"
                else self.problem.solve(backend, effort=0.05, threads=1)
            )
        except kc.Error:
            assert backend not in ("check", "auto"), "refused"
            return "refused"
        str(result)
        assert "verifier refused" not in result.note, result.note
        assert result.status != "unknown" or backend == "kmeans", result.note
        assert result.status != "infeasible" or self.best is None, "wrongly infeasible"
        if result.labels is not None and backend != "check":
            goals, found = self.problem.program.objective.goals, self.signed(result.verdict.objectives)
            proved = max((at + 1 for at, goal in enumerate(goals) if goal.needs_proof), default=len(goals))
            if result.status == "optimal":
                assert np.allclose(found[:proved], self.best[:proved], atol=1e-5), (
                    f"{found} is not {self.best}"
                )
            if result.bound is not None:
                bound = -result.bound if goals[0].is_maximised else result.bound
                assert bound <= self.best[0] + 1e-5, f"the bound {bound} is above {self.best}"
        return result.status


def random_case(seed):
    rng = np.random.default_rng(seed)

    def some(choices, count):
        return [choices[at] for at in rng.permutation(len(choices))[:count]]

    lines = ["features x, y", 'adjacent "edges.csv"', *some(CLUSTERS, 1), *some(SETTINGS, rng.integers(3))]
    lines += [] if "sites" in lines[2] else some(METRICS, 1)
    rules, goals = list(RULES), list(GOALS)
    for word, (more_rules, more_goals) in ALLOWED_BY.items():
        if word in "\n".join(lines):
            rules, goals = rules + 3 * more_rules, goals + 2 * more_goals
    lines += ["soft 2: " * (rng.random() < 0.25) + rule for rule in some(rules, rng.integers(3))]
    lines.append(" then ".join(dict.fromkeys(some(goals, 1 + (rng.random() < 0.25)))))

    names = ["0", "1", "2"]
    x, y = rng.integers(9, size=(2, ROWS + 3))
    data = {"x": x[3:], "y": y[3:], "load": rng.integers(1, 5, ROWS), "kind": rng.choice(list("abc"), ROWS)}
    data["before"] = rng.choice(names[:2], ROWS)
    a, b = np.triu_indices(ROWS, 1)
    is_edge = (b == a + 1) | (rng.random(len(a)) < 0.2)
    tables = {
        "sites.csv": {"site": names, "x": x[:3], "y": y[:3], "room": rng.integers(4, 11, 3)},
        "edges.csv": {"a": a[is_edge], "b": b[is_edge], "length": rng.integers(1, 5, is_edge.sum())},
        "distances.csv": {"a": a, "b": b, "distance": rng.integers(1, 9, len(a))},
        "scores.csv": {"a": a, "b": b, "score": rng.integers(-5, 6, len(a))},
    }
    source = "\n".join(lines)
    return Case(source, data, {name: table for name, table in tables.items() if name in source})
