"""Settles the `features` line over all partitions: its columns' dimensions, its constants, and the values of `onehot`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knowclust.compiler.features.pipeline import Features
from knowclust.compiler.program import Inputs, top_scope
from knowclust.compiler.settings.features import named_features
from knowclust.compiler.settings.outline import Outline
from knowclust.distributed.accepted import refusal
from knowclust.distributed.binding import (
    MOST_REPLICATED,
    MOST_ROUNDS,
    PartitionExtent,
    added,
    too_many_replicated,
)
from knowclust.distributed.cluster import Runner, merged
from knowclust.distributed.partitions import Partition, Reading, on_rows, together
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats, no_ints


@dataclass(frozen=True, eq=False)
class _Shown:
    """What reading the line showed of some rows."""

    features: Features | None
    error: Error | None  # It may be spurious, until the examples and the totals are settled.
    is_provisional: bool
    totals: list[Floats]
    wanted: pl.DataFrame  # Rows that should be among the examples.

    @classmethod
    def merge(cls, parts: Sequence["_Shown"]) -> "_Shown":
        error = next((part.error for part in parts if part.error), None)
        return cls(
            None, error, True, added([part.totals for part in parts]), together(p.wanted for p in parts)
        )


def settled_features(
    runner: Runner, partitions: list[Partition], reading: Reading, inputs: Inputs
) -> Features:
    """The line is read on a few example rows, with the totals of all, until no partition has anything to add."""
    inputs, totals = Inputs(inputs.statements, params=inputs.params), list[Floats]()
    for some in (partitions[:1], partitions):
        examples = runner.result(merged(together, on_rows(_first_filled, some, reading, reading)))
        table = reading.table(examples)
        if not any(table.column(name).empty.all() for name in reading.features.columns):
            break
    for _ in range(MOST_ROUNDS):
        here = _shown(examples.clear(), examples, reading, inputs, totals)
        everywhere = here
        if here.is_provisional:
            tasks = on_rows(_shown, partitions, reading, examples, reading, inputs, totals)
            everywhere = runner.result(merged(_Shown.merge, tasks))
        if len(everywhere.wanted):
            examples, totals = together([examples, everywhere.wanted]), []
            if len(examples) > MOST_REPLICATED:
                raise too_many_replicated(reading.span)
        elif len(totals) != len(everywhere.totals) or not all(map(np.array_equal, totals, everywhere.totals)):
            totals = everywhere.totals
        elif error := here.error or everywhere.error:
            raise error
        else:
            assert here.features is not None
            return here.features
    raise refusal(reading.span, "its totals hang on one another too deeply")


def _first_filled(rows: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    table = reading.table(rows)
    return rows[np.unique([0, *(table.unchecked_column(name).empty.argmin() for name in reading.used)])]


def _shown(
    rows: pl.DataFrame, examples: pl.DataFrame, reading: Reading, inputs: Inputs, totals: list[Floats]
) -> _Shown:
    """Only `rows` count towards the totals. The examples come again in their own partitions."""
    first, features, error = len(examples), None, None
    extent = PartitionExtent(totals, first, first)
    table = reading.table(pl.concat([examples, rows], how="vertical_relaxed"), first)
    try:
        features = named_features(
            Outline.of(inputs.statements), top_scope(replace(inputs, extent=extent), table)
        )
    except Error as raised:
        error = raised
    wanted = np.unique(np.concatenate([no_ints(), *(some for some, _ in extent.wanted)]))
    return _Shown(features, error, extent.is_provisional, extent.shares, rows[wanted - first])
