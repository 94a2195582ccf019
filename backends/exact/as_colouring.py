"""Must-links and cannot-links as graph colouring: a vertex for each must-link component, a colour for each cluster.

Other rules are relaxed. So a refutation always stands, and a colouring is checked against the whole model. Where the
edges are too many to list, a growing subgraph is coloured instead (constraint generation, as in the diameter
algorithm of Aloise and Contardo).
"""

from itertools import islice

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.exact.cannot_link_graph import CannotLinkGraph, diameter_bounds
from knowclust.backends.exact.colouring.cliques import greedy_clique
from knowclust.backends.exact.colouring.solve import Colouring, colour
from knowclust.backends.exact.colouring.tuning import ColouringTuning
from knowclust.backends.exact.proofs import BACKEND, clique_words, count_origins, must_origins, refuted
from knowclust.backends.poly.outcome import split_up
from knowclust.compiler.complexity.profile import APART, Profile
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.implied import listed_cannot_links, listed_pair_count
from knowclust.compiler.terms.links import CannotLinks, MustLinks
from knowclust.support.arrays import Floats, Ints, Sets, distinct, no_ints, offsets
from knowclust.support.budget import Budget
from knowclust.support.geometry.seeds import farthest_first
from knowclust.support.graphs import from_edges
from knowclust.support.interrupt import poll


def is_colouring(model: Model) -> bool:
    """Whether a hard model has no other rules."""
    return model.only(MustLinks, *APART) and not model.is_numbered


def decide_colouring(model: Model, budget: Budget, hint: Ints | None, rounds: int | None) -> Answer | None:
    """For a hard model with k fixed and no edge inside a component. None if that settles nothing in so many rounds."""
    components, k, tuning = model.components, model.k, budget.tuned(ColouringTuning)
    start = None if hint is None else hint[components.first_rows]
    if listed_pair_count(model) <= tuning.listed_edges and not diameter_bounds(model):
        graph = _listed_graph(model, listed_cannot_links(model))
        poll(budget.expired)
        result = colour(graph, k, budget, start, rounds)
    elif model.n <= tuning.implicit_rows and components.count * k <= tuning.implicit_cells:
        result = _GrowingSubgraph(model, budget).search(start, rounds)
    else:
        return None
    if result.uncolourable is not None:
        return _refuted_on(model, result.uncolourable, result.kind)
    if result.colours is None:
        return None
    labels = split_up(result.colours, Profile(Model(components.count).at(k)))
    assert isinstance(labels, np.ndarray)
    labels = labels[components.of_row]
    is_valid = is_colouring(model) or model.is_met_by(Clustering(labels, k))
    return Answer("feasible", BACKEND, labels) if is_valid else None


def refute_by_greedy_clique(model: Model, budget: Budget) -> Answer | None:
    """Among the listed cannot-links of a hard model."""
    links, k = model[CannotLinks], int(model.counts[-1])
    if not k * (k + 1) // 2 <= len(links) <= budget.tuned(ColouringTuning).greedy_clique_edges:
        return None
    clique = greedy_clique(_listed_graph(model, links), k + 1)
    return _refuted_on(model, clique, "clique") if len(clique) > k else None


def _listed_graph(model: Model, links: CannotLinks) -> Sets:
    return from_edges(
        model.components.count, model.components.of_row[links.a], model.components.of_row[links.b]
    )


def _refuted_on(model: Model, vertices: Ints, kind: str) -> Answer:
    """These components alone need more clusters than are allowed."""
    rows, k = model.components.rows.take(vertices).members, int(model.counts[-1])
    origins = [*CannotLinkGraph(model, rows).origins(), *must_origins(model, rows), *count_origins(model)]
    words = clique_words(len(rows), k) if kind == "clique" and len(rows) == len(vertices) else ""
    return refuted(kind, origins, rows, words)


class _GrowingSubgraph:
    """Colours a few vertices exactly, extends that greedily to all, and adds the vertices at which it gets stuck."""

    def __init__(self, model: Model, budget: Budget) -> None:
        self.budget, self.tuning, self.k = budget, budget.tuned(ColouringTuning), model.k
        self.rows = model.components.rows  # Of each vertex.
        self.graph = CannotLinkGraph(model, self.rows.members, budget.expired)
        self.chosen: list[int] = []
        self.adjacent = np.zeros((64, 64), np.bool_)  # Among those.
        self.cache: dict[int, Floats] = {}

    def search(self, start: Ints | None, rounds: int | None) -> Colouring:
        traversal = farthest_first(self._excess, int(self._excess(0).argmax()))  # Often a clique.
        self._add([vertex for vertex, _ in islice(traversal, self.k + 1)])
        hint, tuning = None if start is None else start[self.chosen], self.tuning
        most = tuning.subgraph_vertices if rounds is None else rounds * tuning.vertices_a_round + self.k
        while (size := len(self.chosen)) <= most:
            adjacent = self.adjacent[:size, :size]
            subgraph = Sets(offsets(adjacent.sum(axis=1)), np.nonzero(adjacent)[1].copy())
            result = colour(subgraph, self.k, self.budget, hint, rounds)
            if result.uncolourable is not None:
                return Colouring(uncolourable=np.array(self.chosen)[result.uncolourable], kind=result.kind)
            if result.colours is None:
                break
            colours, stuck = self._extend(result.colours)
            if not len(stuck):
                return Colouring(colours)
            self._add(stuck.tolist())
            hint = colours[self.chosen]
        return Colouring()

    def _excess(self, vertex: int) -> Floats:
        """For each vertex, how near it is to being adjacent to this one: above 0 if it is."""
        poll(self.budget.expired)
        if (excess := self.cache.get(vertex)) is None:
            starts = self.rows.starts
            excess = self.graph.excess(np.arange(starts[vertex], starts[vertex + 1]))
            if len(self.rows) < len(excess):
                excess = np.maximum.reduceat(excess, starts[:-1])
            if len(self.cache) * len(excess) < 4 * self.tuning.implicit_cells:
                self.cache[vertex] = excess
        return excess

    def _add(self, vertices: list[int]) -> None:
        for vertex in vertices:
            if (size := len(self.chosen)) == len(self.adjacent):
                self.adjacent = np.pad(self.adjacent, (0, size))
            self.adjacent[size, :size] = self.adjacent[:size, size] = self._excess(vertex)[self.chosen] > 0
            self.chosen.append(vertex)

    def _extend(self, chosen_colours: Ints) -> tuple[Ints, Ints]:
        """Colours for all vertices, and the vertices to add if they are not yet proper.

        Every vertex tries the colour of least excess. Those that then conflict are fixed one by one.
        """
        vertex_of_row = self.rows.owners
        # Each vertex's excess over each colour's fixed members.
        worst = np.full((self.k, len(self.rows)), -1.0)
        colours = np.full(len(self.rows), -1)
        colours[self.chosen] = chosen_colours
        for vertex, own in zip(self.chosen, chosen_colours.tolist(), strict=True):
            np.maximum(worst[own], self._excess(vertex), out=worst[own])
        fixed: list[int] = []
        while True:
            least, labels = worst.min(axis=0), np.where(colours < 0, worst.argmin(axis=0), colours)
            if len(stuck := np.flatnonzero((colours < 0) & (least > 0))):
                # The vertex that is stuck worst, and for each colour one outside the subgraph that bars it.
                vertex, barring = int(stuck[least[stuck].argmax()]), np.array(fixed, np.int64)
                barring = barring[self._excess(vertex)[barring] > 0]
                return labels, np.r_[vertex, barring[np.unique(colours[barring], return_index=True)[1]]]
            rows = self.graph.conflicting(Clustering(labels[vertex_of_row], self.k))
            if not len(conflicting := distinct(vertex_of_row[rows])):
                return labels, no_ints()
            for vertex in conflicting[np.argsort(-least[conflicting], kind="stable")].tolist():
                own = int(worst[:, vertex].argmin())
                if colours[vertex] < 0 and worst[own, vertex] <= 0:
                    colours[vertex] = own
                    np.maximum(worst[own], self._excess(vertex), out=worst[own])
                    fixed.append(vertex)
