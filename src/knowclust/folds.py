"""Links under scikit-learn's tools that fit on some of the rows, and so change their positions."""

import traceback
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from knowclust.compiler.bind.links import positions_of
from knowclust.compiler.tables.table import MAX_ROWS
from knowclust.grammar.errors import Error

# The parts of scikit-learn that hand every row on in its place. Any other may have split or resampled the rows.
_KEEP_POSITIONS = ("base", "compose", "pipeline", "utils")


class _Incidence(csr_array):
    """An oriented incidence matrix: a column for each link, with 1 in one of its rows and -1 in the other."""


def links_by_row(X: Any, pairs: Any) -> Any:
    """Pairs of positions in X as `must_link` or `cannot_link` for the estimator, in a form that is split with X.

    A fold keeps the links that have both their rows in it.
    """
    n = X.shape[0] if hasattr(X, "shape") else len(X)
    pairs = positions_of(pairs, "pairs", n)
    if (loops := pairs[:, 0] == pairs[:, 1]).any():
        raise Error(f"`pairs` links row {pairs[loops][0, 0]} with itself")
    m = len(pairs)
    return _Incidence((np.tile([1, -1], m), (pairs.ravel(), np.arange(2 * m) // 2)), shape=(n, max(1, m)))


def pairs_among(n: int, links: Any, name: str) -> Any:
    """What was given to `fit` as `name`, as pairs of positions among the n rows that came with it."""
    if isinstance(links, _Incidence):
        if links.shape[0] != n:
            raise Error(f"`{name}` was made for {links.shape[0]:,} rows, but X has {n:,}")
        return np.column_stack((links.maximum(0) @ links.minimum(0).T).nonzero())
    splits = may_be_a_fold()
    pairs = positions_of(links, name, MAX_ROWS if splits else n)
    if splits and len(pairs):
        message = f"`{name}` gives positions, which mean other rows in each fold"
        raise Error(message, help=f"give `kc.links_by_row(X, pairs)` as `{name}`")
    return pairs


def may_be_a_fold() -> bool:
    """Only the callers can tell: a fold of an array looks like any other, and `fit` is told nothing of the whole."""
    modules = (frame.f_globals.get("__name__", "").split(".") for frame, _ in traceback.walk_stack(None))
    return any(path[0] == "sklearn" and path[1] not in _KEEP_POSITIONS for path in modules if path[1:])
