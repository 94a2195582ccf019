"""Which k sites to take as centres, under any rules.

Where no rule tells one site from another, the general search moves the centres itself. Otherwise the part of the model
that is a facility location problem suggests sites, and searches at fixed sites alternate with moves of the sites
(Cooper's location-allocation method, and Teitz and Bart's interchanges).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knowclust.backends.location import solve as location
from knowclust.backends.location.costs import Costs
from knowclust.backends.location.positions import Positions, positions_of, positive
from knowclust.backends.location.problem import Location, with_own_rows, without_names
from knowclust.backends.location.siting import best_sites
from knowclust.backends.location.tuning import LocationTuning
from knowclust.backends.search.choosing_rows import Incumbent, Search
from knowclust.backends.search.serving import Serving, without_site_cost
from knowclust.backends.selection.subproblems import on_clusters
from knowclust.compiler.model.clustering import UNASSIGNED, Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.site_metric import Paths
from knowclust.compiler.terms.named import InUse
from knowclust.compiler.terms.radius import Radius
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


@dataclass(frozen=True)
class SitingTuning:
    guess_effort: float = 0.2  # Of the facility location problem, where it is only a part of the model.
    trials: int = 24  # So many choices in a row may fail to gain,
    tried_rows: int = 60_000  # and no more rows than this are searched in all the trials.
    trial_effort: float = 0.03
    neighbours: int = 6  # An interchange mostly takes one of so many sites nearest the one that it gives up.


def search_sites(
    model: Model, budget: Budget, start: Ints | None, first_feasible: bool, search: Search
) -> Ints:
    """For a model with k fixed. No worse than `start`, and the labels may break rules."""
    chooser = _Chooser(model, budget, first_feasible, search)
    chooser.run(None if start is None or model.clustering(start).count != model.k else start)
    return chooser.best.labels


class _Chooser:
    def __init__(self, model: Model, budget: Budget, first_feasible: bool, search: Search) -> None:
        self.model, self.budget, self.first_feasible, self.search = model, budget, first_feasible, search
        self.tuning, self.best, self.problem = (
            budget.tuned(SitingTuning),
            Incumbent(model),
            Location.of(model),
        )
        self.guess, self.rng = (
            self.problem.with_biased_opening_costs(model),
            np.random.default_rng(budget.seed),
        )
        metric = self.problem.sites.metric
        self.can_price_all = not isinstance(metric, Paths) or metric.is_small
        self.seen: set[bytes] = set()

    @property
    def _is_done(self) -> bool:
        return self.budget.expired() or (self.first_feasible and not self.best.violation)

    def run(self, start: Ints | None) -> None:
        model, budget, best, is_whole = self.model, self.budget, self.best, self.problem.is_equivalent
        if start is not None:
            best.offer(start)
        if is_whole and (start is None or not best.violation):
            effort = budget.effort * (self.tuning.guess_effort if self.first_feasible else 1.0)
            sites = None if start is None else model.clustering(start).used
            problem = self.guess if self.first_feasible and model.optional is None else self.problem
            best.offer(
                start := location.solve(problem, replace(budget.share(0.6), effort=effort), sites).labels
            )
            if not model.is_met_by(model.clustering(start)):
                self._allocate(start, budget, is_near=False)
        elif is_whole and start is not None:
            self._allocate(start, budget, is_near=False)
        if is_whole and not best.violation:
            return
        if (free := self._free_model()) is not None:
            given = None if start is None else np.unique(start, return_inverse=True)[1]
            self._offer_partition(self.search(free, budget.share(0.9), given))
            if not best.violation or self._is_done:
                return
        elif not is_whole:
            briefly = replace(budget.share(0.3), effort=budget.effort * self.tuning.guess_effort)
            is_first = start is None or model.previous is None
            guessed = location.solve(self.guess, briefly).labels if is_first else None
            for labels in (start, guessed):
                if labels is not None:
                    self._allocate(labels, budget.share(0.4), is_near=labels is start)
        self._interchange()

    def _free_model(self) -> Model | None:
        """With no source, and clusters that choose their own sites; or None if the model is more than that."""
        model, radius = self.model, self.model[Radius]
        rest, cost = without_site_cost(model.without(Radius))
        plain, is_all = without_names(rest)
        if (
            not (is_all and self.can_price_all)
            or model.optional is not None
            or len(radius.for_each_cluster) < len(radius)
        ):
            return None
        return Serving.model(plain, cost or replace(self.guess.cost, squared=1e-9 * model.penalty), radius)

    @cached_property
    def _pricing(self) -> tuple[Costs, Positions]:
        cost = replace(self.guess.cost, row_weights=positive(self.guess.cost.row_weights))
        return Costs.of(cost, self.problem.radius, self.model.penalty), positions_of(cost)

    def _recentred(self, labels: Ints, has_sites: bool) -> Ints | None:
        """The same clusters, each at its best site."""
        used = Clustering.of(labels).used
        places, pairs = (
            np.where(labels < 0, UNASSIGNED, np.searchsorted(used, labels)),
            self.budget.tuned(LocationTuning).siting_pairs,
        )
        clustering = Clustering(places, len(used))
        found = best_sites(
            *self._pricing, self.problem.sites.rows, clustering, pairs, used if has_sites else None
        )
        return None if found is None else np.r_[found[0], UNASSIGNED][places]

    def _offer_partition(self, labels: Ints) -> None:
        sited = self._recentred(labels, has_sites=False)
        self.best.offer(labels if sited is None else sited)
        if self.best.violation and not self.budget.expired():
            self._allocate(self.best.labels, self.budget, is_near=True)

    def _allocate(self, labels: Ints, budget: Budget, is_near: bool) -> bool:
        """Search at the sites that these labels use, and from them if they are near. Returns whether that gained."""
        sites, gained = self.model.clustering(labels).used, False
        self.seen.add(sites.tobytes())
        if len(sites) != self.model.k or (inside := on_clusters(self.model, sites)) is None:
            return self.best.offer(labels)
        places = np.where(labels < 0, UNASSIGNED, np.searchsorted(sites, labels))
        found = np.r_[sites, UNASSIGNED][self.search(inside, budget, places if is_near else None)]
        gained = self.best.offer(found)
        if self.can_price_all and (moved := self._recentred(found, has_sites=True)) is not None:
            gained |= self.best.offer(moved)
        return gained

    def _interchange(self) -> None:
        budget, tuning, best = self.budget, self.tuning, self.best
        allowed, idle = int(tuning.tried_rows / self.model.n * budget.effort), 0
        briefly, searched = (
            replace(budget.share(0.7), effort=budget.effort * tuning.trial_effort),
            best.labels,
        )
        while (
            (allowed > 0 or (best.violation and idle < 3))
            and idle < tuning.trials
            and not (self._is_done or briefly.expired())
        ):
            is_new = self.model.clustering(best.labels).used.tobytes() not in self.seen
            labels = best.labels if is_new else self._swapped()
            allowed, idle = (
                allowed - 1,
                0 if labels is not None and self._allocate(labels, briefly, is_near=True) else idle + 1,
            )
        if best.labels is not searched and not self._is_done:
            self._allocate(best.labels, budget, is_near=True)

    def _swapped(self) -> Ints | None:
        """The best labels with one site in the place of another, at random, for a choice that has not been tried."""
        labels, model, rng = self.best.labels, self.model, self.rng
        used, needed, places = (
            model.clustering(labels).used,
            model[InUse],
            positions_of(self.guess.cost).sites,
        )
        leaving, unused = (
            np.setdiff1d(used, needed.cluster[needed.is_hard]),
            np.setdiff1d(np.arange(model.width), used),
        )
        for _ in range(4 * self.tuning.trials if len(leaving) and len(unused) else 0):
            old = rng.choice(leaving)
            nearest = np.argsort(np.square(places[unused] - places[old]).sum(axis=1), kind="stable")
            new = unused[rng.choice(nearest[: self.tuning.neighbours] if rng.random() < 0.7 else nearest)]
            sites = np.sort(np.where(used == old, new, used))
            if sites.tobytes() not in self.seen:
                return with_own_rows(np.where(labels == old, new, labels), self.problem.sites, sites)
        return None
