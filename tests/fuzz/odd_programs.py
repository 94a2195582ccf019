"""Programs that follow the grammar with no regard for meaning. Each must compile or raise `kc.Error`."""

import numpy as np

import knowclust as kc
from knowclust import stdlib
from knowclust.compiler.bind.vocabulary import BUILT_IN_FUNCTIONS
from knowclust.grammar.formatter import format_program
from knowclust.grammar.source import Source

TABLE = {
    "name": ["a", "b", "c", "7"],
    "x": [0, 1, -2.5, 60],
    "y": [3, 3, None, 0],
    "kind": ["u", "v", None, "U"],
    "pal": ["b", None, "7", None],
    "day": ["2024-01-05", "2024-01-06", None, "2024-01-05"],
    "void": [None] * 4,
}
FILES = {
    "sites": {"name": ["u", "v", "0"], "x": [0, 5, 5], "y": [1, 2, None]},
    "pairs": {
        "a": ["a", "b", "7"],
        "b": ["b", "c", "c"],
        **dict.fromkeys(["score", "distance", "length"], (1, 0, 2)),
    },
}
ROWS, COLUMNS = ["a", "b", "c", "7", "p", "q", "p.pal", "a.pal"], [*TABLE, "x", "x", "y", "`x`"]
NUMBERS = ["0", "1", "2", "2", "3", "0.5", "-1", "50%", "1e300", "1e-300", "1e19", "k", "p.x", "b.y", "n"]
OTHERS = ["rows", "size", "diameter", "separation", "nearest", "u", "v", '""', '"2024-01-05"', "r", "s", "{}"]
SENSES = ["<", "<=", "<=", "=", "!=", ">=", ">"]
# What may stand for each capital letter. Anything may also stand for anything else, now and then.
FORMS = {
    "R": ROWS,
    "C": [*COLUMNS, "log(C)", "(C * N)", "max(C, C)", "exact(C)", "(C - C)"],
    "O": SENSES,
    "N": [*NUMBERS, "N + N", "N * N", "(N - N)", "N / N", "total(S)", "total(C)", "max(N, N)", "floor(N)", "R.C",
          "N ^ N", "overall(Q)", "hours(N)", "cluster.C"],
    "S": ["R", "R", "rows", "r", "s", "(C O N)", "(kind = V)", "(C O C)", "(C * N O N)", "(C O R.C)", "{S, S}",
          "(S and S)", "(S except S)", "(not S)", "filled(C)", "(C in {V, N})", "(kind not in r)", "{}", "nearest(R, N)",
          "within(R, N)", 'split(R.C, ";")'],
    "V": ["u", "v", '"w"', "p", "q.kind", "s"],
    "Q": ["size", "count(S)", "sum(C)", "sum(C, S)", "mean(C)", "share(S)", "Q + Q", "N * Q", "Q - N", "diameter",
          "span(C)", "diameter(C, C)", "diameter(geo(x, x))", "diameter(r)", "mean(C, S)", "std(C)", "distinct(C)",
          "max(C)", "max(C) - min(C)", "pieces", "radius"],
    "G": ["sse", "distance", "clusters", "largest(Q)", "smallest(Q)", "range(Q)", "moved", "moved(C)", "unassigned",
          "unassigned(C)", "total(cluster.C)", "cut", "cut(length)", "score", "diversity", "dispersion", "radius",
          "diameter", "G + G", "N * G", "G - N"],
    "F": ["Q O N", "Q O N", "Q O Q", "N O Q O N", "(F or F)", "(F and F)", "not F", "any(F L)", "all(F L)", "T",
          "Q in {N, N}"],
    "P": ["ml(R, R)", "cl(R, R)", "(P or P)", "(P and P)", "not P", "(P implies P)", "any(P L)", "all(P L L)", "T"],
    "T": ["N O N", "R O R", "R in S", "R.C O V", "R.C O R.C", "R.C in {V, N}", "withoneof(R, S)"],
    "L": ["for p in S", "for q in S", "for p in rows", "for v in values(C)", "for p in r", "for n, q in r"],
    "X": ["P", "P", "each cluster: F", "each cluster: F", "cluster N: F", "soft N: X", "soft: X", "L { X }",
          "L { X; let s = S }", "separation O N", "each row: nearest O N", "spread(S) O N", "apart(S, S)",
          "together(S)", "labels(C)", "fair(C, N)", "sizes(N, N)", "pin(N, S)", "balancedby(C, N)", "own(R, S, R)",
          "G O N", "even(C)", "alike(C, N)", "connected()", "radius(N)", "cluster V: F", "pin(R.C, S)"],
    "Z": ["clusters N", "clusters N..N", "penalty N", "weight C", "missing drop", "missing mean", "outliers N",
          "scale standard", "reduce N", "metric cosine", "minimize diameter", "maximize separation", "", "", "",
          "minimize G", "maximize G", "minimize G then G", "maximize G then minimize G", "optional S", "previous C",
          "clusters N at S", "clusters any from S named C", "clusters at S", 'clusters N..N at "sites" id name',
          'clusters from "sites" id name', "adjacent voronoi(C, C)", "adjacent nearest(N)", 'adjacent "pairs"',
          'scores "pairs" threshold N', 'distances "pairs"', "metric path", "metric manhattan", "metric learned",
          "missing median", "empty V, N in C"],
}  # fmt: skip
STARTS = ["features x", "features x", "features x, y; missing drop", "features geo(x, x)", ""]


def odd_program(choose):
    """`choose` picks one item of a list."""

    def any_call():
        name = choose([*BUILT_IN_FUNCTIONS, *stdlib.definitions()]).lower()
        return f"{name}({', '.join(choose('RCNSQV') for _ in range(choose(range(4))))})"

    def expand(letter, depth):
        if letter not in FORMS:
            return letter
        if depth > 7:
            return {
                "O": "<",
                "L": "for p in rows",
                "X": "ml(a, b)",
                "P": "cl(a, b)",
                "C": "x",
                "G": "sse",
            }.get(letter, "7")
        form = choose(FORMS[letter])
        if letter in "RCNSVQFPT" and choose(range(40)) == 1:
            form = choose([choose(OTHERS), choose("RCNSQP"), any_call()])
        return "".join(expand(part, depth + 1) for part in form)

    template = f"{choose(STARTS)}\nZ\nZ\nlet n = 2; let p = a; let q = b; let s = (x > 0); let r = {{u}}\nX"
    text = "".join(expand(letter, 0) for letter in template)
    return text + ("\nrule own(p, r...) { " + expand("X", 2) + " }") * ("own" in text)


def exercise(source, data=TABLE):
    """Everything that needs no search."""
    try:
        tables = {name: table for name, table in FILES.items() if f'"{name}"' in source}
        problem = kc.compile(
            'data "unused" id name\n' * (data is not None) + source, data=data, tables=tables
        )
        formatted = format_program(Source("odd", source))
        assert format_program(Source("odd", formatted)) == formatted
        problem.explain()
        n = len(problem.ids)
        for k in range(1, min(n, 3) + 1):
            labels, clusters = np.arange(n) % k, problem.program.source
            result = problem.verify(
                labels if clusters is None else np.resize(clusters.table.row_names()[:k], n)
            )
            _ = result.to_dict(), result.summary, problem.model.at(k)
    except kc.Error as error:
        str(error)
        return None
    return problem
