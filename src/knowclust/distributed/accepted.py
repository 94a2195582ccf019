"""What can be distributed. Whatever is not listed here is refused, with its statement named."""

from dataclasses import fields

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.program import Inputs, Program
from knowclust.compiler.settings.outline import Outline, file_of, source_of
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span

MOST_CLUSTERS = 5000
MOST_DIAMETER_COLUMNS = 3  # A node stands as the corners of its box, and a cluster as its convex hull.
_QUARTER_OF_THE_GLOBE = 10_000  # Kilometres. A wider cluster's farthest rows need not be on its hull.

_INPUTS = {
    "statements",
    "data",
    "must_link",
    "cannot_link",
    "params",
    "extent",
    "threads",
    "id_is_feature",
    "tables",
}
_SETTINGS = {
    "data",
    "features",
    "features_all",
    "metric",
    "scale",
    "weight",
    "missing",
    "minimize",
    "penalty",
    "clusters",
}
_LEAVES: dict[type, tuple[type, ...]] = {  # By the kind of rule.
    bound.OnPairs: (bound.Link, bound.Fact),
    bound.OnClusters: (bound.Compare, bound.Bounded, bound.Fact),
    bound.OnSource: (bound.Compare, bound.Bounded, bound.Fact),
    bound.Spread: (),
}
_AGGREGATES = {"count", "sum", "mean", "share"}

# The reasons that can be given for some refusals, and what to do instead.
_NEIGHBOURS = "it needs each row's nearest neighbours"
_UNKNOWN = "it cannot be put together from partitions"
_ONLY_SSE = "merged rows keep only the sum of squares exact"
_WHY = {
    "outliers": (_NEIGHBOURS, None),
    "reduce": ("it is learned from all the rows at once", "reduce the frame first"),
    "points": ("it lists every row", "take the ids from a column"),
    "maximize": (_ONLY_SSE, None),
    "previous": ("merged rows do not keep their earlier clusters", None),
}


def refusal(span: Span | None, why: str, help: str | None = None) -> Error:
    what = "this program" if span is None else f"`{span.text.splitlines()[0].strip()}`"
    return Error(f"{what} cannot be distributed: {why}", span, help or "run it in one process, without Dask")


def span_of(program: Program, origin: int) -> Span | None:
    syntax = program.statements[origin].syntax
    return None if syntax is None else syntax.span


def check_settings(inputs: Inputs, outline: Outline) -> None:
    if inputs.weights is not None:
        help = "put the weights in a column, and write `weight COLUMN`"
        raise Error("`sample_weight` cannot be distributed", help=help)
    for given in fields(inputs):
        if given.name not in _INPUTS and getattr(inputs, given.name) is not None:
            raise Error(f"`{given.name}` cannot be distributed", help="run it in one process, without Dask")
    line = outline.settings.get("clusters")
    centres = None if line is None or line.option("at") is None else file_of(line)
    if set(inputs.tables or ()) - {centres and centres.text}:
        raise Error("`tables` cannot be distributed", help="run it in one process, without Dask")
    if outline.meanless_line is not None:
        raise refusal(outline.meanless_line.span, "merged rows stand at their mean, and here they have none")
    for setting in outline.settings.values():
        if setting.name not in _SETTINGS:
            raise refusal(setting.span, *_WHY.get(setting.name, (_UNKNOWN, None)))
        is_fixed = centres is not None and all(isinstance(value, t.Option) for value in setting.values)
        if setting is line and source_of(setting) is not None and not is_fixed:
            raise refusal(setting.span, "the partitions take numbered clusters, or every centre of a file")
        calls = [value.name.text.lower() for value in setting.values if isinstance(value, t.Call)]
        if setting.name == "features" and "text" in calls:
            raise refusal(setting.span, "its vocabulary is learned from all the rows at once")
        words = [value.span.text.strip("\"'").lower() for value in setting.values]
        if setting.name == "missing" and words == ["median"]:
            raise refusal(setting.span, _UNKNOWN, "write `missing mean` or `missing drop`")
        if setting.name == "metric" and words == ["learned"]:
            raise refusal(setting.span, _NEIGHBOURS)
        if setting.name == "minimize" and words != ["sse"] and (centres is None or words != ["distance"]):
            raise refusal(setting.span, _ONLY_SSE)


def check_rules(program: Program, are_totals_known: bool) -> None:
    features = program.dataset.features
    if program.objective.goals[0].has("distance") and features is not None and features.reshapes:
        line = Outline.of(program.inputs.statements).settings["minimize"]
        raise refusal(line.span, "it is in the table's units, and rows are merged by scaled features")
    for rule in program.rules:
        if why := _why_not(rule.body, are_totals_known):
            raise refusal(span_of(program, int(rule.origin[0])), why)


def _why_not(body: bound.Body, are_totals_known: bool) -> str | None:
    if type(body) not in _LEAVES:
        return _NEIGHBOURS if isinstance(body, bound.OnRows) else _UNKNOWN
    for leaf in bound.leaves(body.formula) if isinstance(body, bound.OnPairs | bound.OnClusters) else ():
        if type(leaf) not in _LEAVES[type(body)]:
            return _UNKNOWN
        if isinstance(leaf, bound.Compare) and any(each.kind not in _AGGREGATES for _, each in leaf.terms):
            return _UNKNOWN
        if isinstance(leaf, bound.Bounded) and (why := _why_not_bounded(leaf, are_totals_known)):
            return why
    return None


def _why_not_bounded(leaf: bound.Bounded, are_totals_known: bool) -> str | None:
    if leaf.quantity != "diameter":
        return f"`{leaf.label}` cannot be put together from partitions"
    if leaf.data.kind not in ("euclidean", "geo") or leaf.data.points.shape[1] > MOST_DIAMETER_COLUMNS:
        return f"a diameter must be over `geo` or at most {MOST_DIAMETER_COLUMNS} plain columns"
    every_k = np.arange(1, MOST_CLUSTERS + 1)[:, None]
    if leaf.data.kind == "geo" and are_totals_known and leaf.bound.at(every_k).max() >= _QUARTER_OF_THE_GLOBE:
        return f"a diameter over `geo` must be below {_QUARTER_OF_THE_GLOBE:,} km"
    return None
