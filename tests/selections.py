"""Random programs with a source of clusters or optional rows, solved by enumeration. Nothing here imports knowclust.

An answer gives each row a cluster, or -1. With a source, a cluster is a row of it. A rule's miss and an objective's value take
the answer, and a name for each cluster in use.
"""

import itertools
import math
import random
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
from oracle import KINDS, PENALTY, Maker, Rule, clusters_of, off

# These say something else, or have a miss of another kind, once rows may be left out.
_REWRITTEN = ("separation", "spread", "balanced", "even")


@cache
def plain(answer):
    """As the rules of `oracle` take labels: the clusters in use from 0, and each row that is left out with no other."""
    used = sorted(set(answer) - {-1})
    return tuple(used.index(c) if c >= 0 else -1 - row for row, c in enumerate(answer))


def members(answer, cluster):
    return frozenset(row for row, c in enumerate(answer) if c == cluster)


def in_use(answer):
    return sorted(set(answer) - {-1})


class SelectionMaker(Maker):
    def __init__(self, rng, n, has_source, has_optional):
        super().__init__(rng, n)
        self.optional_text, self.optional = None, frozenset()
        while has_optional and not self.optional:
            self.optional_text, self.optional = rng.choice([("rows", frozenset(range(n))), self.set()])
        self.names, self.source, self.own_rows, self.source_text = None, None, None, ""
        if has_source:
            self._make_source()
        self.data["old"] = [(self.names or "0")[0], *rng.choices([*(self.names or "012"), None], k=n - 1)]

    def _make_source(self):
        rng, count = self.rng, self.rng.randint(2, 4 if self.n < 5 else 3)
        if rng.random() < 0.25:
            self.own_rows = sorted(self.rows(count, count))
            self.names = list(map(str, self.own_rows))
            self.source = {name: [self.data[name][row] for row in self.own_rows] for name in "wvg"}
            self.source_text = f" from {{{', '.join(self.names)}}}"
        else:
            self.names = rng.sample(rng.choice([["p", "q", "r", "s"], ["2", "0", "7", "1"]]), count)
            self.source = {
                "name": self.names,
                "w": rng.choices([1, 2, 2, 4], k=count),
                "v": rng.choices([-1, 0, 1.5, 1.5, 3], k=count),
                "g": rng.choices("AB", k=count),
            }
            self.source_text = ' from "source.csv" id name'
        self.data["wish"] = [self.names[0], *rng.choices([*self.names, None], k=self.n - 1)]

    def old_rule(self):
        while True:
            kind = self.rng.choice(KINDS)
            rule = getattr(
                self, f"{'selective' if self.optional and kind in _REWRITTEN else 'make'}_{kind}"
            )()
            if not (rule.numbered and self.names):
                return Rule(
                    rule.text,
                    lambda y, miss=rule.miss: miss(plain(y)),
                    None,
                    rule.needs_cluster,
                    rule.numbered,
                )

    def selective_separation(self):
        d, rows = self.rng.randint(1, 4), range(self.n)

        def is_near(y, i, j):
            return 0 <= y[i] != y[j] >= 0 and self.squared(i, j) < d * d

        return Rule(f"Separation({d})", lambda y: sum(any(is_near(y, i, j) for j in rows) for i in rows))

    def selective_spread(self):
        (text, rows), most = self.listed(3, 4), self.rng.randint(1, 2)
        return Rule(
            f"spread({{{text}}}) <= {most}", lambda y: max(0, len({y[r] for r in rows if y[r] >= 0}) - most)
        )

    def _unevenness(self, y, rows):
        counts = [len(s & rows) for s in clusters_of(y)]
        return max(0, max(counts) - min(counts) - 1)

    def selective_balanced(self):
        return Rule("Balanced()", lambda y: self._unevenness(y, frozenset(range(self.n))))

    def selective_even(self):
        return Rule("Even(g)", lambda y: sum(self._unevenness(y, g) for g in self.groups))

    def with_cells(self):
        """A formula about the cluster's own cells, and its miss in the rows of a cluster."""
        w, v, g, unit = self.source["w"], self.source["v"], self.source["g"], self.unit("w")

        def others(c):
            return self.where("g", lambda cell: g[c] is not None and cell != g[c])

        return self.rng.choice([
            ("size <= cluster.w", lambda s, c: off(len(s), "<=", w[c])),
            ("size >= cluster.w", lambda s, c: off(len(s), ">=", w[c])),
            ("sum(w) <= 3 * cluster.w", lambda s, c: off(self.total("w", s), "<=", 3 * w[c], unit)),
            ("size <= cluster.w or sum(w) >= 7", lambda s, c: min(off(len(s), "<=", w[c]), off(self.total("w", s), ">=", 7, unit))),
            ("count(v > cluster.v) <= 1", lambda s, c: off(len(s & self.where("v", lambda cell: cell > v[c])), "<=", 1)),
            ("span(x) <= 2 * cluster.w", lambda s, c: self.too_wide(s, 2 * w[c], "x")),
            *[("count(g != cluster.g) = 0", lambda s, c: len(s & others(c)))] * (None not in g),
        ])  # fmt: skip

    def source_rule(self):
        rng, names, (text, miss) = self.rng, self.names, self.with_cells()
        c, (listed, rows), most = rng.randrange(len(names)), self.listed(1, 2), rng.randint(0, 3)
        wishes = [(row, names.index(wish)) for row, wish in enumerate(self.data["wish"]) if wish is not None]
        cost_text, cost = self.fixed_cost()
        unit = len(names) / (sum(abs(Fraction(cell)) for cell in self.source[cost_text[-2]]) or len(names))
        return rng.choice([
            *[Rule(f"each cluster: {text}", lambda y: sum(miss(members(y, c), c) for c in in_use(y)))] * 3,
            Rule(f'cluster "{names[c]}": {text}', lambda y: miss(members(y, c), c)),
            Rule(f"cluster {names[c]}: size >= {most}", lambda y: off(y.count(c), ">=", most)),
            Rule(f'cluster "{names[c]}": size <= {most}', lambda y: off(y.count(c), "<=", most)),
            Rule(f'Pin("{names[c]}", {listed})', lambda y: sum(y[row] != c for row in rows)),
            Rule("for p in rows { Pin(p.wish, p) }", lambda y: sum(y[row] != c for row, c in wishes)),
            Rule(f"{cost_text} <= {2 * most}", lambda y: off(cost(y), "<=", 2 * most, unit)),
        ])  # fmt: skip

    def fixed_cost(self):
        column = self.rng.choice("wwv")
        return f"total(cluster.{column})", lambda y: sum(Fraction(self.source[column][c]) for c in in_use(y))

    def left_out(self):
        text, cells = self.rng.choice([("unassigned", [1] * self.n), ("unassigned(w)", self.data["w"])])
        return text, lambda y: sum(cells[row] for row in members(y, -1)), cells

    def optional_rule(self):
        (text, value, cells), limit = self.left_out(), self.rng.choice([0, 1, 2, 3, "50%"])
        most, unit = Fraction(sum(cells), 2) if limit == "50%" else limit, Fraction(self.n, sum(cells))
        return Rule(f"{text} <= {limit}", lambda y: off(value(y), "<=", most, unit))

    def sse(self, y):
        points = np.column_stack([self.data["x"], self.data["y"]]).astype(float)
        return sum(
            ((p - p.mean(axis=0)) ** 2).sum() for p in (points[list(s)] for s in clusters_of(plain(y)))
        )

    def moved(self, y, names):
        return sum(
            was is not None and (c < 0 or names[c] != was) for c, was in zip(y, self.data["old"], strict=True)
        )

    def part(self):
        """A quantity's text, whether less is better, its value, and whether the default objective follows it."""
        text, value, _ = self.of_cluster()

        def each(y):
            return [value(s) for s in clusters_of(plain(y))]

        parts = [
            ("sse", 1, self.sse, False),
            ("sse", 1, self.sse, False),
            ("clusters", self.rng.choice([1, -1]), lambda y: len(in_use(y)), True),
            self.rng.choice([
                (f"largest({text})", 1, lambda y: max(each(y)), False),
                (f"smallest({text})", -1, lambda y: min(each(y)), False),
                (f"range({text})", 1, lambda y: max(each(y)) - min(each(y)), False),
            ]),
        ]  # fmt: skip
        for quantity in [self.fixed_cost] * 2 * bool(self.names) + [self.left_out] * 2 * bool(self.optional):
            text, of_answer, *_ = quantity()
            parts.append((text, 1, of_answer, True))
        named = [(text, sign, lambda y, names, f=f: f(y), is_count) for text, sign, f, is_count in parts]
        return self.rng.choice([*named, ("moved", 1, self.moved, True)])

    def distances(self, y, same):
        pairs = itertools.product([row for row in range(self.n) if y[row] >= 0], repeat=2)
        return [math.sqrt(self.squared(i, j)) for i, j in pairs if (y[i] == y[j]) == same]

    def goal(self, has_two_clusters):
        if self.rng.random() < 0.1:
            return self.rng.choice([
                ("diameter", 1, lambda y, names: max(self.distances(y, True)), False),
                *[("separation", -1, lambda y, names: min(self.distances(y, False)), False)] * has_two_clusters,
            ])  # fmt: skip
        first = text, sign, value, is_count = self.part()
        if self.rng.random() < 0.6:
            return first
        (other_text, other_sign, other, is_other_count), factor = self.part(), self.rng.choice([0.5, 2, 10])
        return (
            f"{text} {'+' if sign == other_sign else '-'} {factor} * {other_text}",
            sign,
            lambda *answer: value(*answer) + sign * other_sign * Fraction(factor) * other(*answer),
            is_count and is_other_count,
        )


@dataclass
class Selection:
    maker: SelectionMaker
    source: str
    counts: range
    rules: list
    goals: list  # Each is a sign and a function. The implicit ones are here too.
    written: int  # How many of them need a proof.

    @property
    def tables(self):
        return {"source.csv": self.maker.source} if "source.csv" in self.source else None

    def holds(self, y):
        maker, used = self.maker, in_use(y)
        if len(used) not in self.counts or not members(y, -1) <= maker.optional:
            return False
        if maker.own_rows and any(y[maker.own_rows[c]] != c for c in used):
            return False
        if not maker.names and (
            used[-1] >= len(used) or any(rule.needs_cluster > used[-1] for rule in self.rules)
        ):
            return False
        return not any(rule.miss(y) for rule in self.rules if rule.weight is None)

    def namings(self, y):
        k, old = max(y) + 1, sorted(set(self.maker.data["old"]) - {None})
        if self.maker.names or "moved" not in self.source or any(rule.numbered for rule in self.rules):
            return [self.maker.names or list(map(str, range(k)))]
        return set(itertools.permutations([*old, *["new"] * (k - len(old))], k))

    def values(self, y, names):
        values = [float(value(y, names)) for _, value in self.goals]
        values[-1] += (
            self.goals[-1][0] * PENALTY * float(sum(r.weight * r.miss(y) for r in self.rules if r.weight))
        )
        return values

    def best(self):
        """The values of the best answer, or None if there is none."""
        maker = self.maker
        clusters = range(len(maker.names) if maker.names else self.counts[-1])
        answers = itertools.product(*([*clusters, *[-1] * (row in maker.optional)] for row in range(maker.n)))
        found = [self.values(y, names) for y in answers if self.holds(y) for names in self.namings(y)]
        signs = [sign for sign, _ in self.goals]
        return min(
            found, key=lambda row: [round(s * v, 7) for s, v in zip(signs, row, strict=True)], default=None
        )


def _clusters_line(rng, maker):
    most = len(maker.names) if maker.names else 3
    low = rng.randint(1, most)
    high = rng.randint(low, most)
    forms = [(f" {low}", low, low), (f" {low}..{high}", low, high)]
    text, low, high = rng.choice(forms + [("", most, most), (" any", 1, most)] * bool(maker.names))
    return f"clusters{text}{maker.source_text}", range(low, high + 1)


def random_selection(seed, make=None):
    rng = random.Random(seed)
    maker = (
        make(rng)
        if make
        else SelectionMaker(rng, rng.randint(3, 5), *rng.choice([(True, False), (False, True), (True, True)]))
    )
    line, counts = _clusters_line(rng, maker)
    makers = (
        [maker.old_rule] * 2
        + [maker.source_rule] * 2 * bool(maker.names)
        + [maker.optional_rule] * bool(maker.optional)
    )
    rules = [rng.choice(makers)() for _ in range(rng.randint(0, 3))]
    for rule in rules:
        rule.weight = rng.randint(1, 3) if rng.random() < 0.35 else None
    chain = [maker.goal(counts[0] > 1) for _ in range(rng.choice([1, 1, 2, 2, 3]))]
    if [text for text, *_ in chain] in (["sse"], ["distance"]) and len(
        counts
    ) > 1:  # Alone, it leaves k to the silhouette.
        chain.append(("clusters", 1, lambda y, names: len(in_use(y)), True))
    objective = " then ".join(f"{'minimize' if sign > 0 else 'maximize'} {text}" for text, sign, *_ in chain)
    lines = ["features x, y", f"penalty {PENALTY}", line, objective]
    lines += [f"optional {maker.optional_text}"] * bool(maker.optional) + ["previous old"] * (
        "moved" in objective
    )
    lines += [f"soft {rule.weight}: {rule.text}" if rule.weight else rule.text for rule in rules]
    source, goals = "\n".join(lines), [(sign, value) for _, sign, value, _ in chain]
    if maker.optional and "unassigned" not in source:
        goals.insert(0, (1, lambda y, names: y.count(-1)))
    default = [(1, lambda y, names: maker.sse(y))] * chain[-1][3]
    return Selection(maker, source, counts, rules, goals + default, len(goals))
