"""An upper bound on the distance from a cluster's rows to its centre, which is the site of its number."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Encoder
from knowclust.compiler.model.formulas import HARD
from knowclust.compiler.model.site_metric import ALL, FINITE, Index, SiteMetric
from knowclust.compiler.model.sites import lengths_to_centres
from knowclust.compiler.model.term import DERIVED, EACH, ClusterTerm
from knowclust.compiler.terms.linear import Linear
from knowclust.support.arrays import Columns, Floats, Ints, Sets, Sparse, no_floats, no_ints, no_objects


@dataclass(frozen=True, eq=False)
class Radius(Columns, ClusterTerm):
    """No row of the cluster is more than `limit` from its centre. The violation is how many are."""

    name = "radius bound"
    metric: NDArray[Any] = field(default_factory=no_objects)  # A `SiteMetric` for each entry. All are alike.
    limit: Floats = field(default_factory=no_floats)  # In the user's units, and finite.
    cluster: Ints = field(default_factory=no_ints)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    @classmethod
    def of(cls, metric: SiteMetric, limit: float = FINITE, origin: int = DERIVED) -> Self:
        """One hard bound on every cluster."""
        return cls(*(np.array([value]) for value in (metric, limit, EACH, HARD, origin)))

    def violation_by_cluster(self, clustering: Clustering) -> Sparse:
        if not len(self):
            return Sparse()
        rows, lengths = lengths_to_centres(self.metric[0], clustering)
        labels, counts = clustering.labels[rows], np.zeros((0, clustering.k))
        each, numbered = np.flatnonzero(self.cluster == EACH), np.flatnonzero(self.cluster != EACH)
        for limit in self.limit[each].tolist():
            counts = np.vstack([counts, np.bincount(labels[lengths > limit], minlength=clustering.k)])
        numbered = numbered[self.cluster[numbered] < clustering.k]
        members = Sets.grouping(labels, clustering.k).take(self.cluster[numbered])
        beyond = np.bincount(
            members.owners, lengths[members.members] > self.limit[numbered][members.owners], len(numbered)
        )
        entries, clusters = np.nonzero(counts)
        ends = np.r_[each[entries], numbered], np.r_[clusters, self.cluster[numbered]]
        return Sparse.summing(len(self), *ends, np.r_[counts[entries, clusters], beyond])

    def encode_where(self, out: Encoder, clusters: Ints, active: Ints) -> None:
        if not len(self):
            return
        out.formula.expect(len(out.component) * clusters.size / 2)
        lengths = self.metric[0].table()
        row, entry, place = np.nonzero(lengths[:, clusters] > self.limit[:, None])
        in_force = out.unless_paid(self.origin[entry], active[entry, place], self.weight[entry])
        out.formula.add(
            self.origin[entry], -in_force, -out.member[out.component[row], clusters[entry, place]]
        )

    def reach(self, m: int) -> Floats:
        """For each of the m sites, the tightest of the hard limits."""
        hard = self.is_hard & (self.cluster < m)
        reach = np.full(m + 1, FINITE)
        np.minimum.at(reach, self.cluster[hard], self.limit[hard])
        return np.minimum(reach[:m], reach[EACH])

    def soft_limits(self, m: int) -> tuple[Floats, Floats]:
        """The soft entries as lines of limits, one for each site; and their weights, likewise."""
        soft = self.take(~self.is_hard & (self.cluster < m))
        each, by_site = soft.for_each_cluster, Sets.grouping(soft.cluster, m)
        limits, weights = np.zeros((2, len(each) + int(by_site.sizes.max(initial=0)), m))
        limits[: len(each)], weights[: len(each)] = each.limit[:, None], each.weight[:, None]
        places = len(each) + np.arange(len(by_site.members)) - by_site.starts[by_site.owners], by_site.owners
        limits[places], weights[places] = soft.limit[by_site.members], soft.weight[by_site.members]
        return limits, weights

    def as_counts(self) -> Linear:
        """Of entries that are each about one cluster: the same, as counts of the rows that are too far from it."""
        metric = self.metric[0]
        beyond = Sparse.of_dense(self.limit[:, None] < metric.take(ALL, self.cluster).table().T)
        counts = Linear.counting(metric.shape[0], beyond, -np.inf, 0, self.cluster, self.origin)
        return replace(counts, weight=self.weight)

    @property
    def numbered_clusters(self) -> Ints:
        return np.arange(self.metric[0].shape[1] if len(self) else 0)

    def _over(self, rows: Index, sites: Index) -> Self:
        return (
            replace(self, metric=np.full(len(self), self.metric[0].take(rows, sites))) if len(self) else self
        )

    def at_sites(self, sites: Ints) -> Self:
        return self._over(ALL, sites)

    def over_rows(self, region: Region) -> Self:
        return self._over(region.rows, region.clusters)

    def describe(self) -> str:
        return f"{super().describe()} on the distance to a cluster's centre"
