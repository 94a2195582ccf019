"""The program over blocks, as a normal form that the engine takes like any other.

Its rows are the anchors, and then a few stand-ins for each block, which are must-linked. They share the block's
weight and sums equally, lie at its mean for the objective, and at the corners of its box for widths. So the sums of
whole blocks are exact, and widths err on the safe side: what meets the rules here meets them on the rows.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import CLUSTER_SIZE, Aggregate, Amount, Compare, Family, LinearExpression, Rule
from knowclust.compiler.lower import lower
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import CountRule, Links
from knowclust.compiler.space import Space
from knowclust.distributed.blocks import FEATHER, Blocks, Kinds, columns_of
from knowclust.distributed.compiled import Compiled
from knowclust.support.arrays import Floats, Ints, Sets, offsets, runs


class Coarse:
    def __init__(self, compiled: Compiled, kinds: Kinds, blocks: Blocks) -> None:
        self.compiled, self.kinds, self.blocks = compiled, kinds, blocks
        program, self.measured = compiled.program, compiled.measured
        self.anchors = program.n
        self.rulers = columns_of(program, self.measured)[1]
        corners = 2 ** max((ruler.stop - ruler.start for ruler in self.rulers), default=0)
        self.copies: Ints = np.where(blocks.sizes > 1, corners, 1)
        self.leaders: Ints = self.anchors + offsets(self.copies)[:-1]
        self.block_of: Ints = np.repeat(np.arange(len(blocks)), self.copies)
        self.n = self.anchors + len(self.block_of)
        # Lowering tells by identity which tallies and spaces are the same.
        self._family, self._cells = cache(self._family_of), cache(self._cells_of)
        self._space = cache(self._space_of)

    def form(self, k: int) -> NormalForm:
        program, blocks = self.compiled.program, self.blocks
        objective = program.objective
        assert objective.space is not None
        masses = np.where(blocks.masses > 2 * FEATHER * blocks.sizes, blocks.masses, 0.0)
        objective = replace(
            objective,
            space=Space(np.concatenate([objective.space.dense, blocks.means[self.block_of]])),
            weights=self._shared_out(objective.weights, masses),
        )
        form = NormalForm.of(
            lower(self.n, list(map(self._rule, program.rules)), CountRule(k, k, DERIVED), objective)
        )
        rows, leaders = np.arange(self.anchors, self.n), self.leaders[self.block_of]
        must = Links(leaders, rows, np.full(len(rows), DERIVED)).take(leaders != rows)
        return form.plus([NormalForm(self.n, must=must)])

    def row_labels(self, of_anchor: Ints, of_block: Ints) -> Ints:
        return np.r_[of_anchor, of_block[self.block_of]]

    def _shared_out(self, of_anchors: Floats | None, of_blocks: Floats) -> Floats:
        """The copies are a power of two, so nothing is rounded."""
        own = np.ones(self.anchors) if of_anchors is None else of_anchors
        return np.r_[own, (of_blocks / self.copies)[self.block_of]]

    def _rule(self, rule: Rule) -> Rule:
        body = rule.body
        if isinstance(body, bound.Spread):
            return replace(rule, body=replace(body, rows=self._family(self.measured.place(body.rows))))
        if not isinstance(body, bound.OnClusters):
            return rule
        if rule.weight is None and body.number is None and (at := self._kept_together(body.formula)):
            return replace(rule, body=bound.Spread(self._family(at), Amount.of(1), False))
        # A soft miss costs by the data's rows. The engine weighs a hard one against moving one of this form's.
        scale = self.compiled.n / self.n if rule.weight is None else 1.0
        return replace(rule, body=replace(body, formula=self._formula(body.formula, scale)))

    def _kept_together(self, formula: bound.Formula) -> int | None:
        """The tally of S, if this is `count(S) = 0 or count(S) = total(S)`, which lowering cannot tell from sums."""
        leaves = bound.leaves(formula)
        if (
            not isinstance(formula, bound.Junction)
            or formula.every
            or not len(formula.parts) == len(leaves) == 2
        ):
            return None
        places, targets = set(), []
        for part, leaf in zip(formula.parts, leaves, strict=True):
            is_bare = part is leaf or (isinstance(part, bound.Junction) and part.parts[:1] == (leaf,))
            if not (is_bare and isinstance(leaf, Compare) and leaf.is_plain and leaf.operator == "="):
                return None
            if (measure := leaf.terms[0][1]).kind != "count" or leaf.right.uses_k:
                return None
            places.add(self.measured.place(measure.rows))
            targets.append(leaf.right.constant.at(None))
        at = places.pop()
        holds = not places and not targets[0].any() and (targets[1] == self.compiled.whole[at].rows).all()
        return at if holds else None

    def _formula(self, formula: bound.Formula, scale: float) -> bound.Formula:
        match formula:
            case bound.Junction(parts=parts):
                return replace(formula, parts=tuple(self._formula(part, scale) for part in parts))
            case bound.Quantifier(body=body):
                return replace(formula, body=self._formula(body, scale))
            case bound.Bounded(data=space):
                return replace(formula, data=self._space(self.measured.rulers.index(space)))
            case Compare(left=left, operator=operator, right=right):
                if left.terms[0][1].kind in ("mean", "share"):  # A ratio is c where sum - c * size is 0.
                    ratio = right.constant
                    less = Amount(lambda k: -ratio.at(k), ratio.uses_k)
                    left, right = (
                        LinearExpression((*left.terms, (less, CLUSTER_SIZE)), left.constant),
                        LinearExpression((), left.constant),
                    )
                typical = scale / formula.unit
                sides = [
                    LinearExpression(
                        tuple((factor, self._measure(m, typical)) for factor, m in side.terms), side.constant
                    )
                    for side in (left, right)
                ]
                return Compare(sides[0], operator, sides[1])
        return formula

    def _measure(self, measure: Aggregate, typical: float) -> Aggregate:
        at = self.measured.place(measure.rows, measure.cells)
        rows, cells = None if measure.rows is None else self._family(at), self._cells(at)
        made = Aggregate("count" if cells is None else "sum", rows, cells, measure.label)
        vars(made).update(typical=typical, least=measure.least)  # Where `cached_property` keeps them.
        return made

    def _sets_of(self, at: int) -> dict[int, Ints]:
        """The blocks in each of a tally's sets that has any."""
        listed = enumerate(self.kinds.sets)
        return {
            which: np.flatnonzero(self.blocks.member[:, i]) for i, (tally, which) in listed if tally == at
        }

    def _family_of(self, at: int) -> Family:
        tally, inside = self.measured.tallies[at], self._sets_of(at)
        assert tally.rows is not None
        if not inside:
            return tally.rows
        sets = tally.sets
        parts = [Sets.one(sets[which]) for which in range(len(sets))]
        for which, blocks in inside.items():
            parts[which] = Sets.one(np.r_[sets[which], runs(self.leaders[blocks], self.copies[blocks])])
        return Family(Sets.join(parts), np.arange(len(sets)))

    def _cells_of(self, at: int) -> Floats | None:
        """None where each of the tally's rows here is one of the data's, and counts as 1."""
        tallies, sizes = self.measured.tallies, self.blocks.sizes
        if tallies[at].cells is not None:
            column = sum(tally.cells is not None for tally in tallies[:at])
            return self._shared_out(tallies[at].cells, self.blocks.sums[:, column])
        groups = [slice(None)] if tallies[at].rows is None else self._sets_of(at).values()
        return None if all((sizes[blocks] == 1).all() for blocks in groups) else self._shared_out(None, sizes)

    def _space_of(self, at: int) -> Space:
        ruler, columns = self.measured.rulers[at], self.rulers[at]
        corner = np.arange(self.anchors, self.n) - self.leaders[self.block_of]
        is_high = corner[:, None] >> np.arange(columns.stop - columns.start) & 1
        low, high = self.blocks.low[self.block_of, columns], self.blocks.high[self.block_of, columns]
        return Space(np.concatenate([ruler.dense, np.where(is_high, high, low)]), ruler.metric)
