"""Linear rules on any number of rows, as a small integer program, by aggregating identical variables.

Must-link components with the same coefficients in every rule are of one type, and all that matters is how many of
each type a cluster takes. Leaving rules out makes this a relaxation, so its refutations stand and its labels are checked.
"""

from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.cpsat.formula import CpSatFormula
from knowclust.backends.cpsat.runner import run
from knowclust.backends.exact.proofs import BACKEND, count_origins, must_origins, refuted
from knowclust.compiler.boolean.formula import TRUE
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.encoder import Encoder
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import Term
from knowclust.compiler.terms.disjunctions import Disjunctions
from knowclust.compiler.terms.linear import Linear
from knowclust.support.arrays import Ints, Sets
from knowclust.support.budget import Budget
from knowclust.support.interrupt import poll


@dataclass(frozen=True)
class AggregationTuning:
    entries: int = 64  # At most so many linear entries are looked at.
    types: int = 200
    cells: int = 10_000  # Types times clusters.
    tiny_cells: int = 40  # A program so small is solved in no time.
    work: float = 2.0  # In CP-SAT's units.


@dataclass(frozen=True, eq=False)
class Aggregation:
    """As many of a model's linear rules as leave few types."""

    model: Model  # With k fixed, and only hard rules.
    terms: tuple[Term, ...]
    types: Sets  # The components of each type.
    is_whole: bool  # Whether no linear rule was left out.

    @classmethod
    def of(cls, model: Model, budget: Budget) -> "Aggregation":
        tuning, components = budget.tuned(AggregationTuning), model.components
        candidates = [term for term in model.terms if isinstance(term, Linear | Disjunctions)]
        entries = [(term, entry) for term in candidates for entry in range(min(len(term), tuning.entries))]
        type_of, room = np.zeros(components.count, np.int64), tuning.entries
        kept: list[Term] = []
        for term, entry in entries[: tuning.entries]:
            one = term.take(np.array([entry]))
            linear, *others = one.conditions if isinstance(one, Disjunctions) else (one,)
            if others or not isinstance(linear, Linear) or len(linear) > room:
                continue
            finer = type_of
            for values in linear.contract(components.of_row).row_values().dense(components.count):
                poll(budget.expired)
                _, rank = np.unique(values, return_inverse=True)
                _, finer = np.unique(finer * components.count + rank, return_inverse=True)
            if finer.max() < min(tuning.types, tuning.cells // model.k):
                type_of, kept, room = finer, [*kept, one], room - len(linear)
        types = Sets.grouping(type_of, int(type_of.max()) + 1)
        return cls(model, tuple(kept), types, len(kept) == sum(map(len, candidates)))

    def encode(self, formula: CpSatFormula) -> Ints:
        """State the rules. Gives the variables, types by clusters, for how many of each type each cluster takes."""
        k, types, components = self.model.k, self.types, self.model.components
        taken = formula.integers(np.repeat(types.sizes[:, None], k, axis=1))
        for counts, size in zip(taken, types.sizes.tolist(), strict=True):
            formula.linear(TRUE, counts[:, None], np.ones(k, np.int64), size, size)
        formula.linear(TRUE, taken, np.full(len(types), -1), None, -1)
        stands_for = np.full(components.count, -1)  # The first component of each type stands for it.
        stands_for[types.members[types.starts[:-1]]] = np.arange(len(types))
        out = Encoder(formula, stands_for[components.of_row], taken, np.full(k, TRUE))
        for term in self.terms:
            term.encode(out)
        return taken

    def clustering(self, counts: Ints) -> Clustering:
        """Given how many of each type each cluster takes."""
        k, labels = self.model.k, np.empty(len(self.types.members), np.int64)
        labels[self.types.members] = np.repeat(np.tile(np.arange(k), len(self.types)), counts.ravel())
        return Clustering(labels[self.model.components.of_row], k)


def decide_by_aggregation(model: Model, budget: Budget, only_tiny: bool = False) -> Answer | None:
    """With k fixed. None if the components are of too many types, or if this settles nothing.

    With `only_tiny`, also unless the program holds every linear rule and is solved in no time.
    """
    aggregation, tuning = Aggregation.of(model, budget), budget.tuned(AggregationTuning)
    if not aggregation.terms or 2 * len(aggregation.types) > model.components.count:
        return None
    if only_tiny and (not aggregation.is_whole or len(aggregation.types) * model.k > tuning.tiny_cells):
        return None
    formula = CpSatFormula(budget.expired)
    taken = aggregation.encode(formula)
    result = run(formula, budget, tuning.work * budget.effort, linearization_level=2)
    if result.status == "infeasible":
        origins = (int(term.origin[0]) for term in aggregation.terms)
        return refuted("search", [*origins, *must_origins(model), *count_origins(model)])
    if result.values is None:
        return None
    clustering = aggregation.clustering(result.values[taken])
    return Answer("feasible", BACKEND, clustering.labels) if model.is_met_by(clustering) else None
