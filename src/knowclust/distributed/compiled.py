"""Compiling a program over a Dask frame: reading and binding it again until the global totals reach a fixed point."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
from dask.delayed import Delayed

from knowclust.compiler import bound
from knowclust.compiler.bind import links
from knowclust.compiler.bind.atoms import as_column
from knowclust.compiler.bind.parameters import Listed, parameters
from knowclust.compiler.bound.objective import StatedObjective
from knowclust.compiler.features.pipeline import Features
from knowclust.compiler.lower import lower
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.program import Inputs, Program, top_scope
from knowclust.compiler.settings.clusters import read_cluster_source
from knowclust.compiler.settings.dataset import (
    Dataset,
    columns_in_settings,
    prepare,
    with_declared_ids,
)
from knowclust.compiler.settings.features import column_words, named_features
from knowclust.compiler.settings.outline import MISSING_POLICIES, Outline, file_of, path_of
from knowclust.compiler.settings.penalty import default_penalty
from knowclust.compiler.tables.cells import fold
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.table import Table
from knowclust.distributed import binding
from knowclust.distributed.accepted import MOST_CLUSTERS, check_rules, check_settings, refusal, span_of
from knowclust.distributed.binding import MOST_ROUNDS, GlobalAggregates, PartitionExtent, SetTotals, Setup
from knowclust.distributed.cluster import Runner, merged
from knowclust.distributed.features import settled_features
from knowclust.distributed.partitions import POSITION, Partition, Reading, on_rows, together
from knowclust.distributed.quantities import Quantities
from knowclust.distributed.scan import Wanted, partitioned, scan
from knowclust.distributed.sources import source_of
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Ints, no_ints

_MOST_WIDE_SETS = 1000  # Sets that reach beyond the replicated rows.
_FEW_ROWS = 64  # So few are all replicated, since a summary lists them by name.
_LINK_ARRAYS = ("must_link", "cannot_link")


@dataclass(frozen=True, eq=False)
class Compiled:
    runner: Runner  # That it was compiled on.
    program: Program  # Over the replicated rows, with the totals of all the data.
    quantities: Quantities
    setup: Setup  # For the workers, which need no links.
    partitions: list[Partition]
    n: int  # Rows that are clustered.
    own: list[SetTotals]  # Each sum over the rows that are not replicated,
    whole: list[SetTotals]  # and over all.
    links: Model  # Only the hard rules on pairs and on k, over the replicated rows and enough spare rows.

    @property
    def length(self) -> int:
        return self.partitions[-1].first + self.partitions[-1].length

    @property
    def links_have_every_k(self) -> bool:
        """Whether no k is allowed that is too great for the rows of `links`. Otherwise its proofs do not hold."""
        count = self.program.clusters
        return self.links.n == self.n or (count is not None and count.high <= self.links.n)

    def on_partitions(self, function: Any, *arguments: Any, each: list[Any] | None = None) -> list[Delayed]:
        """As `on_rows`, with the setup as the first argument."""
        return on_rows(function, self.partitions, self.setup.reading, self.setup, *arguments, each=each)


def compile_on(runner: Runner, inputs: Inputs) -> Compiled:
    outline = Outline.of(inputs.statements)
    check_settings(inputs, outline)
    values = parameters(inputs.params, outline.lets).values()
    words = set(map(fold, _words([*inputs.statements, *values])))
    source = source_of(inputs.data, columns_in_settings(outline, top_scope(inputs, Table(0))))
    partitions, reading = partitioned(runner, source, _reading(inputs, source.names, outline, words))
    reading = replace(reading, features=settled_features(runner, partitions, reading, inputs))
    length = sum(partition.length for partition in partitions)
    arrays = {name: _pairs(inputs, name, length) for name in _LINK_ARRAYS}
    positions = np.unique(np.concatenate([no_ints(), *(pairs.ravel() for pairs in arrays.values())]))
    scale = outline.choice("scale", ("standard", "minmax"), "")
    words |= {fold(name) for name in _names_in_pairs_files(outline)}
    listed = np.arange(length) if length <= _FEW_ROWS else positions
    wanted = Wanted(frozenset(words), listed, reading.missing == "mean" or bool(scale))
    found = scan(runner, partitions, reading, wanted)
    if not found.kept:
        raise Error("every row has an empty feature cell", reading.span)
    if len(dropped := np.setdiff1d(positions, found.replicated[POSITION].to_numpy())):
        raise Error(
            f"the row at position {dropped[0]} has an empty feature cell, but a named row cannot be dropped"
        )
    partitions = [replace(p, checksum=each) for p, each in zip(partitions, found.checksums, strict=True)]
    table = reading.table(found.replicated, len(found.replicated))
    features = prepare(table, outline, lambda table: top_scope(inputs, table), reading.features).features
    assert features is not None
    if found.moments is not None:
        reading = replace(reading, features=found.moments.applied(features, scale, found.kept))
    rules = [s for s in inputs.statements if not (isinstance(s, t.Setting) and s.name == "pairs")]
    tables = _centres(inputs, outline)
    setup = Setup(Inputs(rules, params=inputs.params, tables=tables), reading, found.replicated)
    fixed_point = _FixedPoint(
        runner, replace(inputs, data=None, tables=tables), arrays, partitions, words, found.kept
    )
    return fixed_point.settled(setup)


@dataclass(eq=False)
class _FixedPoint:
    runner: Runner
    inputs: Inputs
    arrays: dict[str, Ints]
    partitions: list[Partition]
    sought: set[str]  # Words that no row but a replicated one has as its id.
    n: int

    def settled(self, setup: Setup) -> Compiled:
        """A total may hang on another, and a loop may reach rows that name others. Each round settles one more step."""
        for _ in range(MOST_ROUNDS):
            table = setup.table()
            share, program, error = PartitionExtent(setup.totals, table.n, 0), None, None
            try:
                program = replace(setup, inputs=self._with_links(table.places)).bind(table, share)
            except Error as raised:
                error = raised
            if error and (unsought := set(map(fold, table.missed)) - self.sought):
                self.sought |= unsought
                wanted = Wanted(frozenset(unsought), no_ints())
                more = scan(self.runner, self.partitions, setup.reading, wanted)
                setup = replace(setup, replicated=together([setup.replicated, more.replicated]))
                continue
            if program is not None:
                check_rules(program, are_totals_known=len(setup.totals) == len(share.shares))
            elif error and not share.is_provisional:
                raise error
            tasks = on_rows(binding.aggregates_of, self.partitions, setup.reading, setup, self.n)
            aggregates: GlobalAggregates = self.runner.result(merged(GlobalAggregates.merge, tasks))
            totals = binding.added([share.shares, aggregates.totals])
            if len(aggregates.wanted):
                setup = replace(setup, replicated=together([setup.replicated, aggregates.wanted]), totals=())
            elif len(totals) != len(setup.totals) or not all(map(np.array_equal, totals, setup.totals)):
                setup = replace(setup, totals=totals)
            elif error := error or aggregates.error:
                raise error
            else:
                assert program is not None
                return self._finished(program, setup, aggregates)
        raise error or refusal(aggregates.asker[1], "its totals and loops hang on one another too deeply")

    def _with_links(self, places: Ints) -> Inputs:
        given = {
            name: np.searchsorted(places, pairs)
            for name, pairs in self.arrays.items()
            if getattr(self.inputs, name) is not None
        }
        return replace(self.inputs, **given)  # type: ignore[arg-type]

    def _finished(self, program: Program, setup: Setup, aggregates: GlobalAggregates) -> Compiled:
        quantities, objective, own = Quantities(program), program.objective, aggregates.amounts
        whole = [
            SetTotals.of(row_sum, 0, program.n) + more
            for row_sum, more in zip(quantities.row_sums, own, strict=True)
        ]
        for measure in quantities.aggregates:
            if measure.cells is not None:
                # Where `cached_property` keeps them: they are about the whole column.
                column = whole[quantities.place(measure.rows, measure.cells)]
                typical = column.magnitude / max(column.filled, 1) or 1.0
                totals = column.magnitude - column.negative, column.negative
                vars(measure).update(typical=typical, least=min(column.least, typical), signed_totals=totals)
        wide = np.cumsum([np.count_nonzero(amounts.rows) for amounts in own])
        if wide[-1] > _MOST_WIDE_SETS:
            origin = quantities.origins[int((wide > _MOST_WIDE_SETS).argmax())]
            raise refusal(
                span_of(program, origin), f"the rules count more than {_MOST_WIDE_SETS:,} large sets"
            )
        is_soft = any(rule.weight is not None for rule in program.rules)
        if is_soft and "penalty" not in Outline.of(self.inputs.statements).settings:
            assert aggregates.sample is not None
            sample = np.r_[binding.penalty_sample(program, 0, 0, self.n), aggregates.sample]
            penalty = default_penalty(objective.goals[-1].scale, Metric(sample[:, :-1]), sample[:, -1])
            objective = replace(objective, penalty=penalty)
        warnings = tuple(warning for warning in program.warnings if warning.message in aggregates.warnings)
        program = replace(program, objective=objective, warnings=warnings)
        model = lower(
            min(self.n, program.n + MOST_CLUSTERS), link_rules(program), program.clusters, StatedObjective()
        )
        return Compiled(self.runner, program, quantities, setup, self.partitions, self.n, own, whole, model)


def _centres(inputs: Inputs, outline: Outline) -> dict[str, Table] | None:
    """The file of `clusters at`, read once for all the workers."""
    if (line := outline.settings.get("clusters")) is None or (name := file_of(line)) is None:
        return None
    source = read_cluster_source(line, top_scope(inputs, Table(0)), inputs.file(line))
    return None if source is None else {name.text: source.table}


def link_rules(program: Program) -> tuple[bound.Rule, ...]:
    """The hard rules on pairs and on k."""
    return tuple(r for r in program.rules if isinstance(r.body, bound.OnPairs) and r.weight is None)


def _words(nodes: list[Any]) -> Iterator[str]:
    while nodes:
        node = nodes.pop()
        if isinstance(node, t.Word | t.Number | t.Quoted | t.Backticked):
            yield node.text
        elif isinstance(node, Listed):
            yield from node.texts
        elif isinstance(node, tuple):
            nodes += node
        elif is_dataclass(node):
            nodes += [getattr(node, part.name) for part in fields(node) if part.name != "span"]


def _names_in_pairs_files(outline: Outline) -> Iterator[str]:
    for statement in outline.rules:
        if isinstance(statement, t.Setting) and statement.name == "pairs":
            if path_of(statement).suffix.lower() == ".col":
                raise refusal(statement.span, "a graph names every row", "list the links in a table")
            with suppress(Error):  # Binding reports it, with its place.
                pairs = as_table(path_of(statement), ("a", "b", "kind"))
                yield from pairs.column("a").texts() + pairs.column("b").texts()


def _pairs(inputs: Inputs, name: str, length: int) -> Ints:
    """Positions given from Python, checked as usual."""
    context, given = top_scope(Inputs(()), Table(length)).context, getattr(inputs, name)
    rules = [] if given is None else links.of_array(given, name, context, 0)
    link: Any = rules and rules[0].body.formula  # type: ignore[union-attr]
    return np.column_stack([link.a, link.b]) if rules else no_ints().reshape(0, 2)


def _reading(inputs: Inputs, names: tuple[str, ...], outline: Outline, words: set[str]) -> Reading:
    """From the names of the columns alone. So its features are right only in which columns they read."""
    settings, empty = outline.settings, as_table({name: no_ints() for name in names})
    data = settings.get("data")
    empty = with_declared_ids(empty, data)
    scope, line = top_scope(inputs, empty), settings.get("features")
    values = line.values if line is not None and line.name == "features" else ()
    listed = tuple(as_column(word, scope).name for value in values for word in column_words(value, scope))
    if (features := Features("columns", listed) if listed else named_features(outline, scope)) is None:
        raise Error(
            "rows are distributed by their features, but the program names none",
            help=Dataset(empty).features_hint(),
        )
    if data is None or data.option("id") is None:
        words = words | {"id"}  # A rule may mistake its cells for positions.
    used = tuple(name for name in names if (name and fold(name) in words) or name in features.columns)
    for name in used:
        if names.count(name) > 1:
            raise Error(f"the table has two columns called `{name}`", help="rename one")
    missing = outline.choice("missing", MISSING_POLICIES, "error")
    id_name, span = getattr(empty.id_column, "name", None), settings["features"].span
    return Reading(names, used, id_name, features, span, missing, scope.context.empty_cells)
