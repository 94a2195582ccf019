"""The `scores` line: a score for each of some pairs of rows."""

import numpy as np

from knowclust.compiler.bind.pair_tables import Pairs, read_pairs
from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bind.values import as_constant
from knowclust.compiler.bound.objective import Scores
from knowclust.compiler.settings.dataset import Dataset
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error

_LARGEST = 1e100


def mention_scored_rows(setting: t.Setting, scope: Scope) -> None:
    """In a dry run, for a program that has no other rows."""
    with Error.pointing_at(setting.span):
        read_pairs(scope.context.file(setting), "score", scope.context)


def read_scores(setting: t.Setting, scope: Scope, dataset: Dataset) -> Scores:
    if (scores := dataset.scores.get(setting)) is None:
        with Error.pointing_at(setting.span):
            scores = _each_once(read_pairs(scope.context.file(setting), "score", scope.context), scope)
        dataset.scores.clear()
        dataset.scores[setting] = scores
    if (written := setting.option("threshold")) is None:
        return scores
    if not abs(threshold := float(as_constant(written, scope)[0])) <= _LARGEST:
        raise Error("this threshold is too large", written.span)
    return Scores(scores.a, scores.b, scores.values - threshold)


def _each_once(pairs: Pairs, scope: Scope) -> Scores:
    """A pair may be listed again, either way round, with the same score. A row with itself is no pair."""
    a, b, values, n = pairs.a, pairs.b, pairs.values, scope.table.n
    assert values is not None
    pairs.refuse(np.abs(values) > _LARGEST, "a score is too large", "keep scores below 1e100")
    keys, is_kept = np.minimum(a, b) * n + np.maximum(a, b), a != b
    if not np.diff(np.sort(keys)).all():
        order = np.argsort(keys, kind="stable")
        is_repeat = np.diff(keys[order]) == 0
        earlier, later = order[:-1][is_repeat], order[1:][is_repeat]
        # A matrix of similarities is often symmetric only up to rounding.
        differs = is_kept[later] & ~np.isclose(values[earlier], values[later], rtol=1e-12, atol=0)
        if differs.any():
            at = int(np.where(differs, later, len(keys)).argmin())
            first, second = int(earlier[at]), int(later[at])
            one, other = (scope.table.row_name(int(rows[second])) for rows in (a, b))
            raise Error(
                f"the pair `{one}`, `{other}` has the score {values[second]:.15g} at {pairs.place(second)}, "
                f"but {values[first]:.15g} at {pairs.place(first)}",
                help="list each pair once, in either order",
            )
        is_kept[later] = False
    return Scores(a, b, values) if is_kept.all() else Scores(a[is_kept], b[is_kept], values[is_kept])
