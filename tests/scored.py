"""Random programs with objectives over pairs, solved by enumeration. Nothing here imports knowclust."""

import itertools
import math
import random
from dataclasses import dataclass

from oracle import EXACT_KINDS, PENALTY, Case, Maker, Rule, clusters_of, partitions


@dataclass
class Scored:
    case: Case
    scores: dict  # By pair, before the threshold of a half.
    line: str
    goals: list  # Each is a sign and a function of labels.

    @property
    def source(self):
        return f'{self.case.source}scores "scores.csv" threshold 0.5\n{self.line}'

    @property
    def tables(self):
        a, b = zip(*self.scores, strict=True)
        return {"scores.csv": {"a": list(a), "b": list(b), "score": list(self.scores.values())}}

    def values(self, labels):
        values = [float(value(labels)) for _, value in self.goals]
        values[-1] += self.goals[-1][0] * PENALTY * self.case.soft_miss(labels)
        return values

    def rank(self, labels):
        return [
            round(sign * value, 7) for (sign, _), value in zip(self.goals, self.values(labels), strict=True)
        ]

    def best(self):
        return self.values(min(self.case.feasible, key=self.rank)) if self.case.feasible else None

    def free_splits(self, labels):
        """The clusterings with one cluster split in two that are allowed, and no worse."""
        for cluster in clusters_of(labels):
            for sides in (sides for sides in partitions(len(cluster)) if max(sides) == 1):
                leaving = {row for row, side in zip(sorted(cluster), sides, strict=True) if side}
                split = tuple(max(labels) + 1 if row in leaving else c for row, c in enumerate(labels))
                if self.case.holds(split) and self.rank(split) <= self.rank(labels):
                    yield split


def together(labels):
    return [(a, b) for a, b in itertools.combinations(range(len(labels)), 2) if labels[a] == labels[b] >= 0]


def dispersion_rule(maker):
    d = maker.rng.randint(1, 4)
    text, limit = maker.rng.choice([(f"dispersion >= {d}", d * d), (f"{d} < dispersion", d * d + 1)])
    return Rule(text, lambda y: sum(maker.squared(a, b) < limit for a, b in together(y)))


def random_scored(seed, n=None, kinds=EXACT_KINDS, only=None, k=None):
    """`only` names the one objective, and `k` is "fixed", "range" or "open"."""
    rng = random.Random(seed)
    maker = Maker(rng, n := n or rng.randint(4, 6))
    step = rng.choice([1, 1, 0.1])
    pairs = [pair[:: rng.choice([1, -1])] for pair in itertools.combinations(range(n), 2)]
    scores = {
        pair: 0.5 + step * rng.randint(-3, 4) for pair in rng.sample(pairs, rng.randint(n - 1, len(pairs)))
    }
    rules = [
        dispersion_rule(maker) if rng.random() < 0.15 else getattr(maker, f"make_{rng.choice(kinds)}")()
        for _ in range(rng.randint(0, 2))
    ]
    for rule in rules:
        rule.weight = rng.randint(1, 3) if rng.random() < 0.3 else None
    k, low = k or rng.choice(["fixed", "fixed", "range", "open"]), rng.choice([2, 2, 3])
    high = low + (k == "range") * 2
    count = Rule(f"clusters {low}..{high}", lambda y: int(not low <= max(y) + 1 <= high))
    case = Case(n, maker.data, [count] * (k != "open") + rules)

    def distances(y):
        return [math.sqrt(maker.squared(a, b)) for a, b in together(y)]

    quantities = {
        "score": lambda y: sum(score - 0.5 for (a, b), score in scores.items() if y[a] == y[b]),
        "diversity": lambda y: sum(distances(y)),
        "sse": case.sse,
        "clusters": lambda y: max(y) + 1,
        "range(size)": lambda y: max(sizes := [*map(len, clusters_of(y))]) - min(sizes),
    }

    def goal():
        name = only or rng.choice(["score", "score", "diversity", "sse", "dispersion"])
        if name == "dispersion":
            return "maximize dispersion", -1, lambda y: min(distances(y), default=math.inf)
        sign, value = 1 if name != "sse" and not only and rng.random() < 0.2 else -1, quantities[name]
        text = f"{'minimize' if sign > 0 else 'maximize'} {name}"
        if only or rng.random() < 0.6:
            return text, sign, value
        other, factor = rng.choice(list(quantities)), rng.choice([-2, -0.5, 0.5, 3])
        factor = sign * abs(factor) if other == "range(size)" else factor
        return f"{text} + {factor} * {other}", sign, lambda y: value(y) + factor * quantities[other](y)

    chain = [goal() for _ in range(1 if only else rng.choice([1, 1, 2]))]
    if not only and rng.random() < 0.25:
        chain.append(("minimize sse", 1, case.sse))
    if not only and rng.random() < 0.15:
        chain.insert(0, ("minimize range(size)", 1, quantities["range(size)"]))
    return Scored(case, scores, " then ".join(text for text, *_ in chain), [goal[1:] for goal in chain])
