"""Random programs whose clusters are `at` sites, solved by enumeration. Nothing here imports knowclust."""

import itertools
import math

from oracle import Rule
from selections import SelectionMaker, members, random_selection


class SitedMaker(SelectionMaker):
    def __init__(self, rng, n=None, metric=None):
        super().__init__(rng, n or rng.randint(3, 5), True, rng.random() < 0.2)
        self.source_text, self.lines, self.files = self.source_text.replace("from", "at"), [], {}
        self.metric = metric or rng.choice(["euclidean", "euclidean", "manhattan", "distances", "path"])
        self.metric = "manhattan" if self.metric == "path" and not self.own_rows else self.metric
        self.weights = [1] * self.n
        if rng.random() < 0.3:
            self.weights = self.data["w"]
            self.lines.append("weight w")
        points = list(zip(self.data["x"], self.data["y"], strict=True))
        sites = (
            [points[row] for row in self.own_rows]
            if self.own_rows
            else [(rng.randint(0, 6), rng.randint(0, 6)) for _ in self.names]
        )
        self.source |= dict(zip("xy", map(list, zip(*sites, strict=True)), strict=True))
        self.between, self.lengths = getattr(self, f"by_{self.metric}")(points, sites)

    def by_euclidean(self, points, sites):
        return [[[math.dist(p, q) for q in others] for p in points] for others in (points, sites)]

    def by_manhattan(self, points, sites):
        self.lines.append("metric manhattan")
        return [
            [[abs(p[0] - q[0]) + abs(p[1] - q[1]) for q in others] for p in points]
            for others in (points, sites)
        ]

    def by_distances(self, points, sites):
        rng, rows = self.rng, [str(row) for row in range(self.n)]
        if not self.own_rows:
            self.source["name"] = self.names = [f"s{name}" for name in self.names]
            self.data["old"], self.data["wish"] = (
                [cell and f"s{cell}" for cell in self.data[name]] for name in ("old", "wish")
            )
        pairs = itertools.permutations(dict.fromkeys([*rows, *self.names]), 2)
        share = rng.choice([0.5, 1])
        listed = {pair: rng.choice([0, 1, 2, 2.5, 4, 7]) for pair in pairs if rng.random() < share} or {
            ("0", "1"): 1
        }
        self.files["d.csv"] = {
            "a": [a for a, _ in listed],
            "b": [b for _, b in listed],
            "distance": list(listed.values()),
        }
        self.lines.append('distances "d.csv"')

        def both(a, b):
            return [listed[pair] for pair in ((a, b), (b, a)) if pair in listed] or [
                0 if a == b else math.inf
            ]

        return [[max(both(a, b)) for b in rows] for a in rows], [
            [both(a, b)[0] for b in self.names] for a in rows
        ]

    def by_path(self, points, sites):
        rows = range(self.n)
        edges = {
            pair: self.rng.choice([0, 1, 2, 3.5])
            for pair in itertools.combinations(rows, 2)
            if self.rng.random() < 0.5
        } or {(0, 1): 1}
        self.files["e.csv"] = {
            "a": [a for a, _ in edges],
            "b": [b for _, b in edges],
            "length": list(edges.values()),
        }
        self.lines += ['adjacent "e.csv"', "metric path"]
        far = [[0 if a == b else edges.get((min(a, b), max(a, b)), math.inf) for b in rows] for a in rows]
        for via, a, b in itertools.product(rows, repeat=3):
            far[a][b] = min(far[a][b], far[a][via] + far[via][b])
        return far, [[line[row] for row in self.own_rows] for line in far]

    def to_centres(self, y):
        return [(self.weights[row], self.lengths[row][c]) for row, c in enumerate(y) if c >= 0]

    def sse(self, y):
        return sum(weight * length**2 for weight, length in self.to_centres(y))

    def beyond(self, rows, c, limit):
        return sum(self.lengths[row][c] > limit + 1e-9 for row in rows)

    def squared(self, i, j, columns="xy"):
        is_given = columns == "xy" and self.metric != "euclidean"
        return self.between[i][j] ** 2 if is_given else super().squared(i, j, columns)

    def source_rule(self):
        if self.rng.random() < 0.5:
            return super().source_rule()
        limit, c, w = (
            self.rng.choice([0, 1, 2, 3, 4.5]),
            self.rng.randrange(len(self.names)),
            self.source["w"],
        )

        def in_each(miss):
            return lambda y: sum(miss(members(y, c), c) for c in set(y) - {-1})

        return self.rng.choice([
            *[Rule(f"Radius({limit})", in_each(lambda rows, c: self.beyond(rows, c, limit)))] * 2,
            Rule(f"each cluster: radius < {limit + 1}", in_each(lambda rows, c: self.beyond(rows, c, limit + 1 - 1e-6))),
            Rule("each cluster: radius <= cluster.w", in_each(lambda rows, c: self.beyond(rows, c, w[c]))),
            Rule(f'cluster "{self.names[c]}": radius <= {limit}', lambda y: self.beyond(members(y, c), c, limit)),
            Rule(f"each cluster: radius <= {limit} or size <= 1", in_each(lambda rows, c: min(self.beyond(rows, c, limit), len(rows) - 1))),
        ])  # fmt: skip

    def part(self):
        if self.rng.random() < 0.3:
            return (
                "distance",
                1,
                lambda y, names: sum(weight * length for weight, length in self.to_centres(y)),
                False,
            )
        return super().part()

    def goal(self, has_two_clusters):
        if self.rng.random() < 0.2:
            return "radius", 1, lambda y, names: max(length for _, length in self.to_centres(y)), False
        while True:
            goal = super().goal(has_two_clusters)
            if goal[0] not in ("diameter", "separation") or max(map(max, self.between)) < math.inf:
                return goal


def random_sited(seed, **options):
    """The case, and the tables that it names."""
    case = random_selection(seed, lambda rng: SitedMaker(rng, **options))
    maker = case.maker
    case.source = "\n".join([case.source, *maker.lines])
    case.rules.append(Rule("", lambda y: any(length == math.inf for _, length in maker.to_centres(y))))
    return case, (case.tables or {}) | maker.files
