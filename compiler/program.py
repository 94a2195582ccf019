"""A program bound to its table: the statements, their bound rules, and the objective."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from knowclust.compiler import supervision
from knowclust.compiler.bind import links
from knowclust.compiler.bind.batches import bind_batches
from knowclust.compiler.bind.parameters import parameters, with_columns
from knowclust.compiler.bind.scope import MAX_PROGRAM_STEPS, Context, Deferred, Extent, Scope
from knowclust.compiler.bind.statements import bind
from knowclust.compiler.bind.values import as_constant, as_measure
from knowclust.compiler.bound import Rule, Statement
from knowclust.compiler.bound.objective import Previous, StatedObjective
from knowclust.compiler.bound.source import ClusterSource
from knowclust.compiler.lower import lower
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.settings.adjacency import adjacency_of, check_lines
from knowclust.compiler.settings.clusters import cluster_count, optional_rows, own_rows, read_cluster_source
from knowclust.compiler.settings.dataset import (
    Dataset,
    empty_cells,
    open_table,
    prepare,
    row_weights,
    without_outliers,
)
from knowclust.compiler.settings.goals import criteria_in, stated_goals
from knowclust.compiler.settings.outline import Outline, file_of, path_of
from knowclust.compiler.settings.penalty import default_penalty
from knowclust.compiler.settings.previous import pinned, read_previous, refuse_rival_names
from knowclust.compiler.settings.scores import mention_scored_rows, read_scores
from knowclust.compiler.settings.sites import between_rows, with_sites, within_reach
from knowclust.compiler.tables.table import Table
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Diagnostic, Error
from knowclust.grammar.parser import MAX_MISTAKES, parse
from knowclust.grammar.quoting import as_word
from knowclust.grammar.source import Source
from knowclust.support.arrays import Bools

if TYPE_CHECKING:
    from knowclust.compiler.learning.learner import Learned


class WrittenNumber(NamedTuple):
    """A number in a statement: where it stands in the statement's text, and its value."""

    start: int
    end: int
    value: float


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a program is built from."""

    statements: Sequence[t.Statement]
    data: Any = None
    must_link: Any = None
    cannot_link: Any = None
    params: Mapping[str, Any] = field(default_factory=dict)
    weights: Any = None
    extent: Extent = field(default_factory=Extent)
    threads: int | None = None  # For outliers and learning. None is one for each core.
    id_is_feature: bool = False  # Whether `features all` may take an undeclared column headed `id`.
    tables: Mapping[str, Any] | None = None  # In place of files, by the names that the program gives those.

    def __post_init__(self) -> None:
        for name in ("must_link", "cannot_link"):
            object.__setattr__(self, name, _lasting(getattr(self, name)))
        if isinstance(self.params, Mapping):
            object.__setattr__(self, "params", {name: _lasting(value) for name, value in self.params.items()})

    def file(self, setting: t.Setting | None) -> Any:
        """The table that stands in for the file which a setting names, or else its path. None if it names none."""
        if setting is None or (name := file_of(setting)) is None:
            return None
        return (self.tables or {}).get(name.text, path_of(setting))


def _lasting(value: Any) -> Any:
    """Inputs are bound more than once, by when an iterator is spent and the caller may have changed a list."""
    if isinstance(value, np.ndarray | set) or hasattr(value, "iloc"):
        return value.copy()
    return list(value) if isinstance(value, Iterator | list) else value


@dataclass(frozen=True, eq=False)
class Program:
    inputs: Inputs  # Its `data` is the table as read, so that building again reads no file.
    dataset: Dataset
    statements: tuple[Statement, ...]
    rules: tuple[Rule, ...]
    clusters: CountRule | None  # The `clusters` line.
    objective: StatedObjective
    warnings: tuple[Diagnostic, ...]
    named_columns: frozenset[str] = frozenset()  # Those that the rules and the `weight` line read.
    row_mentions: int = 0  # How many times rules and links name a row, by its id or position.
    source: ClusterSource | None = None
    optional: Bools | None = None  # The rows that may be left out.
    learned: Learned | None = None  # Under `metric learned`: the space that the objective is measured in.

    def __reduce__(self) -> tuple[Any, ...]:
        """Rules that use k hold closures, which only cloudpickle takes. Lowering is done again, but no file is read."""
        import cloudpickle

        return _unpickled, (
            type(self),
            cloudpickle.dumps([getattr(self, part.name) for part in fields(self)]),
        )

    @property
    def table(self) -> Table:
        """The rows that are clustered, without any that were dropped."""
        return self.dataset.table

    @property
    def n(self) -> int:
        return self.table.n

    @property
    def selects(self) -> bool:
        """Whether it has a source or optional rows."""
        return self.source is not None or self.optional is not None

    @property
    def plain_points(self) -> Any:
        """The features as the objective would measure them if nothing were learned."""
        assert self.dataset.objective_metric is not None
        return self.dataset.objective_metric.points

    @cached_property
    def model(self) -> Model:
        candidates = None if self.source is None else len(self.source)
        return lower(self.n, self.rules, self.clusters, self.objective, candidates, self.optional)

    @property
    def files(self) -> list[Path]:
        """The programs and tables that this one was read from."""
        statements = self.inputs.statements
        tables = [path_of(s) for s in statements if isinstance(s, t.Setting) and file_of(s)]
        return [*map(Path, dict.fromkeys(statement.span.source.name for statement in statements)), *tables]

    def row_name(self, row: int) -> str:
        return self.table.row_name(row)

    def written(self, rule: Rule, origin: int) -> tuple[str, int, str]:
        """The file, line and text of a rule: its statement, or the one inside that statement's loops."""
        statement, span = self.statements[origin], rule.span
        if span is None or len(rule.origin) > 1 or not isinstance(statement.syntax, t.For):
            return statement.file, statement.line, statement.text
        return statement.file, span.line, span.text

    def refuse_ambiguous_names(self) -> None:
        """For callers that write rows' names into a file which the program will read."""
        context = top_scope(self.inputs, self.table).context
        context.refuse_ids_as_positions(self.table.row_names() if context.misleading_ids else ())

    def numbers(self, origin: int) -> list[WrittenNumber]:
        """What a rule statement reads as numbers."""
        syntax = self.statements[origin].syntax
        if syntax is None or isinstance(syntax, t.Setting):
            return []
        top = _Builder(replace(self.inputs, extent=Extent())).top_scope(self.table, self.dataset)
        top.context.previous = self.objective.previous
        top.context.source, top.context.optional = self.source, self.optional
        bind(syntax, top.inner({}), np.array([origin]))
        start, found = syntax.span.start, top.context.numbers
        return sorted(
            WrittenNumber(s.start - start, s.end - start, found[s]) for s in found if s in syntax.span
        )

    def rewritten(self, origin: int, text: str) -> Program:
        """The program with another text for one statement, over the same rows."""
        old = self.statements[origin]
        (new,) = parse(Source(old.file, "\n" * (old.line - 1) + text))
        statements = [new if statement is old.syntax else statement for statement in self.inputs.statements]
        return build(replace(self.inputs, statements=statements), self.dataset, self.learned)


def _unpickled(kind: type[Program], parts: bytes) -> Program:
    return kind(*pickle.loads(parts))


def build(inputs: Inputs, dataset: Dataset | None = None, learned: Learned | None = None) -> Program:
    """Bind a program. `dataset` spares preparing the rows again, where their settings are unchanged, and `learned` learning."""
    try:
        return _Builder(inputs).program(dataset, learned)
    except RecursionError:
        raise Error(
            "the program's names and rules are nested too deeply, or defined in terms of themselves"
        ) from None


def top_scope(inputs: Inputs, table: Table) -> Scope:
    """The program's top-level names over a table, in which its settings are read."""
    return _Builder(inputs).top_scope(table)


class _Builder:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.outline = inputs, Outline.of(inputs.statements)
        self.overrides = parameters(inputs.params, self.outline.lets)

    def top_scope(self, table: Table, dataset: Dataset | None = None, dry_run: bool = False) -> Scope:
        dataset = dataset or Dataset(table)
        context = Context(
            table,
            dataset.metric_for,
            as_measure,
            self.inputs.file,
            mentioned={} if dry_run else None,
            extent=self.inputs.extent,
            data_line=self.outline.settings.get("data"),
            key_cache=dataset.keys,
            id_is_feature=self.inputs.id_is_feature,
            features_in_days=dataset.features is not None and dataset.features.has_times,
        )
        scope = Scope(context)
        context.adjacency = partial(adjacency_of, self.outline.adjacent_lines, dataset, scope)
        context.features = partial(between_rows, self.outline, dataset, scope)
        context.with_sites = partial(with_sites, outline=self.outline, dataset=dataset, scope=scope)
        for name, value in (self.outline.lets | self.overrides).items():
            # A string from Python is text, an id or a column, whatever names the program has.
            home = Scope(context, outer=scope) if isinstance(self.inputs.params.get(name), str) else scope
            scope.names[name] = Deferred(value, home, is_top_level=True, is_overridden=name in self.overrides)
        context.rules = {rule.name.text: (rule, scope) for rule in self.outline.definitions}
        if table.load is not None:
            context.empty_cells = empty_cells(self.outline, scope)
        return scope

    def program(self, dataset: Dataset | None, learned: Learned | None) -> Program:
        inputs, outline = self.inputs, self.outline
        if dataset is None:
            file = inputs.file(outline.settings.get("data")) if inputs.data is None else inputs.data
            table = open_table(outline, inputs.data if isinstance(file, Path) else file, self.top_scope)
            table = table and with_columns(table, self.overrides)
            dataset = prepare(table or self.mentioned_rows(), outline, self.top_scope)
            if table is not None and table.load is not None:
                inputs = replace(inputs, data=table)
            if outliers := outline.settings.get("outliers"):
                scope = self.top_scope(dataset.table, dataset)
                self.bind_all(scope)
                dataset = without_outliers(dataset, outliers, scope, inputs.threads)
        scope = self.top_scope(dataset.table, dataset)
        statements, rules, clusters = self.bind_all(scope)
        previous = scope.context.previous
        if previous and previous.names and any(rule.cluster_numbers is not None for rule in rules):
            scope = self.top_scope(dataset.table, dataset)
            statements, rules, clusters = self.bind_all(scope, pinned(previous, outline.settings["previous"]))
        learned = learned or self.learned(dataset, scope, rules, clusters)
        objective = self.objective(dataset, scope, rules, clusters, learned)
        if "metric" not in outline.settings and inputs.extent.is_whole:
            scope.context.warnings += supervision.suggestions(dataset, rules, objective.goals)
        warnings = tuple(dict.fromkeys(scope.context.warnings))
        mentions = frozenset(scope.context.named_columns), sum(map(len, scope.context.named_rows))
        source, optional = scope.context.source, scope.context.optional
        if source is not None and (name := file_of(outline.settings["clusters"])):
            inputs = replace(inputs, tables={**(inputs.tables or {}), name.text: source.table})  # Read once.
        parts = tuple(statements), tuple(rules), clusters, objective, warnings, *mentions
        return Program(inputs, dataset, *parts, source, optional, learned)

    def mentioned_rows(self) -> Table:
        scope = self.top_scope(Table(0, point_names=[]), dry_run=True)
        if line := self.outline.settings.get("scores"):
            mention_scored_rows(line, scope)
        self.bind_all(scope)
        names = list(scope.context.mentioned or ())
        _refuse_lookalikes(names, self.outline)
        return Table(len(names), point_names=names)

    def bind_all(
        self, top: Scope, previous: Previous | None = None
    ) -> tuple[list[Statement], list[Rule], CountRule | None]:
        context, syntaxes = top.context, self.outline.rules
        if line := self.outline.settings.get("optional"):
            context.optional = optional_rows(line, top)
        if line := self.outline.settings.get("clusters"):
            source = read_cluster_source(
                line, top, self.inputs.file(line), self.outline.meanless_line is None
            )
            context.source = context.with_sites(source)
        if line := self.outline.settings.get("previous"):
            context.previous = previous or read_previous(line, top, self.inputs.file(line))
        check_lines(self.outline.adjacent_lines, top)
        mistakes: list[Diagnostic] = []
        clusters: list[CountRule] = []

        def attempt(work: Callable[[], list[Any]], into: list[Any]) -> None:
            try:
                into += work() if len(mistakes) < MAX_MISTAKES else []
            except Error as error:
                mistakes.extend(error.diagnostics)

        named = (s for s in self.inputs.statements if isinstance(s, t.Let))
        lets = {let.name.text: let for let in named if let.name.text not in self.overrides}
        rules, batched = bind_batches(syntaxes, lets, top)
        # Rows that are only mentioned come in the order of the statements, which batches do not keep.
        early = context.mentioned or {}
        context.mentioned = None if context.mentioned is None else {}
        statements: list[Statement] = []
        steps = 0
        for origin, syntax in enumerate(syntaxes):
            kind: Literal["rule", "clusters", "pairs", "optional"] = "rule"
            context.steps, context.statement = 0, syntax.span
            if isinstance(syntax, t.Setting) and syntax.name == "pairs":
                kind = "pairs"
                attempt(partial(links.of_file, self.inputs.file(syntax), syntax.span, context, origin), rules)
            elif isinstance(syntax, t.Setting) and syntax.name == "optional":
                kind = "optional"
            elif isinstance(syntax, t.Setting):
                kind, rules = (
                    "clusters",
                    rules + own_rows(context.source, origin) + within_reach(context.source, origin),
                )
                attempt(partial(cluster_count, syntax, top, origin), clusters)
            elif origin not in batched:
                attempt(partial(bind, syntax, top.inner({}), np.array([origin])), rules)
            elif context.mentioned is not None:
                words = (word.strip("\"'") for word in syntax.words)
                context.mentioned.update((word, None) for word in words if word in early)
            span = syntax.span
            if (steps := steps + max(0, context.steps - len(span.text))) > MAX_PROGRAM_STEPS:
                message = f"the program's rule calls expand to more than {MAX_PROGRAM_STEPS:,} statements"
                raise Error.of([*mistakes, Diagnostic(message, span, "a `for` loop over rows counts as one")])
            statements.append(Statement(span.source.name, span.line, span.text, kind, syntax))
        if context.mentioned is not None:
            context.mentioned.update(early)
        for name in ("must_link", "cannot_link"):
            if (pairs := getattr(self.inputs, name)) is not None:
                attempt(partial(links.of_array, pairs, name, context, len(statements)), rules)
                statements.append(Statement(f"<{name}>", 0, name, "pairs"))
        if mistakes:
            raise Error.of(mistakes[:MAX_MISTAKES])
        return statements, rules, clusters[0] if clusters else None

    def learned(
        self, dataset: Dataset, scope: Scope, rules: list[Rule], clusters: CountRule | None
    ) -> Learned | None:
        if not self.outline.learns or dataset.objective_metric is None:
            return None
        span, goals = self.outline.settings["metric"].span, stated_goals(self.outline, scope, rules, True)
        if (line := self.outline.settings.get("clusters")) and line.option("at") is not None:
            raise Error(
                "`metric learned` needs centres that are means",
                span,
                "drop this line, or write `from` for `at`",
            )
        return supervision.learned_for_line(
            span, dataset.objective_metric, rules, clusters, goals, self.inputs.threads
        )

    def objective(
        self,
        dataset: Dataset,
        scope: Scope,
        rules: list[Rule],
        clusters: CountRule | None,
        learned: Learned | None,
    ) -> StatedObjective:
        settings, previous = self.outline.settings, scope.context.previous
        if line := settings.get("scores"):
            scope.context.scores = read_scores(line, scope, dataset)
        goals = stated_goals(self.outline, scope, rules, dataset.features is not None)
        if line and not any(goal.has("score") for goal in goals):
            help = "write `maximize score`, or weigh it against the features as in `minimize sse - score`"
            scope.context.warn("the objective does not use these scores", line.span, help)
        if previous:
            refuse_rival_names(
                criteria_in(goals, rules), clusters.low if clusters else 1, settings["previous"]
            )
        metric, weights = dataset.objective_metric, row_weights(self.outline, scope, self.inputs.weights)
        metric = metric if learned is None else Metric(learned.points)
        sites = None if scope.context.source is None else scope.context.source.sites
        if (line := self.outline.meanless_line) and sites is None and any(goal.has("sse") for goal in goals):
            help = "write `at` in place of `from`, or an objective that needs no centres"
            raise Error(
                f"under `{line.span.text}` a cluster has no mean to measure `sse` from", line.span, help
            )
        if not any(goal.has("sse") for goal in goals):
            for line in filter(None, map(settings.get, ("scale", "reduce"))):
                help = "other distances are in the table's units; to change those, write `features x / overall(std(x))`"
                scope.context.warn(
                    f"`{line.name}` shapes only `sse`, which is no objective here", line.span, help
                )
        if "penalty" in settings:
            (penalty,) = as_constant(settings["penalty"].values[0], scope)
        else:
            scale, has_soft = goals[-1].scale, any(rule.weight is not None for rule in rules)
            own = next((part.data for _, part in goals[-1].parts if isinstance(part.data, Metric)), metric)
            measured_by, is_learned = (
                metric if scale == "sse" else own,
                learned is not None and scale == "sse",
            )
            penalty = default_penalty(scale, measured_by, weights, sites, is_learned) if has_soft else 1.0
        if penalty < 0:
            raise Error("the penalty cannot be negative", settings["penalty"].span)
        return StatedObjective(goals, metric, weights, float(penalty), previous, sites)


def _refuse_lookalikes(names: list[str], outline: Outline) -> None:
    """With no list of rows to check against, a slip in typing would quietly make a new row."""
    first: dict[str, str] = {}
    doubts = [
        f"`{first[name.lower()]}` and `{name}` may be one row or two"
        for name in names
        if first.setdefault(name.lower(), name) != name
    ]
    defined = {word.text for value in outline.lets.values() for word in t.literals_in(value)}
    others = [name for name in names[:1000] if name not in defined]
    for let in list(outline.lets)[:100]:
        near = (row for row in get_close_matches(let, others, 1, 0.8) if row != let)
        doubts += [f"`{row}` may be a new row, or the `let` name `{let}` misspelt" for row in near]
    if doubts:
        listed = ", ".join(map(as_word, names[:20])) + ", ..." * (len(names) > 20)
        raise Error(doubts[0], help=f"correct it, or list the rows: `points {listed}`")
