"""Tables with a row for each cluster, as text: the profile, and the quantities that rules bound."""

from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from knowclust.compiler.verify.summary import SummaryColumn
from knowclust.outcome import Outcome
from knowclust.outputs.account import is_connected, is_map
from knowclust.outputs.profile import Trait, traits
from knowclust.outputs.wording import numbers, one_line, percent, quantity_cells
from knowclust.support.arrays import Ints

_MOST_QUANTITIES = 8
_MOST_COLUMNS_IN_ONE_TABLE = 7
_MOST_ROWS_SPELLED_OUT = 40
_MOST_TRAITS_COMPARED, _MOST_CELLS_COMPARED = 3000, 10_000_000
_MOST_SIZE_CLASSES = 10
_NOTABLE = 0.5  # In standard deviations, between a cluster's mean and the table's.
_FOOTERS = ("least", "median", "most", "all rows", "allowed")


@dataclass(frozen=True)
class TextColumn:
    heading: str
    cells: list[str]  # One for each cluster that is shown.
    footers: dict[str, str] = field(default_factory=dict)
    is_text: bool = False
    signs: list[int] | None = None  # For each cell, whether it is notably above or below the whole table.


@dataclass(frozen=True)
class ClusterTable:
    names: list[str]  # Of the clusters that are shown: all of them, or none.
    columns: list[TextColumn]
    caption: str = ""

    @property
    def headings(self) -> list[str]:
        return ["cluster" if self.names else "", *(column.heading for column in self.columns)]

    @property
    def rows(self) -> list[list[str]]:
        return [[name, *(column.cells[at] for column in self.columns)] for at, name in enumerate(self.names)]

    @property
    def footers(self) -> list[list[str]]:
        rows = ([name, *(column.footers.get(name, "") for column in self.columns)] for name in _FOOTERS)
        return [row for row in rows if any(row[1:])]


def cluster_tables(result: Outcome, most_clusters: int, most_traits: int) -> list[ClusterTable]:
    """The profile and the bounded quantities, side by side if they are few. Many clusters get only their extremes."""
    assert result.verdict is not None
    if not (k := result.clusters):
        return []
    is_listed = k <= most_clusters
    names = [str(name) for name in result.shown_clusters] if is_listed else []
    quantities = [each for each in result.quantities if each.label != "pieces" or not is_connected(result)]
    size, *bounded = (_of_quantity(each, k, is_listed) for each in quantities[:_MOST_QUANTITIES])
    shown, caption = _telling_traits(result, most_traits) if is_listed and not is_map(result) else ([], "")
    profile = list(map(_of_trait, shown))
    if is_listed and result.program.n <= _MOST_ROWS_SPELLED_OUT and result.has_all_rows:
        members = (
            result.program.table.row_names(np.flatnonzero(result.row_clusters == at)) for at in range(k)
        )
        bounded.append(TextColumn("rows", list(map(", ".join, members)), is_text=True))
    if not (bounded and profile) or len(bounded) + len(profile) < _MOST_COLUMNS_IN_ONE_TABLE:
        return [ClusterTable(names, [size, *profile, *bounded], caption)]
    return [ClusterTable(names, [size, *profile], caption), ClusterTable(names, bounded)]


def _telling_traits(result: Outcome, most: int) -> tuple[list[Trait], str]:
    """In their own order, those whose means differ most between the clusters; and a caption if some are left out."""
    assert result.verdict is not None
    compared = max(most, min(_MOST_TRAITS_COMPARED, _MOST_CELLS_COMPARED // result.program.n))
    found, features = list(islice(traits(result), compared)), result.program.dataset.features
    if features is None or len(features.columns) <= most or not found:
        return found, ""
    sizes = result.verdict.clustering.sizes[: result.clusters]

    def between_variance(trait: Trait) -> float:
        if trait.is_text:
            return np.inf
        return float(
            sizes @ np.nan_to_num((trait.values[:-1] - trait.values[-1]) / (trait.deviation or 1)) ** 2
        )

    kept = sorted(found, key=between_variance, reverse=True)[:most]
    return [
        trait for trait in found if trait in kept
    ], f"{most} of the {len(features.columns):,} features are shown."


def _of_quantity(quantity: SummaryColumn, k: int, is_listed: bool) -> TextColumn:
    values, dimension = quantity.values[:k], quantity.dimension
    footers = {"allowed": _allowed(quantity, k)}
    if is_listed:
        cells, highs = quantity_cells(quantity.label, values, dimension), quantity.high[:k]
        # Each has a capacity of its own.
        if footers["allowed"] == "varies" and np.isinf(quantity.low[:k]).all():
            limits = zip(
                cells, quantity_cells(quantity.label, highs, dimension), np.isinf(highs), strict=True
            )
            cells, footers = (
                [cell if is_free else f"{cell} of {limit}" for cell, limit, is_free in limits],
                {},
            )
        return TextColumn(quantity.label, cells, footers)
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered):
        footers |= zip(
            _FOOTERS,
            quantity_cells(quantity.label, ordered[[0, len(ordered) // 2, -1]], dimension),
            strict=False,
        )
    return TextColumn(quantity.label, [], footers)


def _of_trait(trait: Trait) -> TextColumn:
    signs = None
    if trait.is_text:
        cells = [one_line(value or "", 48) for value in trait.values]
        if trait.shares is not None:
            cells = [
                cell and f"{cell} {percent(share)}" for cell, share in zip(cells, trait.shares, strict=True)
            ]
    else:
        cells = numbers(trait.values, trait.dimension, trait.deviation or None)
        above = np.nan_to_num(trait.values[:-1] - trait.values[-1])
        signs = (
            (np.sign(above) * (np.abs(above) > _NOTABLE * (trait.deviation or np.inf))).astype(int).tolist()
        )
    return TextColumn(trait.name, cells[:-1], {"all rows": cells[-1]}, trait.is_text, signs)


def _allowed(quantity: SummaryColumn, k: int) -> str:
    lows, highs = quantity.low[:k], quantity.high[:k]
    if (lows != lows[0]).any() or (highs != highs[0]).any():
        return "varies"
    ends = np.array([lows[0], highs[0]])
    if np.isinf(ends).all():
        return ""
    least, most = quantity_cells(quantity.label, ends, quantity.dimension)
    if np.isinf(ends).any():
        return f">= {least}" if np.isinf(ends[1]) else f"<= {most}"
    return least if least == most else f"{least}..{most}"


def size_classes(sizes: Ints) -> list[tuple[str, int, int]]:
    """A histogram of the clusters' sizes: each class, how many clusters it has, and how many rows."""
    edges = np.unique(sizes)
    if len(edges) > _MOST_SIZE_CLASSES:  # Skewed sizes get classes that widen.
        space = np.geomspace if edges[-1] > 4 * np.median(sizes) else np.linspace
        edges = np.unique(space(edges[0], edges[-1] + 1, _MOST_SIZE_CLASSES, endpoint=False).round())
    which, classes = np.searchsorted(edges, sizes, side="right"), []
    for held in (sizes[which == at] for at in np.unique(which)):
        ends = " to ".join(f"{size:,}" for size in sorted({held.min(), held.max()}))
        classes.append((ends, len(held), int(held.sum())))
    return classes
