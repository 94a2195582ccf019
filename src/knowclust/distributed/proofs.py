"""The proofs of infeasibility that hold for all the rows. That nodes cannot meet the rules is never one."""

import numpy as np

from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.conflict import Conflict
from knowclust.backends.exact import decide, refute_quickly
from knowclust.backends.exact.proofs import figure
from knowclust.compiler import bound
from knowclust.compiler.bound import each_iteration
from knowclust.compiler.model.term import counted
from knowclust.compiler.terms.links import MustLinks
from knowclust.compiler.verify.formulas import required_leaves
from knowclust.distributed.compiled import Compiled
from knowclust.support.arrays import no_ints
from knowclust.support.budget import Budget

_MARGIN = 1e-8  # A total must be out by this much, relatively, which is more than any rounding allows.


def refute_at_once(compiled: Compiled, budget: Budget) -> Refutation | None:
    return _of(refute_quickly(compiled.links, budget)) or _by_totals(compiled, compiled.links.k)


def refute_links(compiled: Compiled, budget: Budget) -> Refutation | None:
    """By an exact search over the rules on pairs, all of whose rows the coordinator holds."""
    links = compiled.links
    return None if links.only(MustLinks) else _of(decide(links, budget.for_exact_search()))


def _of(answer: Answer | None) -> Refutation | None:
    return None if answer is None or answer.status != "infeasible" else answer.refutation or Refutation()


def _by_totals(compiled: Compiled, k: int) -> Refutation | None:
    """The k clusters' counts or sums add up to the total."""
    for rule in compiled.program.rules:
        if not isinstance(body := rule.body, bound.OnClusters) or body.number is not None:
            continue
        for leaf, is_required in required_leaves(body.formula, rule.weight is None):
            if not (is_required and isinstance(leaf, bound.Compare) and leaf.is_plain):
                continue
            measure, operator = leaf.terms[0][1], leaf.operator[0]
            if measure.kind not in ("count", "sum"):
                continue
            amounts = compiled.whole[compiled.quantities.place(measure.rows, measure.cells)]
            totals = each_iteration(amounts.sums, rule.iterations)
            limits = each_iteration(leaf.right.constant.at(k), rule.iterations)
            magnitude = 0 if measure.cells is None else amounts.magnitude
            slack = _MARGIN * np.maximum(k * np.abs(limits), magnitude)
            over = (totals > k * limits + slack) & (operator != ">")
            under = (totals < k * limits - slack) & (operator != "<")
            for at in np.flatnonzero(over | under)[:1].tolist():
                rows, total = counted(round(totals[at]), "row"), f"a total of {figure(totals[at])}"
                need = f"at {'most' if over[at] else 'least'} {figure(limits[at])} each"
                words = f"{rows if measure.cells is None else total}, {counted(k, 'cluster')}, {need}"
                origin = int(each_iteration(rule.origin, rule.iterations)[at])
                origins = frozenset({origin, *(count.origin for count in compiled.links.count_rules)})
                return Refutation(origins, kind="counting", words=words)
    return None


def as_cited(refutation: Refutation) -> Conflict:
    """For a proof by totals. Shrinking it would take a search over all the rows for each statement."""
    statements = tuple((origin, no_ints()) for origin in sorted(refutation.statements or ()) if origin >= 0)
    return Conflict(statements, False, refutation.kind, no_ints(), (), (refutation.words,), ())
