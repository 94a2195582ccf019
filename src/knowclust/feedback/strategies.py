"""Which row to ask about next, and against which group first."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count

import numpy as np

from knowclust.feedback.committee import Committee
from knowclust.feedback.interview import Interview
from knowclust.feedback.knowledge import Contradiction
from knowclust.feedback.presuming import Presuming
from knowclust.feedback.sample import Regions
from knowclust.support.arrays import Bools, Floats, Ints

Turns = Iterator[None]  # One step for each row or pair taken up.

_REGIONS_FOR_OPEN_K = 6
_MOST_REGIONS = 64
_PAIRS_COMPARED = 3


class Strategies:
    def __init__(self, interview: Interview, rng: np.random.Generator) -> None:
        self._interview, self._sample, self._rng = interview, interview.sample, rng
        self._committee = Committee(self._sample)
        self._gaps = np.full(len(self._sample), np.inf)
        self._measured = 0

    def auto(self) -> Turns:
        interview = self._interview
        return self._presuming(interview) if isinstance(interview, Presuming) else self._thorough()

    def _thorough(self) -> Turns:
        """Visit the middle of each region, then ask where the experts are least sure, with an eye out for new groups."""
        interview, groups, dry_turns = self._interview, 0, 0
        while interview.open.any():
            dry_turns, groups = dry_turns + 1 if interview.count == groups else 0, interview.count
            if (unvisited := interview.open & self.unvisited()).any():
                member = self._middle_of(int(np.bincount(self.regions.of_member[unvisited]).argmax()))
                interview.place(member, self._nearest_first(member))
            elif interview.count < 2:
                member = self._best(self._gaps_to_placed() * self._rng.random(len(self._sample)))
                interview.place(member, self._nearest_first(member))
            else:
                # The longer no new group has turned up, the more seldom one is looked for.
                is_time = dry_turns % min(1 + dry_turns // 3, 6) == 0
                self._consult(for_new_group=is_time and interview.count < interview.most)
            yield

    def _presuming(self, interview: Presuming) -> Turns:
        """Take each region for a group without a question. When one more turns up, look for two that are one."""
        for region in np.unique(self.regions.of_member).tolist():
            if interview.open.any():
                interview.presume(self._middle_of(region))
        interview.resume()
        while interview.open.any():
            groups = interview.count
            self._consult(for_new_group=False)
            if interview.count > max(groups, interview.fewest):
                for pair in interview.closest(self.informed().belief)[:_PAIRS_COMPARED]:
                    if interview.compare(*pair):
                        break
            yield

    def _consult(self, for_new_group: bool) -> None:
        """Take up the row that the answers reach least, or else the one whose guess is most likely wrong."""
        committee = self.informed()
        belief = committee.belief * ~self._interview.barred + 1e-12
        unreached = 1.03 - committee.reached
        if for_new_group:
            member = self._best(unreached * self._gaps_to_placed() ** 0.25)
        else:
            member = self._best((1 - belief.max(axis=1) / belief.sum(axis=1)) * np.sqrt(unreached))
        self._interview.place(member, np.argsort(-belief[member], kind="stable"))

    def _middle_of(self, region: int) -> int:
        return self._best(np.where(self.regions.of_member == region, -self.regions.offsets, -np.inf))

    def conclude(self) -> None:
        """Use what the last answers imply; and where more groups are presumed than may be, unite the closest."""
        interview = self._interview
        interview.deduce()
        while isinstance(interview, Presuming) and interview.count > interview.most:
            if not (pairs := interview.closest(self.informed().belief)):
                raise Contradiction
            interview.unite(*pairs[0])

    def explore(self) -> Turns:
        """Explore and Consolidate: the farthest row until every group is found, and then rows at random."""
        return self._farthest_first(consolidate=True)

    def minmax(self) -> Turns:
        """Always the row least like any placed one. Under a Gaussian likeness of any width that is the farthest."""
        return self._farthest_first(consolidate=False)

    def _farthest_first(self, consolidate: bool) -> Turns:
        interview = self._interview
        while interview.open.any():
            at_random = not interview.count or (consolidate and interview.count == interview.most)
            member = self._best(self._rng.random(len(self._sample)) if at_random else self._gaps_to_placed())
            interview.place(member, self._nearest_first(member))
            yield

    def random(self) -> Turns:
        """Any pair."""
        interview, rows = self._interview, self._sample.rows
        interview.knowledge.is_tangled = True
        # A shuffle of all pairs would be millions long, so only a few rows get one.
        if len(rows) <= 30:
            pairs = iter(self._rng.permutation(np.column_stack(np.triu_indices(len(rows), 1))))
        else:
            pairs = (self._rng.choice(len(rows), 2, replace=False) for _ in count())
        for pair in pairs:
            interview.relation(*rows[pair].tolist())
            yield

    @cached_property
    def regions(self) -> Regions:
        interview = self._interview
        wanted = min(max(interview.fewest, _REGIONS_FOR_OPEN_K), interview.most, _MOST_REGIONS)
        return Regions.of(self._sample.points, wanted, self._rng)

    def unvisited(self) -> Bools:
        """The members of regions in which no row is placed."""
        region = self.regions.of_member
        return ~np.isin(region, region[self._interview.placed])

    def informed(self) -> Committee:
        interview = self._interview
        placed = np.array(interview.placed)
        self._committee.learn(placed, interview.group_of[placed], interview.count)
        return self._committee

    def _best(self, scores: Floats) -> int:
        members = np.flatnonzero(self._interview.open)
        return int(members[scores[members].argmax()])

    def _gaps_to_placed(self) -> Floats:
        placed = self._interview.placed
        for member in placed[self._measured :]:
            np.minimum(self._gaps, self._sample.distances_from(member), out=self._gaps)
        self._measured = len(placed)
        return self._gaps if placed else np.ones(len(self._gaps))

    def _nearest_first(self, member: int) -> Ints:
        """The groups, by distance to their means."""
        interview, points = self._interview, self._sample.points
        inside = interview.group_of[interview.placed] == np.arange(interview.count)[:, None]
        means = inside @ points[interview.placed] / inside.sum(axis=1, keepdims=True)
        return np.argsort(((means - points[member]) ** 2).sum(axis=1), kind="stable")
