"""A clustering under repair: what it breaks, the moves that could mend that, and a way to take a move back."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from knowclust.backends.repair import tallies, watches
from knowclust.backends.repair.layout import Layout, Origin
from knowclust.backends.repair.watches import Place, Undo, Watch, Ways
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Columns, Floats, Ints, no_floats, no_ints

Breach = tuple[Watch, Place]

_OPTION_CELLS = 30_000  # Blocks times targets that are weighed at once.
_STEP_WORK = 100_000  # Work is counted in about a nanosecond each.


@dataclass(frozen=True, eq=False)
class Options(Columns):
    """Moves of one block each."""

    blocks: Ints = field(default_factory=no_ints)
    targets: Ints = field(default_factory=no_ints)
    extra: Floats = field(default_factory=no_floats)  # How many more rows are then away from home.
    harm: Floats = field(default_factory=no_floats)  # A need that is then left, at the least.
    change: Floats = field(default_factory=no_floats)  # In the sum of squares.


def can_watch(form: NormalForm) -> bool:
    return len(form.cluster_rules.atoms) * form.k <= tallies.MAX_CELLS


class State:
    def __init__(self, origin: Origin, labels: Ints) -> None:
        self.origin, self.layout = origin, Layout(origin, labels)
        form, layout = origin.form.hard(), self.layout
        kinds = (
            (form.cannot, watches.LinkWatch),
            (form.clauses, watches.ClauseWatch),
            (form.spreads, watches.SpreadWatch),
            (form.cluster_rules, tallies.RuleWatch),
        )
        self.watches: list[Watch] = [
            watches.EmptyWatch(layout),
            *(kind(layout) for rules, kind in kinds if len(rules)),
        ]
        self.watches += [watches.NeighbourWatch(layout, rule) for rule in form.neighbours]
        self.needs: dict[Breach, float] = {
            (w, place): need for w in self.watches for place, need in w.survey()
        }
        self.work = 0.0
        self._depth = 1 + min(len(form.cluster_rules.atoms), 256) + origin.points.shape[1] // 8
        rows = form.n // form.k
        self.move_work = _STEP_WORK * len(self.watches) + rows * (
            40 * len(form.cluster_rules.widths) + 4000 * len(form.neighbours)
        )

    def move(self, block: int, target: int, lock: bool = True) -> tuple[Undo, float]:
        """Returns how to take the move back, and by how much it raised the needs that it raised."""
        layout, source, raised = self.layout, int(self.layout.labels[block]), 0.0
        undo: Undo = [partial(layout.locked.__setitem__, block, layout.locked[block])]
        if source != target:
            undo.append(partial(layout.put, block, source))
            layout.put(block, target)
        layout.locked[block] = lock
        for watch in self.watches:
            for place, need in watch.moved(block, source, target, undo):
                if need != (old := self.needs.get((watch, place), 0.0)):
                    undo.append(partial(self._set_need, (watch, place), old))
                    self._set_need((watch, place), need)
                    raised += max(0.0, need - old)
        self.work += self.move_work
        return undo, raised

    @staticmethod
    def take_back(undo: Undo) -> None:
        for step in reversed(undo):
            step()

    def options(self, ways: Ways, only_new: bool = False) -> tuple[Options, bool]:
        """The moves of blocks that are not locked, and whether none was left out as unlikely.

        With `only_new`, a need that the move does not raise is no harm.
        """
        layout, everywhere = self.layout, np.arange(self.layout.k)
        entering = ways.entering[layout.labels[ways.entering] != ways.cluster]
        parts, is_all = [], True
        for blocks, targets in ((ways.leaving, everywhere), (entering, np.array([ways.cluster]))):
            blocks, most = blocks[~layout.locked[blocks]], max(16, _OPTION_CELLS // max(8, len(targets)))
            self.work += _STEP_WORK + 30 * len(blocks)
            if len(blocks) > most:
                blocks, is_all = self._likeliest(blocks, targets, most), False
            parts.append(self.weigh(blocks, targets, only_new=only_new))
        return Options.join(parts), is_all

    def weigh(self, blocks: Ints, targets: Ints, staying: bool = False, only_new: bool = False) -> Options:
        """Each block to each target; with `staying`, even to the one that it is in."""
        if not len(blocks):
            return Options()
        sources, harm = self.layout.labels[blocks], np.zeros((len(blocks), len(targets)))
        for watch in self.watches:
            np.maximum(harm, (watch.new_harm if only_new else watch.harm)(blocks, targets), out=harm)
        extra = self.origin.extra(blocks)
        extra = extra[:, targets] - extra[np.arange(len(blocks)), sources, None]
        kept = staying | (sources[:, None] != targets)
        self.work += 2 * _STEP_WORK * len(self.watches) + 15 * harm.size * self._depth
        which, where = np.nonzero(kept)
        change = self.layout.changes(blocks, targets)
        return Options(blocks[which], targets[where], extra[kept], harm[kept], change[kept])

    def _likeliest(self, blocks: Ints, targets: Ints, count: int) -> Ints:
        """Blocks near the one target; or else far from their own centre, and some others spread evenly."""
        layout = self.layout
        points = np.take(self.origin.points, self.origin.first_row[blocks], axis=0)
        is_drawn = len(targets) == 1 and layout.sizes[targets[0]] > 0
        points -= layout.centres[targets] if is_drawn else layout.centres[layout.labels[blocks]]
        gaps = np.einsum("ij,ij->i", points, points)
        nearest = np.argpartition(gaps if is_drawn else -gaps, count * 3 // 4)[: count * 3 // 4]
        return np.union1d(blocks[nearest], blocks[:: 4 * len(blocks) // count])

    def _set_need(self, breach: Breach, need: float) -> None:
        if need:
            self.needs[breach] = need
        else:
            del self.needs[breach]
