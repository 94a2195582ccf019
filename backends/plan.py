"""Which backend a program goes to, and why. The plan is a value, so that it can be shown without running it."""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler.complexity import Complexity, classify
from knowclust.compiler.formulas import ANY
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Shape
from knowclust.grammar.errors import Error, did_you_mean

EXACT_BACKENDS = ("poly", "sat", "cpsat")
CLASSICAL_BACKENDS = (
    *("cop-kmeans", "pck-means", "mpck-means", "lofiwkm", "ilofiwkm"),
    *("single", "complete", "average", "centroid", "ward", "divisive", "dbscan"),
)
BACKENDS = ("auto", *EXACT_BACKENDS, "kmeans", *CLASSICAL_BACKENDS)


@dataclass(frozen=True)
class Plan:
    complexity: Complexity
    backend: str
    reason: str
    passed_over: dict[str, str]
    reduces_to: list[str]


def known_backend(name: str) -> str:
    if (folded := str(name).strip().lower()) not in BACKENDS:
        raise Error(
            f"there is no backend `{name}`",
            help=did_you_mean(folded, BACKENDS) or f"choose from {', '.join(BACKENDS)}",
        )
    return folded


def has_cost(form: NormalForm) -> bool:
    """Whether some clusterings at one k are better than others."""
    return form.objective.space is not None or form.has_soft


def plan(form: NormalForm, backend: str = "auto") -> Plan:
    complexity, contents = classify(form.model), reduces_to(form)
    if backend != "auto":
        return Plan(complexity, backend, "it was asked for", {}, contents)
    is_easy, goal = complexity.name == "P", form.objective.goal
    decider = "poly" if is_easy else "sat"
    no_algorithm = {} if is_easy else {"poly": "no polynomial algorithm is known for these rules"}
    if goal in ("diameter", "separation") or not has_cost(form):
        how = "a polynomial algorithm" if is_easy else "counting, colouring and SAT (or CP-SAT, for sums)"
        what = {
            "sse": "there is nothing to minimise, so a valid clustering is drawn at random, by the seed",
            "clusters": "the least k takes a proof",
        }.get(goal, f"the best {goal} is found by tightening a bound")
        others = {"kmeans": "it minimises the sum of squares and soft costs, and proves nothing"}
        return Plan(
            complexity, decider, f"{what}; each question goes to {how}", no_algorithm | others, contents
        )
    reason = f"it minimises the cost under any mix of rules; if it finds nothing, `{decider}` decides, and a witness restarts it"
    if goal == "clusters":
        reason = f"first the exact side finds the least k; then {reason}"
    others = {
        "poly": "it finds a clustering that meets the rules, not a good one",
        "sat": "it decides the rules, but does not minimise the sum of squares",
        "cpsat": "it proves optima only for a few dozen blocks; `auto` proves them too where that is cheap",
    }
    return Plan(complexity, "kmeans", reason, others | no_algorithm, contents)


def reduces_to(form: NormalForm) -> list[str]:
    """What the normal form holds, in words."""
    rules, clauses = form.cluster_rules, form.clauses.formulas
    hard = rules.formulas.hard
    lines = []

    def say(count: int | np.integer, one: str, detail: str = "", many: str | None = None) -> None:
        if count:
            lines.append(f"{count:,} {one if count == 1 else many or one + 's'}{detail}")

    say(len(form.must), "must-link", f", which leave {form.blocks.count:,} blocks of {form.n:,} rows")
    say(len(form.cannot), "cannot-link")
    cliques, bicliques = form.cliques.rows.sizes, form.bicliques
    say(
        len(cliques),
        "clique",
        f" of cannot-links, standing for {int((cliques * (cliques - 1) // 2).sum()):,} pairs",
    )
    say(
        len(bicliques),
        "biclique",
        f" of cannot-links, standing for {int(bicliques.left.sizes @ bicliques.right.sizes):,} pairs",
    )
    say(len(form.diameters), "diameter bound", ": cannot-links between rows too far apart, never listed")
    say(clauses.hard.sum(), "clause", " over pairs")
    say((hard & (rules.shape == Shape.LIMIT)).sum(), "limit", " on a cluster's size, counts or sums")
    others = hard & (rules.shape == Shape.OTHER)
    say((others & (rules.formulas.roots == ANY)).sum(), "either-or formula", " over a cluster")
    say((others & (rules.formulas.roots != ANY)).sum(), "diameter bound", " on a numbered cluster")
    say(np.isinf(form.spreads.weight).sum(), "bound", " on how many clusters a set spreads over")
    say(sum(np.isinf(rule.weight) for rule in form.neighbours), "neighbour rule")
    say(len(form.pending), "rule", " whose bounds depend on k")
    say(len(form.soft_links), "soft link")
    soft_reaches = len(form.separations) + sum(np.isfinite(rule.weight) for rule in form.neighbours)
    say(
        (~clauses.hard).sum() + (~hard).sum() + np.isfinite(form.spreads.weight).sum() + soft_reaches,
        "soft formula",
    )
    return lines or ["no rules"]
