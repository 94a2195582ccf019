"""Finds the narrowest known family that holds a program."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knowclust.compiler import graph
from knowclust.compiler.complexity import clauses as shapes
from knowclust.compiler.complexity.families import EASY, HARD, UNKNOWN_REASON, Complexity, Family
from knowclust.compiler.complexity.profile import Profile
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Clauses, Shape
from knowclust.support.arrays import Ints, distinct, no_ints


def classify(form: NormalForm) -> Complexity:
    """The class of deciding the hard rules, with k as part of the input and k <= 2 as a family of its own."""
    form = form.hard()
    if not form.pending or not len(form.counts):
        return _classify(replace(form, pending=()) if form.pending else form)
    # Rules that use k have no shape until it is fixed. The ends of its range are special, so look inside too.
    counts = form.counts
    tried = distinct(counts[[0, min(1, len(counts) - 1), min(2, len(counts) - 1), -1]])
    found = [_classify(form.at(int(k))) for k in tried]
    trivial = (Family.NO_COUNT, Family.ONE_CLUSTER, Family.BLOCKS)
    worst = max(found[::-1], key=lambda c: (c.name == "NP-complete", c.name != "P", c.family not in trivial))
    return replace(worst, easy_k=None)


def _classify(form: NormalForm) -> Complexity:
    profile = Profile(form)
    if (family := easy_family(profile)) is not None:
        reason = EASY[family]
        if family in (Family.LOW_DEGREE, Family.INDUCTIVE) and profile.apart_graph and profile.peeling:
            q = (
                profile.peeling.degeneracy
                if family is Family.INDUCTIVE
                else profile.apart_graph[0].sizes.max()
            )
            reason = reason.format(q=f"{q:,}", k=f"{profile.most:,}")
        return Complexity("P", reason, family)
    causes = list(_hard_families(profile))
    if not causes:
        limiting_k = [rule.origin for rule in form.count_rules]
        statements = np.union1d(np.setdiff1d(form.origins(), limiting_k), form.cluster_rules.formulas.origin)
        return Complexity("unclassified", UNKNOWN_REASON, Family.OTHER, _stated(statements), _easy_k(profile))
    statements = np.concatenate([origins for _, origins in causes])
    return Complexity("NP-complete", HARD[causes[0][0]], causes[0][0], _stated(statements), _easy_k(profile))


def _stated(origins: Ints) -> tuple[int, ...]:
    return tuple(distinct(origins[origins >= 0]).tolist())


def easy_family(profile: Profile) -> Family | None:
    """The family whose polynomial algorithm decides this form, if there is one."""
    form = profile.form
    if not len(profile.counts):
        return Family.NO_COUNT
    clauses = shapes.open_clauses(form)
    unbounded = not (profile.kinds.active.any() or len(form.spreads))
    if unbounded and not (len(form.cannot) or len(clauses) or form.neighbours):
        return Family.MUST_LINKS if profile.has_must else Family.NO_RULES
    if profile.most == 1 or (profile.least == 1 and profile.survives_merging):
        return Family.ONE_CLUSTER
    forced = profile.least == profile.block_count and not profile.is_numbered
    if forced or (profile.most == profile.block_count and profile.survives_splitting):
        return Family.BLOCKS
    if len(form.spreads):
        return None
    if form.neighbours:
        alone = unbounded and not (len(form.cannot) or len(clauses))
        return Family.NEIGHBOUR if alone and _neighbour_is_easy(profile) else None
    if len(clauses):
        return _clause_family(profile, clauses)
    return _bound_family(profile)


def _neighbour_is_easy(profile: Profile) -> bool:
    if profile.neighbourhood is None:
        return False
    if not profile.has_must:
        return True
    blocks = profile.form.blocks
    shared, isolated = blocks.sizes[blocks.of_row] > 1, profile.lonely()
    fewest = int(isolated.sum()) + 1
    if (isolated & shared).any() or profile.most < fewest or fewest in profile.counts:
        return True
    return not (profile.lonely(blocks.of_row) & shared).any()


def _clause_family(profile: Profile, clauses: Clauses) -> Family | None:
    form, same = profile.form, clauses.pairs.same
    if not profile.only(profile.kinds.apart):
        return None
    is_dnf = shapes.alternatives(clauses) is not None
    if same.all() and not profile.has_apart:
        if is_dnf:
            return Family.ML_DNF
        choices = shapes.choice_sets(form, clauses)
        profile.poll()
        if choices is not None and _has_cores_enough(profile, choices):
            return Family.ML_CHOICE
    if profile.most == 2 and is_dnf:
        return Family.TWO_DNF
    if profile.most == 2 and shapes.anchor(clauses) is not None:
        return Family.TWO_SAT
    if not same.any() and not profile.kinds.apart.any():
        choices = shapes.choice_sets(form, clauses)
        profile.poll()
        if choices is not None and profile.most == 2 and shapes.one_owner_a_group(form, choices):
            return Family.CL_CHOICE_TWO
        if (
            choices is not None
            and graph.peel(shapes.sparse_choice_graph(form, choices)).degeneracy < profile.most
        ):
            return Family.CL_CHOICE
    if profile.most == 2 and shapes.equations(clauses) is not None:
        return Family.TWO_XOR
    return None


def _has_cores_enough(profile: Profile, choices: shapes.Choices) -> bool:
    """Whether must-link choice sets plainly give the clusters asked for, or a matching can tell."""
    sinks = len(choices.sinks)
    profile.poll()
    return profile.least <= sinks or choices.is_symmetric


def _bound_family(profile: Profile) -> Family | None:
    """With no clauses, spreads or neighbour rules."""
    form, kinds = profile.form, profile.kinds
    if profile.most == 2 and profile.only(kinds.apart):
        return Family.TWO_CLUSTERS
    if not (len(form.cannot) or profile.has_must) and profile.only(kinds.counts):
        if profile.is_numbered and profile.only(kinds.sizes):
            return Family.NUMBERED_SIZES
        if not profile.is_numbered and profile.nesting is not None:
            return Family.NESTED_COUNTS
    if profile.most == 2 and profile.only(kinds.apart | kinds.sizes):
        return Family.TWO_SIZES
    if profile.most == 2 and profile.only(kinds.apart | kinds.counts) and profile.counted is not None:
        return Family.TWO_COUNTS
    widths = form.cluster_rules.shape == Shape.DIAMETER
    if not len(form.cannot) and profile.only(widths | kinds.sizes) and profile.axis is not None:
        if not kinds.sizes.any():
            return Family.ONE_AXIS
        if not (profile.has_must or profile.is_numbered):
            return Family.ONE_AXIS_SIZES
    if profile.only(kinds.apart):
        if profile.sides is not None and profile.sides.max() < profile.most:
            return Family.SIDES
        if profile.apart_graph and profile.peeling and profile.peeling.degeneracy < profile.most:
            low_degree = not len(form.bicliques) and profile.apart_graph[0].sizes.max() < profile.most
            return Family.LOW_DEGREE if low_degree else Family.INDUCTIVE
    return None


def _hard_families(profile: Profile) -> Iterator[tuple[Family, Ints]]:
    """Each NP-complete family that a form outside the easy ones contains, with the statements behind it."""
    form, kinds, many = profile.form, profile.kinds, profile.most >= 3
    origin, clauses = form.cluster_rules.formulas.origin, shapes.open_clauses(form)
    must = form.must.origin if profile.has_must else no_ints()
    apart = np.r_[form.cannot.origin, origin[kinds.apart]]
    if len(clauses) and (family := _hard_clause_family(profile, clauses)) is not None:
        yield family, clauses.formulas.origin
    if len(clauses) and clauses.pairs.same.any():
        must = np.r_[must, clauses.formulas.origin]
    one_axis = profile.axis is not None and len(apart) == len(profile.diameters)
    # With a cluster allowed for each block, colouring is not what makes a neighbour rule hard.
    if many and len(apart) and not one_axis and not (form.neighbours and profile.most == profile.block_count):
        yield Family.COLOURING, apart
    if form.neighbours and (len(must) or len(apart)):
        yield Family.LINKED_NEIGHBOUR, np.r_[[rule.origin for rule in form.neighbours], must, apart]
    if kinds.sums.any():
        yield Family.SUMS, origin[kinds.sums]
    bounds = kinds.counts & ~kinds.apart
    if bounds.any() and not profile.is_numbered and profile.nesting is None:
        yield Family.OVERLAPPING_COUNTS, origin[kinds.counts & ~kinds.sizes]
    if many and bounds.any() and len(must):
        yield Family.BIN_PACKING, np.r_[origin[bounds], must]


def _hard_clause_family(profile: Profile, clauses: Clauses) -> Family | None:
    same = clauses.pairs.same
    if shapes.alternatives(clauses) is not None:
        return Family.CL_DNF if profile.most >= 3 and not same.all() else None
    if not same.all():
        return Family.FORMULAS if same.any() else Family.CL_CNF
    choices = shapes.choice_sets(profile.form, clauses)
    if choices is None or profile.has_apart:
        return Family.ML_CNF
    return None if profile.most == 2 or _has_cores_enough(profile, choices) else Family.CYCLE_PACKING


def _easy_k(profile: Profile) -> int | None:
    form = profile.form
    if not profile.survives_splitting:
        return None
    enough = [profile.block_count]
    if profile.only(profile.kinds.apart) and not (len(form.clauses) or form.neighbours):
        if profile.sides is not None:
            enough.append(int(profile.sides.max()) + 1)
        if profile.peeling is not None:
            enough.append(profile.peeling.degeneracy + 1)
    return min(enough)
