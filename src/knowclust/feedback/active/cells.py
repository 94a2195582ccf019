"""The sample that questions are chosen among, and its rough regions."""

from typing import Any, NamedTuple

import numpy as np

from knowclust.compiler.learning.clusterings import cells_of, lloyd, ward
from knowclust.compiler.learning.numerics import Array, squared_distances
from knowclust.compiler.learning.sample import Sample
from knowclust.feedback.active.tuning import QuestionTuning
from knowclust.support.arrays import Ints, distinct


def sample_of(points: Any, wanted: Ints, rng: np.random.Generator, tuning: QuestionTuning) -> Sample:
    """In order of row, with `wanted` ones preferred. Its size is bounded, so that no question waits on a large table."""
    n, most = points.shape[0], tuning.sample_rows
    if n <= most:
        return Sample(points, np.arange(n), tuning.sample_axes, rng)
    kept = rng.choice(wanted, min(len(wanted), most // 4), replace=False)
    rows = distinct(np.r_[kept, rng.choice(n, most - len(kept), replace=False)])
    return Sample(points, rows, tuning.sample_axes, rng)


class Cells(NamedTuple):
    """A rough k-means of the sample. The search's is better, but its kernels take longer to load than a question may."""

    of_member: Ints
    offsets: Array  # Each member's squared distance to its cell's centre.

    @classmethod
    def of(cls, points: Array, count: int, rng: np.random.Generator) -> "Cells":
        small, inside = cells_of(points, 3 * count, rng)
        (merged,) = ward(small, inside.sum(axis=1), count, np.zeros((1, len(small), len(small))))
        squares = squared_distances(points, lloyd(points, merged.astype(np.float32), 6)[0])
        return cls(squares.argmin(axis=1), squares.min(axis=1))
