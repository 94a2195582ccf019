"""Finds the narrowest known family that holds a program.

Each polynomial family names the only kinds of rule that it allows, so a kind that is not known here is in none.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knowclust.compiler.complexity import clauses as shapes
from knowclust.compiler.complexity.families import EASY, HARD, UNKNOWN_REASON, Complexity, Family
from knowclust.compiler.complexity.profile import APART, Profile
from knowclust.compiler.model.cut import Cut
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import Largest, WeightedSum
from knowclust.compiler.terms.clauses import Clauses
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.compiler.terms.named import InUse
from knowclust.compiler.terms.neighbourhoods import Nearest
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.compiler.terms.pieces import Pieces
from knowclust.compiler.terms.radius import Radius
from knowclust.compiler.terms.window import Window
from knowclust.support import graphs
from knowclust.support.arrays import Ints, distinct, no_ints


def classify(model: Model) -> Complexity:
    """The class of deciding the hard rules, with k as part of the input and k <= 2 as a family of its own."""
    model = model.hard()
    if model.candidates is not None:
        model = model.lowered()
    if model.is_selective and len(model.counts):
        return _classify_selective(model)
    if not model.pending or not len(model.counts):
        return _classify(model.relaxed())
    # Rules that use k have no shape until it is fixed. The ends of its range are special, so look inside too.
    counts = model.counts
    tried = distinct(counts[[0, min(1, len(counts) - 1), min(2, len(counts) - 1), -1]])
    found = [_classify(model.at(int(k))) for k in tried]
    trivial = (Family.NO_COUNT, Family.ONE_CLUSTER, Family.FINEST)
    worst = max(found[::-1], key=lambda c: (c.name == "NP-complete", c.name != "P", c.family not in trivial))
    return replace(worst, easy_k=None)


def _classify_selective(model: Model) -> Complexity:
    """A family that is NP-complete with every row placed stays so with the choice. A polynomial one need not stay."""
    if not (model.pending or model.terms):
        return Complexity("P", EASY[Family.NO_RULES], Family.NO_RULES)
    k, whole = int(model.counts[-1]), replace(model, candidates=None, optional=None).without(InUse)
    found = classify(whole.at(k) if model.pending else whole)
    if found.name == "NP-complete":
        return replace(found, easy_k=None)
    if k < model.width and model.optional is None and len(reach := model[Radius].for_each_cluster):
        return Complexity("NP-complete", HARD[Family.COVERING], Family.COVERING, _stated(reach.origin))
    origins = np.setdiff1d(model.origins(), [rule.origin for rule in model.count_rules])
    return Complexity("unclassified", UNKNOWN_REASON, Family.OTHER, _stated(origins))


def _classify(model: Model) -> Complexity:
    profile = Profile(model)
    if (family := easy_family(profile)) is not None:
        reason = EASY[family]
        if family in (Family.LOW_DEGREE, Family.INDUCTIVE) and profile.apart_graph and profile.peeling:
            degree = profile.apart_graph[0].sizes.max()
            q = profile.peeling.degeneracy if family is Family.INDUCTIVE else degree
            reason = reason.format(q=f"{q:,}", k=f"{profile.most:,}")
        return Complexity("P", reason, family)
    if causes := list(_hard_families(profile)):
        family, statements = causes[0][0], np.concatenate([origins for _, origins in causes])
        return Complexity("NP-complete", HARD[family], family, _stated(statements), _easy_k(profile))
    statements = np.concatenate([term.origin for term in model.terms])
    return Complexity("unclassified", UNKNOWN_REASON, Family.OTHER, _stated(statements), _easy_k(profile))


def _stated(origins: Ints) -> tuple[int, ...]:
    return tuple(distinct(origins[origins >= 0]).tolist())


def easy_family(profile: Profile) -> Family | None:
    """The family whose polynomial algorithm decides this model, if there is one."""
    if not len(profile.counts):
        return Family.NO_COUNT
    if profile.only():
        return Family.MUST_LINKS if profile.has_must else Family.NO_RULES
    if profile.most == 1 or (profile.least == 1 and profile.survives_merging):
        return Family.ONE_CLUSTER
    is_forced = profile.least == profile.component_count and not profile.model.is_numbered
    if is_forced or (profile.most == profile.component_count and profile.survives_splitting):
        return Family.FINEST
    if profile.only(Pieces) and not profile.has_must and profile.model[Pieces].is_contiguity.all():
        return Family.CONNECTED
    if profile.only(Nearest):
        return Family.NEIGHBOUR if _neighbour_is_easy(profile) else None
    if profile.only(Window) and len(window := profile.model[Window]) == len(window.for_each_cluster) == 1:
        return Family.ONE_WINDOW
    if profile.only(Linear, *APART):
        return _bound_family(profile)
    return _clause_family(profile) if profile.only(Clauses, *APART) else None


def _neighbour_is_easy(profile: Profile) -> bool:
    if profile.neighbourhood is None:
        return False
    if not profile.has_must:
        return True
    components = profile.model.components
    shared, isolated = components.sizes[components.of_row] > 1, profile.isolated()
    fewest = int(isolated.sum()) + 1
    if (isolated & shared).any() or profile.most < fewest or fewest in profile.counts:
        return True
    return not (profile.isolated(components.of_row) & shared).any()


def _clause_family(profile: Profile) -> Family | None:
    model = profile.model
    clauses = model[Clauses]
    is_dnf, same = shapes.alternatives(clauses) is not None, clauses.pairs.same
    if same.all() and profile.only(Clauses):
        if is_dnf:
            return Family.ML_DNF
        choices = shapes.choice_sets(model)
        profile.poll()
        if choices is not None and _has_cycles_enough(profile, choices):
            return Family.ML_CHOICE
    if profile.most == 2 and is_dnf:
        return Family.TWO_DNF
    if profile.most == 2 and shapes.anchor(clauses) is not None:
        return Family.TWO_SAT
    if not same.any() and profile.only(Clauses, CannotLinks) and (choices := shapes.choice_sets(model)):
        profile.poll()
        if profile.most == 2 and shapes.one_owner_a_group(model, choices):
            return Family.CL_CHOICE_TWO
        if graphs.peel(shapes.sparse_choice_graph(model, choices)).degeneracy < profile.most:
            return Family.CL_CHOICE
    if profile.most == 2 and shapes.equations(clauses) is not None:
        return Family.TWO_XOR
    return None


def _has_cycles_enough(profile: Profile, choices: shapes.Choices) -> bool:
    """Whether must-link choice sets plainly give the clusters asked for, or a matching can tell."""
    sinks = len(choices.sinks)
    profile.poll()
    return profile.least <= sinks or choices.is_symmetric


def _bound_family(profile: Profile) -> Family | None:
    """With only linear bounds and rules that keep rows apart."""
    model = profile.model
    linear, is_numbered = model[Linear], model.is_numbered
    are_sizes = bool(linear.is_size.all())
    if not linear.is_count.all():
        return None
    if profile.most == 2 and not len(linear):
        return Family.TWO_CLUSTERS
    if not profile.has_must and is_numbered and profile.only(Linear) and are_sizes:
        return Family.NUMBERED_SIZES
    if not (profile.has_must or is_numbered) and profile.only(Linear, Cliques) and profile.laminar:
        return Family.NESTED_COUNTS
    if profile.most == 2 and (are_sizes or profile.counted is not None):
        return Family.TWO_SIZES if are_sizes else Family.TWO_COUNTS
    if profile.only(Linear, Diameter) and are_sizes and profile.axis is not None:
        if not len(linear):
            return Family.ONE_AXIS
        if not (profile.has_must or is_numbered):
            return Family.ONE_AXIS_SIZES
    if not len(linear):
        if profile.sides is not None and profile.sides.max() < profile.most:
            return Family.SIDES
        if profile.apart_graph and profile.peeling and profile.peeling.degeneracy < profile.most:
            low_degree = not len(model[Bicliques]) and profile.apart_graph[0].sizes.max() < profile.most
            return Family.LOW_DEGREE if low_degree else Family.INDUCTIVE
    return None


def _hard_families(profile: Profile) -> Iterator[tuple[Family, Ints]]:
    """Each NP-complete family that a model outside the easy ones contains, with the statements behind it."""
    model, many = profile.model, profile.most >= 3
    linear, clauses, nearest = model[Linear], model[Clauses], model[Nearest]
    must = model[MustLinks].origin if profile.has_must else no_ints()
    listed = np.r_[model[CannotLinks].origin, model[Cliques].origin, model[Bicliques].origin]
    apart = np.r_[listed, model[Diameter].for_each_cluster.origin]
    if len(clauses) and (family := _hard_clause_family(profile, len(apart) > 0)) is not None:
        yield family, clauses.origin
    if clauses.pairs.same.any():
        must = np.r_[must, clauses.origin]
    is_one_axis = profile.axis is not None and not len(listed)
    # With a cluster allowed for each component, colouring is not what makes a neighbour rule hard.
    has_room = len(nearest) and profile.most == profile.component_count
    if many and len(apart) and not is_one_axis and not has_room:
        yield Family.COLOURING, apart
    if len(nearest) and (len(must) or len(apart)):
        yield Family.LINKED_NEIGHBOUR, np.r_[nearest.origin, must, apart]
    if (is_sum := (linear.lone_sum >= 0) & ~linear.is_count).any():
        yield Family.SUMS, linear.origin[is_sum]
    if (is_range := np.array([*map(_evens_out_a_column, model[ObjectiveBounds].objective)], np.bool_)).any():
        yield Family.SUMS, model[ObjectiveBounds].origin[is_range]
    if linear.is_count.any() and not model.is_numbered and profile.laminar is None:
        counted = linear.origin[linear.is_count & ~linear.is_size]
        yield Family.OVERLAPPING_COUNTS, np.r_[counted, model[Cliques].origin]
    pieces, bounds = model[Pieces], model[ObjectiveBounds]
    if pieces.is_contiguity.any() and (linear.is_count.any() or profile.has_must):
        yield Family.CONNECTED_PARTS, np.r_[pieces.origin, linear.origin[linear.is_count], must]
    if linear.is_size.any() and (is_cut := bounds.involves(Cut)).any():
        yield Family.BISECTION, np.r_[bounds.origin[is_cut], linear.origin[linear.is_size]]
    if many and linear.is_count.any() and len(must):
        yield Family.BIN_PACKING, np.r_[linear.origin[linear.is_count], must]


def _evens_out_a_column(goal: WeightedSum) -> bool:
    return any(not part.is_mean and len(np.unique(part.values)) > 2 for _, part in goal.parts_of(Largest))


def _hard_clause_family(profile: Profile, has_apart: bool) -> Family | None:
    clauses = profile.model[Clauses]
    same = clauses.pairs.same
    if shapes.alternatives(clauses) is not None:
        return Family.CL_DNF if profile.most >= 3 and not same.all() else None
    if not same.all():
        return Family.FORMULAS if same.any() else Family.CL_CNF
    choices = shapes.choice_sets(profile.model)
    if choices is None or has_apart:
        return Family.ML_CNF
    return None if profile.most == 2 or _has_cycles_enough(profile, choices) else Family.CYCLE_PACKING


def _easy_k(profile: Profile) -> int | None:
    if not profile.survives_splitting:
        return None
    enough = [profile.component_count]
    if profile.only(*APART):
        if profile.sides is not None:
            enough.append(int(profile.sides.max()) + 1)
        if profile.peeling is not None:
            enough.append(profile.peeling.degeneracy + 1)
    return min(enough)
