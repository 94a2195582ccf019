"""A whole formula for another solver, with the way back from its model to labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from knowclust.compiler.boolean.cnf import CnfFormula
from knowclust.compiler.boolean.formula import Flat, Formula, as_lists
from knowclust.compiler.boolean.scaling import integer_weights
from knowclust.compiler.bound import Statement
from knowclust.compiler.encoding import Encoding
from knowclust.compiler.model.model import Model
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Ints, Sets

MAP_VERSION = 1
_PIECE = 1 << 18  # Clauses that are handled at a time, to bound memory.


@dataclass(frozen=True, eq=False)
class Cnf:
    """Hard clauses in order of statement and, if `weighted`, soft clauses of one literal each."""

    variables: int
    flat: Flat
    origins: Ints  # For each hard clause.
    first_variable: Ints  # Row r is in cluster c when variable `first_variable[r] + c` is true.
    clusters: int
    exact: bool  # If not, a model's sum may pass its bound by about 1e-12 of the column's total for each row.
    weighted: bool
    soft: Ints
    weights: Ints
    soft_origins: Ints
    scale: float  # The weights of the false soft clauses add up to this many times the weighted violation.
    optional: Bools | None = None  # The rows that may be in no cluster.

    @cached_property
    def clauses(self) -> list[list[int]]:
        """The hard clauses."""
        return as_lists(self.flat)

    def __repr__(self) -> str:
        return f"Cnf({self.variables} variables, {len(self.origins)} hard clauses, {len(self.soft)} soft)"

    def dimacs(self) -> str:
        """DIMACS CNF, or WCNF with its `p wcnf` header."""
        count, top = len(self.origins) + len(self.soft), int(self.weights.sum()) + 1
        header = (
            f"p wcnf {self.variables} {count} {top}" if self.weighted else f"p cnf {self.variables} {count}"
        )
        prefix = f"{top} " if self.weighted else ""
        cuts = np.flatnonzero(self.flat == 0)[_PIECE:-1:_PIECE] + 1
        lines = [
            prefix + " ".join(map(str, piece.tolist())).replace(" 0 ", f" 0\n{prefix}")
            for piece in np.split(self.flat, cuts)
        ]
        soft = zip(self.weights.tolist(), self.soft.tolist(), strict=True)
        return "\n".join([header, *lines, *(f"{weight} {literal} 0" for weight, literal in soft), ""])

    def decode(self, model: Iterable[int]) -> Ints:
        """Each row's cluster, from a model given as signed variable numbers."""
        true = np.fromiter(model, np.int64)
        truth = np.zeros(self.variables + 1, np.bool_)
        truth[true[(true > 0) & (true <= self.variables)]] = True
        firsts, component = np.unique(self.first_variable, return_inverse=True)
        member = truth[firsts[:, None] + np.arange(self.clusters)]
        held = member.sum(axis=1)[component]
        if ((held != 1) if self.optional is None else (held > 1) | ((held == 0) & ~self.optional)).any():
            raise Error("this is not a model of the formula: it does not put each row in exactly one cluster")
        return np.where(held > 0, member.argmax(axis=1)[component], -1)

    def map(self, row_names: Sequence[str], statements: Sequence[Statement]) -> dict[str, Any]:
        """What the variables and clauses stand for, as plain data for JSON."""
        numbers = np.arange(len(statements) + 1)
        hard = (np.searchsorted(self.origins, numbers) + 1).tolist()
        soft = (np.searchsorted(self.soft_origins, numbers) + 1 + len(self.origins)).tolist()
        return {
            "format": "knowclust-wcnf-map" if self.weighted else "knowclust-cnf-map",
            "version": MAP_VERSION,
            "decode": "a row is in cluster c, from 0 to clusters - 1, when its first_variable + c is true",
            "variables": self.variables,
            "clusters": self.clusters,
            "exact": self.exact,
            **({"weight_scale": self.scale} if self.weighted else {}),
            "rows": [
                {"name": str(name), "first_variable": first}
                for name, first in zip(row_names, self.first_variable.tolist(), strict=True)
            ],
            "statements": [
                {
                    "file": statement.file,
                    "line": statement.line,
                    "text": statement.text,
                    "clauses": [[at[i], at[i + 1] - 1] for at in (hard, soft) if at[i] < at[i + 1]],
                }
                for i, statement in enumerate(statements)
            ],
        }


def encode(model: Model, soft: bool = False) -> Cnf:
    """The hard rules as clauses and, with `soft`, the soft rules' violations as weights."""
    out = CnfFormula(traced=True)
    encoding = Encoding(model if soft else model.hard(), out)
    flat, origins = np.concatenate(out.pieces), np.concatenate(out.origins)
    del out.pieces[:], out.origins[:]
    order = np.argsort(origins, kind="stable")
    clauses = Sets(np.r_[0, np.flatnonzero(flat == 0) + 1])
    flat = np.concatenate(
        [flat[clauses.entries(some)] for some in np.split(order, range(_PIECE, len(order), _PIECE))]
    )
    literals, weights, soft_origins, scale, _ = soft_clauses(out)
    first_variable, clusters = encoding.member[encoding.component, 0], encoding.member.shape[1]
    hard = (out.variables, flat, origins[order], first_variable, clusters, encoding.is_exact)
    return Cnf(*hard, soft, literals, weights, soft_origins, scale, model.optional)


def soft_clauses(out: Formula) -> tuple[Ints, Ints, Ints, float, float]:
    """The literals that should hold, their whole weights and origins, the scale, and the cost that rounding lost."""
    literals, costs, origins = out.costs()
    weights, scale, _ = integer_weights(costs)
    order = np.argsort(origins, kind="stable")
    order = order[weights[order] > 0]
    lost = out.cost_error + float(np.abs(weights / scale - costs).sum())
    return -literals[order], weights[order], origins[order], scale, lost
