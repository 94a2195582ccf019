"""The rules that come down to must-links and cannot-links, as graph colouring."""

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.exact.apart import Apart
from knowclust.backends.exact.colouring import Colouring, colour
from knowclust.backends.exact.proofs import BACKEND, apart_words, count_origins, must_origins, refuted
from knowclust.backends.poly.outcome import split_up
from knowclust.compiler.complexity.profile import Profile
from knowclust.compiler.graph import from_edges
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.views import listed_cannot_links, listed_pair_count, stand_for_pairs
from knowclust.support.arrays import Floats, Ints, Sets, distinct, no_ints, offsets
from knowclust.support.budget import Budget
from knowclust.support.interrupt import poll

_LISTED_PAIRS = 5_000_000
_GROWN_CELLS = 5_000_000  # Blocks times clusters, in a search on growing subsets.
_GROWN_ROWS = 200_000
_GROWN_BLOCKS = 4000
_BLOCKS_A_ROUND = 100


def is_colouring(form: NormalForm) -> bool:
    """Whether a hard form has no other rules."""
    plain = stand_for_pairs(form.cluster_rules).all()
    return bool(plain) and not (len(form.clauses) or len(form.spreads) or form.neighbours or form.pending)


def decide_colouring(
    form: NormalForm, budget: Budget, hint: Ints | None, rounds: int | None
) -> Answer | None:
    """For these rules alone, with k fixed and no clash inside a block. None if too large or out of rounds."""
    blocks, k = form.blocks, form.k
    start = None if hint is None else hint[blocks.first_rows]
    if not form.diameters and listed_pair_count(form) <= _LISTED_PAIRS:
        links = listed_cannot_links(form)
        graph = from_edges(blocks.count, blocks.of_row[links.a], blocks.of_row[links.b])
        poll(budget.expired)
        result = colour(graph, k, budget, start, rounds)
    elif form.n <= _GROWN_ROWS and blocks.count * k <= _GROWN_CELLS:
        result = _Growing(form, budget).search(start, rounds)
    else:
        return None
    if result.culprits is not None:
        return refuted_on(form, result.culprits, result.kind)
    if result.colours is None:
        return None
    labels = split_up(result.colours, Profile(NormalForm(blocks.count).at(k).model))
    assert isinstance(labels, np.ndarray)
    return Answer("feasible", BACKEND, labels[blocks.of_row])


def refuted_on(form: NormalForm, culprits: Ints, kind: str) -> Answer:
    """These blocks alone need more clusters than are allowed."""
    rows, k = form.blocks.rows.take(culprits).members, int(form.counts[-1])
    origins = [*Apart(form, rows).origins(), *must_origins(form, rows), *count_origins(form)]
    words = apart_words(len(rows), k) if kind == "clique" and len(rows) == len(culprits) else ""
    return refuted(kind, origins, rows, words)


class _Growing:
    """Colours a few blocks exactly and extends that to all, taking in the blocks at which it gets stuck."""

    def __init__(self, form: NormalForm, budget: Budget) -> None:
        self.budget, self.k, self.blocks = budget, form.k, form.blocks
        self.apart = Apart(form, form.blocks.rows.members, budget.expired)
        self.core: list[int] = []
        self.clashes = np.zeros((64, 64), np.bool_)
        self.strains: dict[int, Floats] = {}

    def search(self, start: Ints | None, rounds: int | None) -> Colouring:
        nearest = self._strain(0).copy()
        for _ in range(min(self.k + 1, self.blocks.count)):  # Farthest first, which often is a clique.
            nearest[self.core] = -np.inf
            self._take_in([int(nearest.argmax())])
            strain = self._strain(self.core[-1])
            nearest = np.minimum(nearest, strain) if len(self.core) > 1 else strain.copy()
        hint = None if start is None else start[self.core]
        while len(self.core) <= (_GROWN_BLOCKS if rounds is None else rounds * _BLOCKS_A_ROUND + self.k):
            clashes = self.clashes[: len(self.core), : len(self.core)]
            graph = Sets(offsets(clashes.sum(axis=1)), np.nonzero(clashes)[1].copy())
            result = colour(graph, self.k, self.budget, hint, rounds)
            if result.culprits is not None:
                return Colouring(culprits=np.array(self.core)[result.culprits], kind=result.kind)
            if result.colours is None:
                break
            colours, stuck = self._extend(result.colours)
            if not len(stuck):
                return Colouring(colours)
            self._take_in(stuck.tolist())
            hint = colours[self.core]
        return Colouring()

    def _strain(self, block: int) -> Floats:
        """For each block, how near it is to clashing with this one."""
        poll(self.budget.expired)
        if (strain := self.strains.get(block)) is None:
            starts = self.blocks.rows.starts
            strain = self.apart.strain(np.arange(starts[block], starts[block + 1]))
            if self.blocks.count < len(strain):
                strain = np.maximum.reduceat(strain, starts[:-1])
            if len(self.strains) * len(strain) < 4 * _GROWN_CELLS:
                self.strains[block] = strain
        return strain

    def _take_in(self, blocks: list[int]) -> None:
        for block in blocks:
            size = len(self.core)
            if size == len(self.clashes):
                self.clashes = np.pad(self.clashes, (0, size))
            self.clashes[size, :size] = self.clashes[:size, size] = self._strain(block)[self.core] > 0
            self.core.append(block)

    def _extend(self, core_colours: Ints) -> tuple[Ints, Ints]:
        """Colours for all blocks, and the blocks to take in if they are not yet right.

        The block with the least room goes next, to the colour that suits it best.
        """
        count = self.blocks.count
        worst = np.full((self.k, count), -1.0)  # Each block's strain against each colour's members so far.
        colours = np.full(count, -1)
        colours[self.core] = core_colours
        for block, own in zip(self.core, core_colours.tolist(), strict=True):
            np.maximum(worst[own], self._strain(block), out=worst[own])
        added: list[int] = []
        while True:
            least, best = worst.min(axis=0), worst.argmin(axis=0)
            waiting = np.flatnonzero(colours < 0)
            labels = np.where(colours < 0, best, colours)
            if (least[waiting] > 0).any():
                return labels, self._blamed(waiting[least[waiting] > 0], least, added, colours)
            doubtful = self._clashing(labels, least)
            if not len(doubtful):
                return labels, no_ints()
            for block in doubtful.tolist():
                own = int(worst[:, block].argmin())
                if colours[block] < 0 and worst[own, block] <= 0:
                    colours[block] = own
                    np.maximum(worst[own], self._strain(block), out=worst[own])
                    added.append(block)

    def _clashing(self, labels: Ints, least: Floats) -> Ints:
        """Some of the blocks that clash under these labels, if any do, the most strained first."""
        of_row = np.repeat(np.arange(self.blocks.count), self.blocks.sizes)
        found = distinct(of_row[self.apart.clashing(labels[of_row], self.k)])
        return found[np.argsort(-least[found], kind="stable")]

    def _blamed(self, stuck: Ints, least: Floats, added: list[int], colours: Ints) -> Ints:
        """The block that is stuck worst, and for each colour one outside the core that bars it."""
        block = int(stuck[least[stuck].argmax()])
        guessed = np.array(added, np.int64)
        barring = guessed[self._strain(block)[guessed] > 0]
        return np.r_[block, barring[np.unique(colours[barring], return_index=True)[1]]]
