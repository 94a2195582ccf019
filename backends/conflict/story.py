"""Tells a narrowed conflict in words."""

import re

import numpy as np

from knowclust.backends.argument import Argument
from knowclust.backends.conflict.narrow import Edge, Figure
from knowclust.backends.conflict.words import at_most, citing, listing, place, quoted
from knowclust.backends.exact.proofs import counted
from knowclust.compiler import bound
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.program import Program
from knowclust.compiler.space import Space
from knowclust.support.arrays import Ints, components, distinct

_MOST_STEPS = 12
_MOST_LOOP_ITERATIONS = 200_000


def tell(program: Program, statements: Ints, figure: Figure) -> list[str]:
    """A headline, and the lines of the argument."""
    form, rows, name = figure.form, figure.rows, program.row_name
    if not len(form.counts):
        return _no_count(program, statements, figure)
    if figure.kind == "chain":
        if len(rows) == 1:
            return [f"{name(rows[0])} must be apart from itself", *_steps(program, figure.edges)]
        ends = f"{name(rows[0])} and {name(rows[-1])}"
        *chain, (last, first, _, origin) = figure.edges
        return [
            f"{ends} must be both together and apart",
            *_steps(program, [*chain, (first, last, False, origin)]),
        ]
    if figure.kind == "cycle":
        ring = f"{len(form.cannot):,} cannot-links make a cycle through {listing(rows, name)}"
        return [
            f"{ring}, and an odd cycle does not fit in {at_most(form.counts)}",
            *_steps(program, figure.edges),
        ]
    if figure.kind == "clique":
        return _clique(program, figure)
    if figure.kind == "graph":
        links = counted(len(form.cannot), "cannot-link")
        links += f" and {counted(len(form.must), 'must-link')}" if len(form.must) else ""
        # Must-links may leave too few groups for the larger counts, which the cannot-links alone would fit in.
        room = (
            at_most(form.counts) if form.counts[-1] <= form.blocks.count else "any allowed number of clusters"
        )
        headline = f"{links} among {counted(len(rows), 'row')} do not fit in {room}"
        return [headline, f"the rows are {listing(rows, name, 20)}", *_steps(program, figure.edges)]
    if headline := figure.refutation.words:
        if isinstance(figure.refutation, Argument):
            row = name(rows[0]) if len(rows) == 1 else None
            headline = figure.refutation.naming(what=_counted(program, figure), row=row)
        if figure.kind == "reach" and len(rows) == 1:
            return [headline]
    else:
        others = [origin for origin in statements.tolist() if program.statements[origin].kind != "clusters"]
        clustering = "clustering" if len(others) == len(statements) else f"split into {_allowed(form.counts)}"
        headline = f"no {clustering} meets " + ("both " if len(others) == 2 else "")
        headline += listing(others, lambda origin: citing(program, origin), 3)
    verb = "row is" if len(rows) == 1 else "rows are"
    return [headline, *([f"the {verb} {listing(rows, name)}"] if 0 < len(rows) < program.n else [])]


def _allowed(counts: Ints) -> str:
    return (
        counted(int(counts[0]), "cluster")
        if len(counts) == 1
        else f"{counts[0]:,} to {counts[-1]:,} clusters"
    )


def _no_count(program: Program, statements: Ints, figure: Figure) -> list[str]:
    rules, n = [rule for rule in figure.form.count_rules if rule.origin >= 0], program.n
    for rule in rules:
        if rule.low > n:
            needs = (
                f"{citing(program, rule.origin)} needs {counted(rule.low, 'cluster')}, and none may be empty"
            )
            return [
                f"there are more clusters than rows: {counted(rule.low, 'cluster')}, {counted(n, 'row')}",
                needs,
            ]
    cited = listing(statements.tolist(), lambda origin: citing(program, origin), 3)
    if len(statements) == 1:
        return [f"no clustering meets {cited}"]
    lines = [f"no number of clusters suits {cited}"]
    for origin in statements[:_MOST_STEPS].tolist():
        counts = NormalForm(n, count_rules=tuple(rule for rule in rules if rule.origin == origin)).counts
        if 0 < len(counts) < n and len(counts) == counts[-1] - counts[0] + 1:
            lines.append(f"{place(program, origin)} allows only {_allowed(counts)}")
    return lines


def _clique(program: Program, figure: Figure) -> list[str]:
    form, rows, name = figure.form, figure.rows, program.row_name
    count, room = int(form.counts[-1]) + 1, at_most(form.counts)
    room = f"there {'is' if count == 2 else 'are'} {room if len(form.counts) > 1 else 'only ' + room}"
    if len(form.must):
        _, group = components(
            len(rows), np.searchsorted(rows, form.must.a), np.searchsorted(rows, form.must.b)
        )
        groups = listing(range(count), lambda g: "{" + listing(rows[group == g], name, 4) + "}")
        headline = f"{count:,} groups of rows must all be apart, and {room}"
        return [headline, f"the groups are {groups}", *_steps(program, figure.edges)]
    lines = [f"{count:,} rows must all be apart, and {room}", f"the rows are {listing(rows, name)}"]
    if len(figure.edges) <= _MOST_STEPS:
        return lines + _steps(program, figure.edges)
    origins = distinct(form.cannot.origin).tolist()
    too_far = all(_space_of(program, origin) for origin in origins[:3]) and len(origins) <= 3
    why = "too far apart for" if too_far else "kept apart by"
    return [
        *lines,
        f"each two of them are {why} {listing(origins, lambda origin: citing(program, origin), 3)}",
    ]


def _bodies(program: Program, origin: int) -> list[bound.Body]:
    return [rule.body for rule in program.rules if rule.weight is None and origin in rule.origin]


def _space_of(program: Program, origin: int) -> Space | None:
    """Where a statement measures, if it is one rule about distance."""
    match _bodies(program, origin):
        case [bound.Separation(space=space)]:
            return space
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
        if (space := _space_of(program, origin)) is not None:
            length = space.from_line(float(np.linalg.norm(space.dense[a] - space.dense[b])))
            why = "too close to part under" if same else "too far to share a cluster under"
            lines.append(f"{one} and {other} are {length:,.6g} apart, {why} {citing(program, origin)}")
        else:
            lines.append(
                f"{one} must be {'with' if same else 'apart from'} {other} ({place(program, origin)})"
            )
    return lines


def _counted(program: Program, figure: Figure) -> str | None:
    """The one set or column that the conflict's bounds speak of, if there is just one."""
    rules = figure.form.cluster_rules
    limits = rules.formulas.roots >= 0
    limits[limits] = rules.atoms.terms.sizes[rules.formulas.roots[limits]] == 1
    sets, names = rules.counted(rules.formulas.roots[limits][:4]), set()
    for index, origin in enumerate(rules.formulas.origin[limits][: len(sets)].tolist()):
        bodies = [body for body in _bodies(program, origin) if isinstance(body, bound.OnClusters)]
        leaves = [leaf for body in bodies for leaf in bound.leaves(body.formula)]
        measures = [
            measure for leaf in leaves if isinstance(leaf, bound.Compare) for _, measure in leaf.terms
        ]
        names |= {_label(measure, sets[index], program.n) for measure in measures}
    found = [match[1] for name in names if (match := re.fullmatch(r"(?:count|sum)\((.*)\)", name or ""))]
    return quoted(found[0]) if len(found) == 1 else None


def _label(measure: bound.Aggregate, rows: Ints, n: int) -> str | None:
    """The measure's name in an iteration in which it is over these rows."""
    if measure.rows is None:
        return measure.label(0) if measure.cells is not None or len(rows) == n else None
    family = measure.rows
    if family.is_shared and measure.cells is not None:
        return measure.label(0)
    for iteration in np.flatnonzero(family.sizes == len(rows))[:_MOST_LOOP_ITERATIONS].tolist():
        members = family.sets[family.of_iteration[iteration]]
        if np.array_equal(members, rows):
            return measure.label(iteration)
    return None
