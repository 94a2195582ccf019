"""Sorts sampled rows into groups that are known to differ, by asking only what does not follow already.

The groups are the "neighbourhoods" of Basu, Banerjee and Mooney: must-link components with cannot-links between all.
"""

from collections import Counter

import numpy as np

from knowclust.compiler.learning.sample import Sample
from knowclust.feedback.active.entailment import Contradiction, Entailment
from knowclust.feedback.active.tuning import QuestionTuning
from knowclust.feedback.answers import Oracle
from knowclust.support.arrays import Bools, Ints


class Groups:
    """A `member` is a position in the sample. `ask` takes rows of the program, and may raise to end it all."""

    def __init__(self, sample: Sample, entailment: Entailment, ask: Oracle, tuning: QuestionTuning) -> None:
        self.sample, self.entailment, self._ask, self.tuning = sample, entailment, ask, tuning
        self.fewest, self.most = (int(count) for count in entailment.model.counts[[0, -1]])
        self.representatives: list[int] = []  # A row of each group.
        self.placed: list[int] = []  # Members, in the order that they came to a group.
        self.group_of = np.full(len(sample), -1)
        self.excluded = np.zeros((len(sample), 0), np.bool_)  # Members by the groups that they cannot be in.
        self.set_aside = np.zeros(len(sample), np.bool_)
        self._unknown: set[frozenset[int]] = set()  # Pairs of rows that the oracle could not tell.
        self._unknown_counts: Counter[int] = Counter()  # For each row, how many of those it is in.

    @property
    def count(self) -> int:
        return len(self.representatives)

    @property
    def open(self) -> Bools:
        """The members that are still worth a question."""
        return (self.group_of < 0) & ~self.set_aside

    def relation(self, a: int, b: int) -> bool | None:
        """Whether two rows belong together: by deduction if possible, and else by asking once."""
        same = self.entailment.implied(a, b)
        if same is None and frozenset((a, b)) not in self._unknown:
            same = self._ask(a, b)
        if same is None:
            self._unknown.add(frozenset((a, b)))
            self._unknown_counts.update((a, b))
        else:
            self.entailment.add(a, np.array([b]), same)
        return same

    def place(self, member: int, order: Ints) -> None:
        """Try the groups in this order. A row that gets "don't know" more often than "different" is set aside."""
        row, patience = int(self.sample.rows[member]), 0
        waiting = [group for group in order.tolist() if not self.excluded[member, group]]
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
                self.excluded[member, group] = True
                patience += 1
        if waiting:
            self.set_aside[member] = True
        else:
            self._add_distinct_group(member)

    def deduce(self) -> None:
        """Place the members that need no question."""
        degrees = None
        while self.count < min(self.most, self.tuning.most_deduced_groups):
            if not (outside := np.flatnonzero((self.group_of < 0) & self.excluded.all(axis=1))).size:
                break
            degrees = self.entailment.degrees()[self.sample.rows] if degrees is None else degrees
            if not self.count and not degrees.any():
                break
            self._add_distinct_group(int(outside[degrees[outside].argmax()]))
        while self.count == self.most:
            forced = np.flatnonzero((self.group_of < 0) & (self.excluded.sum(axis=1) >= self.count - 1))
            if not len(forced):
                break
            if self.excluded[forced].all(axis=1).any():
                raise Contradiction
            group = int(self.excluded[forced[0]].argmin())
            self._join(forced[~self.excluded[forced, group]], group)

    def _partner(self, member: int, group: int) -> int:
        """The group's nearest row, which is the easiest to compare with, of those with the fewest "don't know"."""
        members = np.flatnonzero(self.group_of == group)
        rows = self.sample.rows[members].tolist()
        nearness = self.sample.distances_from(member)[members]
        return int(rows[np.lexsort((nearness, np.array([self._unknown_counts[row] for row in rows])))[0]])

    def _add_distinct_group(self, member: int) -> None:
        if self.count == self.most:
            raise Contradiction
        earlier = np.array(self.representatives, np.int64)
        self._open_group(member)
        # What excludes a row from a group need not be seen from the other side, so make it a link.
        self.entailment.add(self.representatives[-1], earlier, False)

    def _open_group(self, member: int) -> None:
        self.representatives.append(int(self.sample.rows[member]))
        self.excluded = np.column_stack([self.excluded, np.zeros(len(self.sample), np.bool_)])
        self._refresh(self.count - 1)

    def _join(self, members: Ints, group: int) -> None:
        self.entailment.add(self.representatives[group], self.sample.rows[members], True)
        self._refresh(group)

    def _refresh(self, group: int) -> None:
        rows, component = self.sample.rows, self.entailment.component
        representative = self.representatives[group]
        newcomers = np.flatnonzero((component[rows] == component[representative]) & (self.group_of < 0))
        self.group_of[newcomers] = group
        self.placed += newcomers.tolist()
        self.excluded[:, group] |= self.entailment.apart(representative, rows)
