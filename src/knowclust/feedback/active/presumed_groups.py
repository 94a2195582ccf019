"""For many groups and few questions: groups are presumed to differ until an answer says otherwise."""

import numpy as np

from knowclust.feedback.active.groups import Groups
from knowclust.support.arrays import Floats, Ints


def should_presume(deduced: Groups, linked: Ints, questions: int) -> bool:
    """Whether the questions are too few to tell k groups apart, and the `linked` rows have not mostly done so.

    So few answers alone imply nothing through k, since no graph with fewer edges needs k + 1 colours.
    """
    k, sampled = deduced.fewest, np.isin(deduced.sample.rows, linked).sum()
    is_begun = deduced.count == k or len(deduced.placed) > 0.7 * sampled
    return k <= deduced.tuning.most_presumed_groups and questions + 1 < k * (k + 1) // 2 and not is_begun


class PresumedGroups(Groups):
    """There may be more groups than clusters for a while."""

    def presume(self, member: int) -> None:
        if self.group_of[member] < 0:
            self._open_group(member)

    def resume(self) -> None:
        """Open the groups that earlier answers showed: those of rows that were refused often enough to start one."""
        refusals = self.entailment.degrees()[self.sample.rows]
        for member in np.flatnonzero(refusals >= self.tuning.presumed_groups_tried).tolist():
            if self.count < 2 * self.fewest:
                self.presume(member)

    def deduce(self) -> None:
        """Nothing follows from groups that are only presumed to differ."""

    def place(self, member: int, order: Ints) -> None:
        """A row that the likeliest few groups refuse starts a new one."""
        for group in order[~self.excluded[member, order]][: self.tuning.presumed_groups_tried].tolist():
            same = self.relation(int(self.sample.rows[member]), self._partner(member, group))
            if same is None:
                self.set_aside[member] = True
                return
            if same:
                self._refresh(group)
                return
            self.excluded[member, group] = True
        self.presume(member)

    def closest(self, posterior: Floats) -> list[tuple[int, int]]:
        """The pairs of groups that may be one, those most often mistaken for each other first."""
        shared = posterior.T @ posterior
        similarity = shared / np.sqrt(np.outer(shared.diagonal(), shared.diagonal()))
        apart = self.excluded[np.searchsorted(self.sample.rows, self.representatives)]
        one, other = np.nonzero(np.triu(~(apart | apart.T), 1))
        order = np.argsort(-similarity[one, other], kind="stable")
        return list(zip(one[order].tolist(), other[order].tolist(), strict=True))

    def compare(self, one: int, other: int) -> bool:
        """Ask whether two groups are one, and if so unite them."""
        if same := self.relation(self.representatives[one], self.representatives[other]):
            self.unite(one, other)
        elif same is not None:
            self._refresh(one)
            self._refresh(other)
        return bool(same)

    def unite(self, one: int, other: int) -> None:
        """`one` is the lower number, and stays."""
        self.entailment.add(self.representatives[one], np.array([self.representatives.pop(other)]), True)
        self.group_of[self.group_of == other] = one
        self.group_of[self.group_of > other] -= 1
        self.excluded[:, one] |= self.excluded[:, other]
        self.excluded = np.delete(self.excluded, other, axis=1)
        self._refresh(one)
