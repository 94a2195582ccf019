"""The rules as they bear on dividing one cluster in two, while every other row stays where it is."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from knowclust.compiler.formulas import ALL, ANY, HARD, Formulas
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import Clauses, ClusterRules, CountRule, Links, Pairs, Shape, SoftLinks, Width
from knowclust.compiler.space import Objective, Space
from knowclust.support.arrays import Bools, Ints, Sets, Sparse, offsets

Kind = TypeVar("Kind", Links, SoftLinks)


class _Node(NamedTuple):
    kind: int  # ALL, ANY or a leaf.
    children: tuple["_Node", ...] = ()


class Inside:
    """A form over one cluster's rows, with two clusters: 0 keeps the number `cluster`, and 1 takes `new`."""

    def __init__(self, form: NormalForm, labels: Ints, cluster: int, new: int) -> None:
        self._whole, self._labels, self._numbers = form, labels, (cluster, new)
        self.rows = np.flatnonzero(labels == cluster)
        self._place = np.full(form.n, -1)
        self._place[self.rows] = np.arange(len(self.rows))

    def form(self) -> NormalForm:
        whole, rows = self._whole, self.rows
        space, weights = whole.objective.space, whole.objective.weights
        weights = weights[rows] if weights is not None and weights[rows].any() else None
        clauses, together, apart = self._clauses()
        return NormalForm(
            len(rows),
            Objective(
                "sse", space and Space(space.points[rows], space.metric), weights, whole.objective.penalty
            ),
            (CountRule(2, 2, DERIVED),),
            Links.join([self._links(whole.must), together, self._spreads()]),
            Links.join([self._links(whole.cannot), apart]),
            self._links(whole.soft_links),
            clauses,
            self._cluster_rules(),
            neighbours=tuple(replace(rule, space=self._space(rule.space)) for rule in whole.neighbours),
        )

    def _space(self, space: Space) -> Space:
        return Space(space.dense[self.rows], space.metric)

    def _links(self, links: Kind) -> Kind:
        links = links.take((self._place[links.a] >= 0) & (self._place[links.b] >= 0))
        return replace(links, a=self._place[links.a], b=self._place[links.b])

    def _spreads(self) -> Links:
        """A set that is in as many clusters as it may be cannot be divided."""
        spreads, labels = self._whole.spreads, self._labels
        owners, members = spreads.rows.owners, spreads.rows.members
        is_full = Sets.from_pairs(len(spreads), owners, labels[members]).sizes >= spreads.most
        kept = (is_full & (spreads.weight == HARD))[owners] & (self._place[members] >= 0)
        owners, members = owners[kept], self._place[members[kept]]
        chained = np.flatnonzero(owners[1:] == owners[:-1])
        return Links(members[chained], members[chained + 1], spreads.origin[owners[chained]])

    def _cluster_rules(self) -> ClusterRules:
        rules = self._whole.cluster_rules
        if not len(rules := rules.take(np.isin(rules.cluster, (-1, *self._numbers)))):
            return rules
        old = rules.tallies
        kept = self._place[old.members] >= 0
        sizes = np.bincount(old.owners[kept], minlength=len(old))
        rules = replace(
            rules,
            cluster=np.where(rules.cluster < 0, -1, rules.cluster == self._numbers[1]),
            tallies=Sparse(offsets(sizes), self._place[old.members[kept]], old.values[kept]),
            widths=tuple(Width(self._space(width.space), width.limit) for width in rules.widths),
        )
        # A clique or biclique that has lost rows may no longer be one.
        shape, needed, formulas = rules.shape.copy(), np.ones(len(rules), np.bool_), rules.formulas
        cliques, bicliques = (np.flatnonzero(shape == kind) for kind in (Shape.CLIQUE, Shape.BICLIQUE))
        counts = rules.counted(formulas.roots[cliques]).sizes
        shape[cliques[counts < 3]], needed[cliques[counts < 2]] = Shape.LIMIT, False
        for side in (1, 2):
            needed[bicliques] &= rules.counted(formulas.node[formulas.starts[bicliques] + side]).sizes > 0
        return replace(rules, shape=shape).take(needed)

    def _clauses(self) -> tuple[Clauses, Links, Links]:
        """What is left of the hard clauses once the pairs that reach outside are settled: some become links."""
        clauses = self._whole.clauses.take(self._whole.clauses.formulas.hard)
        formulas, pairs = clauses.formulas, clauses.pairs
        a, b = self._place[pairs.a], self._place[pairs.b]
        is_free, holds = (a >= 0) & (b >= 0), (self._labels[pairs.a] == self._labels[pairs.b]) == pairs.same
        leaves = np.flatnonzero(formulas.node >= 0)
        left: list[tuple[_Node, int]] = []
        for formula in np.unique(formulas.owners[leaves[is_free[formulas.node[leaves]]]]).tolist():
            if not isinstance(root := _simplified(formulas, formula, is_free, holds), bool):
                left += [
                    (part, formulas.origin[formula])
                    for part in (root.children if root.kind == ALL else [root])
                ]
        leaf, origin = (
            np.array([(node.kind, o) for node, o in left if node.kind >= 0], np.int64).reshape(-1, 2).T
        )
        links = Links(a[leaf], b[leaf], origin)
        rest = Clauses(_flattened([item for item in left if item[0].kind == ANY]), Pairs(a, b, pairs.same))
        return rest.take(np.arange(len(rest))), links.take(pairs.same[leaf]), links.take(~pairs.same[leaf])


def _simplified(formulas: Formulas, formula: int, is_free: Bools, holds: Bools) -> _Node | bool:
    below: dict[int, list[_Node | bool]] = {}
    for at in reversed(range(*formulas.starts[formula : formula + 2])):
        kind = int(formulas.node[at])
        if kind < 0:
            value = _joined(kind, below.pop(at))
        elif is_free[kind]:
            value = _Node(kind)
        else:
            value = bool(holds[kind])
        below.setdefault(int(formulas.parent[at]), []).append(value)
    return below[-1][0]


def _joined(kind: int, parts: list[_Node | bool]) -> _Node | bool:
    decisive = kind == ANY
    if any(part is decisive for part in parts):
        return decisive
    nodes = [part for part in parts if isinstance(part, _Node)]
    if len(nodes) < 2:
        return nodes[0] if nodes else not decisive
    return _Node(
        kind, tuple(child for node in nodes for child in (node.children if node.kind == kind else [node]))
    )


def _flattened(roots: list[tuple[_Node, int]]) -> Formulas:
    starts, parents = [0], []
    kinds: list[int] = []
    for root, _ in roots:
        waiting = [(root, -1)]
        while waiting:
            node, parent = waiting.pop()
            waiting += [(child, len(kinds)) for child in node.children]
            kinds.append(node.kind)
            parents.append(parent)
        starts.append(len(kinds))
    columns = (
        np.array(column, np.int64) for column in (starts, kinds, parents, [origin for _, origin in roots])
    )
    first, node_kinds, node_parents, origins = columns
    return Formulas(first, node_kinds, node_parents, np.full(len(roots), HARD), origins)
