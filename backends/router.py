"""Sends a program to a backend, and joins the heuristic and exact sides."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from knowclust.backends import exact, poly
from knowclust.backends.answer import Answer, Refutation, is_overruled, noting_unconfirmed
from knowclust.backends.choose import Chooser
from knowclust.backends.draw import draw
from knowclust.backends.fallback import as_last_resort, decide_first, leaving_time, reconciled
from knowclust.backends.plan import BACKENDS, CLASSICAL_BACKENDS, EXACT_BACKENDS, has_cost
from knowclust.backends.refine import loosest, refine, useful_counts
from knowclust.compiler.complexity import classify
from knowclust.compiler.model.model import Model
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import CountRule
from knowclust.compiler.program import Program
from knowclust.compiler.verify import verify
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

Decide = Callable[..., Answer]

_OWNERS = {"dynamic-programme": "poly", "branch-and-bound": "cpsat"}
_TINY_BLOCKS = 12  # So few are solved exactly in less time than the engine takes to load.


def check(program: Program, backend: str, budget: Budget) -> Answer:
    answer = _check(program, backend, budget)
    answer = noting_unconfirmed(answer, budget) if answer.labels is None else answer
    return _under_a_backend_name(answer, program, backend)


def solve(program: Program, backend: str, budget: Budget) -> Answer:
    form = program.form
    # The other goals, and a program with no cost, begin with the whole of `check`.
    searches_first = form.objective.goal == "clusters" or (form.objective.goal == "sse" and has_cost(form))
    answer = known = (
        decide_first(form, budget) if backend == "auto" and searches_first and len(form.counts) else None
    )
    if answer is None or answer.labels is not None:
        answer = reconciled(program, _solve(program, backend, budget, known), known)
    return _under_a_backend_name(noting_unconfirmed(answer, budget), program, backend)


def _under_a_backend_name(answer: Answer, program: Program, asked: str) -> Answer:
    """Users see a name that `--backend` takes, and the method inside it as a detail."""
    if answer.backend in BACKENDS:
        return answer
    if asked == "auto" and answer.backend == "exact":
        return replace(answer, backend="poly" if classify(program.model).name == "P" else "sat")
    owner = _OWNERS.get(answer.backend, "sat") if asked == "auto" else asked
    return replace(answer, backend=owner, details={**answer.details, "method": answer.backend})


def _check(program: Program, backend: str, budget: Budget) -> Answer:
    form = program.form
    if backend in ("auto", *EXACT_BACKENDS) or not len(form.counts):
        return _decide(program, backend)(form.hard(), budget.for_exact_search())
    answer = _solve(program, backend, budget)
    return replace(answer, status="feasible", bound=None) if answer.labels is not None else answer


def _solve(program: Program, backend: str, budget: Budget, known: Answer | None = None) -> Answer:
    """`known` has a clustering that meets the hard rules."""
    form, goal, decide = program.form, program.objective.goal, _decide(program, backend)
    if not len(form.counts):
        return decide(form, budget)
    if goal in ("diameter", "separation"):
        if backend not in ("auto", *EXACT_BACKENDS):
            raise Error(f"`{backend}` cannot optimise the {goal}", help="`auto`, `sat` and `cpsat` can")
        if goal == "separation" and form.counts[0] == 1 < form.counts[-1]:
            # One cluster has no gap to widen, so it is the answer only where nothing else is.
            several = replace(form, count_rules=(*form.count_rules, CountRule(2, form.n, DERIVED)))
            if (answer := _optimise(several, budget, decide)).status != "infeasible":
                return answer
        return _optimise(form, budget, decide)
    if goal == "clusters":
        return _fewest_clusters(program, backend, budget, known)
    if backend in CLASSICAL_BACKENDS and (classical := _module("classical.methods")).settles_k(
        backend, form.model
    ):
        return classical.solve(
            backend, program, form.model, budget, partial(choose_k, program, backend, budget)
        )
    if not has_cost(form) and backend not in CLASSICAL_BACKENDS:
        return _draw(program, backend, budget)
    if len(form.counts) == 1:
        return _solve_at(program, form.k, backend, budget, known=known)
    if form.objective.space is None and backend not in CLASSICAL_BACKENDS:
        return _by_soft_costs(program, backend, budget, known=known)
    return choose_k(program, backend, budget, known=known)


def _draw(program: Program, backend: str, budget: Budget) -> Answer:
    decide = _decide(program, backend)

    def witness(model: Model, budget: Budget) -> Answer:
        form = NormalForm.of(model)
        is_searched = backend == "kmeans" and len(form.counts) == 1
        return _by_engine(form, budget, None)[0] if is_searched else decide(form, budget)

    def at_one_k(form: NormalForm, budget: Budget) -> Answer:
        if backend != "poly":
            return decide(form, budget)
        # It may decide a range of k, and yet have no algorithm for one value in it.
        return poly.decide(form.model, budget) or Answer("unknown", backend)

    def least_k(model: Model, budget: Budget) -> Answer:
        return _least_k(NormalForm.of(model), budget, at_one_k)

    answer = draw(program.model, budget, witness, least_k)
    return answer if backend == "auto" else replace(answer, backend=backend)


def _by_soft_costs(program: Program, backend: str, budget: Budget, known: Answer | None) -> Answer:
    """With k open and no features. The answer joins no parts that it could leave apart at no cost."""
    model = program.model
    if (labels := loosest(model)) is None:
        answer = choose_k(program, backend, budget, known=known)
    else:
        answer = Answer("optimal", "exact" if backend == "auto" else backend, labels)
    return answer if answer.labels is None else replace(answer, labels=refine(model, answer.labels, budget))


def _decide(program: Program, backend: str) -> Decide:
    def by_poly(form: NormalForm, budget: Budget, hint: Ints | None = None) -> Answer:
        if (answer := poly.decide(form.model, budget)) is not None:
            return answer
        complexity = classify(form.model)
        hard = [program.statements[origin] for origin in complexity.hard_statements if origin >= 0]
        culprit = next((s for s in hard if s.kind != "clusters"), None)
        what = "these rules" if culprit is None else f"`{culprit.text}`"
        span = culprit.syntax.span if culprit and culprit.syntax else None
        raise Error(
            f"`poly` has no polynomial algorithm for {what} here. {complexity.reason}", span, "use `auto`"
        )

    def decide(form: NormalForm, budget: Budget, hint: Ints | None = None) -> Answer:
        if not len(form.counts):
            origins = frozenset(rule.origin for rule in form.count_rules if rule.origin >= 0)
            return Answer("infeasible", "poly", refutation=Refutation(origins, kind="counting"))
        if backend in ("sat", "cpsat"):
            return _counted_out(form, backend, budget) or _module(backend).decide(form.model, budget, hint)
        return by_poly(form, budget) if backend == "poly" else exact.decide(form.model, budget, hint)

    return decide


def _module(backend: str) -> Any:
    """Imported only when it runs, since each brings heavy libraries."""
    return import_module(f"knowclust.backends.{backend}")


def _counted_out(form: NormalForm, backend: str, budget: Budget) -> Answer | None:
    """Counting arguments take a solver exponential time, so they are tried first."""
    refuted = exact.refute_quickly(form.hard().model, budget)
    return None if refuted is None else replace(refuted, backend=backend)


def _optimise(form: NormalForm, budget: Budget, decide: Decide) -> Answer:
    from knowclust.backends import optima

    return optima.optimise(form.model, budget, lambda model, budget: decide(NormalForm.of(model), budget))


def _least_k(form: NormalForm, budget: Budget, decide: Decide) -> Answer:
    return _optimise(replace(form, objective=replace(form.objective, goal="clusters")), budget, decide)


def _fewest_clusters(program: Program, backend: str, budget: Budget, known: Answer | None) -> Answer:
    """The status and the bound are about k. The sum of squares at that k is as low as the backend finds."""
    is_heuristic = backend not in ("auto", *EXACT_BACKENDS)
    form, decide = program.form, _decide(program, backend)
    # Under a time limit, leave some of it for the clustering itself, or for a witness at any k.
    least = _least_k(form, budget if known and not has_cost(form) else leaving_time(budget), decide)
    if least.status == "unknown" and known is None and math.isfinite(budget.deadline):
        known = decide(form.hard(), budget)
        if known.status == "infeasible":
            return known
    if (
        known
        and known.labels is not None
        and (least.labels is None or known.labels.max() < least.labels.max())
    ):
        least = known if is_overruled(least, known.labels.max() + 1) else replace(known, bound=least.bound)
    if least.labels is None or not (has_cost(form) or is_heuristic):
        return least
    polished = _solve_at(program, int(least.labels.max()) + 1, backend, budget, least.labels)
    if polished.labels is None:
        return polished if is_heuristic else least
    return replace(polished, status=least.status, bound=least.bound)


def _solve_at(
    program: Program,
    k: int,
    backend: str,
    budget: Budget,
    witness: Ints | None = None,
    known: Answer | None = None,
) -> Answer:
    form = program.form.at(k)
    if form.objective.goal != "sse":
        form = replace(form, objective=replace(form.objective, goal="sse"))
    answer = _by_backend(program, form, backend, budget, witness, known)
    weights = form.objective.weights
    is_engines_own = answer.backend == "kmeans" and answer.status != "optimal"
    if (
        answer.labels is None
        or weights is None
        or weights.all()
        or is_engines_own
        or backend not in ("auto", "cpsat")
    ):
        return answer
    # A row of no weight costs nothing anywhere, so a proof leaves it anywhere. The engine knows to take the nearest.
    settled = _by_engine(form, budget, answer.labels)[0].labels
    before, after = (
        verify(program, labels) for labels in (answer.labels, answer.labels if settled is None else settled)
    )
    is_no_worse = (after.sse or 0) + after.soft_cost <= ((before.sse or 0) + before.soft_cost) * (1 + 1e-9)
    return replace(answer, labels=after.clustering.labels) if is_no_worse else answer


def _by_backend(
    program: Program,
    form: NormalForm,
    backend: str,
    budget: Budget,
    witness: Ints | None,
    known: Answer | None,
) -> Answer:
    if not len(form.counts) or backend == "poly":
        return _decide(program, backend)(form.hard(), budget.for_exact_search())
    if backend == "auto":
        return by_engine_and_proof(form, budget, witness, known)
    if backend == "kmeans":
        return _by_engine(form, budget, witness)[0]
    if backend in CLASSICAL_BACKENDS:
        return _module("classical.methods").solve(backend, program, form.model, budget)
    return _counted_out(form, backend, budget) or _module(backend).solve(
        form.model, budget.for_exact_search()
    )


def _by_engine(form: NormalForm, budget: Budget, witness: Ints | None) -> tuple[Answer, Ints | None]:
    """The engine's answer, and its near miss if it has none."""
    from knowclust.backends.kmeans.search import search

    attempt = search(form, budget, witness) if form.blocks.count >= form.k else None
    if attempt is not None and attempt.feasible:
        return Answer("feasible", "kmeans", attempt.labels), None
    note = "the engine found no clustering that meets every rule, which does not show that there is none"
    return Answer("unknown", "kmeans", note=note), None if attempt is None else attempt.labels


def by_engine_and_proof(
    form: NormalForm, budget: Budget, witness: Ints | None, known: Answer | None = None
) -> Answer:
    """What `auto` does at a fixed k. The engine starts from `witness`, if there is one.

    If it finds nothing, it starts again from the `known` clustering, or from one that the exact side finds.
    """
    from knowclust.backends import optima

    hard = form.hard()
    if witness is None and form.blocks.count <= _TINY_BLOCKS:
        decided = known or exact.decide(hard.model, budget.for_exact_search())
        if (witness := decided.labels) is None:
            return decided
        if proved := optima.least_sse(form.model, budget, witness):
            return proved
    if witness is None and known is None and (refuted := exact.refute_quickly(hard.model, budget)):
        return refuted
    may_fail = (
        len(hard.cannot) + len(hard.clauses) + len(hard.cluster_rules) + len(hard.spreads) or hard.neighbours
    )
    share = leaving_time(budget) if may_fail and witness is None else budget
    answer, near_miss = _by_engine(form, share, witness)
    if answer.labels is None or share.expired():
        if answer.labels is None:  # A search that was cut short leaves no near miss worth following.
            answer = known or exact.decide(
                hard.model, budget.for_exact_search(), None if share.expired() else near_miss
            )
        if answer.labels is None:
            return answer
        if (
            not budget.expired()
            and (resumed := _by_engine(form, budget, answer.labels)[0]).labels is not None
        ):
            answer = resumed
        elif answer.backend != "kmeans":
            answer = as_last_resort(answer)
    assert answer.labels is not None
    return optima.least_sse(form.model, budget, answer.labels) or answer


def choose_k(
    program: Program,
    backend: str,
    budget: Budget,
    cut_at: Callable[[int], Answer] | None = None,
    known: Answer | None = None,
) -> Answer:
    """A hierarchy is grown once and gives `cut_at`, which like an exact backend meets any k that is feasible."""
    form, space, decide = program.form, program.objective.space, _decide(program, backend)

    def soft_cost(labels: Ints) -> float:
        return verify(program, labels).soft_cost

    def solve_at(k: int, witness: Ints | None = None) -> Answer:
        told = replace(
            budget if witness is not None else chooser.budget,
            progress=lambda stage, done: budget.progress(f"k = {k}: {stage}", done),
        )
        at_k = known if known and known.labels is not None and known.labels.max() + 1 == k else None
        return cut_at(k) if cut_at else _solve_at(program, k, backend, told, witness, at_k)

    can_decide = cut_at is not None or backend in ("auto", *EXACT_BACKENDS)
    at_first = leaving_time(budget) if can_decide else budget
    if space is None:
        chooser = Chooser(form, at_first, budget, solve_at, lambda labels: -soft_cost(labels))
        chooser.try_for_least_cost(useful_counts(form.model))
    else:
        from knowclust.backends.silhouette import Silhouette

        chooser = Chooser(form, at_first, budget, solve_at, Silhouette(space.points, budget.seed).score)
        if program.clusters is None:
            chooser.try_smallest(lambda rest: _least_k(rest.hard(), chooser.budget, decide))
        else:
            chooser.try_range(form.counts[form.counts > 1])
    if chooser.best is None and can_decide:
        chooser.budget = budget
        decided = known or decide(form.hard(), budget.for_exact_search())
        if decided.labels is None:
            return decided
        chooser.solve_at = lambda k: solve_at(k, decided.labels)
        chooser.statuses.pop(k := int(decided.labels.max()) + 1, None)
        if not chooser.attempt(k):
            return as_last_resort(decided)
    elif chooser.best is None and form.counts[0] == 1:
        chooser.attempt(1)
    if (best := chooser.best) is None:
        return Answer("unknown", backend, note=f"`{backend}` found no clustering at any k that it tried")
    if space is None:
        is_best = chooser.is_settled() or chooser.scores[chooser.best_k] == 0
        return replace(best, status="optimal" if is_best else "feasible", bound=None)
    # A silhouette proves nothing, so the answer is the best of all only where no other k is feasible.
    if chooser.is_settled() and len(chooser.scores) == 1:
        return best
    return replace(
        best,
        status="feasible",
        bound=None,
        details={**best.details, "scores": dict(sorted(chooser.scores.items()))},
    )
