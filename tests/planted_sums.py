"""Planted programs with several tight sums, shares and means at once, on unrounded columns of any scale.

The planted labels meet every hard rule, so no backend may say `infeasible`, nor claim an optimum or a bound that
they, or any other backend's clustering, beat. Their objective is worked out here, without knowclust.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

import knowclust as kc
from knowclust.backends import cpsat
from knowclust.backends.routing.methods import CLASSICAL_BACKENDS

_PROVING = (*["cpsat"] * 8, *["export"] * 3, *["repair"] * 2, "auto", "auto", "check", "sat")
_OTHERS = ("poly", "kmeans", *CLASSICAL_BACKENDS)
BACKENDS = tuple(dict.fromkeys((*_PROVING, *_OTHERS)))
# Multiples of the time limit. The first two try other methods before a solver, and the rest run no solver.
_TIME = {"auto": 5, "check": 5} | dict.fromkeys(_OTHERS, 0.25)
PENALTY = 2.5
GOALS = {"sse": 0.4, "soft": 0.15, "clusters": 0.3, "diameter": 0.15}


@dataclass
class Planted:
    goal: str
    labels: np.ndarray
    data: dict
    lines: list = field(default_factory=list)
    # Two rows, whether they should be together, and the weight.
    soft_links: list = field(default_factory=list)
    best: float = np.inf
    bound: float = -np.inf

    @property
    def source(self):
        return "\n".join(self.lines) + "\n"

    @property
    def objective(self):
        """Of the planted labels, which meet every soft rule but some links."""
        labels, points = self.labels, np.c_[self.data["x"], self.data["y"]]
        groups = [points[labels == cluster] for cluster in range(labels.max() + 1)]
        if self.goal == "clusters":
            return len(groups)
        soft = PENALTY * sum(w for a, b, same, w in self.soft_links if (labels[a] == labels[b]) != same)
        if self.goal == "diameter":
            return soft + max(map(widest, groups))
        return soft + (self.goal == "sse") * sum(np.square(g - g.mean(axis=0)).sum() for g in groups)

    @cached_property
    def problem(self):
        problem = kc.compile(self.source, data=self.data)
        assert problem.verify(self.labels).status == "feasible", "the planted labels break a rule"
        return problem

    def judge(self, backend, seconds):
        """The backend's status. Raises AssertionError if a clustering seen so far disproves any claim so far."""
        status, value, bound = claims(self, self.problem, backend, seconds * _TIME.get(backend, 1))
        self.best, self.bound = min(self.best, self.objective, value), max(self.bound, bound)
        assert status not in ("infeasible", "model_invalid"), status
        assert self.bound <= self.best + 1e-7 * self.best, f"{self.best} is under the bound {self.bound}"
        return status


def widest(points):
    return np.linalg.norm(points[:, None] - points, axis=2).max()


def number(value):
    return np.format_float_positional(value, unique=True, trim="-")


def column(rng, labels):
    """Values at one scale, or at several; mostly levelled, so that all clusters have nearly one total."""
    n, shape = len(labels), rng.integers(5)
    values = [
        rng.uniform(0.1, 1, n),
        rng.uniform(1, 4, n),
        rng.lognormal(0, 1, n),
        rng.normal(1, 1, n),
        10 ** rng.uniform(-6, 0, n),
    ][shape]
    if rng.random() < 0.5 and shape != 3:
        values = values / np.bincount(labels, values)[labels] * rng.uniform(1 - 1e-4, 1 + 1e-4, n)
    return values * 10 ** rng.uniform(-6, 9)


def bounds(rng, quantity, values):
    """A formula that each of these values meets, with little or nothing to spare."""
    spare = rng.choice([0, 1e-6, 1e-3, 1e-2, 0.1]) * np.abs(values).max()
    low, high = number(values.min() - spare), number(values.max() + spare)
    return rng.choice(
        [f"{low} <= {quantity} <= {high}", f"{quantity} <= {high}", f"{quantity} >= {low}"], p=[0.7, 0.2, 0.1]
    )


def plant(seed):
    rng = np.random.default_rng([seed, 1])
    # Most are small, since only there does a solver get as far as a proof.
    n = int(rng.integers(12, 25) if rng.random() < 0.9 else np.exp(rng.uniform(np.log(25), np.log(301))))
    k = int(rng.integers(2, 5 if n < 60 else 9))
    labels = rng.permutation(np.arange(n) % k)
    points = rng.normal(size=(n, 2)) + rng.choice([0, 1, 4]) * rng.normal(size=(k, 2))[labels]
    goal = str(rng.choice(list(GOALS), p=list(GOALS.values())))
    case = Planted(goal, labels, {"x": points[:, 0], "y": points[:, 1]})
    lines, sizes = case.lines, np.bincount(labels)
    has_features = goal in ("sse", "diameter") or (goal == "clusters" and rng.random() < 0.3)
    lines += ["features x, y"] * has_features + [f"penalty {PENALTY}"]
    lines += [f"minimize {goal}"] * (goal in ("clusters", "diameter"))
    if goal != "clusters":
        lines.append(f"clusters {k}" if rng.random() < 0.9 else f"clusters 2..{k + 1}")

    for index in range(rng.integers(2, 5)):
        name, kind = f"c{index}", rng.choice(["sum", "mean", "share"], p=[0.7, 0.15, 0.15])
        case.data[name] = values = rng.integers(2, size=n) if kind == "share" else column(rng, labels)
        if kind == "share":
            values[:2] = 0, 1
        totals = np.bincount(labels, values) / (1 if kind == "sum" else sizes)
        quantity = f"share({name} = 1)" if kind == "share" else f"{kind}({name})"
        if rng.random() < 0.1:
            cluster = rng.integers(k)
            lines.append(f"cluster {cluster}: {bounds(rng, quantity, totals[[cluster]])}")
        else:
            soft = "soft: " * (index > 1 and goal != "clusters" and rng.random() < 0.3)
            lines.append(f"{soft}each cluster: {bounds(rng, quantity, totals)}")
    if rng.random() < 0.15:
        width = max(widest(points[labels == cluster]) for cluster in range(k))
        lines.append(f"each cluster: diameter(x, y) <= {number(width)}")
    for _ in range(rng.integers(5)):
        a, b = rng.choice(n, 2, replace=False)
        lines.append(f"{'ML' if labels[a] == labels[b] else 'CL'}({a}, {b})")
    for _ in range(rng.integers(2, 7) if goal == "soft" or rng.random() < 0.15 else 0):
        a, b = rng.choice(n, 2, replace=False)
        same, weight = (labels[a] == labels[b]) != (rng.random() < 0.2), rng.uniform(0.1, 3)
        case.soft_links.append((a, b, same, weight))
        lines.append(f"soft {number(weight)}: {'ML' if same else 'CL'}({a}, {b})")
    return case


def exported_claims(problem, seconds):
    """What CP-SAT says of the exported model under its own default parameters, but for one worker."""
    from ortools.sat.python import cp_model

    model, solver = cp_model.CpModel(), cp_model.CpSolver()
    text, names = cpsat.export(problem.program.model)
    assert model.proto.parse_text_format(text)
    solver.parameters.num_workers, solver.parameters.max_time_in_seconds = 1, seconds
    status, objective = solver.status_name(solver.solve(model)).lower(), names["objective"]
    bound = objective["offset"] + solver.best_objective_bound / objective["scale"]
    return status, np.inf, bound if status == "optimal" else -np.inf


def claims(case, problem, backend, seconds):
    """A backend's status, the objective of its clustering, and the value that it says nothing beats."""
    if backend == "export":
        return exported_claims(problem, seconds)
    limits = {"time_limit": seconds, "effort": 0.05, "threads": 1}
    if backend == "check":
        result = problem.check(**limits)
    elif backend == "repair":  # Of the planted labels with one row moved, which one move mends.
        labels = case.labels.copy()
        labels[0] = (labels[0] + 1) % (labels.max() + 1)
        result = problem.repair(labels, **limits)
        assert result.details.get("at_least", 0) <= 1, "a false bound on the moves"
    else:
        try:
            result = problem.solve(backend, **limits)
        except kc.Error:
            assert backend in _OTHERS, "refused"
            return "refused", np.inf, -np.inf
    assert "verifier refused" not in result.note, result.note
    value = np.inf if result.labels is None else result.objective
    return result.status, value, -np.inf if result.bound is None else result.bound


def in_turn(seed):
    """One backend that may prove something, by the seed, and one of the others."""
    return _PROVING[seed % len(_PROVING)], _OTHERS[seed % len(_OTHERS)]
