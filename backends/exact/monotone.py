"""Whether the feasible numbers of clusters are sure to run upwards, or downwards, from any one of them."""

import numpy as np

from knowclust.backends.exact.limits import per_set
from knowclust.compiler.arrays import Bools, Floats
from knowclust.compiler.formulas import ANY
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import SIZE, ClusterRules


def survives_splitting(form: NormalForm) -> bool:
    """A hard form still holds after a block leaves a cluster for one of its own."""
    if form.pending or form.is_numbered or form.neighbours or len(form.spreads) or form.clauses.pairs.same.any():
        return False
    grows, least = _growth(form.cluster_rules)
    atoms = form.cluster_rules.atoms
    return bool(((atoms.width >= 0) | (grows & (atoms.low <= least))).all())


def survives_merging(form: NormalForm) -> bool:
    """A hard form still holds after any two clusters merge."""
    if form.pending or form.is_numbered or form.neighbours or len(form.cannot) or not form.clauses.pairs.same.all():
        return False
    rules = form.cluster_rules
    grows, _ = _growth(rules)
    # A bound such as a share's holds for a union too, but then both parts must have met the same one.
    adds_up = (rules.atoms.low >= 0) | (rules.atoms.low == -np.inf)
    adds_up &= (rules.atoms.high <= 0) | (rules.atoms.high == np.inf)
    adds_up &= not (rules.formulas.node == ANY).any()
    return bool(((rules.atoms.width < 0) & ((grows & (rules.atoms.high == np.inf)) | adds_up)).all())


def _growth(rules: ClusterRules) -> tuple[Bools, Floats]:
    """For each atom: whether its value never falls as rows join, and if so the least that it can be."""
    terms = rules.atoms.terms
    falls = (terms.values < 0) | (per_set(np.minimum, rules.tallies)[terms.members] < 0)
    return terms.totals(falls) == 0, terms.totals(terms.values * (terms.members == SIZE))
