"""Tells a narrowed conflict in words."""

import re

import numpy as np

from knowclust.backends.argument import Argument
from knowclust.backends.conflict.narrowing import Narrowed
from knowclust.backends.conflict.subsets import Edge
from knowclust.backends.conflict.words import at_most, citing, listing, place, quoted
from knowclust.compiler import bound
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import counted
from knowclust.compiler.program import Program
from knowclust.compiler.tables.dimensions import DURATION
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.support.arrays import Ints, distinct

_MOST_STEPS = 12
_MOST_LOOP_ITERATIONS = 200_000


def tell(program: Program, statements: Ints, conflict: Narrowed) -> list[str]:
    """A headline, and the lines of the argument."""
    model, (kind, rows, edges), name = conflict.model, conflict.shape, program.row_name
    must, cannot = model[MustLinks], model[CannotLinks]
    if not len(model.counts):
        return _no_count(program, statements, model)
    if kind == "chain":
        if len(rows) == 1:
            return [f"{name(rows[0])} must be apart from itself", *_steps(program, edges)]
        *chain, (last, first, _, origin) = edges
        headline = f"{name(rows[0])} and {name(rows[-1])} must be both together and apart"
        return [headline, *_steps(program, [*chain, (first, last, False, origin)])]
    if kind == "cycle":
        cycle = f"{len(cannot):,} cannot-links make a cycle through {listing(rows, name)}"
        return [f"{cycle}, and an odd cycle does not fit in {at_most(model.counts)}", *_steps(program, edges)]
    if kind == "clique":
        return _clique(program, model, rows, edges)
    if kind == "graph":
        links = cannot.describe() + (f" and {must.describe()}" if len(must) else "")
        # Must-links may leave too few groups for the larger counts, which the cannot-links alone would fit in.
        is_tight = model.counts[-1] <= model.components.count
        room = at_most(model.counts) if is_tight else "any allowed number of clusters"
        headline = f"{links} among {counted(len(rows), 'row')} do not fit in {room}"
        return [headline, f"the rows are {listing(rows, name, 20)}", *_steps(program, edges)]
    if headline := conflict.refutation.words:
        if isinstance(conflict.refutation, Argument):
            row = name(rows[0]) if len(rows) == 1 else None
            headline = conflict.refutation.naming(what=_counted(program, model), row=row)
        if kind == "reach" and len(rows) == 1:
            return [headline]
    else:
        others = [origin for origin in statements.tolist() if program.statements[origin].kind != "clusters"]
        clustering = (
            "clustering" if len(others) == len(statements) else f"split into {_allowed(model.counts)}"
        )
        headline = f"no {clustering} meets " + ("both " if len(others) == 2 else "")
        headline += citing(program, others)
    verb = "row is" if len(rows) == 1 else "rows are"
    return [headline, *([f"the {verb} {listing(rows, name)}"] if 0 < len(rows) < program.n else [])]


def _allowed(counts: Ints) -> str:
    return (f"{counts[0]:,} to " if len(counts) > 1 else "") + counted(int(counts[-1]), "cluster")


def _no_count(program: Program, statements: Ints, model: Model) -> list[str]:
    rules, n = [rule for rule in model.count_rules if rule.origin >= 0], program.n
    for rule in rules:
        if rule.low > n:
            clusters = counted(rule.low, "cluster")
            headline = f"there are more clusters than rows: {clusters}, {counted(n, 'row')}"
            return [headline, f"{citing(program, [rule.origin])} needs {clusters}, and none may be empty"]
        if model.candidates is not None and rule.low > model.candidates:
            return [
                f"{citing(program, [rule.origin])} needs {counted(rule.low, 'cluster')}, "
                f"and there are {model.candidates:,} to choose from"
            ]
    cited = citing(program, statements.tolist())
    if len(statements) == 1:
        return [f"no clustering meets {cited}"]
    lines = [f"no number of clusters suits {cited}"]
    for origin in statements[:_MOST_STEPS].tolist():
        counts = Model(n, count_rules=tuple(rule for rule in rules if rule.origin == origin)).counts
        if 0 < len(counts) < n and len(counts) == counts[-1] - counts[0] + 1:
            lines.append(f"{place(program, origin)} allows only {_allowed(counts)}")
    return lines


def _clique(program: Program, model: Model, rows: Ints, edges: list[Edge]) -> list[str]:
    name = program.row_name
    count, room = int(model.counts[-1]) + 1, at_most(model.counts)
    room = f"there {'is' if count == 2 else 'are'} {room if len(model.counts) > 1 else 'only ' + room}"
    if len(model[MustLinks]):
        group = np.unique(model.components.of_row[rows], return_inverse=True)[1]
        groups = listing(range(count), lambda g: "{" + listing(rows[group == g], name, 4) + "}")
        headline = f"{count:,} groups of rows must all be apart, and {room}"
        return [headline, f"the groups are {groups}", *_steps(program, edges)]
    lines = [f"{count:,} rows must all be apart, and {room}", f"the rows are {listing(rows, name)}"]
    if len(edges) <= _MOST_STEPS:
        return lines + _steps(program, edges)
    origins = distinct(model[CannotLinks].origin).tolist()
    too_far = all(_metric_of(program, origin) for origin in origins[:3]) and len(origins) <= 3
    why = "too far apart for" if too_far else "kept apart by"
    return [*lines, f"each two of them are {why} {citing(program, origins)}"]


def _bodies(program: Program, origin: int) -> list[bound.Body]:
    return [rule.body for rule in program.rules if rule.weight is None and origin in rule.origin]


def _metric_of(program: Program, origin: int) -> Metric | None:
    """What a statement measures by, if it is one rule about distance."""
    match _bodies(program, origin):
        case [bound.Separation() as body]:
            return body.metric
        case [bound.OnClusters(formula=formula)]:
            first, *more = bound.leaves(formula)
            if isinstance(first, bound.Bounded) and first.quantity == "diameter" and not more:
                return first.data
    return None


def _steps(program: Program, edges: list[Edge]) -> list[str]:
    if len(edges) > _MOST_STEPS:
        skipped = f"... {len(edges) - _MOST_STEPS + 2:,} more links ..."
        return [*_steps(program, edges[: _MOST_STEPS - 4]), skipped, *_steps(program, edges[-2:])]
    lines = []
    for a, b, same, origin in edges:
        one, other = program.row_name(a), program.row_name(b)
        if (metric := _metric_of(program, origin)) is not None:
            length = metric.from_line(float(metric.between(np.array([a]), np.array([b]))[0]))
            why = "too close to part under" if same else "too far to share a cluster under"
            lines.append(f"{one} and {other} are {length:,.6g} apart, {why} {citing(program, [origin])}")
        else:
            lines.append(
                f"{one} must be {'with' if same else 'apart from'} {other} ({place(program, origin)})"
            )
    return lines


def _counted(program: Program, model: Model) -> str | None:
    """The one set or column that the conflict's bounds speak of, if there is just one."""
    linear = Linear.join([term for term in model.terms if isinstance(term, Linear)])
    lone = np.flatnonzero(linear.lone_sum >= 0)[:4]
    sets, names, unit = linear.counted_rows(lone), set(), ""
    for index, origin in enumerate(linear.origin[lone].tolist()):
        bodies = [body for body in _bodies(program, origin) if isinstance(body, bound.OnClusters)]
        leaves = [leaf for body in bodies for leaf in bound.leaves(body.formula)]
        aggregates = [
            aggregate for leaf in leaves if isinstance(leaf, bound.Compare) for _, aggregate in leaf.terms
        ]
        unit = " (in seconds)" if any(each.dimension is DURATION for each in aggregates) else unit
        names |= {_label(aggregate, sets[index], program.n) for aggregate in aggregates}
    found = [match[1] for name in names if (match := re.fullmatch(r"(?:count|sum)\((.*)\)", name or ""))]
    return quoted(found[0]) + unit if len(found) == 1 else None


def _label(aggregate: bound.Aggregate, rows: Ints, n: int) -> str | None:
    """The aggregate's name in an iteration in which it is over these rows."""
    if aggregate.rows is None:
        return aggregate.label(0) if aggregate.cells is not None or len(rows) == n else None
    family = aggregate.rows
    if family.is_shared and aggregate.cells is not None:
        return aggregate.label(0)
    for iteration in np.flatnonzero(family.sizes == len(rows))[:_MOST_LOOP_ITERATIONS].tolist():
        members = family.sets[family.of_iteration[iteration]]
        if np.array_equal(members, rows):
            return aggregate.label(iteration)
    return None
