"""A minimal unsatisfiable subset (MUS): infeasible rules, of which none can be dropped.

Deletion-based shrinking, in runs that double and halve as in the progression algorithm (Marques-Silva, Janota and
Belov), with core refinement, and for links recursive model rotation (Belov and Marques-Silva).
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.conflict.subsets import HardLinks, decide, only_links
from knowclust.backends.conflict.tuning import ConflictTuning
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import DERIVED
from knowclust.support.arrays import Ints, Sets, no_ints
from knowclust.support.budget import Budget


@dataclass(frozen=True, eq=False)
class Core:
    """An unsatisfiable core: origins that are infeasible together with the model's DERIVED rules."""

    origins: Ints
    refutation: Refutation
    minimal: bool = False

    @classmethod
    def cited(cls, model: Model, origins: Ints, refutation: Refutation) -> "Core":
        """Those of these origins that a proof rests on."""
        if refutation.statements is None:
            return cls(origins, refutation)
        # A proof sees the k in a rule as a plain number, so it may not cite the rules that fixed it.
        fixing_k = [rule.origin for rule in model.count_rules] if model.pending else []
        return cls(origins[np.isin(origins, [*refutation.statements, *fixing_k])], refutation)


def shrink(model: Model, start: Core, budget: Budget) -> Core:
    """m necessary origins among n take about m log(n / m) questions, and fewer where proofs cite what they use."""
    necessary, candidates, refutation, minimal = no_ints(), start.origins, start.refutation, True
    model, run = model.hard(candidates), max(1, len(candidates) // 2)
    while len(candidates) and not budget.expired():
        run = min(run, len(candidates))
        rest = candidates[:-run]
        answer = decide(model.hard(np.r_[necessary, rest]), budget.share(0.25))
        if answer.status == "infeasible":
            refutation = answer.refutation or Refutation()
            candidates = Core.cited(model, rest, refutation).origins
            model, run = model.hard(np.r_[necessary, candidates]), min(2 * run, max(1, len(candidates) // 2))
        elif run > 1:
            run //= 2
        else:
            proved = candidates[-1:]
            minimal &= answer.labels is not None
            if answer.labels is not None and len(rest) > 2 and only_links(model):
                proved = np.union1d(proved, _rotate(model, Clustering.of(answer.labels), necessary, budget))
            found = np.isin(candidates, proved)
            necessary, candidates = np.r_[necessary, candidates[found]], candidates[~found]
    return Core(np.sort(np.r_[necessary, candidates]), refutation, minimal and not len(candidates))


def _rotate(model: Model, witness: Clustering, known: Ints, budget: Budget) -> Ints:
    """More necessary origins, from a clustering that violates just one.

    If moving one row satisfies that origin and violates just one other, the other is necessary too. So a chain or a
    cycle of any length is settled by one witness.
    """
    links = HardLinks.of(model)
    a, b = links.a, links.b
    violated = set(np.flatnonzero(witness.together(a, b) != links.same).tolist())
    if not violated or (a == b).any() or witness.k not in model.counts:
        return no_ints()
    rows, ends = np.unique(np.r_[a, b], return_inverse=True)
    at_row = Sets.grouping(ends, len(rows))
    starts, entries, end = at_row.starts.tolist(), at_row.members.tolist(), ends.tolist()
    labels, sizes, count = witness.labels[rows].tolist(), witness.sizes.tolist(), len(a)
    together, origins = links.same.tolist(), links.origin.tolist()
    seen = {DERIVED, origins[min(violated)], *known.tolist()}
    steps = budget.tuned(ConflictTuning).rotation_steps * count + 10_000

    def moves(violated: set[int]) -> list[tuple[int, int, set[int]]]:
        nonlocal steps
        found, first = [], min(violated)
        for row in (end[first], end[first + count]):
            if sizes[labels[row]] == 1:
                continue
            musts: dict[int, set[int]] = defaultdict(set)  # The row's links, by the other end's cluster.
            cannots: dict[int, set[int]] = defaultdict(set)
            for entry in entries[starts[row] : starts[row + 1]]:
                link = entry % count
                (musts if together[link] else cannots)[labels[end[entry - count]]].add(link)
            all_musts: set[int] = set().union(*musts.values())
            elsewhere = violated.difference(all_musts, *cannots.values())
            steps -= starts[row + 1] - starts[row] + len(violated)
            for cluster in sorted(
                {*musts, *cannots, *range(min(len(sizes), len(cannots) + 2))} - {labels[row]}
            ):
                steps -= len(all_musts) + len(elsewhere)
                after = elsewhere | (all_musts - musts[cluster]) | cannots[cluster]
                if len(at_fault := {origins[link] for link in after}) == 1 and not at_fault <= seen:
                    found.append((row, cluster, after))
        return found

    stack: list[tuple[int, int, set[int] | None]] = [*moves(violated)]
    while stack and steps > 0 and not budget.expired():
        row, cluster, now_violated = stack.pop()
        if now_violated is not None:
            if origins[min(now_violated)] in seen:
                continue
            seen.add(origins[min(now_violated)])
            stack.append((row, labels[row], None))  # The move back.
        sizes[labels[row]] -= 1
        sizes[cluster] += 1
        labels[row] = cluster
        stack += [] if now_violated is None else moves(now_violated)
    return np.array(list(seen))
