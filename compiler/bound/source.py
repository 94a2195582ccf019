"""The possible clusters of `clusters from SOURCE`."""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler.model.sites import Sites
from knowclust.compiler.tables.table import UNKNOWN, Table
from knowclust.support.arrays import Ints


@dataclass(frozen=True, eq=False)
class ClusterSource:
    """Cluster c is row c of `table`: it has that row's cells, and its id as a name."""

    table: Table
    data_rows: Ints | None = None  # Where the clusters are rows of the data: which.
    sites: Sites | None = None  # Where the clusters are `at` the source, and not `from` it.

    def __len__(self) -> int:
        return self.table.n

    def find(self, names: list[str]) -> Ints:
        """The clusters of these names, or UNKNOWN. A column of numbers with gaps may spell 7 as 7.0."""
        found = self.table.find_rows(names)
        again = np.flatnonzero(found == UNKNOWN)
        found[again] = self.table.find_rows(names[at].removeprefix("'").removesuffix(".0") for at in again)
        return found

    def hint(self, name: str) -> str:
        """For a name that was not found."""
        listed = ", ".join(self.table.row_names(np.arange(min(8, len(self))))) + ", ..." * (len(self) > 8)
        return (self.table.ids.hint(name) if self.table.has_ids else None) or f"their names are {listed}"
