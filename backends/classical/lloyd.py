"""Lloyd's algorithm with links and several starts, which the k-means family shares."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.classical import fallback, memory
from knowclust.backends.classical.call import Call
from knowclust.backends.classical.initial_centres import Neighbourhoods, random_items
from knowclust.backends.classical.link_graph import LinkGraph
from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.backends.memetic.seeding import oversampled
from knowclust.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Run:
    labels: Ints  # Of the items.
    violations: int  # Of cannot-links.
    cost: float
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def rank(self) -> tuple[int, float]:
        return self.violations, self.cost


class Lloyd:
    """By itself, PCKMeans with a hard link weighted above all else. Subclasses change one step or another."""

    fewest_starts = 1
    far_apart = False  # See `Neighbourhoods.centres`.

    def __init__(self, call: Call) -> None:
        call.need_dense_rows()
        self.call, self.pool, self.k = call, call.pool, call.model.k
        self.rng = np.random.default_rng(call.budget.seed)
        self.links = LinkGraph(call)
        purpose = f"the distances from {len(self.links.linked):,} linked rows to {self.k:,} centres"
        memory.require(16.0 * len(self.links.linked) * self.k, call.name, purpose, "use `auto`")
        self.use(Items.of(call.model, call.pool))
        groups = Neighbourhoods(call.model) if call.options.get("init") == "neighbourhoods" else None
        self.neighbourhoods = groups if groups and len(groups.largest) else None

    def use(self, items: Items) -> None:
        """Work on these points and weights from now on."""
        self.items, linked = items, self.links.linked
        self._linked_points, self._linked_weights = items.points[linked], items.weights[linked]
        self.links.set_costs(self.links.soft.weight * items.penalty)

    @property
    def is_infeasible(self) -> bool:
        return self.links.is_contradictory or len(self.items) < self.k

    @property
    def is_seeded(self) -> bool:
        return self.neighbourhoods is not None and self.neighbourhoods.seed_every_cluster

    @property
    def wanted_starts(self) -> int:
        """Left to itself, it makes fewer on many items."""
        if asked := self.call.options["restarts"]:
            return int(asked)
        if self.is_seeded:
            return 1  # Another start might cost less, but by ignoring what the links show.
        tuning = self.call.tuning
        share = min(tuning.most_starts, max(self.fewest_starts, tuning.items_in_all_starts / len(self.items)))
        return max(1, round(share * self.call.budget.effort))

    def best_run(self) -> Run:
        """Unless their number is given, starts go on for a while as long as all of them break a link."""
        budget, asked, wanted = self.call.budget, self.call.options["restarts"], self.wanted_starts
        best = self.descend(self.first_centres(0))
        for start in range(1, asked or max(wanted, round(self.call.tuning.most_starts * budget.effort))):
            if budget.expired() or (start >= wanted and not best.violations):
                break
            budget.progress(self.call.name, min(1.0, start / wanted))
            best = min(best, self.descend(self.first_centres(start)), key=lambda run: run.rank)
        return best

    def first_centres(self, start: int) -> Floats:
        """Neighbourhoods always give the same centres, so only the first start uses them."""
        items = self.items
        if self.call.options["init"] == "random":
            return random_items(items, self.k, self.rng)
        if self.neighbourhoods is not None and start == 0:
            return self.neighbourhoods.centres(items, self.rng, self.far_apart)
        return oversampled(items.points, items.weights, self.k, self.rng)

    def passes(self, centres: Floats, labels: Ints | None) -> Iterator[tuple[Ints, Floats]]:
        """The labels and their means after each pass, until those repeat."""
        seen: set[int] = set()
        for _ in range(self.call.options["max_iter"]):
            labels = self.assign(centres, labels)
            yield labels, (centres := self.update(labels))
            if hash(centres.tobytes()) in seen or self.call.budget.expired():
                return
            seen.add(hash(centres.tobytes()))

    def descend(self, centres: Floats, labels: Ints | None = None) -> Run:
        return self.evaluate(*deque(self.passes(centres, labels), maxlen=1).pop())

    def assign(self, centres: Floats, previous: Ints | None) -> Ints:
        labels, squares = distances.nearest(self.items.points, centres, self.pool)
        if len(linked := self.links.linked):
            to_each = distances.all_squares(self._linked_points, centres, self.pool)
            free = np.bincount(labels, minlength=self.k) - np.bincount(labels[linked], minlength=self.k)
            costs = to_each * self._linked_weights[:, None]
            labels[linked] = placed = self.place(costs, free, None if previous is None else previous[linked])
            squares[linked] = to_each[np.arange(len(linked)), placed]
        distances.fill_empty(labels, squares, self.k)
        return labels

    def place(self, costs: Floats, free: Ints, labels: Ints | None) -> Ints:
        """The linked items' clusters, given their present ones and the unlinked items that each cluster holds."""
        links, everyone = self.links, np.arange(len(costs))

        def sizes(labels: Ints) -> Ints:
            return free + np.bincount(labels, minlength=self.k)

        def rank(labels: Ints) -> tuple[int, bool, float]:
            cost = costs[everyone, labels].sum() + links.soft_cost(labels)
            return links.violations(labels), not sizes(labels).all(), cost

        # Single moves cannot swap the ends of a link or shift a linked group, so placing afresh is tried as well.
        tries = [] if labels is None else [labels]
        if len(links.hard.members):
            tries.append(np.full(len(costs), -1))
            links.sweep(costs, links.inductive_order, tries[-1], free.copy())
        if len(links.soft):
            tries.append(costs.argmin(axis=1))
        order = self.rng.permutation(everyone)
        for tried in tries:
            links.sweep(costs, order, tried, sizes(tried))
        return min(tries, key=rank)

    def update(self, labels: Ints) -> Floats:
        return distances.means(self.items.points, self.items.weights, labels, self.k, self.pool)

    def evaluate(self, labels: Ints, centres: Floats) -> Run:
        items, linked = self.items, labels[self.links.linked]
        squares = distances.sum_of_squares(items.points, items.weights, labels, centres, self.pool)
        return Run(labels, self.links.violations(linked), squares + self.links.soft_cost(linked))

    def answer(self) -> Answer:
        """The best start. If none keeps the hard links, one more goes from a clustering by the exact side."""
        call, note = self.call, ""
        best = None if self.is_infeasible else self.best_run()
        if best is None or best.violations:
            hint = None if best is None else self.items.row_labels(best.labels)
            decided = fallback.decided(call.model, call.budget, hint)
            if decided.labels is None:
                return decided
            labels = self.items.item_labels(decided.labels)
            best = self.descend(self.update(labels), labels)
            note = "no start kept every cannot-link, so the last went from a clustering by the exact side"
        return call.found(self.items.row_labels(best.labels), note, **best.details)
