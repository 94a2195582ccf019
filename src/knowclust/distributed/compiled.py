"""Compiling a program over a Dask frame: reading and binding in rounds, until what is global has settled."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from knowclust.compiler import bound, links
from knowclust.compiler.bind.scope import Context
from knowclust.compiler.lower import lower
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.penalty import default_penalty
from knowclust.compiler.program import Inputs, Program, top_scope
from knowclust.compiler.settings.dataset import Dataset, named_features, prepare, with_declared_ids
from knowclust.compiler.settings.outline import Outline, parameters, path_of
from knowclust.compiler.space import Objective, Space
from knowclust.compiler.tables.columns import fold
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.table import Table
from knowclust.distributed import binding
from knowclust.distributed.binding import Aggregates, PartitionExtent, SetTotals, Setup, refusal, span_of
from knowclust.distributed.cluster import Runner, merged, shared, task
from knowclust.distributed.measured import Measured, leaves_of
from knowclust.distributed.parts import POSITION, Partition, Reading, together
from knowclust.distributed.survey import Wanted, survey
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Ints, no_ints, offsets

MOST_CLUSTERS = 5000
MOST_WIDTH_COLUMNS = 3  # A block stands in by the corners of its box, and a cluster by its convex hull.
_MOST_WIDE_SETS = 1000  # Sets that reach beyond the anchors.
_QUARTER_OF_THE_GLOBE = 10_000  # Kilometres. A wider cluster's farthest rows need not be on its outline.
_MOST_ROUNDS = 12
_FEW_ROWS = 64  # So few are all anchors, since a summary lists them by name.
_LINK_ARRAYS = ("must_link", "cannot_link")


@dataclass(frozen=True, eq=False)
class Compiled:
    runner: Runner  # That it was compiled on.
    program: Program  # Over the anchors, with the totals of all the data.
    measured: Measured
    setup: Setup  # For the workers, which need no links.
    partitions: list[Partition]
    n: int  # Rows that are clustered.
    own: list[SetTotals]  # Each tally over the rows that are not anchors,
    whole: list[SetTotals]  # and over all.
    links: NormalForm  # Only the hard rules on pairs and on k, over the anchors and enough spare rows.

    @property
    def length(self) -> int:
        return self.partitions[-1].first + self.partitions[-1].length

    @property
    def links_have_every_k(self) -> bool:
        """Whether no k is allowed that is too great for the rows of `links`. Otherwise its proofs do not hold."""
        count = self.program.clusters
        return self.links.n == self.n or (count is not None and count.high <= self.links.n)

    def on_partitions(
        self, function: Any, *arguments: Any, each: list[Delayed] | None = None
    ) -> list[Delayed]:
        """Tasks that are given a partition, the setup, their entry of `each` if there is one, and the arguments."""
        setup = shared(self.setup)
        return [
            task(
                function, p.frame, p.first, p.stamp, setup, *([] if each is None else [each[at]]), *arguments
            )
            for at, p in enumerate(self.partitions)
        ]


def _partitions(runner: Runner, frame: Any, reading: Reading) -> list[Partition]:
    """Those that have rows."""
    # Left to itself, Dask joins partitions when few of their columns are read, and memory here goes by the row.
    with dask.config.set({"optimization.tune.active": False}):
        parts = frame[[frame.columns[reading.names.index(name)] for name in reading.used]].to_delayed()
    lengths = runner.result(task(list, [task(len, part) for part in parts]))
    if not sum(lengths):
        raise Error("the table has no rows")
    firsts = offsets(np.array(lengths))[:-1].tolist()
    return [Partition(*each) for each in zip(parts, firsts, lengths, strict=True) if each[2]]


def compile_on(runner: Runner, inputs: Inputs) -> Compiled:
    outline = Outline.of(inputs.statements)
    _refuse_settings(inputs, outline)
    words = {
        fold(word) for word in _words([*inputs.statements, *parameters(inputs.params, outline.lets).values()])
    }
    reading = _reading(inputs, outline, words)
    partitions = _partitions(runner, inputs.data, reading)
    length = sum(partition.length for partition in partitions)
    arrays = {name: _pairs(inputs, name, length) for name in _LINK_ARRAYS}
    positions = np.unique(np.concatenate([no_ints(), *(pairs.ravel() for pairs in arrays.values())]))
    scale = outline.choice("scale", ("standard", "minmax"), "")
    words |= {fold(name) for name in _names_in_pairs_files(outline)}
    listed = np.arange(length) if length <= _FEW_ROWS else positions
    found = survey(
        runner,
        partitions,
        reading,
        Wanted(frozenset(words), listed, reading.missing == "mean" or bool(scale)),
    )
    if not found.kept:
        raise Error("every row has an empty feature cell", reading.span)
    if len(dropped := np.setdiff1d(positions, found.anchors[POSITION].to_numpy())):
        raise Error(
            f"the row at position {dropped[0]} has an empty feature cell, but a named row cannot be dropped"
        )
    partitions = [replace(p, stamp=stamp) for p, stamp in zip(partitions, found.stamps, strict=True)]
    table = reading.table(found.anchors, len(found.anchors))
    features = prepare(table, outline, lambda table: top_scope(inputs, table)).features
    assert features is not None
    if found.moments is not None:
        reading = replace(reading, features=found.moments.applied(features, scale, found.kept))
    rules = [s for s in inputs.statements if not (isinstance(s, t.Setting) and s.name == "pairs")]
    setup = Setup(Inputs(rules, params=inputs.params), reading, found.anchors)
    return _Settling(runner, replace(inputs, data=None), arrays, partitions, words, found.kept).settled(setup)


@dataclass(eq=False)
class _Settling:
    runner: Runner
    inputs: Inputs
    arrays: dict[str, Ints]
    partitions: list[Partition]
    sought: set[str]  # Words that no row but an anchor has as its id.
    n: int

    def settled(self, setup: Setup) -> Compiled:
        """A total may hang on another, and a loop may reach rows that name others. Each round settles one more step."""
        for _ in range(_MOST_ROUNDS):
            table = setup.table()
            share, program, mistake = PartitionExtent(setup.totals, table.n, 0), None, None
            try:
                program = replace(setup, inputs=self._with_links(table.places)).bind(table, share)
            except Error as error:
                mistake = error
            if mistake and (unsought := set(map(fold, table.missed)) - self.sought):
                self.sought |= unsought
                more = survey(
                    self.runner, self.partitions, setup.reading, Wanted(frozenset(unsought), no_ints())
                )
                setup = replace(setup, anchors=together([setup.anchors, more.anchors]))
                continue
            if program is not None:
                _refuse_rules(program, are_totals_known=len(setup.totals) == len(share.shares))
            elif mistake and not share.is_provisional:
                raise mistake
            here = shared(setup)
            tasks = [
                task(binding.aggregates_of, p.frame, p.first, p.stamp, here, self.n) for p in self.partitions
            ]
            aggregates: Aggregates = self.runner.result(merged(Aggregates.merge, tasks))
            totals = binding.added([share.shares, aggregates.totals])
            if len(aggregates.wanted):
                setup = replace(setup, anchors=together([setup.anchors, aggregates.wanted]), totals=())
            elif len(totals) != len(setup.totals) or not all(map(np.array_equal, totals, setup.totals)):
                setup = replace(setup, totals=totals)
            elif mistake := mistake or aggregates.mistake:
                raise mistake
            else:
                assert program is not None
                return self._finished(program, setup, aggregates)
        raise mistake or refusal(aggregates.asker[1], "its totals and loops hang on one another too deeply")

    def _with_links(self, places: Ints) -> Inputs:
        given = {
            name: np.searchsorted(places, pairs)
            for name, pairs in self.arrays.items()
            if getattr(self.inputs, name) is not None
        }
        return replace(self.inputs, **given)  # type: ignore[arg-type]

    def _finished(self, program: Program, setup: Setup, aggregates: Aggregates) -> Compiled:
        measured, objective, own = Measured(program), program.objective, aggregates.amounts
        whole = [
            SetTotals.of(tally, 0, program.n) + more
            for tally, more in zip(measured.tallies, own, strict=True)
        ]
        for measure in measured.measures:
            if measure.cells is not None:
                # Where `cached_property` keeps them: they are about the whole column.
                column = whole[measured.place(measure.rows, measure.cells)]
                typical = column.magnitude / max(column.filled, 1) or 1.0
                vars(measure).update(typical=typical, least=min(column.least, typical))
        wide = np.cumsum([np.count_nonzero(amounts.rows) for amounts in own])
        if wide[-1] > _MOST_WIDE_SETS:
            origin = measured.origins[int((wide > _MOST_WIDE_SETS).argmax())]
            raise refusal(
                span_of(program, origin), f"the rules count more than {_MOST_WIDE_SETS:,} large sets"
            )
        is_soft = any(rule.weight is not None for rule in program.rules)
        if is_soft and "penalty" not in Outline.of(self.inputs.statements).settings:
            assert aggregates.sample is not None
            sample = np.r_[binding.penalty_sample(program, 0, 0, self.n), aggregates.sample]
            objective = replace(
                objective, penalty=default_penalty("sse", Space(sample[:, :-1]), sample[:, -1])
            )
        warnings = tuple(warning for warning in program.warnings if warning.message in aggregates.warnings)
        program = replace(program, objective=objective, warnings=warnings)
        form = NormalForm.of(
            lower(min(self.n, program.n + MOST_CLUSTERS), link_rules(program), program.clusters, Objective())
        )
        return Compiled(self.runner, program, measured, setup, self.partitions, self.n, own, whole, form)


def link_rules(program: Program) -> tuple[bound.Rule, ...]:
    """The hard rules on pairs and on k."""
    return tuple(r for r in program.rules if isinstance(r.body, bound.OnPairs) and r.weight is None)


def _words(nodes: list[Any]) -> Iterator[str]:
    while nodes:
        node = nodes.pop()
        if isinstance(node, t.Word | t.Number | t.Quoted | t.Backticked):
            yield node.text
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
    table, given = Table(length), getattr(inputs, name)
    rules = [] if given is None else links.of_array(given, name, Context(table, Dataset(table).space_for), 0)
    link: Any = rules and rules[0].body.formula  # type: ignore[union-attr]
    return np.column_stack([link.a, link.b]) if rules else no_ints().reshape(0, 2)


def _reading(inputs: Inputs, outline: Outline, words: set[str]) -> Reading:
    """From the names of the columns alone."""
    settings, empty = outline.settings, as_table({name: no_ints() for name in inputs.data.columns})
    names, data = tuple(empty.names), settings.get("data")
    if len(set(names)) < len(inputs.data.columns):
        raise Error("the table has two columns of one name", help="rename one")
    empty = with_declared_ids(empty, data)
    if (features := named_features(outline, scope := top_scope(inputs, empty))) is None:
        raise Error(
            "rows are distributed by their features, but the program names none",
            help=Dataset(empty).features_hint(),
        )
    if data is None or data.option("id") is None:
        words = words | {"id"}  # A rule may mistake its cells for positions.
    used = tuple(name for name in names if fold(name) in words or name in features.columns)
    missing = outline.choice("missing", ("error", "drop", "mean"), "error")
    return Reading(
        names,
        used,
        getattr(empty.id_column, "name", None),
        features,
        settings["features"].span,
        missing,
        scope.context.empty_cells,
    )


def _refuse_settings(inputs: Inputs, outline: Outline) -> None:
    settings = outline.settings
    if inputs.weights is not None:
        raise Error(
            "`sample_weight` cannot be distributed",
            help="put the weights in a column, and write `weight COLUMN`",
        )
    if "outliers" in settings:
        raise refusal(settings["outliers"].span, "it needs each row's nearest neighbours")
    if "reduce" in settings:
        raise refusal(
            settings["reduce"].span, "it is learned from all the rows at once", "reduce the frame first"
        )
    if "data" in settings and settings["data"].name == "points":
        raise refusal(settings["data"].span, "it lists every row", "take the ids from a column")
    if "features" in settings and any(
        isinstance(value, t.Call) and value.name.text.lower() == "text"
        for value in settings["features"].values
    ):
        raise refusal(settings["features"].span, "its vocabulary is learned from all the rows at once")
    if "minimize" in settings and settings["minimize"].values[0].span.text.strip("\"'").lower() != "sse":
        raise refusal(settings["minimize"].span, "blocks of rows keep only the sum of squares exact")


def _refuse_rules(program: Program, are_totals_known: bool) -> None:
    for rule in program.rules:
        if isinstance(rule.body, bound.Separation | bound.Nearest):
            raise refusal(span_of(program, int(rule.origin[0])), "it needs each row's nearest neighbours")
    for rule, leaf in leaves_of(program):
        if isinstance(leaf, bound.Bounded):
            space, span = leaf.data, span_of(program, int(rule.origin[0]))
            if leaf.quantity != "diameter":
                raise refusal(span, f"`{leaf.label}` cannot be put together from partitions")
            if space.metric == "cosine" or space.points.shape[1] > MOST_WIDTH_COLUMNS:
                raise refusal(
                    span, f"a diameter must be over `geo` or at most {MOST_WIDTH_COLUMNS} plain columns"
                )
            counts = np.arange(1, MOST_CLUSTERS + 1)[:, None]
            if (
                space.metric == "geo"
                and are_totals_known
                and leaf.bound.at(counts).max() >= _QUARTER_OF_THE_GLOBE
            ):
                raise refusal(span, f"a diameter over `geo` must be below {_QUARTER_OF_THE_GLOBE:,} km")
