"""How large a model would be, known before any of it is built."""

import numpy as np

from knowclust.compiler.normal import NormalForm
from knowclust.grammar.errors import Error

MAX_TERMS = 3_000_000


class TooLarge(Error):
    """A model that would have more than `MAX_TERMS`."""


def count_terms(form: NormalForm, k: int) -> int:
    """About how many times a variable would be named, leaving out distances, which are added as needed."""
    rules, blocks = form.cluster_rules, form.blocks.count
    summed = rules.atoms.terms.totals(rules.tallies.sizes[rules.atoms.terms.members])
    leaves = rules.formulas.node >= 0
    copies = np.where(rules.cluster < 0, k, 1)[rules.formulas.owners[leaves]]
    in_rules = int((np.minimum(summed, blocks) + 2)[rules.formulas.node[leaves]] @ copies)
    pairs = 2 * len(form.cannot) + 9 * (len(form.soft_links) + len(form.clauses.pairs))
    return k * (3 * blocks + pairs + 2 * len(form.spreads.rows.members)) + in_rules


def check_size(terms: int) -> None:
    if terms > MAX_TERMS:
        raise TooLarge(
            f"the CP-SAT model would have about {terms:,} terms, and the limit is {MAX_TERMS:,}",
            help="use the default backend, or fewer rows or clusters",
        )
