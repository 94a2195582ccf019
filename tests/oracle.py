"""Random small programs, with their meaning written out plainly and solved by enumeration.

Nothing here imports knowclust. Each maker gives a statement's text and a function from a clustering to its miss,
which is 0 exactly where it holds. Exact fractions keep rounding out of it.

    case = random_case(seed)                       # or kinds=["ml", "cl"], soft=False, k="fixed", n=6
    problem = kc.compile(case.source, data=case.data)
    case.feasible                                  # every labelling that meets the hard rules
    case.holds(labels), case.sse(labels), case.soft_miss(labels), case.least_cost(k)
"""

import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property

import numpy as np

PENALTY = 3


@cache
def partitions(n):
    """Every partition of n rows, as labels in order of first appearance."""
    if n == 0:
        return [()]
    return [(*labels, c) for labels in partitions(n - 1) for c in range(max(labels, default=-1) + 2)]


@cache
def labellings(n):
    """Every way to number the clusters of every partition."""
    return [
        tuple(order[c] for c in labels)
        for labels in partitions(n)
        for order in itertools.permutations(range(max(labels) + 1))
    ]


@cache
def clusters_of(labels):
    return [frozenset(i for i, label in enumerate(labels) if label == c) for c in range(max(labels) + 1)]


def off(value, operator, bound, unit=1):
    """How far a comparison is from holding. A strict one that fails misses by one more."""
    holds = {"<": value < bound, "<=": value <= bound, "=": value == bound}
    holds |= {">=": not holds["<"], ">": not holds["<="], "!=": not holds["="]}
    return 0 if holds[operator] else abs(value - bound) * unit + (operator in ("<", ">", "!="))


NEGATED = {"<": ">=", "<=": ">", "=": "!=", "!=": "=", ">=": "<", ">": "<="}


@dataclass
class Rule:
    text: str
    miss: Callable
    weight: int | None = None
    needs_cluster: int = 0  # Even a soft rule about a numbered cluster needs it to exist.
    numbered: bool = False


class Maker:
    """A small table, and statements about it."""

    def __init__(self, rng, n):
        self.rng, self.n = rng, n
        self.data = {
            "x": [rng.randint(0, 9) for _ in range(n)],
            "y": [rng.randint(0, 6) for _ in range(n)],
            "w": [1 + rng.randint(0, 4) for _ in range(n)],
            "v": [rng.randint(-4, 8) / 2 for _ in range(n - 1)] + [1.5],
            "g": rng.sample(["A", "B", *rng.choices(["A", "B", "C", None], k=n - 2)], n),
            "f": [rng.choice([None, str(rng.randrange(n)), str(rng.randrange(n))]) for _ in range(n)],
        }
        self.data["t"] = [f"2024-02-28 {20 + x // 3}:{x % 3 * 20:02}" for x in self.data["x"]]
        self.data["lists"] = [
            f"{f or ''}; {(i + w) % n}"
            for i, (f, w) in enumerate(zip(self.data["f"], self.data["w"], strict=True))
        ]
        self.groups = [self.where("g", lambda g, v=v: g == v) for v in sorted(set(self.data["g"]) - {None})]

    def where(self, column, test):
        return frozenset(i for i, cell in enumerate(self.data[column]) if cell is not None and test(cell))

    def rows(self, least=2, most=3):
        return self.rng.sample(range(self.n), min(self.n, self.rng.randint(least, most)))

    def listed(self, least=2, most=3):
        rows = self.rows(least, most)
        return ", ".join(map(str, rows)), frozenset(rows)

    def set(self):
        rng, cut = self.rng, self.rng.randint(2, 7)
        text, rows = self.listed(1, 4)
        a, low = self.where("g", lambda g: g == "A"), self.where("x", lambda x: x < cut)
        return rng.choice([
            (f"{{{text}}}", rows),
            (f"{{{text}}}", rows),
            ("g = A", a),
            ("g != a", self.where("g", lambda g: g != "A")),
            ("g in {A, B}", self.where("g", lambda g: g in "AB")),
            (f"x < {cut}", low),
            (f"g = A or x < {cut}", a | low),
            (f"not g = A and x < {cut}", low - a),
            (f"rows except {{{text}}}", frozenset(range(self.n)) - rows),
        ])  # fmt: skip

    def squared(self, i, j, columns="xy"):
        return sum((self.data[c][i] - self.data[c][j]) ** 2 for c in columns)

    def too_wide(self, cluster, d, columns="xy"):
        return int(any(self.squared(i, j, columns) > d * d for i in cluster for j in cluster))

    def total(self, column, rows):
        return sum(Fraction(self.data[column][i]) for i in rows)

    def unit(self, column):
        return self.n / sum(abs(Fraction(cell)) for cell in self.data[column])

    def each(self, text, miss):
        """`miss` takes one cluster and k."""
        return Rule(text, lambda y: sum(miss(c, max(y) + 1) for c in clusters_of(y)))

    # ---- Formulas give their text, their miss, and the miss of their negation.

    def link(self):
        a, b = self.rows(2, 2) if self.rng.random() < 0.95 else [0, 0]
        ml, cl = (lambda y: int(y[a] != y[b])), (lambda y: int(y[a] == y[b]))
        return (f"ML({a}, {b})", ml, cl) if self.rng.random() < 0.5 else (f"CL({a}, {b})", cl, ml)

    def quantified(self):
        (a,), (text, rows) = self.rows(1, 1), self.listed(1, 3)
        word, kind = self.rng.choice(["any", "all"]), self.rng.choice(["ML", "CL"])
        join, other = (min, sum) if word == "any" else (sum, min)

        def misses(y):
            return [int((y[a] == y[r]) != (kind == "ML")) for r in rows]

        return (
            f"{word}({kind}({a}, r) for r in {{{text}}})",
            lambda y: join(misses(y)),
            lambda y: other(1 - m for m in misses(y)),
        )

    def comparison(self):
        rng, (text, rows) = self.rng, self.set()
        operator, column = rng.choice(["<", "<=", "<=", "=", "!=", ">=", ">=", ">"]), rng.choice("wv")
        unit, c, tenths = self.unit(column), rng.randint(0, 3), rng.choice([0, 3, 5, 5, 10])
        left, right, value, bound, scale = rng.choice([
            ("size", c + 1, len, lambda s, k: c + 1, lambda s: 1),
            (f"count({text})", c, lambda s: len(s & rows), lambda s, k: c, lambda s: 1),
            (f"sum({column})", 2 * c, lambda s: self.total(column, s), lambda s, k: 2 * c, lambda s: unit),
            (f"sum({column}, {text})", c, lambda s: self.total(column, s & rows), lambda s, k: c, lambda s: unit),
            (f"mean({column})", c, lambda s: self.total(column, s) / len(s), lambda s, k: c, lambda s: unit * len(s)),
            (f"share({text})", tenths / 10, lambda s: Fraction(len(s & rows), len(s)), lambda s, k: Fraction(tenths, 10), len),
            (f"2 * count({text}) - 1", "size", lambda s: 2 * len(s & rows) - 1, lambda s, k: len(s), lambda s: 1),
            ("size", "total(rows) / k", len, lambda s, k: Fraction(self.n, k), lambda s: 1),
        ])  # fmt: skip
        return (
            f"{left} {operator} {right}",
            lambda s, k: off(value(s), operator, bound(s, k), scale(s)),
            lambda s, k: off(value(s), NEGATED[operator], bound(s, k), scale(s)),
        )

    def formula(self, leaf, depth):
        if depth == 0 or self.rng.random() < 0.2:
            return leaf()
        (p, p_yes, p_no), (q, q_yes, q_no) = (self.formula(leaf, depth - 1) for _ in range(2))
        return self.rng.choice([
            (f"({p} and {q})", lambda *a: p_yes(*a) + q_yes(*a), lambda *a: min(p_no(*a), q_no(*a))),
            (f"({p} or {q})", lambda *a: min(p_yes(*a), q_yes(*a)), lambda *a: p_no(*a) + q_no(*a)),
            (f"({p} or {q})", lambda *a: min(p_yes(*a), q_yes(*a)), lambda *a: p_no(*a) + q_no(*a)),
            (f"({p} implies {q})", lambda *a: min(p_no(*a), q_yes(*a)), lambda *a: p_yes(*a) + q_no(*a)),
            (f"not {p}", p_no, p_yes),
        ])  # fmt: skip

    # ---- One maker for each kind of statement.

    def make_ml(self):
        a, b = self.rows(2, 2)
        return Rule(f"ML({a}, {b})", lambda y: int(y[a] != y[b]))

    def make_cl(self):
        a, b = self.rows(2, 2)
        return Rule(f"CL({a}, {b})", lambda y: int(y[a] == y[b]))

    def make_clause(self):
        return Rule(*self.formula(lambda: self.rng.choice([self.link, self.link, self.quantified])(), 2)[:2])

    def make_cluster_formula(self):
        text, miss, _ = self.formula(self.comparison, self.rng.choice([0, 1, 1, 2]))
        return self.each(f"each cluster: {text}", miss)

    def make_width_formula(self):
        (text, miss, _), d = self.comparison(), self.rng.randint(2, 6)
        return self.each(
            f"each cluster: {text} or diameter <= {d}", lambda s, k: min(miss(s, k), self.too_wide(s, d))
        )

    def make_numbered(self):
        c, d = self.rng.randint(0, 1), self.rng.randint(1, 5)
        text, miss, _ = self.formula(self.comparison, 1)
        if self.rng.random() < 0.25:
            text, miss = f"span(x) <= {d}", lambda s, k: self.too_wide(s, d, "x")
        return Rule(f"cluster {c}: {text}", lambda y: miss(clusters_of(y)[c], max(y) + 1), None, c, True)

    def make_pin(self):
        c, (text, rows) = self.rng.randint(0, 2), self.listed(1, 2)
        return Rule(f"Pin({c}, {text})", lambda y: sum(y[r] != c for r in rows), None, c, True)

    def make_sizes(self):
        first = self.rng.randint(1, self.n - 1)
        name, operator = self.rng.choice([("Sizes", "="), ("MaxSizes", "<=")])
        sizes = [first, self.n - first + (name == "MaxSizes")]

        def miss(y):
            return int(max(y) != 1) + sum(off(y.count(c), operator, size) for c, size in enumerate(sizes))

        return Rule(f"{name}({sizes[0]}, {sizes[1]})", miss, None, 1, True)

    def make_together(self):
        text, rows = self.listed()
        return self.each(f"Together({text})", lambda s, k: min(len(s & rows), len(rows - s)))

    def make_apart(self):
        text, rows = self.listed()
        return self.each(f"Apart({text})", lambda s, k: max(0, len(s & rows) - 1))

    def make_together_by(self):
        return self.each("TogetherBy(g)", lambda s, k: sum(min(len(s & g), len(g - s)) for g in self.groups))

    def make_apart_by(self):
        return self.each("ApartBy(g)", lambda s, k: sum(max(0, len(s & g) - 1) for g in self.groups))

    def make_labels(self):
        labelled = frozenset().union(*self.groups)

        def miss(s, k):
            return sum(
                min(len(s & g), len(g - s)) + min(len(s & g), len(s & labelled - g)) for g in self.groups
            )

        return self.each("Labels(g)", miss)

    def make_features_apart(self):
        (a_text, a), (b_text, b) = self.set(), self.set()
        if a & b and self.rng.random() < 0.9:
            b_text, b = f"({b_text}) except ({a_text})", b - a
        return self.each(f"FeaturesApart({a_text}, {b_text})", lambda s, k: min(len(s & a), len(s & b)))

    def make_at_most(self):
        c, (text, rows) = self.rng.randint(1, 2), self.set()
        return self.each(f"NotMoreThanCTogether({c}, {text})", lambda s, k: off(len(s & rows), "<=", c))

    def make_at_least(self):
        text, rows = self.set()
        return self.each(f"AtLeast(1, {text})", lambda s, k: off(len(s & rows), ">=", 1))

    def make_choice(self):
        (a,), (text, rows), same = self.rows(1, 1), self.listed(1, 3), self.rng.random() < 0.5
        name, others = "WithOneOf" if same else "ApartFromOneOf", rows - {a}
        return Rule(
            f"{name}({a}, {text})",
            lambda y: int(bool(others) and all((y[a] == y[r]) != same for r in others)),
        )

    def make_loop(self):
        text, rows = self.set()
        friends = [(p, int(self.data["f"][p])) for p in rows if self.data["f"][p] not in (None, str(p))]
        if self.rng.random() < 0.5:
            return Rule(
                f"for p in {text} {{ Apart(p, p.f) }}", lambda y: sum(y[p] == y[f] for p, f in friends)
            )
        return Rule(
            f"for p in {text} {{ WithOneOf(p, p.f) }}", lambda y: sum(y[p] != y[f] for p, f in friends)
        )

    def make_double_loop(self):
        gap, x = self.rng.randint(4, 8), self.data["x"]
        pairs = [(p, q) for p in range(self.n) for q in range(self.n) if x[q] > x[p] + gap]
        text = f"for p in rows {{ for q in x > p.x + {gap} {{ CL(p, q) }} }}"
        return Rule(text, lambda y: sum(y[p] == y[q] for p, q in pairs))

    def make_diameter(self):
        d = self.rng.randint(3, 8)
        text, columns = self.rng.choice(
            [(f"Diameter({d})", "xy"), (f"Diameter({d}, x, w)", "xw"), (f"Span(x, {d})", "x")]
        )
        return self.each(text, lambda s, k: self.too_wide(s, d, columns))

    def make_separation(self):
        d, everyone = self.rng.randint(1, 4), range(self.n)
        text, limit = self.rng.choice([(f"Separation({d})", d * d), (f"separation > {d}", d * d + 1)])
        return Rule(
            text,
            lambda y: sum(
                any(y[i] != y[j] and self.squared(i, j) < limit for j in everyone) for i in everyone
            ),
        )

    def make_neighbour(self):
        e = self.rng.randint(2, 5)

        def miss(s, k):
            return sum(len(s) > 1 and all(self.squared(i, j) > e * e for j in s - {i}) for i in s)

        return self.each(f"Neighbour({e})", miss)

    def make_spread(self):
        (text, rows), most = self.listed(3, 4), self.rng.randint(1, 2)
        return Rule(f"spread({{{text}}}) <= {most}", lambda y: max(0, len({y[r] for r in rows}) - most))

    def make_size(self):
        low = self.rng.randint(1, 3)
        high = low + self.rng.randint(0, 2)
        text, low, high = self.rng.choice(
            [(f"Size({low}, {high})", low, high), (f"MinSize({low})", low, 99), (f"MaxSize({high})", 0, high)]
        )
        return self.each(text, lambda s, k: off(len(s), ">=", low) + off(len(s), "<=", high))

    def make_balanced(self):
        return self.each(
            "Balanced()", lambda s, k: off(len(s), ">=", self.n // k) + off(len(s), "<=", -(-self.n // k))
        )

    def make_load(self):
        column, high = self.rng.choice("wv"), self.rng.randint(5, 11)
        text, low = self.rng.choice([(f"Capacity({column}, {high})", -99), (f"Load({column}, 3, {high})", 3)])
        unit = self.unit(column)
        return self.each(
            text,
            lambda s, k: (
                off(self.total(column, s), ">=", low, unit) + off(self.total(column, s), "<=", high, unit)
            ),
        )

    def make_balanced_by(self):
        tenths, everything = self.rng.choice([2, 5]), self.total("w", range(self.n))

        def miss(s, k):
            return max(
                0, abs(self.total("w", s) - everything / k) - everything / k * tenths / 10
            ) * self.unit("w")

        return self.each(f"BalancedBy(w, {tenths / 10})", miss)

    def make_share(self):
        text, rows = self.set()
        return self.each(
            f"Share({text}, 0.25, 75%)",
            lambda s, k: max(0, abs(len(s & rows) - Fraction(len(s), 2)) - Fraction(len(s), 4)),
        )

    def make_fair(self):
        tol = Fraction(self.rng.choice([2, 3, 5]), 10)

        def miss(s, k):
            return sum(
                max(0, abs(Fraction(len(s & g), len(s)) - Fraction(len(g), self.n)) - tol) * len(s)
                for g in self.groups
            )

        return self.each(f"Fair(g, {float(tol)})", miss)

    def make_count(self):
        c, operator = self.rng.randint(2, 3), self.rng.choice(["<=", ">=", "!="])
        if self.rng.random() < 0.7:
            return Rule(f"k {operator} {c}", lambda y: int(bool(off(max(y) + 1, operator, c))))
        text, miss, _ = self.link()
        return Rule(
            f"k {operator} {c} implies {text}", lambda y: 0 if off(max(y) + 1, operator, c) else miss(y)
        )

    def of_cluster(self):
        """What `largest`, `smallest` and `range` take: its text, its value in a cluster, and how many rows 1 stands for."""
        (text, rows), column = self.set(), self.rng.choice("wv")
        unit = self.unit(column)
        return self.rng.choice([
            ("size", len, 1),
            (f"count({text})", lambda s: len(s & rows), 1),
            (f"sum({column})", lambda s: self.total(column, s), unit),
            (f"sum({column})", lambda s: self.total(column, s), unit),
            (f"sum({column}, {text}) - 2 * size + 1", lambda s: self.total(column, s & rows) - 2 * len(s) + 1, unit),
            (f"mean({column})", lambda s: self.total(column, s) / len(s), unit),
            (f"share({text})", lambda s: Fraction(len(s & rows), len(s)), 1),
        ])  # fmt: skip

    def make_range(self):
        (text, value, unit), operator = self.of_cluster(), self.rng.choice(["<=", "<=", "<"])
        limit, bound = self.rng.choice([(0, 0), (1, 1), (1, 1), (2, 2), (2.5, 2.5), ("4 / k", None)])

        def miss(y):
            values = [value(s) for s in clusters_of(y)]
            most = Fraction(4, len(values)) if bound is None else Fraction(bound)
            return off(max(values) - min(values), operator, most, unit)

        return Rule(f"range({text}) {operator} {limit}", miss)

    def make_distinct(self):
        rng, column = self.rng, self.rng.choice("ggw")
        operator, bound = (
            rng.choice(["<", "<=", "<=", "=", "!=", ">=", ">=", ">"]),
            rng.choice([1, 1, 2, 2, 1.5]),
        )
        text = f"distinct({column}) {operator} {bound}"

        def alone(s, k):
            return off(len({self.data[column][i] for i in s} - {None}), operator, Fraction(bound))

        other_text, other, _ = self.comparison()
        return rng.choice([
            self.each(f"each cluster: {text}", alone),
            self.each(f"each cluster: {text}", alone),
            self.each(f"each cluster: {text} or {other_text}", lambda s, k: min(alone(s, k), other(s, k))),
            Rule(f"cluster 1: {text}", lambda y: alone(clusters_of(y)[1], max(y) + 1), None, 1, True),
        ])  # fmt: skip

    def computed(self):
        """An expression over columns, and its cells."""
        x, y, w, v = ([Fraction(cell) for cell in self.data[name]] for name in "xywv")
        text, cell = self.rng.choice([
            ("w * v + 1", lambda i: w[i] * v[i] + 1),
            ("-v ^ 2 + w", lambda i: w[i] - v[i] ** 2),
            ("2 ^ -w ^ 0 * w", lambda i: w[i] / 2),
            ("max(x, y) - floor(w / 2) + 3", lambda i: max(x[i], y[i]) - w[i] // 2 + 3),
            ("sqrt(w ^ 2) + abs(v)", lambda i: w[i] + abs(v[i])),
            ("w / overall(mean(w))", lambda i: w[i] * self.n / sum(w)),
            ('(t - "2024-02-28 19:00") / minutes(40)', lambda i: (x[i] + 3) / 2),
        ])  # fmt: skip
        return text, [cell(i) for i in range(self.n)]

    def make_computed(self):
        (text, cells), c, x = self.computed(), self.rng.randint(1, 8), self.data["x"]
        unit = self.n / (sum(map(abs, cells)) or self.n)
        high = frozenset(i for i in range(self.n) if cells[i] > c / 2)
        bands = [self.where("x", lambda x, band=band: x // 3 == band) for band in range(4)]
        return self.each(*self.rng.choice([
            (f"Capacity({text}, {c})", lambda s, k: off(sum(cells[i] for i in s), "<=", c, unit)),
            (f"each cluster: mean({text}) >= {c / 4}", lambda s, k: off(sum(cells[i] for i in s), ">=", Fraction(c * len(s), 4), unit)),
            (f"Span({text}, {c})", lambda s, k: int(max(cells[i] for i in s) - min(cells[i] for i in s) > c)),
            (f"Span(t, minutes({20 * c}))", lambda s, k: int(max(x[i] for i in s) - min(x[i] for i in s) > c)),
            (f"Apart({text} > {c / 2})", lambda s, k: max(0, len(s & high) - 1)),
            ("ApartBy(floor(x / 3))", lambda s, k: sum(max(0, len(s & band) - 1) for band in bands)),
        ]))  # fmt: skip

    def make_related(self):
        (text, rows), c = self.listed(1, 3), self.rng.randint(1, 3)

        def others(p):
            return sorted(set(range(self.n)) - {p}, key=lambda q: (self.squared(p, q), q))

        related, of = self.rng.choice([
            (f"nearest(p, {c})", lambda p: others(p)[:c]),
            ("nearest(p, p.w - 1)", lambda p: others(p)[: self.data["w"][p] - 1]),
            (f"within(p, {c + 2})", lambda p: [q for q in others(p) if self.squared(p, q) <= (c + 2) ** 2]),
            ("within(p, p.w)", lambda p: [q for q in others(p) if self.squared(p, q) <= self.data["w"][p] ** 2]),
            ('split(p.lists, ";")', lambda p: {int(q) for q in self.data["lists"][p].split(";") if q}),
        ])  # fmt: skip
        if self.rng.random() < 0.5:
            return Rule(
                f"for p in {{{text}}} {{ for q in {related} {{ ML(p, q) }} }}",
                lambda y: sum(y[p] != y[q] for p in rows for q in of(p)),
            )
        choices = [(p, set(of(p)) - {p}) for p in rows]
        return Rule(
            f"for p in {{{text}}} {{ WithOneOf(p, {related}) }}",
            lambda y: sum(bool(some) and all(y[p] != y[q] for q in some) for p, some in choices),
        )

    def placed(self, text, miss, negated=None):
        """A comparison about one cluster: alone, negated, beside another, or about a numbered cluster."""
        other_text, other, _ = self.comparison()
        return self.rng.choice([
            self.each(f"each cluster: {text}", miss),
            self.each(f"each cluster: not {text}", negated) if negated else self.each(f"each cluster: {text}", miss),
            self.each(f"each cluster: {text} or {other_text}", lambda s, k: min(miss(s, k), other(s, k))),
            Rule(f"cluster 1: {text}", lambda y: miss(clusters_of(y)[1], max(y) + 1), None, 1, True),
        ])  # fmt: skip

    def make_mean_of_set(self):
        (text, rows), column, c = self.set(), self.rng.choice("wv"), self.rng.randint(0, 3)
        operator = self.rng.choice(list(NEGATED))

        def miss(operator, with_none):
            return lambda s, k: (
                off(self.total(column, s & rows), operator, c * len(s & rows), self.unit(column))
                if s & rows
                else with_none
            )

        return self.placed(
            f"mean({column}, {text}) {operator} {c}", miss(operator, 0), miss(NEGATED[operator], 1)
        )

    def variance(self, column, rows):
        mean = self.total(column, rows) / len(rows)
        return sum((Fraction(self.data[column][i]) - mean) ** 2 for i in rows) / len(rows)

    def deviation_miss(self, column, rows, operator, squared_bound):
        """It is decided on the squares, which are exact."""
        variance, is_strict = self.variance(column, rows), operator in ("<", ">", "!=")
        gap = abs(math.sqrt(variance) - math.sqrt(squared_bound))
        return off(variance, operator, squared_bound) and gap * len(rows) * self.unit(column) + is_strict

    def make_deviation(self):
        column, c = self.rng.choice("wv"), Fraction(self.rng.choice([0, 1, 1, 2, 2, 3]), 2)
        operator = self.rng.choice(["<", "<=", "<=", "<=", "=", "!=", ">=", ">=", ">"])
        return self.placed(
            f"std({column}) {operator} {float(c)}",
            lambda s, k: self.deviation_miss(column, s, operator, c * c),
            lambda s, k: self.deviation_miss(column, s, NEGATED[operator], c * c),
        )

    def make_extreme(self):
        extreme, column, c = self.rng.choice([max, min]), self.rng.choice("wv"), self.rng.randint(1, 4)
        operator = self.rng.choice(list(NEGATED))

        def miss(operator):
            return lambda s, k: int(bool(off(extreme(self.data[column][i] for i in s), operator, c)))

        return self.placed(
            f"{extreme.__name__}({column}) {operator} {c}", miss(operator), miss(NEGATED[operator])
        )

    def make_window(self):
        x, later = self.data["x"], [a + b for a, b in zip(self.data["x"], self.data["w"], strict=True)]
        last, ends = self.rng.choice(
            [("max(x + w)", later), ("max(y)", self.data["y"])] * 4 + [("max(x)", x)]
        )
        longest = max(end - start for start, end in zip(x, ends, strict=True))
        c = self.rng.randint(longest - 1, max(longest, max(ends) - min(x) - 1))
        text, operator = self.rng.choice([
            (f"{last} - min(x) <= {c}", "<="), (f"{last} < min(x) + {c}", "<"), (f"{c - 1} + min(x) >= {last} - 1", "<="),
        ])  # fmt: skip
        return self.placed(
            text, lambda s, k: int(bool(off(max(ends[i] for i in s) - min(x[i] for i in s), operator, c)))
        )

    @cached_property
    def edges(self):
        """The pairs whose Voronoi cells share a stretch of their bisector, or that are at one position."""
        points = list(zip(self.data["x"], self.data["y"], strict=True))

        def is_border(p, q):
            low, high = -math.inf, math.inf
            for r in set(points) - {p, q}:
                # At t along the bisector, r is farther than p if slope * t < gap.
                slope = 2 * ((p[1] - q[1]) * (r[0] - p[0]) + (q[0] - p[0]) * (r[1] - p[1]))
                gap = (r[0] - p[0]) * (r[0] - q[0]) + (r[1] - p[1]) * (r[1] - q[1])
                low = max(low, Fraction(gap, slope)) if slope < 0 else low if slope or gap > 0 else math.inf
                high = min(high, Fraction(gap, slope)) if slope > 0 else high
            return p == q or low < high

        return [
            (i, j) for i, j in itertools.combinations(range(self.n), 2) if is_border(points[i], points[j])
        ]

    def pieces(self, rows):
        piece = {i: i for i in rows}
        for i, j in self.edges:
            if i in rows and j in rows:
                piece = {row: piece[i] if own == piece[j] else own for row, own in piece.items()}
        return len(set(piece.values()))

    def make_pieces(self):
        operator, bound = self.rng.choice([("<=", 1), ("<=", 1), ("<", 2), ("<=", 2), ("<=", 1.5)])
        if self.rng.random() < 0.4:
            return self.each("Connected()", lambda s, k: self.pieces(s) - 1)
        return self.placed(
            f"pieces {operator} {bound}", lambda s, k: off(self.pieces(s), operator, Fraction(bound))
        )

    def cut(self, labels):
        return sum(labels[i] != labels[j] for i, j in self.edges)

    def make_cut(self):
        operator, bound = self.rng.choice(["<", "<=", "<="]), self.rng.randint(0, 6)
        return Rule(f"cut {operator} {bound}", lambda y: off(self.cut(y), operator, bound))

    def make_even(self):
        def miss(s, k):
            return sum(
                off(len(s & g), ">=", len(g) // k) + off(len(s & g), "<=", -(-len(g) // k))
                for g in self.groups
            )

        return self.each("Even(g)", miss)

    def make_alike(self):
        column, tol, rows = self.rng.choice("wv"), Fraction(self.rng.choice([3, 5, 8]), 10), range(self.n)
        mean, variance = self.total(column, rows) / self.n, self.variance(column, rows)

        def miss(s, k):
            gap = abs(self.total(column, s) / len(s) - mean)
            of_mean = gap**2 > tol**2 * variance and (gap - tol * math.sqrt(variance)) * len(s) * self.unit(
                column
            )
            sides = (">=", 1 - tol), ("<=", 1 + tol)
            return of_mean + sum(
                self.deviation_miss(column, s, way, times**2 * variance) for way, times in sides
            )

        return self.each(f"Alike({column}, {float(tol)})", miss)


KINDS = [name.removeprefix("make_") for name in vars(Maker) if name.startswith("make_")]
# The others' soft costs are no simple fractions, so MaxSAT can only approximate them, and slowly.
EXACT_KINDS = [kind for kind in KINDS if kind not in ("alike", "deviation", "mean_of_set")]


@dataclass
class Case:
    """Line 1 of `source` names the features, line 2 the penalty, and each later line is one of `rules`."""

    n: int
    data: dict
    rules: list[Rule]  # The `clusters` line, if there is one, is the first.

    FIRST_LINE = 3

    @property
    def source(self):
        lines = [
            rule.text if rule.weight is None else f"soft {rule.weight}: {rule.text}" for rule in self.rules
        ]
        return "\n".join(["features x, y", f"penalty {PENALTY}", *lines]) + "\n"

    def only_lines(self, lines):
        return Case(
            self.n, self.data, [rule for at, rule in enumerate(self.rules) if at + self.FIRST_LINE in lines]
        )

    def holds(self, labels):
        labels = tuple(map(int, labels))
        if set(labels) != set(range(max(labels) + 1)) or any(
            rule.needs_cluster > max(labels) for rule in self.rules
        ):
            return False
        return not any(rule.miss(labels) for rule in self.rules if rule.weight is None)

    def soft_miss(self, labels):
        labels = tuple(map(int, labels))
        return float(sum(rule.weight * rule.miss(labels) for rule in self.rules if rule.weight is not None))

    @cached_property
    def points(self):
        return np.column_stack([self.data["x"], self.data["y"]]).astype(float)

    def sse(self, labels):
        members = (self.points[list(rows)] for rows in clusters_of(tuple(map(int, labels))))
        return float(sum(((points - points.mean(axis=0)) ** 2).sum() for points in members))

    def cost(self, labels):
        return self.sse(labels) + PENALTY * self.soft_miss(labels)

    @property
    def candidates(self):
        """Every partition; under every numbering, where a rule cares about it."""
        return labellings(self.n) if any(rule.numbered for rule in self.rules) else partitions(self.n)

    @cached_property
    def feasible(self):
        return [labels for labels in self.candidates if self.holds(labels)]

    def least_cost(self, k):
        return min((self.cost(labels) for labels in self.feasible if max(labels) + 1 == k), default=math.inf)


def random_case(seed, kinds=None, soft=True, k=None, n=None, rules=None):
    """`k` is a number, "fixed", "range" or "open"; by default any of those. `rules` is how many to make."""
    rng = random.Random(seed)
    kinds = kinds or (EXACT_KINDS if soft else KINDS)
    maker = Maker(rng, n or rng.randint(3, 6))
    made = [getattr(maker, f"make_{rng.choice(kinds)}")() for _ in range(rules or rng.randint(1, 4))]
    for rule in made:
        rule.weight = rng.randint(1, 3) if soft and rng.random() < 0.3 else None
    k = k or rng.choice(["fixed", "fixed", "fixed", "range", "open"])
    low = k if isinstance(k, int) else rng.choice([1, 2, 2, 2, 3, 3, 4])
    high = low + rng.randint(1, 2) if k == "range" else low
    if k != "open":
        text = f"clusters {low}" + (f"..{high}" if high > low else "")
        made.insert(0, Rule(text, lambda y: int(not low <= max(y) + 1 <= high)))
    return Case(maker.n, maker.data, made)
