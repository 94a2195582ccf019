"""Random programs with chains of objectives and an earlier clustering, solved by enumeration. Nothing here imports knowclust.

An answer is a partition with a name for each cluster: that of an earlier cluster, or a new one.
"""

import itertools
import math
import random
from dataclasses import dataclass
from fractions import Fraction

from oracle import KINDS, PENALTY, Case, Maker, Rule, clusters_of, off


@dataclass
class Chain:
    case: Case
    line: str
    goals: list  # Each is a sign and a function of labels and names. The default objective is last, if it follows.
    written: int
    moved_rules: list  # As the case's rules, but their misses take the names too.

    @property
    def source(self):
        rules = (
            rule.text if rule.weight is None else f"soft {rule.weight}: {rule.text}"
            for rule in self.moved_rules
        )
        return self.case.source + "\n".join(["previous old", self.line, *rules])

    def namings(self, labels):
        k, old = max(labels) + 1, sorted(set(self.case.data["old"]) - {None})
        if any(rule.numbered for rule in self.case.rules):
            return [tuple(range(k))]
        return set(itertools.permutations([*old, *["new"] * (k - len(old))], k))

    def holds(self, labels, names):
        return not any(rule.miss(labels, names) for rule in self.moved_rules if rule.weight is None)

    def values(self, labels, names):
        values = [float(value(labels, names)) for _, value in self.goals]
        miss = sum(rule.weight * rule.miss(labels, names) for rule in self.moved_rules if rule.weight)
        values[-1] += self.goals[-1][0] * PENALTY * (self.case.soft_miss(labels) + float(miss))
        return values

    def best(self):
        """The values of the best answer, or None if there is none."""
        answers = (
            (y, names) for y in self.case.feasible for names in self.namings(y) if self.holds(y, names)
        )
        found = [self.values(*answer) for answer in answers]
        signs = [sign for sign, _ in self.goals]
        return min(
            found, key=lambda row: [round(s * v, 7) for s, v in zip(signs, row, strict=True)], default=None
        )


def random_chain(seed, kinds=KINDS):
    rng = random.Random(seed)
    maker = Maker(rng, n := rng.randint(4, 6))
    old = maker.data["old"] = [0, *rng.choices([0, 1, 1, 2, 2, rng.choice([None, 3])], k=n - 1)]
    rules = [getattr(maker, f"make_{rng.choice(kinds)}")() for _ in range(rng.randint(0, 2))]
    low = rng.choice([2, 2, 3])
    high = low + rng.choice([0, 0, 1, 2])
    count = Rule(f"clusters {low}..{high}", lambda y: int(not low <= max(y) + 1 <= high))
    case = Case(n, maker.data, [count, *rules])
    moved_text, cells = rng.choice([("moved", [1] * n), ("moved", [1] * n), ("moved(w)", maker.data["w"])])

    def moved(y, names):
        return sum(cell for cell, was, c in zip(cells, old, y, strict=True) if was not in (None, names[c]))

    def part():
        """A quantity's text, whether less is better, and its value."""
        text, value, _ = maker.of_cluster()

        def each(y):
            return [value(s) for s in clusters_of(y)]

        return rng.choice([
            ("sse", 1, lambda y, names: case.sse(y)),
            ("clusters", rng.choice([1, -1]), lambda y, names: max(y) + 1),
            (moved_text, 1, moved),
            (moved_text, 1, moved),
            ("cut", 1, lambda y, names: maker.cut(y)),
            (f"largest({text})", 1, lambda y, names: max(each(y))),
            (f"smallest({text})", -1, lambda y, names: min(each(y))),
            (f"range({text})", 1, lambda y, names: max(each(y)) - min(each(y))),
        ])  # fmt: skip

    def distances(y, same):
        return [math.sqrt(maker.squared(i, j)) for i in range(n) for j in range(n) if (y[i] == y[j]) == same]

    def goal():
        if rng.random() < 0.15:
            return rng.choice([
                ("diameter", 1, lambda y, names: max(distances(y, True)), False),
                ("separation", -1, lambda y, names: min(distances(y, False)), False),
            ])  # fmt: skip
        text, sign, value = part()
        is_count = text.startswith(("clusters", "moved"))
        if rng.random() < 0.6:
            return text, sign, value, is_count
        (other_text, other_sign, other), factor = part(), rng.choice([0.5, 2, 10])
        return (
            f"{text} {'+' if sign == other_sign else '-'} {factor} * {other_text} + 1",
            sign,
            lambda *answer: value(*answer) + sign * other_sign * Fraction(factor) * other(*answer) + 1,
            is_count and other_text.startswith(("clusters", "moved")),
        )

    chain = [goal() for _ in range(rng.choice([1, 2, 2, 3]))]
    if [text for text, *_ in chain] == ["sse"]:  # Alone, it leaves k to the silhouette.
        chain.append((moved_text, 1, moved, True))
    words, last = [], None
    for text, sign, *_ in chain:
        words.append(text if sign == last else f"{'minimize' if sign > 0 else 'maximize'} {text}")
        last = sign
    goals = [(sign, value) for _, sign, value, _ in chain] + [(1, lambda y, names: case.sse(y))] * chain[-1][
        3
    ]
    moved_rules = []
    if rng.random() < 0.4:
        operator, limit = rng.choice(["<=", "<=", "<"]), rng.choice([1, 2, 3, "50%"])
        most, unit = Fraction(sum(cells), 2) if limit == "50%" else limit, Fraction(n, sum(cells))
        moved_rules.append(
            Rule(
                f"{moved_text} {operator} {limit}", lambda *answer: off(moved(*answer), operator, most, unit)
            )
        )
    for rule in (*rules, *moved_rules):
        rule.weight = rng.randint(1, 3) if rng.random() < 0.35 else None
    return Chain(case, " then ".join(words), goals, len(chain), moved_rules)
