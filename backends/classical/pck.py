"""PCKMeans: k-means in which a broken soft link costs its weight, started from the must-link neighbourhoods."""

from knowclust.backends.classical.call import Call
from knowclust.backends.classical.lloyd import Lloyd
from knowclust.backends.classical.rules import refuse_beyond
from knowclust.backends.contract import Answer
from knowclust.backends.kmeans.pool import Pool


class Pck(Lloyd):
    fewest_starts = 2  # The k largest of many small neighbourhoods often share a cluster.


def solve(call: Call) -> Answer:
    refuse_beyond(call, soft_links=True)
    with Pool(call.budget.threads) as pool:
        return Pck(call, pool).answer()
