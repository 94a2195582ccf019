"""A clustering that breaks few links, for programs with too many conflicts to list them all."""

import math

import numpy as np

from knowclust.backends.poly.outcome import compact
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Links
from knowclust.support.arrays import Floats, Ints, Sets
from knowclust.support.budget import Budget
from knowclust.support.jit import kernel

_STEPS = 250_000_000
_HOT, _COLD = 0.9, 0.13  # In broken links. Clusters form between these, and sweeps outside them are wasted.
_SPARE_CLUSTERS = 200
_UNBREAKABLE = 1e6


def anneal(form: NormalForm, droppable: Ints, start: Ints, budget: Budget) -> Ints:
    """Of a form with only links. What is not droppable holds in `start`, and is priced so that it goes on holding."""
    links = Links.join([form.must, form.cannot])
    price = np.where(np.isin(links.origin, droppable), 1.0, _UNBREAKABLE) * (links.a != links.b)
    price[: len(form.must)] *= -1  # What sharing a cluster costs.
    ends = Sets.grouping(np.r_[links.a, links.b], form.n)
    others, prices = np.r_[links.b, links.a][ends.members], np.tile(price, 2)[ends.members]
    labels, used = start.copy(), int(start.max()) + 1
    fewest = most = used
    if len(form.counts) == form.counts[-1] - form.counts[0] + 1:
        fewest, most = int(form.counts[0]), min(int(form.counts[-1]), used + _SPARE_CLUSTERS)
    rows, sizes = np.flatnonzero(ends.sizes), np.bincount(labels, minlength=most)
    sweeps = min(3000, max(30, _STEPS // len(others)))
    sweep, rng = _sweep.sized(sweeps * len(others)), np.random.default_rng(budget.seed)
    done, seconds = 0.0, budget.remaining()
    while done < 1 and not budget.expired():
        # Stopping while hot would leave noise, so cool faster when time runs short.
        done = max(done + 1 / sweeps, 1.2 * (1 - budget.remaining() / seconds) if seconds < math.inf else 0)
        temperature = _HOT * (_COLD / _HOT) ** done
        sweep(
            rows, ends.starts, others, prices, temperature, rng.random((len(rows), 2)), fewest, sizes, labels
        )
    return compact(labels)


@kernel
def _sweep(
    rows: Ints,
    starts: Ints,
    others: Ints,
    prices: Floats,
    temperature: float,
    draws: Floats,
    fewest: int,
    sizes: Ints,
    labels: Ints,
) -> None:
    """Offer each row the cluster of a row that it must be with, or any cluster."""
    used = int((sizes > 0).sum())
    for turn in range(len(rows)):
        row = rows[turn]
        here, degree = labels[row], starts[row + 1] - starts[row]
        place = draws[turn, 0] * (degree + 1)
        entry = starts[row] + int(place)
        follows = entry < starts[row + 1] and prices[entry] < 0
        there = labels[others[entry]] if follows else int(place % 1 * len(sizes))
        after = used - int(sizes[here] == 1) + int(sizes[there] == 0)
        if there == here or after < fewest:
            continue
        change = 0.0
        for entry in range(starts[row], starts[row + 1]):
            label = labels[others[entry]]
            change += prices[entry] * (int(label == there) - int(label == here))
        if change <= -temperature * math.log(1 - draws[turn, 1]):
            sizes[here] -= 1
            sizes[there] += 1
            labels[row], used = there, after
