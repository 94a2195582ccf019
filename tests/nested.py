"""Random programs of nested loops, lets, lists and rule calls, each with its meaning as plain Python.

A piece is its text and a function. Functions take `env`, which maps names to values, and holds the labels under "y"
and the cluster in question under "c".
"""

import itertools
import operator
import random

N = 5
IDS = list("abcde")
SENSES = {"<": operator.lt, "<=": operator.le, "=": operator.eq, ">=": operator.ge, ">": operator.gt}
OPPOSITE = {"<": ">=", "<=": ">", ">=": "<", ">": "<="}


class Generator:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.fresh, self.definitions = map("n{}".format, itertools.count()), []
        self.data = {
            "name": IDS,
            "x": [rng.randint(1, 4) for _ in IDS],
            "gap": [1, *(rng.choice([None, 1, 2]) for _ in IDS[1:])],
            "kind": ["u", "v", *(rng.choice([None, "u", "v"]) for _ in IDS[2:])],
            "pal": [rng.choice([None, None, *IDS]) for _ in IDS[1:]] + ["a"],
        }

    def pick(self, names, kind, *makers):
        """A name of that kind, or what one of the makers makes."""
        known = [name for name, its in names.items() if its == kind]
        if known and self.rng.random() < 0.5:
            name = self.rng.choice(known)
            return name, lambda env: env[name]
        return self.rng.choice([maker for maker in makers if maker])()

    def row(self, names, depth=0):
        at = self.rng.randrange(N)
        return self.pick(names, "row", lambda: (IDS[at], lambda env: at))

    def cell(self, names, column):
        text, row = self.row(names)
        return f"{text}.{column}", lambda env: self.data[column][row(env)]

    def pal(self, names):
        text, cell = self.cell(names, "pal")
        return text, lambda env: {IDS.index(cell(env))} if cell(env) else set()

    def value(self, names, depth=0):
        word = self.rng.choice("uv")
        return self.pick(names, "value", lambda: (word, lambda env: word), lambda: self.cell(names, "kind"))

    def number(self, names, depth=1):
        whole = self.rng.randint(0, 3)

        def total():
            text, rows = self.set(names, depth - 1)
            return f"total({{{text}}})", lambda env: len(rows(env))

        def difference():
            (a, first), (b, second) = self.number(names, depth - 1), self.number(names, depth - 1)
            return f"abs({a} - {b})", lambda env: abs(first(env) - second(env))

        simple = (lambda: (str(whole), lambda env: whole), lambda: self.cell(names, "x"))
        return self.pick(names, "number", *simple, *([total, difference] if depth > 0 else []))

    def set(self, names, depth=1):
        rng, sense = self.rng, self.rng.choice(list(SENSES))

        def where(column, test):
            return {at for at, cell in enumerate(self.data[column]) if cell is not None and test(cell)}

        def by_value():
            (text, value), same = self.value(names), rng.random() < 0.6
            return f"(kind {'=' if same else '!='} {text})", lambda env: where(
                "kind", lambda cell: value(env) is not None and (cell == value(env)) == same
            )

        def by_number():
            (text, number), column, added = (
                self.number(names, depth - 1),
                rng.choice(["x", "gap"]),
                rng.randrange(2),
            )
            return f"({column}{' + 1' * added} {sense} {text})", lambda env: where(
                column, lambda cell: SENSES[sense](cell + added, number(env))
            )

        def one():
            text, row = self.row(names)
            return text, lambda env: {row(env)}

        def joined():
            (a, first), (b, second) = self.set(names, depth - 1), self.set(names, depth - 1)
            form, join = rng.choice(
                [
                    ("({} and {})", operator.and_),
                    ("({} or {})", operator.or_),
                    ("{{{}, {}}}", operator.or_),
                    ("({} except {})", operator.sub),
                    ("(not {} or {})", lambda a, b: set(range(N)) - a | b),
                ]
            )
            return form.format(a, b), lambda env: join(first(env), second(env))

        everything = ("rows", lambda env: set(range(N)))
        makers = by_value, by_number, one, lambda: self.pal(names), lambda: everything, depth > 0 and joined
        return self.pick(names, "set", *makers)

    def loop(self, names):
        """Its text, the names inside it, and the environments of its turns."""
        name, lists = next(self.fresh), [name for name, kind in names.items() if kind == "list"]
        if lists and self.rng.random() < 0.5:
            text, kind, items = lists[-1], "row", lambda env: env[lists[-1]]
        elif self.rng.random() < 0.25:
            text, kind, items = "values(kind)", "value", lambda env: "uv"
        else:
            (text, items), kind = self.set(names), "row"
        return (
            f"for {name} in {text}",
            names | {name: kind},
            lambda env: [env | {name: i} for i in items(env)],
        )

    def formula(self, names, depth, leaf, holds=True):
        """Its function gives its miss; where `holds` is false, that of its negation."""
        rng = self.rng
        choice = rng.randrange(6 if depth > 0 else 3)
        every = rng.random() < 0.5
        gather = sum if every == holds else lambda misses: min(misses, default=1)
        if choice < 2:
            return leaf(names, holds)
        if choice == 2:
            (item, row), (among, rows) = self.row(names), self.set(names)
            return f"{item} in ({among} and rows)", lambda env: int((row(env) in rows(env)) != holds)
        if choice == 3:
            text, miss = self.formula(names, depth - 1, leaf, not holds)
            return f"not ({text})", miss
        if choice == 4:
            (a, first), (b, second) = (self.formula(names, depth - 1, leaf, holds) for _ in "ab")
            return f"({a} {'and' if every else 'or'} {b})", lambda env: gather([first(env), second(env)])
        head, inside, turns = self.loop(names)
        text, miss = self.formula(inside, depth - 1, leaf, holds)
        return f"{'all' if every else 'any'}({text} {head})", lambda env: gather(list(map(miss, turns(env))))

    def link(self, names, holds):
        (a, first), (b, second), same = self.row(names), self.row(names), self.rng.random() < 0.5
        return f"{'ML' if same else 'CL'}({a}, {b})", lambda env: int(
            ((env["y"][first(env)] == env["y"][second(env)]) == same) != holds
        )

    def comparison(self, names, holds):
        (among, rows), (text, number) = self.set(names), self.number(names)
        written, per_k = self.rng.choice(list(OPPOSITE)), self.rng.random() < 0.2
        sense = written if holds else OPPOSITE[written]

        def miss(env):
            count = sum(env["y"][row] == env["c"] for row in rows(env))
            bound = number(env) - per_k * (max(env["y"]) + 1)
            return 0 if SENSES[sense](count, bound) else abs(count - bound) + (len(sense) == 1)

        return f"count({among}) {written} {text}{' - k' * per_k}", miss

    def statement(self, names, depth):
        rng = self.rng
        choice = rng.randrange(3 if depth <= 0 else 9)
        if choice == 0:
            return self.formula(names, 2, self.link)
        if choice == 1:
            text, miss = self.formula(names, 1, self.comparison)
            return f"each cluster: {text}", lambda env: sum(miss(env | {"c": c}) for c in set(env["y"]))
        if choice == 2:
            (among, rows), (text, most) = self.set(names), self.number(names)
            return f"spread({among}) <= {text}", lambda env: max(
                0, len({env["y"][row] for row in rows(env)}) - most(env)
            )
        if choice < 6:
            head, inside, turns = self.loop(names)
            text, miss = self.block(inside, depth - 1)
            return f"{head} {text}", lambda env: sum(map(miss, turns(env)))
        return self.call(names, depth)

    def named(self, names):
        kind = self.rng.choice(["row", "set", "number", "value"])
        return next(self.fresh), kind, *getattr(self, kind)(names)

    def block(self, names, depth):
        name, kind, value, meaning = self.named(names)
        text, miss = self.statement(names | {name: kind}, depth)
        return f"{{ {text}; let {name} = {value} }}", lambda env: miss(env | {name: meaning(env)})

    def call(self, names, depth):
        rule, rest = next(self.fresh), next(self.fresh)
        given = [self.named(names) for _ in range(2)]
        rows = [self.row(names) for _ in range(self.rng.randrange(3))]
        pals = [self.pal(names) for _ in range(self.rng.randrange(3))]
        text, miss = self.block({name: kind for name, kind, *_ in given} | {rest: "list"}, depth - 1)
        self.definitions.append(f"rule {rule}({given[0][0]}, {given[1][0]}, {rest}...) {text}")

        def called(env):
            listed = [row(env) for _, row in rows] + [row for _, pal in pals for row in pal(env)]
            return miss({"y": env["y"], rest: listed} | {name: meaning(env) for name, *_, meaning in given})

        arguments = [*(value for _, _, value, _ in given), *(text for text, _ in rows + pals)]
        return f"{rule}({', '.join(arguments)})", called


def nested_program(seed, is_soft):
    """A program, its table, and the miss of a list of labels."""
    generator = Generator(seed)
    text, miss = generator.statement({}, 3)
    lines = ['data "unused.csv" id name', "penalty 1", "soft: " * is_soft + text, *generator.definitions]
    return "\n".join(lines), generator.data, lambda labels: miss({"y": labels})
