"""Cheapest runs of sorted points: the concave least-weight subsequence algorithm of Hirschberg and Larmore.

A run's cost is a small difference of large running sums, so those are kept in double-double arithmetic: each as a
rounded value and what the rounding lost.
"""

from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import inline, kernel


@inline
def _add(a: float, a_lost: float, b: float, b_lost: float) -> tuple[float, float]:
    total = a + b
    part = total - a
    lost = (a - (total - part)) + (b - part) + a_lost + b_lost
    rounded = total + lost
    return rounded, lost - (rounded - total)


@inline
def _times(a: float, a_lost: float, b: float, b_lost: float) -> tuple[float, float]:
    """Dekker's product: halves of 26 bits multiply exactly."""
    a_top, b_top = a * 134217729.0, b * 134217729.0
    a_top, b_top = a_top - (a_top - a), b_top - (b_top - b)
    a_end, b_end, product = a - a_top, b - b_top, a * b
    lost = ((a_top * b_top - product) + a_top * b_end + a_end * b_top) + a_end * b_end
    return product, lost + a * b_lost + a_lost * b


@inline
def _cost(sums: Floats, i: int, j: int) -> float:
    mass, mass_lost = _add(sums[j, 0], sums[j, 1], -sums[i, 0], -sums[i, 1])
    if mass <= 0 or j == i + 1:
        return 0.0
    first, first_lost = _add(sums[j, 2], sums[j, 3], -sums[i, 2], -sums[i, 3])
    second, second_lost = _add(sums[j, 4], sums[j, 5], -sums[i, 4], -sums[i, 5])
    whole, whole_lost = _times(mass, mass_lost, second, second_lost)
    square, square_lost = _times(first, first_lost, first, first_lost)
    return max(0.0, ((whole - square) + (whole_lost - square_lost)) / mass)


@inline
def _wins(sums: Floats, first: Ints, best: Floats, multiplier: float, new: int, old: int, end: int) -> bool:
    """Whether a last run that ends at `end` is better begun at `new` than at the earlier `old`."""
    if old < first[end]:
        return True
    saving = (best[old, 0] + _cost(sums, old, end)) - (best[new, 0] + _cost(sums, new, end))
    return saving + multiplier * (best[old, 1] - best[new, 1]) > 0


@kernel
def accumulate(x: Floats, weights: Floats, sums: Floats) -> None:
    """Running sums of the weights, and of them times x and its square."""
    for i in range(len(x)):
        term, lost = weights[i], 0.0
        for power in range(3):
            total, total_lost = _add(sums[i, 2 * power], sums[i, 2 * power + 1], term, lost)
            sums[i + 1, 2 * power], sums[i + 1, 2 * power + 1] = total, total_lost
            term, lost = _times(term, lost, x[i], 0.0)


@kernel
def extend_runs(
    sums: Floats,
    first: Ints,
    least: int,
    multiplier: float,
    best: Floats,
    before: Ints,
    queue: Ints,
    ends: Ints,
    done: int,
    last: int,
) -> None:
    """For each j after `done` up to `last`: the cost and number of the best runs before j, and the last one's start.

    A later start that wins at one end wins at all later ends. So `queue`, from `ends[0]` to `ends[1]`, holds the
    starts that may yet win, each with the first end at which it does.
    """
    n, head, tail = len(sums) - 1, ends[0], ends[1]
    for j in range(done + 1, last + 1):
        new = j - least
        if new >= 0 and before[new] >= 0:
            low, high = j, j  # It loses before `low`, and wins from `high` on.
            while tail > head:
                old, at = queue[tail - 1, 0], max(queue[tail - 1, 1], j)
                if _wins(sums, first, best, multiplier, new, old, at):
                    tail -= 1
                    continue
                low, high, step = at + 1, n + 1, 1
                while low < high:  # Gallop, then halve.
                    trial = min(low + step - 1, n) if step else (low + high) // 2
                    if _wins(sums, first, best, multiplier, new, old, trial):
                        high, step = trial, 0
                    else:
                        low, step = trial + 1, step * 4
                break
            if high <= n:
                queue[tail, 0], queue[tail, 1] = new, high
                tail += 1
        while tail - head > 1 and queue[head + 1, 1] <= j:
            head += 1
        if tail > head and queue[head, 0] >= first[j]:
            start = queue[head, 0]
            best[j, 0], best[j, 1] = best[start, 0] + _cost(sums, start, j), best[start, 1] + 1
            before[j] = start
    ends[0], ends[1] = head, tail
