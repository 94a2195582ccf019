"""Anneal under rising prices for broken links, until none that is hard is left; then polish at the true prices."""

from dataclasses import dataclass

import numpy as np

from knowclust.backends.contract import Budget
from knowclust.backends.kmeans import distances
from knowclust.backends.kmeans.contract import Candidate, Descent
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.links.moves import FIRM, GROWTH, HEAT, KEEP, STEP
from knowclust.backends.kmeans.links.network import Network, implied_pairs
from knowclust.backends.kmeans.links.run import Run, gumbel_noise
from knowclust.backends.kmeans.pool import Pool
from knowclust.compiler.arrays import Floats, Ints
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Shape

P = dict(refine=0,rwander=15,cramp=1.005,hfloor=.1,ramp=1,cstep=.1,cgrow=1.005,fuse=1,wander=0,wheat=.15,wd=.02,wstep=.2,wlen=6,wq=2,
    heat=0.5,
    reheat=0.5,
    step=0.1,
    d0=0.03,
    d1=0.003,
    sweeps=100,
    resweeps=100,
    allow=1.0,
    inherit=1,
    chains=1,
    floor=2.0,
    vary=0.0,
    cold=0.0,
    growth=1.0,
)

_LISTED_PAIRS = 500_000  # Cliques are listed as pairs up to this many, or `_LISTED_PER_ROW` for each row.
_LISTED_PER_ROW = 8
_COLD_SWEEPS = 800
_LONGEST_CHAIN = 64


def handles(form: NormalForm) -> bool:
    """Whether the form's rules are all links, or cliques and bicliques that stand for few of them."""
    if len(form.clauses) or len(form.spreads) or form.neighbours or form.separations:
        return False
    if not len(form.cluster_rules):
        return True
    if not np.isin(form.cluster_rules.shape, (Shape.CLIQUE, Shape.BICLIQUE)).all():
        return False
    return implied_pairs(form) <= max(_LISTED_PAIRS, _LISTED_PER_ROW * form.n)


def descent(form: NormalForm, items: Items, pool: Pool, budget: Budget) -> Descent:
    return Linked(items, Network.of(form, items.penalty), form.k, pool, budget)


@dataclass(frozen=True, eq=False)
class Priced(Candidate):
    prices: np.ndarray  # Those under which its links came to hold.


class Linked(Descent):
    def __init__(self, items: Items, network: Network, k: int, pool: Pool, budget: Budget) -> None:
        self.items, self.network, self.k, self.pool, self.budget = items, network, k, pool, budget
        self.points, self.weights = items.points, items.weights
        self.graph, self.noise = network.graph, gumbel_noise(k)
        self.flat = not np.ptp(self.points[:: max(1, len(items) // 4096)], axis=0).any()
        self.unit = self._typical_margin()
        limits = self.graph.limits
        soft = limits.clip(-P["floor"] * self.unit, P["floor"] * self.unit)
        self.floors = np.where(limits < FIRM / 2, soft, FIRM if k == 2 else P["hfloor"] * self.unit).astype(
            np.float32
        )
        self.sweep_work = len(items) * (30 + self.points.shape[1] * (0.5 + 0.025 * k)) + len(limits)
        self.allowance = (
            0.0 if network.hopeless else P["allow"] * min(max(2e8, 3000 * self.sweep_work), 1.2e9)
        )
        self.enough = 0.0 if len(items) < 5000 else 1e-6 * self.unit * len(items)

    def _typical_margin(self) -> float:
        """What it costs a typical item to take its second choice: the scale of the heat and of the prices."""
        stride = max(1, len(self.items) // 1024)
        _, squares = distances.shortlists(self.points[::stride].copy(), self.first_centres(self.k, 0), 2)
        margins = (squares[:, -1] - squares[:, 0]) * self.weights[::stride]
        for scales in (margins, np.abs(self.network.soft_prices)):
            if (scales > 0).any():
                return float(np.clip(np.median(scales[scales > 0]), 1e-25, 1e20))
        return 1.0

    def descend(self, centres: Floats, near: Candidate | None, seed: int) -> Candidate:
        rng = np.random.default_rng(seed)
        if isinstance(near, Priced) and not near.broken and rng.random() < P["refine"]:
            return self._polished(self._run(near.labels, near.prices), None, seed, P["rwander"])
        labels = self._first_labels(centres, near, rng)
        prices = near.prices if isinstance(near, Priced) and P["inherit"] else self.floors
        run = self._run(labels, prices)
        sweeps = min(P["sweeps" if near is None else "resweeps"], int(3e8 / self.sweep_work) - 3)
        heat = P["heat" if near is None else "reheat"] * np.exp(P["vary"] * rng.uniform(-1, 1))
        run.sweep(self._schedule(max(sweeps, 0), heat), self.floors, self.noise, seed, self.enough)
        return self._polished(run, near, seed, P["wander"])

    def adopt(self, row_labels: Ints, seed: int) -> Candidate:
        labels = self.items.item_labels(row_labels)
        if self.network.misses(labels)[0] or not np.bincount(labels, minlength=self.k).all():
            return self.descend(distances.means(self.points, self.weights, labels, self.k), None, seed)
        return self._polished(self._run(labels, self.floors))

    def row_labels(self, candidate: Candidate) -> Ints:
        return self.items.row_labels(candidate.labels)

    def _run(self, labels: Ints, prices: np.ndarray) -> Run:
        return Run(self.items, self.graph, labels, prices.copy(), self.k, self.pool, self.budget)

    def _first_labels(self, centres: Floats, near: Candidate | None, rng: np.random.Generator) -> Ints:
        labels, squares = distances.nearest(self.points, centres, self.pool)
        if self.flat:
            labels = rng.integers(self.k, size=len(labels))
        if near is not None and P["inherit"]:
            same = labels == distances.nearest(self.points, near.centres, self.pool)[0]
            jumps = np.square(centres - near.centres).sum(axis=1)
            same &= jumps[near.labels] <= squares
            labels = np.where(same, near.labels, labels)
        if self.k == 2:
            part, side = self.network.sides
            votes = np.bincount(part, np.where(labels == side, self.weights, -self.weights))
            labels = (side ^ (votes < 0)[part]).astype(np.int64)
        sizes = np.bincount(labels, minlength=self.k)
        for empty in np.flatnonzero(sizes == 0):
            far = np.argmax(np.where(sizes[labels] > 1, squares, -1))
            sizes[labels[far]] -= 1
            labels[far] = empty
        return labels

    def _schedule(self, sweeps: int, heat: float) -> Floats:
        schedule = np.empty((sweeps + _COLD_SWEEPS, 4))
        warm, cold = schedule[:sweeps], schedule[sweeps:]
        done = np.arange(sweeps) / max(sweeps, 1)
        warm[:, HEAT] = heat * self.unit * (1 - done * (1 - P["cold"]))
        warm[:, KEEP] = 1 - P["d0"] * (P["d1"] / P["d0"]) ** done
        warm[:, STEP], warm[:, GROWTH] = P["step"] * self.unit * P["ramp"]**done, P["growth"]
        cold[:] = 0, 1, 0, P["cgrow"]
        cold[:, STEP] = P["cstep"] * self.unit * P["cramp"] ** np.arange(len(cold))
        return schedule

    def _polished(self, run: Run, near: Candidate | None = None, seed: int = 0, wander=0) -> Candidate:
        prices = run.state.prices.copy()
        extra = 0
        if not self.network.misses(run.state.labels)[0]:
            run.charge_in_full()
            schedule = self._schedule(0, 0.0)
            run.sweep(schedule, self.floors, self.noise, 0, self.enough)
            if near is not None and P["fuse"]:
                run.chains(self.unit, near.labels.astype(np.uint32))
            if wander and len(self.items) < 1e4:
                other = self._run(run.state.labels, prices)
                warm = np.tile([P["wheat"] * self.unit, 1 - P["wd"], P["wstep"] * self.unit, 1], (P["wlen"], 1))
                warm[P["wlen"] - P["wq"]:, HEAT] = 1e-6 * self.unit
                for t in range(wander):
                    other.sweep(warm, self.floors, self.noise, seed + 1000 * t, -1.0)
                    run.chains(self.unit, other.state.labels)
                extra = other.work + wander * 2e4
            for _ in range(20):
                run.sweep(schedule, self.floors, self.noise, 0, self.enough)
                if not P["chains"] or run.chains(self.unit) <= self.enough:
                    break
        labels = run.state.labels.astype(np.int64)
        centres = distances.means(self.points, self.weights, labels, self.k, self.pool)
        broken, soft_cost = self.network.misses(labels)
        cost = distances.sum_of_squares(self.points, self.weights, labels, centres, self.pool) + soft_cost
        return Priced(labels, centres, cost, broken, run.work + extra + 1.5e5 + self.sweep_work, prices)
