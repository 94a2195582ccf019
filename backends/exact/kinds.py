"""Rules about sums, on any number of rows, as a small integer program.

Blocks that bring the same to every sum are of one kind, and all that matters is how many of each kind a cluster
takes. Rules that this leaves out make it a relaxation, so its refutations always stand and its labels are checked.
"""

from typing import Any

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.exact.proofs import BACKEND, count_origins, must_origins, refuted
from knowclust.compiler.formulas import ALL, ANY
from knowclust.compiler.misses import find_misses
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import ClusterRules
from knowclust.compiler.whole import block_values, in_whole_numbers
from knowclust.support.arrays import Floats, Ints, Sets
from knowclust.support.budget import Budget
from knowclust.support.geometry.queries import poll

_MOST_ATOMS = 64
_MOST_KINDS = 200
_MOST_CELLS = 10_000  # Kinds times clusters.
_TINY_CELLS = 40
_WORK = 2.0  # In CP-SAT's units.


def decide_by_kinds(form: NormalForm, budget: Budget, only_tiny: bool = False) -> Answer | None:
    """With k fixed. None if the blocks are of too many kinds, or if this settles nothing.

    With `only_tiny`, also unless the program holds every cluster rule and is solved in no time.
    """
    rules, kind, values = few_kinds(form, budget)
    if not len(rules) or 2 * (kind.max() + 1) > form.blocks.count:
        return None
    if only_tiny and (len(rules) < len(form.cluster_rules) or (kind.max() + 1) * form.k > _TINY_CELLS):
        return None
    from ortools.sat.python import cp_model

    from knowclust.backends.cpsat.runner import run

    model, blocks = cp_model.CpModel(), Sets.grouping(kind, int(kind.max()) + 1)
    taken = np.array(
        [[model.new_int_var(0, size, "") for size in blocks.sizes.tolist()] for _ in range(form.k)]
    )
    state_rules(model, rules, values, blocks, taken)
    outcome = run(model, budget, _WORK * budget.effort, linearization_level=2)
    if outcome.status == "infeasible":
        return refuted("search", [*rules.formulas.origin, *must_origins(form), *count_origins(form)])
    if outcome.solution is None:
        return None
    labels = np.empty(len(kind), np.int64)
    shares = outcome.solution[: taken.size].reshape(taken.shape).T
    labels[blocks.members] = np.repeat(np.tile(np.arange(form.k), len(blocks)), shares.ravel())
    labels = labels[form.blocks.of_row]
    return None if find_misses(form, labels).broken else Answer("feasible", BACKEND, labels)


def few_kinds(form: NormalForm, budget: Budget) -> tuple[ClusterRules, Ints, list[Floats]]:
    """As many of the rules as leave few kinds, each block's kind under those, and its value under each atom."""
    rules, count = form.cluster_rules, form.blocks.count
    kind = np.zeros(count, np.int64)
    kept: list[int] = []
    values: list[Floats] = []
    for formula in range(min(len(rules), _MOST_ATOMS)):
        nodes = rules.formulas.node[rules.formulas.starts[formula] : rules.formulas.starts[formula + 1]]
        atoms, finer, rows = nodes[nodes >= 0], kind, []
        if (rules.atoms.width[atoms] >= 0).any() or len(values) + len(atoms) > _MOST_ATOMS:
            continue
        for atom in atoms:
            poll(budget.expired)
            sparse = block_values(rules, np.array([atom]), form.blocks)
            rows.append(np.bincount(sparse.members, sparse.values, count).astype(np.float64))
            _, rank = np.unique(rows[-1], return_inverse=True)
            _, finer = np.unique(finer * count + rank, return_inverse=True)
        if finer.max() < min(_MOST_KINDS, _MOST_CELLS // form.k):
            kind, kept, values = finer, [*kept, formula], values + rows
    return rules.take(np.array(kept, np.int64)), kind, values


def state_rules(
    model: Any, rules: ClusterRules, values: list[Floats], blocks: Sets, taken: np.ndarray
) -> None:
    """`taken` is clusters by kinds. It is to share out all the `blocks` of each kind, within the rules."""
    from knowclust.backends.cpsat.linear import add_at_most

    for column, size in zip(taken.T, blocks.sizes.tolist(), strict=True):
        model.add(sum(column) == size)
    for counts in taken:
        model.add(sum(counts) >= 1)
    formulas, owners, count = rules.formulas, rules.formulas.owners, len(blocks.members)
    in_force: dict[tuple[int, int], list[Any]] = {}  # For a node and a cluster, the conditions.
    for place, (node, parent) in enumerate(
        zip(formulas.node.tolist(), formulas.parent.tolist(), strict=True)
    ):
        number = int(rules.cluster[owners[place]])
        clusters = range(len(taken)) if number < 0 else range(number, min(number + 1, len(taken)))
        if node >= 0:
            whole = in_whole_numbers(
                np.arange(count), values[node], rules.atoms.low[node], rules.atoms.high[node], count
            )
            weights = np.zeros(count, np.int64)
            weights[whole.blocks] = whole.weights
            weights = weights[blocks.members[blocks.starts[:-1]]]
        for cluster in clusters:
            inherited = parent >= 0 and formulas.node[parent] == ALL
            conditions = in_force.setdefault((place, cluster), in_force[parent, cluster] if inherited else [])
            if node == ANY:
                children = np.flatnonzero(formulas.parent == place).tolist()
                in_force |= {(child, cluster): [model.new_bool_var("")] for child in children}
                model.add_bool_or([in_force[child, cluster][0] for child in children]).only_enforce_if(
                    conditions
                )
            elif node >= 0:
                for sign, limit in ((1, whole.high), (-1, -whole.low)):
                    terms = list(zip((sign * weights).tolist(), taken[cluster], strict=True))
                    add_at_most(model, terms, limit, conditions)
