"""Shrinks an infeasible set of statements until none can be dropped."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.conflict.judge import judge, only_links, share
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Ints, Sets, no_ints
from knowclust.support.budget import Budget

_ROTATION_STEPS = 40  # For each link, before the solver is asked again.


@dataclass(frozen=True, eq=False)
class Core:
    """Origins that are infeasible together with the form's DERIVED rules."""

    units: Ints
    refutation: Refutation
    minimal: bool = False


def cited(units: Ints, refutation: Refutation) -> Ints:
    """Those of the units that a proof rests on."""
    return units if refutation.statements is None else units[np.isin(units, list(refutation.statements))]


def shrink(form: NormalForm, start: Core, budget: Budget) -> Core:
    """Drop the units in runs, which double after a success and halve after a failure.

    So m needed units among n take about m log(n / m) questions, and fewer where proofs cite what they use.
    """
    needed, doubtful, refutation, minimal = no_ints(), start.units, start.refutation, True
    run = max(1, len(doubtful) // 2)
    form = form.hard(doubtful)
    while len(doubtful) and not budget.expired():
        run = min(run, len(doubtful))
        rest = doubtful[:-run]
        answer = judge(form.hard(np.r_[needed, rest]), share(budget, 0.25))
        if answer.status == "infeasible":
            refutation = answer.refutation or Refutation()
            # A proof may not cite the rules that fix a k which it took for granted.
            fixing_k = np.isin(rest, [rule.origin for rule in form.count_rules] if form.pending else [])
            doubtful = rest[np.isin(rest, cited(rest, refutation)) | fixing_k]
            form, run = form.hard(np.r_[needed, doubtful]), min(2 * run, max(1, len(doubtful) // 2))
        elif run > 1:
            run //= 2
        else:
            proved = doubtful[-1:]
            minimal &= answer.labels is not None
            if answer.labels is not None and len(rest) > 2 and only_links(form):
                proved = np.union1d(proved, _rotate(form, answer.labels, needed, budget))
            found = np.isin(doubtful, proved)
            needed, doubtful = np.r_[needed, doubtful[found]], doubtful[~found]
    return Core(np.sort(np.r_[needed, doubtful]), refutation, minimal and not len(doubtful))


def _rotate(form: NormalForm, witness: Ints, known: Ints, budget: Budget) -> Ints:
    """More needed units, from a clustering that breaks just one.

    If moving one row mends that unit and breaks just one other, the other is needed too. So a chain or a cycle of
    any length is settled by one witness.
    """
    a, b = np.r_[form.must.a, form.cannot.a], np.r_[form.must.b, form.cannot.b]
    same, unit = np.arange(len(a)) < len(form.must), np.r_[form.must.origin, form.cannot.origin]
    broken = set(np.flatnonzero((witness[a] == witness[b]) != same).tolist())
    if not broken or (a == b).any() or witness.max() + 1 not in form.counts:
        return no_ints()
    rows, ends = np.unique(np.r_[a, b], return_inverse=True)
    at_row = Sets.grouping(ends, len(rows))
    starts, entries, end = at_row.starts.tolist(), at_row.members.tolist(), ends.tolist()
    labels, sizes, count = witness[rows].tolist(), np.bincount(witness).tolist(), len(a)
    together, units = same.tolist(), unit.tolist()
    seen, steps = {-1, units[min(broken)], *known.tolist()}, _ROTATION_STEPS * count + 10_000

    def moves(broken: set[int]) -> list[tuple[int, int, set[int]]]:
        nonlocal steps
        found, first = [], min(broken)
        for row in (end[first], end[first + count]):
            if sizes[labels[row]] == 1:
                continue
            musts: dict[int, set[int]] = defaultdict(set)  # The row's links, by the other end's cluster.
            cannots: dict[int, set[int]] = defaultdict(set)
            for entry in entries[starts[row] : starts[row + 1]]:
                link = entry % count
                (musts if together[link] else cannots)[labels[end[entry - count]]].add(link)
            all_musts: set[int] = set().union(*musts.values())
            elsewhere = broken.difference(all_musts, *cannots.values())
            steps -= starts[row + 1] - starts[row] + len(broken)
            for cluster in sorted(
                {*musts, *cannots, *range(min(len(sizes), len(cannots) + 2))} - {labels[row]}
            ):
                steps -= len(all_musts) + len(elsewhere)
                after = elsewhere | (all_musts - musts[cluster]) | cannots[cluster]
                if len(guilty := {units[link] for link in after}) == 1 and not guilty <= seen:
                    found.append((row, cluster, after))
        return found

    stack: list[tuple[int, int, set[int] | None]] = [*moves(broken)]
    while stack and steps > 0 and not budget.expired():
        row, cluster, now_broken = stack.pop()
        if now_broken is not None:
            if units[min(now_broken)] in seen:
                continue
            seen.add(units[min(now_broken)])
            stack.append((row, labels[row], None))  # The move back.
        sizes[labels[row]] -= 1
        sizes[cluster] += 1
        labels[row] = cluster
        stack += [] if now_broken is None else moves(now_broken)
    return np.array(list(seen))
