"""PCKMeans (Basu, Banerjee and Mooney): k-means in which a violated soft link costs its weight."""

from knowclust.backends.answer import Answer
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.lloyd import Lloyd
from knowclust.backends.memetic import distances
from knowclust.support.arrays import Floats


class PckMeans(Lloyd):
    def first_centres(self, start: int) -> Floats:
        """The k largest of many small neighbourhoods often share a cluster, so a lone start may do without them."""
        centres = super().first_centres(start)
        if start or self.call.options["restarts"] or self.neighbourhoods is None or self.is_seeded:
            return centres
        return centres if self.wanted_starts > 1 else min(centres, super().first_centres(1), key=self._cost)

    def _cost(self, centres: Floats) -> float:
        squares = distances.nearest(self.items.points, centres, self.pool)[1]
        return distances.weighted_sum(squares, self.items.weights)


def solve(call: Call) -> Answer:
    return PckMeans(call).answer()
