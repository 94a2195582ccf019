"""Mending one breach after another, and sending rows home again where that breaks nothing."""

import math

import numpy as np

from knowclust.backends.repair.state import Breach, Options, State
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

_TRIALS = 12
_FEW_TORN = 32
_HARMFUL_MOVES = 30


def least_moves(state: State) -> float:
    """At least how many rows must move from a state in which no block is locked."""
    totals: dict[object, float] = {}
    for (watch, place), need in state.needs.items():
        kind = watch.kind(place)
        totals[kind] = totals.get(kind, 0.0) + need
    return max(totals.values(), default=0.0)


def mend(state: State, budget: Budget, work: float) -> bool:
    """Whether every breach was mended. No block moves twice, and only so many moves may break something else."""
    end, torn, everywhere = state.work + work, state.origin.torn, np.arange(state.layout.k)
    for block in torn if state.needs and len(torn) <= _FEW_TORN else ():
        options = state.weigh(np.array([block]), everywhere, staying=True)
        _make_least_harmful(state, options, np.lexsort((options.change, options.extra + options.harm)), True)
    for _ in range(_HARMFUL_MOVES + len(state.needs)):
        while state.needs:
            if state.work > end or budget.expired():
                return False
            options, order, eased = _ease(state, next(reversed(state.needs)), budget)
            if not eased:
                break
        if not state.needs:
            return True
        if not _make_least_harmful(state, options, order):
            return False
    return False


def _ease(state: State, breach: Breach, budget: Budget) -> tuple[Options, Ints, bool]:
    """Make harmless moves towards mending a breach. Returns the moves, best first, and whether any was made."""
    watch, place = breach
    options, _ = state.options(watch.ways(place), only_new=True)
    blocks, which = np.unique(options.blocks, return_inverse=True)
    relief = np.broadcast_to(watch.relief(place, blocks), len(blocks))[which] + 1e-9
    order = np.lexsort((options.change, (np.maximum(options.extra, 0.5) + options.harm) / relief))
    order = order[np.isfinite(options.harm[order])]
    made, refused, full = 0, 0, set()
    for index in order[options.harm[order] == 0].tolist():
        block, target = int(options.blocks[index]), int(options.targets[index])
        if state.layout.locked[block] or target in full:
            continue
        if breach not in state.needs or refused > _TRIALS or budget.expired():
            break
        if made and relief[index] < relief[order[0]]:
            break
        before = state.needs[breach]
        undo, raised = state.move(block, target)
        if raised:
            state.take_back(undo)
            refused += 1
            full.update([target] if made else [])
            continue
        made += 1
        if 0 < state.needs.get(breach, 0) <= 1 or (state.needs.get(breach) == before and len(blocks) <= 2):
            break  # The last move is chosen afresh, as a smaller one may now do.
    return options, order, made > 0


def _make_least_harmful(state: State, options: Options, order: Ints, by_total: bool = False) -> bool:
    """Try the first few of these moves, and keep the one that leaves least to do."""
    best, least = None, math.inf
    for index in order[:_TRIALS].tolist():
        move = int(options.blocks[index]), int(options.targets[index])
        undo, raised = state.move(*move)
        score = options.extra[index] + (sum(state.needs.values()) if by_total else raised)
        state.take_back(undo)
        if score < least:
            best, least = move, score
    if best is not None:
        state.move(*best)
    return best is not None


def send_home(state: State, budget: Budget, work: float) -> None:
    """From a state with no breach, undo the moves that turn out not to be needed."""
    origin, layout, end = state.origin, state.layout, state.work + work
    homes, everywhere, returned = origin.gathered(), np.arange(layout.k), True
    layout.locked[:] = False
    while returned:
        away, returned = np.flatnonzero(layout.labels != homes), False
        for part in np.array_split(away, 1 + len(away) * layout.k // 30_000):
            options = state.weigh(part, everywhere)
            for index in np.flatnonzero((options.extra < 0) & (options.harm == 0)).tolist():
                block, target = int(options.blocks[index]), int(options.targets[index])
                if state.work > end or budget.expired():
                    return
                if target == homes[block]:
                    undo, raised = state.move(block, target, lock=False)
                    returned |= not raised
                    if raised:
                        state.take_back(undo)
