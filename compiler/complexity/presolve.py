"""Simplifies a model's hard rules before they are classified, without changing which partitions meet them."""

from dataclasses import dataclass, field

import numpy as np

from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH
from knowclust.compiler.terms.clauses import Clauses
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.support.arrays import Bools, Ints, distinct, no_ints
from knowclust.support.geometry import queries
from knowclust.support.interrupt import Expired


@dataclass(frozen=True, eq=False)
class Pins:
    """The clusters whose numbers were replaced by links, a row of each, and the statements that pinned them."""

    clusters: Ints = field(default_factory=no_ints)
    rows: Ints = field(default_factory=no_ints)
    origins: Ints = field(default_factory=no_ints)

    def renumbered(self, labels: Ints) -> Ints:
        """The same clusters, with the pinned ones under their own numbers."""
        if not len(self.clusters):
            return labels
        numbers = np.full(int(labels.max()) + 1, -1)
        numbers[labels[self.rows]] = self.clusters
        numbers[numbers < 0] = np.delete(np.arange(len(numbers)), self.clusters)
        return numbers[labels]


def pins_as_links(model: Model, most_clusters: int) -> tuple[Model, Pins]:
    """If every numbered rule pins a set to its cluster: links that say the same but for the numbers."""
    linear, others = model[Linear], model.without(Linear)
    numbered = linear.cluster != EACH
    if not numbered.any() or others.is_numbered or not linear.is_count[numbered].all():
        return model, Pins()
    sizes, bounds = linear.coefficients.sizes[linear.lone_sum[numbered]], linear.bounds.take(numbered)
    clusters, first, which = np.unique(linear.cluster[numbered], return_index=True, return_inverse=True)
    is_pin = (sizes > 0) & (np.ceil(bounds.low) == sizes) & (bounds.high >= sizes)
    if not is_pin.all() or len(clusters) > most_clusters:
        return model, Pins()
    sets, origins = linear.counted_rows(numbered), linear.origin[numbered]
    rows = sets.members[sets.starts[first]]
    a, b = np.triu_indices(len(clusters), 1)
    must = MustLinks(rows[which][sets.owners], sets.members, origins[sets.owners])
    cannot = CannotLinks(rows[a], rows[b], origins[first][a])
    return others.plus(linear.take(~numbered), must, cannot), Pins(clusters, rows, distinct(origins))


def without_redundant(model: Model, expired: Expired) -> Model:
    """Without the entries that every clustering of the must-link components meets, where that is plain."""
    linear, diameter, clauses = model[Linear], model[Diameter], model[Clauses]
    redundant = (
        (linear, np.logical_and(*linear.monotony)),
        (diameter, _never_exceeded(diameter, expired)),
        (clauses, _met_by_must_links(clauses, model)),
    )
    kept = (term.take(~is_redundant) if is_redundant.any() else term for term, is_redundant in redundant)
    return model.without(Linear, Diameter, Clauses).plus(*kept)


def _never_exceeded(diameter: Diameter, expired: Expired) -> Bools:
    redundant = np.zeros(len(diameter), np.bool_)
    for metric, limit, entries in diameter.distinct_bounds():
        points = metric.coordinates
        if (np.ptp(points[:: max(1, len(points) // 500)], axis=0) <= limit * (1 + 1e-12)).all():
            together = np.zeros(len(points), np.int64)
            redundant[entries] = not len(queries.diametral_pairs(points, together, 1, limit, expired)[0])
    return redundant


def _met_by_must_links(clauses: Clauses, model: Model) -> Bools:
    """Through a leaf directly under the root."""
    if not len(clauses) or not len(model[MustLinks]):
        return np.zeros(len(clauses), np.bool_)
    formulas, pairs, component = clauses.formulas, clauses.pairs, model.components.of_row
    direct = (formulas.node >= 0) & (formulas.parent == formulas.starts[formulas.owners])
    is_true = (pairs.same & (component[pairs.a] == component[pairs.b]))[formulas.node[direct]]
    return np.bincount(formulas.owners[direct], is_true, len(clauses)) > 0
