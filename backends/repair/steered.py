"""When very many rows must move: the engine, on features that say above all where each row came from."""

from dataclasses import replace

import numpy as np

from knowclust.backends.repair.layout import Origin
from knowclust.compiler.space import Objective, Space
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

_CODE_COLUMNS = 16
_STARTED_ROWS = 30_000  # The engine mends a start row by row. On more rows, a fresh search is far quicker.


def steer(origin: Origin, draft: Ints, pull: float, budget: Budget) -> Ints:
    """Labels of rows that stay close to the old clusters, and meet the hard rules or nearly.

    The homes are set `pull` times as far apart as a row typically is from its centre.
    """
    from knowclust.backends.search.solve import search

    rows, k = draft[origin.blocks.of_row], origin.k
    sample = slice(None, None, 1 + len(rows) // 10_000)
    radius = np.sqrt(np.square(origin.points[sample] - origin.clusters[0][rows[sample]]).sum(axis=1).mean())
    codes = np.eye(k) if k <= _CODE_COLUMNS else np.random.default_rng(0).normal(size=(k, _CODE_COLUMNS))
    codes *= pull * (radius or 1.0) / np.sqrt(2 * np.square(codes).sum(axis=1, keepdims=True))
    points = np.hstack([origin.points, codes[np.where(origin.home < 0, rows, origin.home)]])
    form = replace(origin.form.hard(), objective=Objective("sse", Space(points)))
    start = rows if len(rows) <= _STARTED_ROWS and np.bincount(rows, minlength=k).all() else None
    return search(form.model, budget, start).labels


def matched(origin: Origin, rows: Ints) -> Ints:
    """The same clusters, with those that no rule names numbered so that the most rows are at home."""
    from scipy.optimize import linear_sum_assignment

    k, known = origin.k, origin.home >= 0
    alike = np.setdiff1d(np.arange(k), origin.form.cluster_rules.cluster)
    shared = np.bincount(rows[known] * k + origin.home[known], minlength=k * k).reshape(k, k)
    number = np.arange(k)
    number[alike] = alike[linear_sum_assignment(shared[np.ix_(alike, alike)], maximize=True)[1]]
    return number[rows]
