"""The fewest statements to drop, by implicit hitting sets: whatever is dropped must hit every conflict."""

from dataclasses import dataclass

import numpy as np

from knowclust.backends import exact, poly
from knowclust.backends.answer import Refutation
from knowclust.backends.conflict.anneal import anneal
from knowclust.backends.conflict.judge import broken_origins, judge, only_links, share
from knowclust.backends.conflict.shrink import Core, cited, shrink
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Ints, distinct, no_ints, offsets
from knowclust.support.budget import Budget

_BRANCHED_SETS = 8  # So few conflicts are not worth loading a solver for.
_MANY_UNITS = 100_000
_PRECISE_PROOFS = ("chain", "cycle")


@dataclass(frozen=True, eq=False)
class Drop:
    units: Ints
    witness: Ints  # It breaks these units and nothing else.
    is_fewest: bool = False


def fewest_to_drop(form: NormalForm, droppable: Ints, known: list[Ints], budget: Budget) -> Drop | None:
    """The best that is found in time, from conflicts already `known`. None if no drop is found to help."""
    return _Search(form, droppable, known, budget).run()


class _Search:
    def __init__(self, form: NormalForm, droppable: Ints, known: list[Ints], budget: Budget) -> None:
        self.form, self.units, self.droppable, self.budget = form, form.origins(), droppable, budget
        self.conflicts = [np.intersect1d(conflict, droppable) for conflict in known]
        self.best: Drop | None = None
        # How many conflicts are found before guessing. Among many links each takes long, and annealing needs the time.
        self.patience = len(known) + 2 if len(droppable) > _MANY_UNITS else _BRANCHED_SETS + 1
        self.guessed = False  # Annealing leaves little to trim.

    def run(self) -> Drop | None:
        while all(map(len, self.conflicts)):
            hit, hitting = len(self.conflicts), _least_hitting_set(self.conflicts, self.budget)
            if hitting is None:
                break
            if self.best is None or len(self.best.units) > len(hitting):
                known, best = len(self.conflicts), self.best
                self._extend(hitting)
                if self.best is not None and self.best is not best and not self.guessed:
                    self._trim(self.best, len(hitting))
                elif len(self.conflicts) == known and self.best is best:
                    break
            if self.best is not None and len(self.best.units) <= len(hitting):
                again = _least_hitting_set(self.conflicts[:hit], self.budget, confirming=True)
                is_fewest = again is not None and len(again) == len(hitting) == len(self.best.units)
                return Drop(self.best.units, self.best.witness, is_fewest)
        return self.best

    def _without(self, dropped: Ints, quickly: bool = False) -> Drop | Ints | None:
        """A drop among these units if they are enough, else a conflict that is left. None if undecided."""
        if self.budget.expired():
            return None
        kept = self.units[~np.isin(self.units, dropped)]
        rest, hint = self.form.hard(kept), None if self.best is None else self.best.witness
        if quickly:
            answer = exact.refute_quickly(rest.model, self.budget) or poly.decide(rest.model, self.budget)
        else:
            answer = judge(rest, self.budget, hint)
        if answer is None or answer.status == "unknown":
            return None
        if answer.labels is not None:
            broken = dropped if len(dropped) == 1 else broken_origins(self.form, answer.labels)
            drop = Drop(np.intersect1d(broken, dropped), answer.labels)
            self.best = drop if self.best is None or len(drop.units) < len(self.best.units) else self.best
            return drop
        proof = answer.refutation or Refutation()
        core = Core(kept[kept >= 0] if self.form.pending else cited(kept[kept >= 0], proof), proof)
        if proof.kind not in _PRECISE_PROOFS:
            core = shrink(self.form, core, share(self.budget, 0.2))
        self.conflicts.append(core.units[np.isin(core.units, self.droppable)])
        return self.conflicts[-1]

    def _extend(self, dropped: Ints) -> None:
        """Drop each further conflict whole, until none is left, or with a drop in hand, none is easily found."""
        found = self._without(dropped)
        while isinstance(found, np.ndarray) and len(found):
            if self.best is None and len(self.conflicts) == self.patience:
                self._guess()
            dropped = np.r_[dropped, found]
            found = self._without(dropped, quickly=self.best is not None)

    def _guess(self) -> None:
        """With many conflicts the proof may not end in time, so first find some drop that works."""
        start = self._without(self.droppable)
        if isinstance(start, Drop) and only_links(self.form):
            labels = anneal(self.form, self.droppable, start.witness, self.budget)
            broken = broken_origins(self.form, labels)
            if len(broken) < len(start.units) and np.isin(broken, self.droppable).all():
                self.best, self.guessed = Drop(broken, labels), True

    def _trim(self, drop: Drop, floor: int) -> None:
        """Take back each unit that need not go. Each that must go reveals another conflict."""
        for unit in drop.units.tolist():
            if self.budget.expired() or (self.best is not None and len(self.best.units) <= floor):
                return
            if unit in drop.units and isinstance(
                found := self._without(drop.units[drop.units != unit]), Drop
            ):
                drop = found


def _least_hitting_set(sets: list[Ints], budget: Budget, confirming: bool = False) -> Ints | None:
    """The fewest members that include one of each set. None if time runs out.

    HiGHS gives no certificate that they are the fewest, so that is confirmed by a run without its presolve.
    """
    if budget.expired() and not (confirming and len(sets) <= _BRANCHED_SETS):
        return None
    if not sets:
        return no_ints()
    members = distinct(np.concatenate(sets))
    places = [np.searchsorted(members, one) for one in sets]
    if len(sets) > _BRANCHED_SETS:
        from scipy.optimize import Bounds, LinearConstraint, milp
        from scipy.sparse import csr_array

        starts, ones = offsets(np.array([len(one) for one in sets])), np.ones(len(members))
        hits = LinearConstraint(csr_array((np.ones(starts[-1]), np.concatenate(places), starts)), lb=1)
        options = {"time_limit": min(0.5, budget.remaining()), "mip_rel_gap": 0}  # It cannot be interrupted.
        options["presolve"] = not confirming
        found = milp(ones, constraints=hits, integrality=ones, bounds=Bounds(0, 1), options=options)
        return members[found.x > 0.5] if found.status == 0 else None
    masks = np.zeros(len(members), np.int64)
    for bit, place in enumerate(places):
        masks[place] |= 1 << bit
    choices = dict(zip(masks.tolist(), members.tolist(), strict=True))  # Of equals, the latest statement.
    reached: dict[int, list[int]] = {0: []}
    while (1 << len(sets)) - 1 not in reached:
        further = {
            hit | mask: [*chosen, unit] for hit, chosen in reached.items() for mask, unit in choices.items()
        }
        reached = further | reached
    return np.sort(reached[(1 << len(sets)) - 1])
