"""The entry point: choose the descent that suits a model, and the outer search that calls it."""

from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.kmeans import fast_paths
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.memetic.items import Items
from knowclust.backends.memetic.population import evolve
from knowclust.backends.memetic.sparse import OnSparse
from knowclust.backends.search.annealing.alike import alike_labels
from knowclust.backends.search.annealing.tuning import AnnealingTuning
from knowclust.backends.search.kernels.links import list_small
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.previous import carried_over, counted_moves, homes, with_names_settled
from knowclust.backends.search.serving import Serving, guided, serving, with_radii_counted
from knowclust.backends.search.terms import ACCEPTED, OBJECTIVES, support
from knowclust.backends.search.thresholds import search_thresholds
from knowclust.backends.search.tuning import Tuning
from knowclust.backends.search.warm_start import with_groups_merged
from knowclust.backends.search.windows import with_windows_as_diameters
from knowclust.backends.selection.subproblems import without_constants
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.cut import Cut
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import Largest, Moved, SumOfSquares
from knowclust.compiler.model.pair_costs import Pairwise
from knowclust.compiler.model.term import DERIVED
from knowclust.compiler.terms.disjunctions import Bicliques, Disjunctions
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.compiler.terms.pieces import Pieces
from knowclust.support.arrays import Ints, Sets
from knowclust.support.budget import Budget
from knowclust.support.graphs import from_edges
from knowclust.support.interrupt import Stopped
from knowclust.support.threads import Pool

_LINKS = MustLinks, CannotLinks, SoftLinks, Cliques, Bicliques


@dataclass(frozen=True, eq=False)
class Attempt:
    """The best labels found for the rows. One that violates a hard rule is no answer, but it guides the exact side."""

    labels: Ints
    feasible: bool


def refuses(model: Model) -> str | None:
    """Why the search cannot take a model, or None if it can."""
    leaves = [leaf for term in model.terms if isinstance(term, Disjunctions) for leaf in term.conditions]
    for term in (*model.terms, *leaves):
        if type(term) not in ACCEPTED:
            return f"the local search takes no {term.name}"
    if tuple(map(type, model.objectives)) not in OBJECTIVES:
        return f"the local search does not optimise {' then '.join(goal.name for goal in model.objectives)}"
    return None


def for_sum_of_squares(model: Model) -> Model:
    """The model with its objectives replaced by one that the search takes, on the same features or sites."""
    if isinstance(model.objectives[0], Serving):
        return model
    return model.optimising(SumOfSquares(model.metric, model.weights))


def search(
    model: Model, budget: Budget, start: Ints | None = None, *, first_feasible: bool = False
) -> Attempt:
    """The best clustering found for a model with k fixed; with `first_feasible`, the first that meets the hard rules.

    If `start` labels the rows within the hard rules, the result is feasible and no worse.
    """
    if reason := refuses(model):
        raise ValueError(reason)
    model = guided(with_names_settled(model, start))
    if model.is_selective:
        return _selecting(model, budget, start, first_feasible)
    model = serving(model)
    if model[ObjectiveBounds].involves(Largest).any() and model.components.count >= model.k:

        def at_thresholds(relaxed: Model, budget: Budget, start: Ints | None) -> Ints:
            return search(relaxed, budget, start, first_feasible=first_feasible).labels

        labels = search_thresholds(model, budget, start, first_feasible, at_thresholds)
        return Attempt(labels, model.is_met_by(Clustering(labels, model.k)))
    if (neighbours := _adjacent_rows(model, budget)) is not None:
        return _search_on_graph(model, neighbours, budget, start, first_feasible)
    return _search(model, budget, start, first_feasible, may_merge=start is None and model.previous is None)


def _adjacent_rows(model: Model, budget: Budget) -> Sets | None:
    """The graph that the model's pieces or cut are about, if it is worth a search of its own."""
    graphs = [*model[Pieces].graph, *model[Disjunctions].condition(Pieces)[0].graph]
    cuts = [cut for goal in model[ObjectiveBounds].objective for _, cut in goal.parts_of(Cut)]
    if (
        not (graphs or cuts)
        or model.k == 1
        or model[ObjectiveBounds].involves(Pairwise).any()
        or model.components.count <= max(budget.tuned(Tuning).tiny_items, model.k)
    ):
        return None
    return graphs[0].neighbours if graphs else from_edges(model.n, cuts[0].a, cuts[0].b)


def _search_on_graph(
    model: Model, neighbours: Sets, budget: Budget, start: Ints | None, first_feasible: bool
) -> Attempt:
    """Connected clusters meet any bound on pieces. Where the model allows more than those, they are only a start."""
    from knowclust.backends.search.connected import bridging  # These load Numba.
    from knowclust.backends.search.connected.solve import search_connected

    relaxed, k = model.without(Pieces), model.k
    found = [] if start is None else [start]

    def unconnected(budget: Budget) -> Ints:
        found.append(_search(relaxed, budget, None, first_feasible, may_merge=True).labels)
        return found[-1]

    joined = bridging.with_components_connected(relaxed, neighbours)
    is_contiguous = model[Pieces].is_contiguity.any()
    if joined.components.count >= k:
        labels, is_met = search_connected(joined, neighbours, budget, start, first_feasible, unconnected)
        if joined is not relaxed and not (is_met and first_feasible):
            loose = bridging.with_components_in_pieces(relaxed, neighbours)
            labels, is_met = search_connected(loose, neighbours, budget, labels, first_feasible, unconnected)
        if is_met and (first_feasible or (is_contiguous and start is None)):
            return Attempt(labels, True)
        found.insert(0, labels)
        if is_contiguous:
            best = min(found, key=lambda labels: _rank(model, labels))
            return Attempt(best, model.is_met_by(Clustering(best, k)))
    if not is_contiguous and start is None and len(found) < 2:
        unconnected(replace(budget, effort=budget.effort / 3))
    start = min(found, key=lambda labels: _rank(model, labels)) if found else None
    return _search(model, replace(budget, effort=budget.effort / 3), start, first_feasible, may_merge=False)


def _selecting(model: Model, budget: Budget, start: Ints | None, first_feasible: bool) -> Attempt:
    from knowclust.backends.search.choosing_clusters import search_clusters
    from knowclust.backends.search.choosing_rows import search_rows

    def inner(part: Model, budget: Budget, start: Ints | None) -> Ints:
        return search(part, budget, start, first_feasible=first_feasible).labels

    if model.components.count < model.k:
        return Attempt(np.arange(model.n) % model.k, False)
    if model.chooses_clusters and model.sites is not None:
        from knowclust.backends.search.choosing_sites import search_sites

        labels = search_sites(model, budget, start, first_feasible, inner)
    elif model.chooses_clusters:
        labels = search_clusters(model, budget, start, first_feasible, inner)
    else:
        labels = search_rows(without_constants(model), budget, start, first_feasible, inner)
    return Attempt(labels, model.is_met_by(model.clustering(labels)))


def _search(
    model: Model, budget: Budget, start: Ints | None, first_feasible: bool, may_merge: bool
) -> Attempt:
    k, components = model.k, model.components
    if components.count < k:
        return Attempt(np.arange(model.n) % k, False)
    if k == 1 or (
        k == components.count
        and not model.is_numbered
        and not isinstance(model.objectives[0], Moved | Serving)
    ):
        labels = components.of_row % k
        return Attempt(labels, model.is_met_by(Clustering(labels, k)))
    if _is_about_pairs(model):
        return _annealed(model, budget, start, first_feasible)
    if may_merge and (alike := _alike(model, budget)) is not None:
        # Small clusters leave the rules' own costs more to say.
        is_enough = first_feasible or model.n >= k * budget.tuned(AnnealingTuning).alike_rows
        if is_enough or model.soft_cost(Clustering(alike, k)) <= model.fixed_cost:
            return Attempt(alike, True)
        start, may_merge = alike, False
    with Pool(budget.threads) as pool:
        items = Items.of(model, pool, budget)
        merged = _merged(model, items, budget, first_feasible) if may_merge else None
        if merged is not None:
            is_small = len(items) <= budget.tuned(Tuning).small_items
            start, budget = merged, budget if is_small else replace(budget, effort=budget.effort / 3)
        given = None if start is None else items.item_labels(start)
        try:
            best = _best(model, items, pool, budget, given, first_feasible, is_searched=merged is not None)
            attempt = Attempt(items.row_labels(best.labels), best.violation == 0)
        except Stopped:  # While looking for the rows near each other.
            attempt = Attempt(components.of_row % k, False)
    # An interrupted search may not have judged its labels or the start, and one on sparse rows only approximates their cost.
    if not attempt.feasible and budget.expired() and model.hard().only(MustLinks):
        attempt = Attempt(attempt.labels, model.is_met_by(Clustering(attempt.labels, k)))
    if start is not None and not attempt.feasible and model.is_met_by(Clustering(start, k)):
        return Attempt(start, True)
    if start is not None and items.sparse is not None and _rank(model, start) < _rank(model, attempt.labels):
        return Attempt(start, True)
    return attempt


def _is_about_pairs(model: Model) -> bool:
    """Whether an objective over pairs is at stake; or else soft links, with no features and no rules but sizes."""
    if model[ObjectiveBounds].involves(Pairwise).any():
        return True
    links, sums = model[SoftLinks], model[Linear]
    if (
        not len(links)
        or model.is_selective
        or model.metric is not None
        or isinstance(model.objectives[0], Moved)
    ):
        return False
    is_sized = model.only(MustLinks, SoftLinks) or (
        model.only(SoftLinks, Linear) and (sums.is_size & sums.is_hard).all()
    )
    return bool(is_sized or (links.origin == DERIVED).any())


def _alike(model: Model, budget: Budget) -> Ints | None:
    if model.components.count <= budget.tuned(Tuning).tiny_items or isinstance(model.objectives[0], Moved):
        return None
    labels = alike_labels(model, budget)
    return labels if labels is not None and model.is_met_by(Clustering(labels, model.k)) else None


def _annealed(model: Model, budget: Budget, start: Ints | None, first_feasible: bool) -> Attempt:
    from knowclust.backends.search.annealing.solve import anneal  # It loads Numba.

    labels = anneal(model, budget, start, first_feasible)
    if start is not None and _rank(model, start) < _rank(model, labels):
        return Attempt(start, True)
    return Attempt(labels, model.is_met_by(Clustering(labels, model.k)))


def _best(
    model: Model,
    items: Items,
    pool: Pool,
    budget: Budget,
    start: Ints | None,
    first_feasible: bool,
    is_searched: bool,
) -> Candidate:
    """`is_searched` says that the start comes from a search, and so is likely better than a fresh one."""
    once = _one_descent(model, items, pool, budget, start)
    # Under a bound on moves that is so hard to meet, a repair does better than a longer search.
    if once is not None and (not once.violation or counted_moves(model.hard())):
        return once
    if start is None and model.previous is not None and counted_moves(model) is None:
        start = _previous_labels(model.previous, items, model.k, budget.seed)
    if fast := fast_paths.fast_path(model, items, pool, budget):
        is_start = fast_paths.needs_exchanges(fast) and not first_feasible
        best = fast_paths.solve(fast, start, first_feasible=first_feasible or is_start)
        if not is_start or budget.expired():
            return best
        start, is_searched = best.labels, True
    descent = general_descent(model, items, pool, budget, first_feasible)
    descent = descent if items.sparse is None else OnSparse(descent, budget)
    improved = None if start is None else descent.improve(start, budget.seed)
    return _outer_search(descent, pool, budget, improved, first_feasible, is_searched)


def _previous_labels(previous: Moved, items: Items, k: int, seed: int) -> Ints:
    home = homes(items, previous.pinned(k).previous, k)
    return carried_over(items, home, k, np.random.default_rng(seed))[0]


def _one_descent(
    model: Model, items: Items, pool: Pool, budget: Budget, start: Ints | None
) -> Candidate | None:
    """From the previous clustering, where there are many rows and as many clusters as it had. Otherwise None."""
    previous, k = counted_moves(model) or model.previous, model.k
    is_quick = (
        len(items) > budget.tuned(Tuning).one_descent_items and budget.effort <= 1 and items.sparse is None
    )
    if not is_quick or previous is None or model.metric is None or isinstance(model.objectives[0], Moved):
        return None
    if previous is model.previous and (start is not None or len(previous.numbered_clusters) != k):
        return None
    if fast := fast_paths.fast_path(model, items, pool, budget):
        return fast.improve(_previous_labels(previous, items, k, budget.seed), budget.seed)
    from knowclust.backends.search.carrying_over import descend  # It loads the general kernels.

    return descend(model, previous.previous, items, pool, budget, start)


def _merged(model: Model, items: Items, budget: Budget, first_feasible: bool) -> Ints | None:
    """A feasible start, from a search of the model in which `warm_start` has merged rows; None if there is no such start."""
    if (
        model.only(*_LINKS)
        or isinstance(model.objectives[0], Moved)
        or len(items) <= budget.tuned(Tuning).tiny_items
    ):
        return None
    if (merged := with_groups_merged(model, items)) is None:
        return None
    attempt = _search(merged, budget.within(0.7 * budget.remaining()), None, first_feasible, may_merge=False)
    return attempt.labels if attempt.feasible else None


def _outer_search(
    descent: Descent,
    pool: Pool,
    budget: Budget,
    start: Candidate | None,
    first_feasible: bool,
    is_searched: bool,
) -> Candidate:
    from knowclust.backends.search.descent import SingleLevel
    from knowclust.backends.search.level import Level
    from knowclust.backends.search.multilevel import Multilevel
    from knowclust.backends.search.regions import by_regions

    if isinstance(descent, Multilevel):
        best = evolve(descent, pool, budget, start, first_feasible=first_feasible)
        if not best.violation or budget.expired() or len(descent.isolated) >= descent.k:
            return best
        # The rules are too fine for the coarse nodes to say much.
        level = Level(descent.model, Layout(descent.items, descent.k, budget))
        descent, start = SingleLevel(level, pool, budget, first_feasible), None
    if type(descent) is SingleLevel and descent.level.has_regions:
        return by_regions(descent, start, is_searched)
    return evolve(descent, pool, budget, start, first_feasible=first_feasible)


def general_descent(
    model: Model, items: Items, pool: Pool, budget: Budget, first_feasible: bool = False
) -> Descent:
    from knowclust.backends.search.coarse_problem import contract  # These load Numba.
    from knowclust.backends.search.descent import SingleLevel
    from knowclust.backends.search.fewest_moves import FewestMoves
    from knowclust.backends.search.level import Level
    from knowclust.backends.search.multilevel import Multilevel, isolated_rows

    model, layout = with_radii_counted(with_windows_as_diameters(model)), Layout(items, model.k, budget)
    if moved := counted_moves(model):
        return FewestMoves(Level(model, layout), moved.previous, pool, budget, first_feasible)
    # Coarse nodes would have to leave many links out, and what remained would be plain k-means.
    is_links = model.only(*_LINKS) and not len(list_small(model[Bicliques], layout)[1])
    if model.metric is not None and not is_links and len(items) > 2 * layout.tuning.coarse_size(model.k):
        if _ties_many_rows(model, layout):
            single = SingleLevel(Level(model, replace(layout)), pool, budget, first_feasible)
            if single.strategy.is_frustrated:
                return single
        coarse = contract(model, layout, isolated := isolated_rows(model, layout), pool, budget.seed)
        if 2 * len(coarse.items) < len(items):
            return Multilevel(model, layout, coarse, isolated, pool, budget, first_feasible)
    return SingleLevel(Level(model, layout), pool, budget, first_feasible)


def _ties_many_rows(model: Model, layout: Layout) -> bool:
    """Whether constraints on a few rows each take in a good part of all the rows."""
    supports = (support(term, layout) for term in model.without(MustLinks).terms)
    tied = sum(int(sizes[sizes < layout.tuning.few_rows_a_cluster * model.k].sum()) for sizes in supports)
    return tied > 2 * layout.tuning.least_frustration * model.n


def _rank(model: Model, labels: Ints) -> tuple[float, ...]:
    clustering = Clustering(labels, model.k)
    if (cost := model.cost(clustering)) == np.inf:
        return (np.inf,)
    return *(objective.value(clustering) for objective in model.objectives[:-1]), cost
