"""A minimum correction set (MCS): the fewest rules to drop, by implicit hitting sets (Davies and Bacchus).

Whatever is dropped must hit every unsatisfiable core. So a least hitting set of the cores found so far is a lower
bound, and dropping it either leaves a feasible rest or reveals more cores.
"""

from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends import exact, poly
from knowclust.backends.answer import Refutation
from knowclust.backends.conflict.anneal import anneal
from knowclust.backends.conflict.mus import Core, shrink
from knowclust.backends.conflict.subsets import decide, only_links, violated_origins
from knowclust.backends.conflict.tuning import ConflictTuning
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Ints, distinct, no_ints, offsets
from knowclust.support.budget import Budget

_MINIMAL_PROOFS = ("chain", "cycle")


@dataclass(frozen=True, eq=False)
class CorrectionSet:
    origins: Ints
    witness: Ints  # It violates these rules and no other.
    is_minimum: bool = False


def minimum_correction_set(
    model: Model, droppable: Ints, cores: list[Ints], budget: Budget
) -> CorrectionSet | None:
    """The smallest that is found in time, starting from these cores. None if none is found."""
    return _Search(model, droppable, cores, budget).run()


class _Search:
    def __init__(self, model: Model, droppable: Ints, cores: list[Ints], budget: Budget) -> None:
        self.model, self.origins, self.droppable, self.budget = model, model.origins(), droppable, budget
        self.cores = [np.intersect1d(core, droppable) for core in cores]
        self.best: CorrectionSet | None = None
        tuning = budget.tuned(ConflictTuning)
        # How many cores are found before an upper bound is looked for.
        self.patience = (
            len(cores) + 2 if len(droppable) > tuning.many_links else tuning.enumerated_conflicts + 1
        )
        self.is_annealed = False  # Annealing leaves little to trim.

    def run(self) -> CorrectionSet | None:
        while all(map(len, self.cores)):
            count, hitting = len(self.cores), _least_hitting_set(self.cores, self.budget)
            if hitting is None:
                break
            if self.best is None or len(self.best.origins) > len(hitting):
                before = self.best
                self._find_disjoint_cores(hitting)
                if self.best is not None and self.best is not before and not self.is_annealed:
                    self._trim(self.best, len(hitting))
                elif len(self.cores) == count and self.best is before:
                    break
            if self.best is not None and len(self.best.origins) <= len(hitting):
                again = _least_hitting_set(self.cores[:count], self.budget, confirming=True)
                is_minimum = again is not None and len(again) == len(hitting) == len(self.best.origins)
                return replace(self.best, is_minimum=is_minimum)
        return self.best

    def _without(self, dropped: Ints, quickly: bool = False) -> CorrectionSet | Ints | None:
        """A correction set among these rules if they are enough, else a core that is left. None if undecided."""
        if self.budget.expired():
            return None
        kept = self.origins[~np.isin(self.origins, dropped)]
        rest = self.model.hard(kept)
        if quickly:
            answer = exact.refute_quickly(rest, self.budget) or poly.decide(rest, self.budget)
        else:
            answer = decide(rest, self.budget, None if self.best is None else self.best.witness)
        if answer is None or answer.status == "unknown":
            return None
        if answer.labels is not None:
            if len(dropped) > 1:
                dropped = np.intersect1d(dropped, violated_origins(self.model, Clustering.of(answer.labels)))
            found = CorrectionSet(dropped, answer.labels)
            if self.best is None or len(dropped) < len(self.best.origins):
                self.best = found
            return found
        core = Core.cited(self.model, kept[kept >= 0], answer.refutation or Refutation())
        if core.refutation.kind not in _MINIMAL_PROOFS:
            core = shrink(self.model, core, self.budget.share(0.2))
        self.cores.append(core.origins[np.isin(core.origins, self.droppable)])
        return self.cores[-1]

    def _find_disjoint_cores(self, dropped: Ints) -> None:
        """Drop each further core whole, until none is left or, with an upper bound in hand, none is easily found."""
        found = self._without(dropped)
        while isinstance(found, np.ndarray) and len(found):
            if self.best is None and len(self.cores) == self.patience:
                self._find_upper_bound()
            dropped = np.r_[dropped, found]
            found = self._without(dropped, quickly=self.best is not None)

    def _find_upper_bound(self) -> None:
        """With many cores the proof may not end in time, so first find some correction set."""
        start = self._without(self.droppable)
        if isinstance(start, CorrectionSet) and only_links(self.model):
            labels = anneal(self.model, self.droppable, start.witness, self.budget)
            violated = violated_origins(self.model, Clustering.of(labels))
            if len(violated) < len(start.origins) and np.isin(violated, self.droppable).all():
                self.best, self.is_annealed = CorrectionSet(violated, labels), True

    def _trim(self, current: CorrectionSet, lower_bound: int) -> None:
        """Take back each rule that need not go. Each that must go reveals another core."""
        for origin in current.origins.tolist():
            if self.budget.expired() or (self.best is not None and len(self.best.origins) <= lower_bound):
                return
            if origin in current.origins:
                found = self._without(current.origins[current.origins != origin])
                current = found if isinstance(found, CorrectionSet) else current


def _least_hitting_set(sets: list[Ints], budget: Budget, confirming: bool = False) -> Ints | None:
    """The fewest members that include one of each set. None if time runs out.

    HiGHS gives no certificate that they are the fewest, so that is confirmed by a run without its presolve.
    """
    is_few = len(sets) <= budget.tuned(ConflictTuning).enumerated_conflicts
    if budget.expired() and not (confirming and is_few):
        return None
    if not sets:
        return no_ints()
    members = distinct(np.concatenate(sets))
    places = [np.searchsorted(members, one) for one in sets]
    if not is_few:
        from scipy.optimize import Bounds, LinearConstraint, milp
        from scipy.sparse import csr_array

        starts, ones = offsets(np.array([len(one) for one in sets])), np.ones(len(members))
        hits = LinearConstraint(csr_array((np.ones(starts[-1]), np.concatenate(places), starts)), lb=1)
        options = {"time_limit": min(0.5, budget.remaining()), "mip_rel_gap": 0}  # It cannot be interrupted.
        options["presolve"] = not confirming
        found = milp(ones, constraints=hits, integrality=ones, bounds=Bounds(0, 1), options=options)
        return members[found.x > 0.5] if found.status == 0 else None
    # Breadth-first search over which of the sets are hit.
    masks = np.zeros(len(members), np.int64)
    for bit, place in enumerate(places):
        masks[place] |= 1 << bit
    choices = dict(zip(masks.tolist(), members.tolist(), strict=True))  # Of equals, the latest statement.
    reached: dict[int, list[int]] = {0: []}
    while (1 << len(sets)) - 1 not in reached:
        further = {
            hit | mask: [*chosen, member]
            for hit, chosen in reached.items()
            for mask, member in choices.items()
        }
        reached = further | reached
    return np.sort(reached[(1 << len(sets)) - 1])
