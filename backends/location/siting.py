"""The best sites for clusters that are given: the location step of Cooper's and Maranzana's alternating method."""

import numpy as np

from knowclust.backends.location.costs import Costs, boxed, cost
from knowclust.backends.location.positions import Positions
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.arrays import Floats, Ints, Sets
from knowclust.support.jit import kernel
from knowclust.support.reference import Box, borrowed

_LEAST_TRIED = 8


def best_sites(
    costs: Costs,
    positions: Positions,
    own_rows: Ints | None,
    clustering: Clustering,
    pairs: float,
    known: Ints | None = None,
) -> tuple[Ints, float] | None:
    """A site for each cluster, all different, and their cost. None if a cluster holds no site's own row.

    About so many `pairs` of a row and a site are priced: each cluster tries its `known` site, and those nearest its mean.
    """
    k, m, labels = clustering.k, len(positions.sites), clustering.labels
    rows, most = clustering.clusters, max(_LEAST_TRIED, int(pairs / len(labels)))
    inside = None if own_rows is None else Sets.grouping(np.where(own_rows >= 0, labels[own_rows], -1), k)
    if inside is not None and not inside.sizes.all():
        return None
    tried = inside
    if tried is None or tried.sizes.max() > most:
        lists = []
        for c in range(k):
            sites = np.arange(m) if inside is None else inside[c]
            if len(sites) > most:
                mean = np.average(positions.rows[rows[c]], 0, costs.weights[rows[c]] + 1e-300)
                sites = sites[
                    np.argpartition(np.square(positions.sites[sites] - mean).sum(axis=1), most)[:most]
                ]
                if known is not None and (own_rows is None or labels[own_rows[known[c]]] == c):
                    sites = np.union1d(sites, known[c])
            lists.append(Sets.one(sites))
        tried = Sets.join(lists)
    sums = np.zeros(len(tried.members))
    _add_up(boxed(costs), rows.starts, rows.members, tried.starts, tried.members, sums)
    best = np.lexsort((sums, tried.owners))[tried.starts[:-1]]
    if len(np.unique(tried.members[best])) == k:
        return tried.members[best], float(sums[best].sum())
    from scipy.optimize import linear_sum_assignment

    sites = np.union1d(tried.members, np.arange(k))
    table = np.full((k, len(sites)), 2 * sums.max() * k + 1)
    table[tried.owners, np.searchsorted(sites, tried.members)] = sums
    clusters, places = linear_sum_assignment(table)
    return sites[places], float(table[clusters, places].sum())


@kernel
def _add_up(box: Box, starts: Ints, rows: Ints, site_starts: Ints, sites: Ints, sums: Floats) -> None:
    costs: Costs = borrowed(box)
    for c in range(len(starts) - 1):
        for i in rows[starts[c] : starts[c + 1]]:
            for at in range(site_starts[c], site_starts[c + 1]):
                sums[at] += cost(costs, i, sites[at])
