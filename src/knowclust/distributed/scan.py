"""A first reading of the data: its replicated rows, its features' means and spreads, and whether an id repeats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from knowclust.compiler.features.pipeline import Features
from knowclust.compiler.tables.cells import BadCell
from knowclust.compiler.tables.columns import Column, TextColumn
from knowclust.compiler.tables.dates import telling_dates
from knowclust.compiler.tables.keys import Keys
from knowclust.compiler.tables.numbers import Notation, needs_other_columns, telling_numbers
from knowclust.distributed.cluster import Runner, merged, task
from knowclust.distributed.partitions import (
    POSITION,
    Partition,
    PartitionTable,
    Reading,
    checksum_of,
    on_rows,
    together,
)
from knowclust.distributed.sources import Source, frame_of
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats, Ints, no_ints, offsets

_MOST_VALUES = 256  # A column with no more has an example of each, so that a typo gets its nearest match.
_IDS_A_TASK = 5_000_000

Reason = tuple[str, str, str]  # Why a row is replicated: of what kind, in which column, and for what value.


@dataclass(frozen=True, eq=False)
class Wanted:
    words: frozenset[str]  # Folded. Any may be an id or a cell's value.
    positions: Ints
    moments: bool = False


@dataclass(frozen=True, eq=False)
class Moments:
    """Of each feature's filled cells. They merge by the formula of Chan, Golub and LeVeque."""

    count: Floats
    mean: Floats
    squares: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, cells: Floats) -> "Moments":
        count = (~np.isnan(cells)).sum(axis=0).astype(np.float64)
        mean = np.nansum(cells, axis=0) / np.maximum(count, 1)
        low, high = np.fmin.reduce(cells, initial=np.inf), np.fmax.reduce(cells, initial=-np.inf)
        return cls(count, mean, np.nansum(np.square(cells - mean), axis=0), low, high)

    @classmethod
    def merge(cls, parts: Sequence["Moments"]) -> "Moments":
        count, means, squares, low, high = np.stack([list(vars(part).values()) for part in parts], axis=1)
        mean = (count * means).sum(axis=0) / np.maximum(count.sum(axis=0), 1)
        squares = squares + count * np.square(means - mean)
        return cls(count.sum(axis=0), mean, squares.sum(axis=0), low.min(axis=0), high.max(axis=0))

    def applied(self, features: Features, scale: str, n: int) -> Features:
        """Features that were learned from the replicated rows, with the numbers of all n rows instead."""
        if features.fill is not None:
            features = replace(features, fill=self.mean)
        if not scale:
            return features
        extent = self.high - self.low
        shift, spread = (self.low, extent) if scale == "minmax" else (self.mean, np.sqrt(self.squares / n))
        return replace(features, shift=shift, divisor=np.where((extent > 0) & (spread > 0), spread, 1.0))


@dataclass(frozen=True, eq=False)
class Scan:
    replicated: pl.DataFrame
    reasons: dict[Reason, int]  # The first position that serves for each.
    kept: int  # Rows that are clustered.
    moments: Moments | None
    checksums: list[int]

    @classmethod
    def merge(cls, parts: Sequence["Scan"]) -> "Scan":
        reasons: dict[Reason, int] = {}
        examples: dict[str, int] = {}
        for part in parts:
            for reason, position in part.reasons.items():
                if reason not in reasons and reason[0] == "example":
                    examples[reason[1]] = examples.get(reason[1], 0) + 1
                    if examples[reason[1]] > _MOST_VALUES:
                        continue
                reasons.setdefault(reason, position)
        replicated = together(part.replicated for part in parts)
        moments = [part.moments for part in parts if part.moments is not None]
        return cls(
            replicated.filter(pl.col(POSITION).is_in(list(reasons.values()))),
            reasons,
            sum(part.kept for part in parts),
            Moments.merge(moments) if moments else None,
            [checksum for part in parts for checksum in part.checksums],
        )


def partitioned(runner: Runner, source: Source, reading: Reading) -> tuple[list[Partition], Reading]:
    """The partitions that have rows, and the reading with the notation that they show between them."""
    parts = source.partitions(reading.used)
    lengths, telling = _lengths_and_telling_cells(runner, parts, reading.used)
    if not sum(lengths):
        raise Error("the table has no rows")
    others = [name for name in source.names if name and name not in reading.used]
    shown = list(telling.values())
    if others and any(map(needs_other_columns, shown)):
        shown += _lengths_and_telling_cells(runner, source.partitions(others), others)[1].values()
    firsts = offsets(np.array(lengths))[:-1].tolist()
    partitions = [Partition(*each) for each in zip(parts, firsts, lengths, strict=True) if each[2]]
    notation = Notation(shown, source.dialect.separator if source.dialect else ",")
    return partitions, replace(reading, telling_cells=telling, notation=notation, dialect=source.dialect)


def _lengths_and_telling_cells(
    runner: Runner, parts: list[Any], names: Sequence[str]
) -> tuple[list[int], dict[str, pl.Series]]:
    found = runner.result(task(list, [task(_length_and_telling_cells, part, names) for part in parts]))
    by_name = {name: [cells[name] for _, cells in found if name in cells] for name in names}
    return [length for length, _ in found], {name: pl.concat(each) for name, each in by_name.items() if each}


def _length_and_telling_cells(frame: Any, names: Sequence[str]) -> tuple[int, dict[str, pl.Series]]:
    texts = frame_of(frame, names).select(pl.col(pl.String)).get_columns()
    return len(frame), {
        cells.name: pl.concat([telling_numbers(cells), telling_dates(cells)]) for cells in texts
    }


def scan(runner: Runner, partitions: list[Partition], reading: Reading, wanted: Wanted) -> Scan:
    """Ids are checked the first time, when the partitions have no checksums yet."""
    rows = partitions[-1].first + partitions[-1].length
    buckets = 1 + rows // _IDS_A_TASK if reading.id_name and partitions[0].checksum is None else 0
    read: list[Any] = on_rows(_scan, partitions, reading, reading, wanted, buckets)
    repeats = [task(_repeats, [one[1 + bucket] for one in read]) for bucket in range(buckets)]
    found, *hashes = runner.result(task(list, [merged(Scan.merge, [one[0] for one in read]), *repeats]))
    if sum(map(len, hashes)):  # Equal hashes are nearly always equal ids. The texts decide.
        twins = on_rows(_with_hashes, partitions, reading, reading, np.concatenate(hashes))
        _check_ids(reading.table(runner.result(merged(together, twins))))
    return found


def _check_ids(table: PartitionTable) -> None:
    assert table.id_column is not None
    replace(table, id_column=None).with_ids(table.id_column)


def _hashes(table: PartitionTable) -> np.ndarray:
    assert table.id_column is not None
    return table.id_column.cells.hash().to_numpy()


def _repeats(parts: list[np.ndarray]) -> np.ndarray:
    hashes = np.sort(np.concatenate(parts))
    return hashes[1:][hashes[1:] == hashes[:-1]][:8]


def _with_hashes(rows: pl.DataFrame, reading: Reading, hashes: np.ndarray) -> pl.DataFrame:
    return rows[np.flatnonzero(np.isin(_hashes(reading.table(rows)), hashes))[:1000]]


def _scan(rows: pl.DataFrame, reading: Reading, wanted: Wanted, buckets: int) -> tuple[object, ...]:
    """The partition's scan, and then the hashes of its ids that fall in each bucket."""
    checksum, table, hashes = checksum_of(rows), reading.table(rows), []
    if buckets:
        assert table.id_column is not None
        if table.id_column.empty.any():
            _check_ids(table)
        ordered = np.sort(_hashes(table))
        edges = np.arange(1, buckets, dtype=np.uint64) * np.uint64((2**64 - 1) // buckets)
        hashes = [part.copy() for part in np.split(ordered, np.searchsorted(ordered, edges))]
    cells, gaps = reading.features.read(table, reading.span)
    if gaps is not None and reading.missing == "error":
        raise reading.features.empty_cell(table, cells, gaps, reading.span)
    if gaps is not None and reading.missing == "drop":
        rows, cells = rows.filter(~gaps), cells[~gaps]
        table = reading.table(rows)
    found = {("row", "", str(table.places[row])): row for row in _named(table, wanted).tolist()}
    for name in reading.used if table.n else ():
        if name != reading.id_name or name in reading.features.columns:
            found |= _examples(table.unchecked_column(name), wanted.words)
    for at, is_filled in enumerate(~np.isnan(cells.T)) if reading.features.computed else ():
        found |= {("feature", "", str(at)): int(row) for row in np.flatnonzero(is_filled)[:1]}
    moments = Moments.of(cells) if wanted.moments else None
    reasons = {reason: int(table.places[row]) for reason, row in found.items()}
    replicated = rows[np.unique(np.array(list(found.values()), np.int64))]
    return Scan(replicated, reasons, table.n, moments, [checksum]), *hashes


def _is_word(texts: pl.Series, words: frozenset[str]) -> np.ndarray:
    if texts.str.len_bytes().sum() != texts.str.len_chars().sum():  # Plain ASCII has only one encoding.
        texts = texts.str.normalize("NFKC")
    return texts.str.to_lowercase().is_in(list(words)).fill_null(False).to_numpy()


def _named(table: PartitionTable, wanted: Wanted) -> Ints:
    positions, named = wanted.positions, no_ints()
    if table.id_column is not None:
        named = np.flatnonzero(_is_word(table.id_column.cells, wanted.words))
    else:
        digits = [int(word) for word in wanted.words if word.isdecimal() and len(word) < 18]
        positions = np.r_[positions, np.array(digits, np.int64)]
    return np.r_[named, np.flatnonzero(np.isin(table.places, positions))]


def _examples(column: Column, words: frozenset[str]) -> dict[Reason, int]:
    """Rows that hold the program's words, and those that make the column be read as it would be whole."""
    numbers, found = column.numbers, dict[Reason, int]()

    def note(trait: str, rows: np.ndarray) -> None:
        if rows.any():
            found["trait", column.name, trait] = int(rows.argmax())

    def note_values(kind: str, rows: Ints) -> None:
        for text, row in zip(column.texts(rows), rows.tolist(), strict=True):
            found[kind, column.name, text] = row

    note("filled", ~column.empty)
    if isinstance(numbers, BadCell):
        found["trait", column.name, "text"] = numbers.row
    else:
        note("positive", numbers > 0)
        spelled = pl.Series(list(words), dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
        rows = np.flatnonzero(np.isin(numbers, spelled.to_numpy()))
        note_values("word", rows[np.unique(numbers[rows], return_index=True)[1]])
    if isinstance(column, TextColumn) and not Keys(column).by_number:
        if not isinstance(numbers, BadCell):
            padded = column.cells.str.contains(r"^0\d").fill_null(False).to_numpy()
            note("codes", padded | (np.abs(numbers) >= 2.0**53))
        firsts = column.cells.arg_unique().to_numpy().astype(np.int64)
        note_values("word", firsts[_is_word(column.cells.gather(firsts), words)])
        note_values("example", firsts[:_MOST_VALUES])
    return found
