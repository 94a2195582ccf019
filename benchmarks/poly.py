"""Each polynomial family on a million generated rows: the seconds to compile, to classify, and to decide and verify."""

import numpy as np

import knowclust as kc
from benchmarks.harness import Report, timed


def programs(n):
    """For each case its name, its source, and the keywords of `kc.compile`."""
    rng, rows = np.random.default_rng(0), np.arange(n)
    ring = rng.permutation(n)
    before, after = np.empty((2, n), np.int64)
    before[ring], after[ring] = np.roll(ring, 1), np.roll(ring, -1)
    table = {
        "x": rng.random(n),
        "y": rng.random(n),
        "g": rows // 10,
        "other": rng.integers(0, n, n),
        "another": rng.integers(0, n, n),
        "before": before,
        "after": after,
    }
    pairs = rng.integers(0, n, (n, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    odd = pairs.sum(axis=1) % 2 == 1
    parity = {"must_link": pairs[~odd][: n // 8], "cannot_link": pairs[odd][: n // 4]}
    gap = n**-0.5
    cases = [
        ("must-links", "clusters 100", {"must_link": pairs}),
        ("separation", f"clusters 100\nSeparation({gap})", {}),
        ("parity", "clusters 2", parity),
        ("parity and sizes", "clusters 2\nBalanced()", parity),
        ("diameter in two", "clusters 2\nDiameter(1.2)", {}),
        ("diameter, k open", f"Diameter(0.1)\nSeparation({gap / 2})\nFeaturesApart(x < 0.4, x > 0.6)", {}),
        ("inductive", "clusters 4", {"cannot_link": pairs}),
        ("sets apart", "clusters 5\nFeaturesApart(x < 0.4, x > 0.6)\nFeaturesApart(y < 0.3, y > 0.5)", {}),
        ("sizes", "clusters 100\nBalanced()", {}),
        ("nested counts", "clusters 100\nApartBy(g)\nBalanced()", {}),
        ("one axis", f"clusters 120\nSpan(x, 0.01)\nSeparation({gap / 2})", {}),
        ("one axis and sizes", f"clusters 120\nSpan(x, 0.01)\nSize({n // 130}, {n // 110})", {}),
        ("neighbour", f"clusters {n // 4}\nNeighbour({gap})\nSeparation({gap / 2})", {}),
        ("DNF", "clusters 100\n(ML(0, 1) and ML(2, 3)) or ML(4, 5)", {"must_link": pairs}),
        ("matching", f"clusters {n * 49 // 100}\nfor p in rows {{ WithOneOf(p, p.before, p.after) }}", {}),
        ("choices apart", "clusters 3\nfor p in rows { ApartFromOneOf(p, p.other, p.another) }", {}),
        ("choices in two", "clusters 2\nfor p in rows { ApartFromOneOf(p, p.before, p.after) }", {}),
    ]
    return [(name, f"features x, y\n{rules}", {"data": table, **more}) for name, rules, more in cases]


def run(settings):
    report, n = Report("poly", settings), 100_000 if settings.quick else 1_000_000
    for _, source, keywords in programs(50_000):  # Loads the kernels.
        kc.compile(source, **keywords).check(backend="poly")
    for name, source, keywords in programs(n):
        problem, compiling = timed(kc.compile, source, **keywords)
        complexity, classifying = timed(getattr, problem, "complexity")
        result, deciding = timed(problem.check, backend="poly")
        times = {"compile_s": compiling, "classify_s": classifying, "check_s": deciding}
        report.add(case=name, rows=n, family=str(complexity.family), status=result.status, **times)
    decided = sum(row["status"] != "unknown" for row in report.rows)
    report.finish(cases=len(report.rows), decided=decided, slowest_s=max(r["check_s"] for r in report.rows))
