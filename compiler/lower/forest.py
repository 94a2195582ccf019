"""Unrolls a bound formula over its iterations into flat trees, and simplifies them a level at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Rule
from knowclust.compiler.lower.entries import origins_of, values_of, weights_of
from knowclust.compiler.model.formulas import ALL, ANY, Formulas
from knowclust.support.arrays import Bools, Columns, Ints, no_bools, no_ints, offsets

TRUE, FALSE = -3, -4

# Adds a leaf's instances for these iterations, and gives the index of each, or TRUE or FALSE where that is plain.
AddLeaves = Callable[[bound.Formula, Ints], Ints]


@dataclass
class _Level(Columns):
    node: Ints = field(default_factory=no_ints)
    # A position in the level above, or at the top an iteration.
    parent: Ints = field(default_factory=no_ints)


@dataclass(frozen=True)
class Forest:
    formulas: Formulas
    iteration: Ints  # For each formula.
    false_iterations: Ints  # One entry for each top-level part that can never hold.


def truth_of(fact: bound.Fact, iterations: Ints, k: int | None) -> Ints:
    return np.where(values_of(fact.truth, iterations, k) != 0, TRUE, FALSE)


def unroll(
    rule: Rule, formula: bound.Formula, add_leaves: AddLeaves, false_leaf: Callable[[], int]
) -> Forest:
    """In a soft rule a false part still counts, so it becomes the leaf `false_leaf()`, whose violation is 1."""
    iterations = np.flatnonzero(weights_of(rule, np.arange(rule.iterations)) > 0)
    pieces: list[list[_Level]] = []
    _add_nodes(formula, iterations, iterations, 0, add_leaves, pieces)
    levels = list(map(_Level.join, pieces))
    _fold(levels, None if rule.weight is None else false_leaf)
    node, parent, root, iteration = _flatten(levels)
    is_false = node[root] == FALSE
    false_iterations = iteration[is_false]
    kept = np.flatnonzero(~is_false)
    kept = kept[np.argsort(root[kept], kind="stable")]
    position = np.full(len(node) + 1, -1)
    position[kept] = np.arange(len(kept))
    roots = kept[parent[kept] < 0]
    starts = np.r_[position[roots], len(kept)]
    stated = weights_of(rule, iteration[roots]), origins_of(rule, iteration[roots])
    formulas = Formulas(starts, node[kept], position[parent[kept]], *stated)
    return Forest(formulas, iteration[roots], false_iterations)


def _add_nodes(
    formula: bound.Formula,
    iterations: Ints,
    parent: Ints,
    depth: int,
    add_leaves: AddLeaves,
    pieces: list[list[_Level]],
) -> None:
    if isinstance(formula, bound.Junction) and len(formula.parts) == 1:
        return _add_nodes(formula.parts[0], iterations, parent, depth, add_leaves, pieces)
    if depth == len(pieces):
        pieces.append([])
    if not isinstance(formula, bound.Junction | bound.Quantifier):
        return pieces[depth].append(_Level(add_leaves(formula, iterations), parent))
    here = sum(map(len, pieces[depth])) + np.arange(len(iterations))
    pieces[depth].append(_Level(np.full(len(iterations), ALL if formula.every else ANY), parent))
    if isinstance(formula, bound.Junction):
        for part in formula.parts:
            _add_nodes(part, iterations, here, depth + 1, add_leaves, pieces)
    else:
        inner = np.flatnonzero(np.isin(formula.owners, iterations))
        above = here[np.searchsorted(iterations, formula.owners[inner])]
        _add_nodes(formula.body, inner, above, depth + 1, add_leaves, pieces)
    return None


def _fold(levels: list[_Level], false_leaf: Callable[[], int] | None) -> None:
    """From the bottom up, settle every gate that constants decide. Children that no longer matter become TRUE."""
    # An `any` over nothing is no alternative at all.
    below, is_void = _Level(), no_bools()
    for level in reversed(levels):

        def children(mask: Bools, below: _Level = below, level: _Level = level) -> Ints:
            return np.bincount(below.parent[mask], minlength=len(level))

        is_all, is_any = level.node == ALL, level.node == ANY
        true, false = children(below.node == TRUE), children(below.node == FALSE)
        undecided = children(below.node > TRUE)
        if false_leaf is None:
            level.node[is_all & (false > 0)] = FALSE
        else:
            is_dropped = is_any[below.parent] & (is_void | (undecided == 0)[below.parent])
            if (is_charged := (below.node == FALSE) & ~is_dropped).any():
                below.node[is_charged] = false_leaf()
            undecided = children(below.node > TRUE)
        level.node[(level.node == ALL) & (undecided == 0)] = TRUE
        level.node[is_any & (undecided == 0)] = FALSE
        level.node[is_any & (true > 0)] = TRUE
        below.node[below.node == FALSE] = TRUE
        below, is_void = level, is_any & (children(~is_void) == 0)


def _flatten(levels: list[_Level]) -> tuple[Ints, Ints, Ints, Ints]:
    """Drop what is settled, and splice out gates with one child or under a gate of their own kind.

    Gives each remaining node with its parent, its root and its iteration. Parents come first.
    """
    firsts = offsets(np.array([len(level) for level in levels]))
    # The last entry stands above every root.
    node = np.concatenate([*(level.node for level in levels), [ALL]])
    parent, root, iteration = (np.full(len(node), -1) for _ in range(3))
    alive, kept = np.zeros(len(node), np.bool_), np.zeros(len(node), np.bool_)
    for depth, level in enumerate(levels):
        here = np.arange(firsts[depth], firsts[depth + 1])
        if depth:
            above = firsts[depth - 1] + level.parent
            alive[here] = alive[above] & (node[above] > TRUE) & (level.node != TRUE)
            parent[here], iteration[here] = np.where(kept[above], above, parent[above]), iteration[above]
        else:
            alive[here], iteration[here] = level.node != TRUE, level.parent
        below = levels[depth + 1] if depth + 1 < len(levels) else _Level()
        children = np.bincount(below.parent[below.node != TRUE], minlength=len(here))
        is_gate = (level.node == ALL) | (level.node == ANY)
        kept[here] = alive[here] & ~(is_gate & ((children == 1) | (level.node == node[parent[here]])))
        root[here] = np.where(parent[here] < 0, here, root[parent[here]])
    position = np.r_[np.cumsum(kept[:-1]) - 1, -1]
    return node[kept], position[parent[kept]], position[root[kept]], iteration[kept]
