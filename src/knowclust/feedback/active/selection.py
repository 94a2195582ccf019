"""Which row to ask about next, and against which group first.

`explore` is Explore and Consolidate (Basu, Banerjee and Mooney), and `minmax` is Min-Max (Mallapragada, Jin and Jain).
`auto` covers the cells of a rough k-means, and then samples by least confidence, weighted by how little the answers
cover a row.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import count

import numpy as np

from knowclust.feedback.active.cells import Cells
from knowclust.feedback.active.ensemble import Ensemble
from knowclust.feedback.active.entailment import Contradiction
from knowclust.feedback.active.groups import Groups
from knowclust.feedback.active.presumed_groups import PresumedGroups
from knowclust.support.arrays import Bools, Floats, Ints

Iterations = Iterator[None]  # One step for each row or pair taken up.


class Selection:
    def __init__(self, groups: Groups, rng: np.random.Generator) -> None:
        self._groups, self._sample, self._rng = groups, groups.sample, rng
        self._ensemble = Ensemble(self._sample, groups.tuning)
        self._gaps = np.full(len(self._sample), np.inf)
        self._measured = 0

    def auto(self) -> Iterations:
        if isinstance(self._groups, PresumedGroups):
            return self._with_presumed_groups(self._groups)
        return self._with_distinct_groups()

    def _with_distinct_groups(self) -> Iterations:
        """Visit the middle of each cell. Then ask where the ensemble is least sure, or look for a new group."""
        groups, known, fruitless = self._groups, 0, 0
        while groups.open.any():
            fruitless, known = fruitless + 1 if groups.count == known else 0, groups.count
            if (unvisited := groups.open & self.unvisited()).any():
                member = self._middle_of(int(np.bincount(self.cells.of_member[unvisited]).argmax()))
                groups.place(member, self._nearest_first(member))
            elif groups.count < 2:
                member = self._best(self._gaps_to_placed() * self._rng.random(len(self._sample)))
                groups.place(member, self._nearest_first(member))
            else:
                # The longer no new group has turned up, the more seldom one is looked for.
                is_time = fruitless % min(1 + fruitless // 3, 6) == 0
                self._place_by_ensemble(for_new_group=is_time and groups.count < groups.most)
            yield

    def _with_presumed_groups(self, groups: PresumedGroups) -> Iterations:
        """Take each cell for a group without a question. When one more turns up, look for two that are one."""
        for cell in np.unique(self.cells.of_member).tolist():
            if groups.open.any():
                groups.presume(self._middle_of(cell))
        groups.resume()
        while groups.open.any():
            before = groups.count
            self._place_by_ensemble(for_new_group=False)
            if groups.count > max(before, groups.fewest):
                pairs = groups.closest(self.fitted_ensemble().posterior)
                for pair in pairs[: groups.tuning.group_pairs_compared]:
                    if groups.compare(*pair):
                        break
            yield

    def _place_by_ensemble(self, for_new_group: bool) -> None:
        """Take up the row that the answers cover least, or else the one whose guess is most likely wrong."""
        ensemble = self.fitted_ensemble()
        posterior = ensemble.posterior * ~self._groups.excluded + 1e-12
        uncovered = 1.03 - ensemble.coverage
        if for_new_group:
            member = self._best(uncovered * self._gaps_to_placed() ** 0.25)
        else:
            member = self._best((1 - posterior.max(axis=1) / posterior.sum(axis=1)) * np.sqrt(uncovered))
        self._groups.place(member, np.argsort(-posterior[member], kind="stable"))

    def _middle_of(self, cell: int) -> int:
        return self._best(np.where(self.cells.of_member == cell, -self.cells.offsets, -np.inf))

    def conclude(self) -> None:
        """Use what the last answers imply; and where more groups are presumed than may be, unite the closest."""
        groups = self._groups
        groups.deduce()
        while isinstance(groups, PresumedGroups) and groups.count > groups.most:
            if not (pairs := groups.closest(self.fitted_ensemble().posterior)):
                raise Contradiction
            groups.unite(*pairs[0])

    def explore(self) -> Iterations:
        """Explore and Consolidate: the farthest row until every group is found, and then rows at random."""
        return self._farthest_first(consolidate=True)

    def minmax(self) -> Iterations:
        """Always the row least like any placed one. Under a Gaussian similarity of any width that is the farthest."""
        return self._farthest_first(consolidate=False)

    def _farthest_first(self, consolidate: bool) -> Iterations:
        groups = self._groups
        while groups.open.any():
            at_random = not groups.count or (consolidate and groups.count == groups.most)
            member = self._best(self._rng.random(len(self._sample)) if at_random else self._gaps_to_placed())
            groups.place(member, self._nearest_first(member))
            yield

    def random(self) -> Iterations:
        """Any pair."""
        groups, rows = self._groups, self._sample.rows
        groups.entailment.needs_proofs = True
        # A shuffle of all pairs would be millions long, so only a few rows get one.
        if len(rows) <= 30:
            pairs = iter(self._rng.permutation(np.column_stack(np.triu_indices(len(rows), 1))))
        else:
            pairs = (self._rng.choice(len(rows), 2, replace=False) for _ in count())
        for pair in pairs:
            groups.relation(*rows[pair].tolist())
            yield

    @cached_property
    def cells(self) -> Cells:
        groups, tuning = self._groups, self._groups.tuning
        wanted = min(max(groups.fewest, tuning.cells_for_open_k), groups.most, tuning.most_cells)
        return Cells.of(self._sample.points, wanted, self._rng)

    def unvisited(self) -> Bools:
        """The members of cells in which no row is placed."""
        cell = self.cells.of_member
        return ~np.isin(cell, cell[self._groups.placed])

    def fitted_ensemble(self) -> Ensemble:
        groups = self._groups
        placed = np.array(groups.placed)
        self._ensemble.learn(placed, groups.group_of[placed], groups.count)
        return self._ensemble

    def _best(self, scores: Floats) -> int:
        members = np.flatnonzero(self._groups.open)
        return int(members[scores[members].argmax()])

    def _gaps_to_placed(self) -> Floats:
        placed = self._groups.placed
        for member in placed[self._measured :]:
            np.minimum(self._gaps, self._sample.distances_from(member), out=self._gaps)
        self._measured = len(placed)
        return self._gaps if placed else np.ones(len(self._gaps))

    def _nearest_first(self, member: int) -> Ints:
        """The groups, by distance to their means."""
        groups, points = self._groups, self._sample.points
        inside = groups.group_of[groups.placed] == np.arange(groups.count)[:, None]
        means = inside @ points[groups.placed] / inside.sum(axis=1, keepdims=True)
        return np.argsort(((means - points[member]) ** 2).sum(axis=1), kind="stable")
