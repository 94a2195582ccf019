"""Sorts sampled rows into groups that are known to differ, by asking only what does not follow already."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from knowclust.feedback.knowledge import Contradiction, Knowledge
from knowclust.feedback.sample import Sample
from knowclust.support.arrays import Bools, Ints

Ask = Callable[[int, int], bool | None]

_MOST_DEDUCED_GROUPS = 100


class Interview:
    """A `member` is a position in the sample. `ask` takes rows of the program, and may raise to end it all."""

    def __init__(self, sample: Sample, knowledge: Knowledge, ask: Ask) -> None:
        self.sample, self.knowledge, self._ask = sample, knowledge, ask
        self.fewest, self.most = (int(count) for count in knowledge.form.counts[[0, -1]])
        self.founders: list[int] = []  # A row of each group.
        self.placed: list[int] = []  # Members, in the order that they came to a group.
        self.group_of = np.full(len(sample), -1)
        self.barred = np.zeros((len(sample), 0), np.bool_)  # Members by the groups that they cannot be in.
        self.set_aside = np.zeros(len(sample), np.bool_)
        self._unknown: set[frozenset[int]] = set()  # Pairs of rows that the oracle could not tell.
        self._shrugs: Counter[int] = Counter()

    @property
    def count(self) -> int:
        return len(self.founders)

    @property
    def open(self) -> Bools:
        """The members that are still worth a question."""
        return (self.group_of < 0) & ~self.set_aside

    def relation(self, a: int, b: int) -> bool | None:
        """Whether two rows belong together: by deduction if possible, and else by asking once."""
        same = self.knowledge.implied(a, b)
        if same is None and frozenset((a, b)) not in self._unknown:
            same = self._ask(a, b)
        if same is None:
            self._unknown.add(frozenset((a, b)))
            self._shrugs.update((a, b))
        else:
            self.knowledge.add(a, np.array([b]), same)
        return same

    def place(self, member: int, order: Ints) -> None:
        """Try the groups in this order. A row that draws more shrugs than refusals is left for good."""
        row, patience = int(self.sample.rows[member]), 0
        waiting = [group for group in order.tolist() if not self.barred[member, group]]
        while waiting and patience >= 0:
            group = waiting.pop(0)
            is_last = self.count == self.most and not waiting
            same = True if is_last else self.relation(row, self._partner(member, group))
            if same:
                self._join(np.array([member]), group)
                return
            if same is None:
                waiting.append(group)
                patience -= 1
            else:
                self.barred[member, group] = True
                patience += 1
        if waiting:
            self.set_aside[member] = True
        else:
            self._found(member)

    def deduce(self) -> None:
        """Place the members that need no question."""
        degrees = None
        while self.count < min(self.most, _MOST_DEDUCED_GROUPS):
            if not (outside := np.flatnonzero((self.group_of < 0) & self.barred.all(axis=1))).size:
                break
            degrees = self.knowledge.degrees()[self.sample.rows] if degrees is None else degrees
            if not self.count and not degrees.any():
                break
            self._found(int(outside[degrees[outside].argmax()]))
        while self.count == self.most:
            forced = np.flatnonzero((self.group_of < 0) & (self.barred.sum(axis=1) >= self.count - 1))
            if not len(forced):
                break
            if self.barred[forced].all(axis=1).any():
                raise Contradiction
            group = int(self.barred[forced[0]].argmin())
            self._join(forced[~self.barred[forced, group]], group)

    def _partner(self, member: int, group: int) -> int:
        """The group's nearest row, which is the easiest to compare with, of those that drew the fewest shrugs."""
        members = np.flatnonzero(self.group_of == group)
        rows = self.sample.rows[members].tolist()
        nearness = self.sample.distances_from(member)[members]
        return int(rows[np.lexsort((nearness, np.array([self._shrugs[row] for row in rows])))[0]])

    def _found(self, member: int) -> None:
        if self.count == self.most:
            raise Contradiction
        earlier = np.array(self.founders, np.int64)
        self._open_group(member)
        # What bars a row from a group need not be seen from the other side, so make it a link.
        self.knowledge.add(self.founders[-1], earlier, False)

    def _open_group(self, member: int) -> None:
        self.founders.append(int(self.sample.rows[member]))
        self.barred = np.column_stack([self.barred, np.zeros(len(self.sample), np.bool_)])
        self._refresh(self.count - 1)

    def _join(self, members: Ints, group: int) -> None:
        self.knowledge.add(self.founders[group], self.sample.rows[members], True)
        self._refresh(group)

    def _refresh(self, group: int) -> None:
        rows, component, founder = self.sample.rows, self.knowledge.component, self.founders[group]
        newcomers = np.flatnonzero((component[rows] == component[founder]) & (self.group_of < 0))
        self.group_of[newcomers] = group
        self.placed += newcomers.tolist()
        self.barred[:, group] |= self.knowledge.apart(founder, rows)
