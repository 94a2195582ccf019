"""Programs too large to enumerate, whose bounds are read off a hidden clustering. No argument may refute one."""

import numpy as np
import pytest

import knowclust as kc
from knowclust.backends import cpsat, exact, poly
from knowclust.backends.exact.aggregation import decide_by_aggregation
from knowclust.backends.exact.as_colouring import decide_colouring
from knowclust.backends.exact.cannot_link_graph import diameter_bounds
from knowclust.backends.exact.counting import counts_left
from knowclust.backends.exact.packing import refute_by_packing
from knowclust.backends.sat.search import decide_briefly
from knowclust.support.budget import Budget


def planted(seed, sizes=(10, 14, 30, 80, 400, 2000)):
    """A program's text, its table, and labels that only just meet it."""
    rng = np.random.default_rng(seed)
    n, k = int(rng.choice(sizes)), int(rng.integers(2, 6))
    labels = np.r_[np.arange(k), rng.integers(k, size=n - k)] if seed % 2 else np.arange(n) % k
    x, y = (rng.normal(size=(k, 2))[labels] * 3 + rng.normal(size=(n, 2))).round(rng.integers(3)).T
    columns = [
        rng.integers(4, size=n) * 3.0,
        rng.integers(-3, 4, n) / 10,
        rng.choice([0, 0.1, 0.7], n),
        np.full(n, 0.1),
        rng.choice([1 / 3, 1e7], n),
        rng.pareto(1, n),
        -rng.integers(3, size=n) / 7,
    ]
    w, g = columns[rng.integers(len(columns))], np.r_[0, 1, rng.integers(3, size=n - 2)]
    metric = rng.choice(["features x, y", "features geo(x, y)", "features x, y; metric cosine"])
    x = x + 20
    data = {"x": x, "y": y, "w": w, "g": g, "hidden": labels, "part": labels * n + np.arange(n) // (2 * k)}
    distance = kc.compile(str(metric), data=data).program.model.metric
    few = rng.choice(n, 6)
    members = [np.flatnonzero(labels == c) for c in range(k)]
    lengths = np.linalg.norm(distance.coordinates[:, None] - distance.coordinates, axis=2)
    same = labels[:, None] == labels
    nearest = np.where(same & ~np.eye(n, dtype=bool), lengths, np.inf).min(axis=1)

    def link(a, b):
        return f"{'ML' if labels[a] == labels[b] else 'CL'}({a}, {b})"

    def bounded(name, of):
        values = [float(of(rows)) for rows in members]
        c = rng.integers(k)
        return rng.choice(
            [
                f"each cluster: {min(values)!r} <= {name} <= {max(values)!r}",
                f"each cluster: {name} <= {max(values)!r}",
                f"each cluster: {name} >= {min(values)!r}",
                f"each cluster: {name} * k <= {max(values) * k!r}",
                "each cluster: " + " or ".join(f"{name} = {value!r}" for value in values),
                f"cluster {c}: {name} = {values[c]!r}",
                "\n".join(f"cluster {c}: {name} <= {value!r}" for c, value in enumerate(values)),
            ]
        )

    makers = [
        lambda: bounded("size", len),
        lambda: bounded("sum(w)", lambda rows: w[rows].sum().round(12)),
        lambda: bounded("sum(w, g = 1)", lambda rows: (w * (g == 1))[rows].sum().round(12)),
        lambda: bounded("count(g = 0)", lambda rows: (g[rows] == 0).sum()),
        lambda: bounded(
            "(count(g = 0) - 2 * count(g = 1))", lambda rows: np.array([1, -2, 0])[g[rows]].sum()
        ),
        lambda: f"each cluster: mean(w) <= {float(max(w[rows].mean() for rows in members))!r}",
        lambda: f"each cluster: share(g = 0) >= {float(min((g[rows] == 0).mean() for rows in members))!r}",
        lambda: f"Diameter({distance.from_line(float(lengths[same].max()))!r})",
        lambda: f"Separation({distance.from_line(float(lengths[~same].min()))!r})",
        lambda: f"Neighbour({distance.from_line(float(nearest[nearest < np.inf].max()))!r})",
        lambda: f"Span(x, {float(max(np.ptp(x[rows]) for rows in members))!r})",
        lambda: "\n".join(link(a, b) for a, b in rng.choice(n, (min(n, 100), 2))),
        lambda: "TogetherBy(part)",
        lambda: f"FeaturesApart(hidden = 0, hidden = {k - 1})",
        lambda: f"Apart({', '.join(str(rows[0]) for rows in members)})",
        lambda: "\n".join(f"Pin({labels[row]}, {row})" for row in few),
        lambda: f"spread({{{', '.join(map(str, few))}}}) <= {len(set(labels[few]))}",
        lambda: f"{link(*few[:2])} or ML({few[2]}, {few[3]})",
    ]
    rules = [makers[i]() for i in rng.choice(len(makers), rng.integers(1, 5), replace=False)]
    count = rng.choice([f"clusters {k}", f"clusters {k}", f"clusters {k}..{k + 2}", f"clusters 1..{k}", ""])
    return "\n".join([metric, count, *rules]), data, labels


@pytest.mark.parametrize("seed", range(60))
def test_no_argument_refutes_a_planted_program(seed):
    source, data, labels = planted(seed, (10, 14, 30, 80, 400))
    check(source, data, labels)


def check(source, data, labels):
    problem, k, budget = kc.compile(source, data=data), int(labels.max()) + 1, Budget(effort=0.02)
    assert problem.verify(labels).status == "feasible"
    model, fixed = problem.program.model, problem.program.model.at(k)
    assert k in counts_left(model, budget) and k in counts_left(fixed, budget)
    answers = [exact.refute_quickly(part, budget) for part in (model, fixed)]
    answers += [poly.decide(part, budget) for part in (model, fixed)]
    answers += [decide_colouring(fixed, budget, None, 0), decide_by_aggregation(fixed, budget)]
    answers += [refute_by_packing(fixed, budget)] if diameter_bounds(fixed) else []
    if model.n <= 30:
        answers += [decide_briefly(part, budget) for part in (model, fixed)]
        answers.append(cpsat.decide(fixed, budget.within(0.3), labels))
    assert all(answer is None or answer.status != "infeasible" for answer in answers)


def test_loose_sums_need_no_search(monkeypatch):
    rng = np.random.default_rng(0)
    data = {"load": rng.integers(1, 50, 5000), "g": rng.choice(["a", "b", "c"], 5000)}
    monkeypatch.setattr("knowclust.backends.heuristic.attempt", None)
    problem = kc.compile("clusters 50\nBalancedBy(load, 0.05)\nFair(g, 0.02)\nBalanced()", data=data)
    assert problem.check().status == "feasible"
