"""A hierarchy of the must-link components, and its cuts."""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler.model.model import Components
from knowclust.support.arrays import Floats, Ints, roots
from knowclust.support.jit import kernel
from knowclust.support.union_find import root_of


@dataclass(frozen=True, eq=False)
class Dendrogram:
    """Merge i joins the two nodes `children[i]` into node `components.count + i`. Lower nodes are components."""

    components: Components
    children: Ints
    heights: Floats
    fewest: int  # The cuts into this many clusters or more meet the rules.

    @classmethod
    def of_merges(cls, components: Components, pairs: Ints, heights: Floats, fewest: int) -> "Dendrogram":
        """From one component on each side of each merge. Those that break a rule are lifted above the others."""
        legal, heights = components.count - fewest, heights.copy()
        if legal < len(heights):
            top = heights[:legal].max(initial=0.0)
            # Level heights would leave SciPy's `fcluster` no way to cut between them.
            least = top + (top or heights.max() or 1.0) * 1e-6 * np.arange(1, len(heights) - legal + 1)
            heights[legal:] = np.maximum(heights[legal:], least)
        return cls(components, _as_nodes(pairs)[0], heights, fewest)

    def cut(self, k: int) -> Ints:
        """The rows' labels once all but the last k - 1 merges are made."""
        count = self.components.count
        top = np.arange(2 * count - k)
        top[self.children[: count - k]] = top[count:, None]
        top = roots(top)
        return (np.cumsum(top == np.arange(len(top))) - 1)[top[self.components.of_row]]

    def linkage(self) -> Floats:
        """SciPy's matrix over the rows. The rows of each component merge first, at height 0."""
        rows, firsts, count = self.components.rows, self.components.first_rows, self.components.count
        later = np.ones(len(rows.members), np.bool_)
        later[rows.starts[:-1]] = False
        inside = np.column_stack([firsts[rows.owners[later]], rows.members[later]])
        member = np.r_[np.arange(count), self.children[:, 0]]  # For each node, one below it.
        children, sizes = _as_nodes(np.r_[inside, firsts[roots(member)[self.children]]])
        return np.column_stack([children, np.r_[np.zeros(len(inside)), self.heights], sizes])


def _as_nodes(pairs: Ints) -> tuple[Ints, Ints]:
    """Merges that each name a leaf on both sides, as pairs of nodes in order, and each merge's leaves."""
    leaves = len(pairs) + 1
    children, sizes = np.array(pairs, np.int64, order="C"), np.ones(2 * leaves - 1, np.int64)
    _number.sized(30 * leaves)(children, np.arange(2 * leaves - 1), sizes)
    return np.sort(children, axis=1), sizes[leaves:]


@kernel
def _number(children: Ints, above: Ints, sizes: Ints) -> None:
    for merge in range(len(children)):
        made = len(children) + 1 + merge
        sizes[made] = 0
        for side in range(2):
            node = root_of(above, children[merge, side])
            children[merge, side], above[node] = node, made
            sizes[made] += sizes[node]
