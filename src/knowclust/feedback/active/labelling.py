"""From the answers to a clustering of every row, by the learner behind `metric learned`.

Each row takes its most probable group, as far as the hard rules allow.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.routing import router
from knowclust.compiler.bound.objective import LEAST_SQUARES
from knowclust.compiler.learning.evidence import Evidence, Labels
from knowclust.compiler.learning.tuning import MOST_CLASSES
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.program import Program
from knowclust.compiler.settings.penalty import default_penalty
from knowclust.compiler.verify import verify
from knowclust.feedback.active.groups import Groups
from knowclust.feedback.active.selection import Selection
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget

if TYPE_CHECKING:
    from knowclust.compiler.learning.learner import Learned

BACKEND = "questions"


def label_all_rows(program: Program, groups: Groups, selection: Selection, budget: Budget) -> Answer:
    """`program` holds the answers. Under `metric learned` it has learned from them already."""
    if program.learned or not _has_seen_enough(groups, selection):
        return router.solve(program, "auto", budget)
    learned = _learned_from(program, groups, budget)
    posterior = learned.space.probabilities(learned.points).T
    # Cross-validation on rows that were chosen for being hard is biased, so the prequential guess has an equal say.
    ensemble, rows = selection.fitted_ensemble(), groups.sample.rows
    posterior[rows] = (posterior[rows] + ensemble.posterior) / 2 * ~groups.excluded
    labels = _most_probable(posterior, groups)
    missing = _add_missing_clusters(labels, groups, ensemble.coverage)
    note = f"the answers showed {groups.count} groups, so each other cluster is one unusual row"
    if np.bincount(labels).all() and not program.model.has_soft and not verify(program, labels).violations:
        return Answer("feasible", BACKEND, labels, note=note if missing else "")
    answer = router.solve(_in_space(Metric(learned.points), program), "auto", budget)
    # What was proved best there, or scored there, says nothing of the program's own objective.
    return answer if answer.labels is None else Answer("feasible", BACKEND, answer.labels)


def _has_seen_enough(groups: Groups, selection: Selection) -> bool:
    """With groups still to find and much of the data unvisited, the features know more than the answers do."""
    if not 2 <= groups.count <= MOST_CLASSES:
        return False
    if groups.count == groups.most:
        return True
    if groups.count < groups.fewest and len(groups.placed) < 2 * groups.fewest:
        return False
    return bool(selection.unvisited().mean() < 0.1 and len(groups.placed) > groups.count)


def _most_probable(posterior: Floats, groups: Groups) -> Ints:
    component = groups.entailment.component
    labels = posterior.argmax(axis=1)
    if len(tied := np.flatnonzero(np.bincount(component)[component] > 1)):
        _, which = np.unique(component[tied], return_inverse=True)
        log_likelihoods = np.array([np.bincount(which, logs) for logs in np.log(posterior[tied] + 1e-6).T])
        labels[tied] = log_likelihoods.argmax(axis=0)[which]
    for group, representative in enumerate(groups.representatives):
        labels[component == component[representative]] = group
    return labels


def _add_missing_clusters(labels: Ints, groups: Groups, coverage: Floats) -> int:
    """Make up the least number of clusters from the rows that the answers cover least."""
    component, missing = groups.entailment.component, max(0, groups.fewest - groups.count)
    members = np.flatnonzero(groups.group_of < 0)
    least_covered = component[groups.sample.rows[members[np.argsort(coverage[members], kind="stable")]]]
    for number, which in enumerate(list(dict.fromkeys(least_covered.tolist()))[:missing], groups.count):
        labels[component == which] = number
    return missing


def _learned_from(program: Program, groups: Groups, budget: Budget) -> "Learned":
    """Each row that is known to be in a group has it for a label."""
    from knowclust.compiler.learning.learner import learn  # No question waits for its imports.

    component = groups.entailment.component
    group_of = np.full(program.n, -1)
    group_of[component[groups.representatives]] = np.arange(groups.count)
    rows = np.flatnonzero(group_of[component] >= 0)
    evidence = Evidence(Labels(rows, group_of[component[rows]], np.ones(len(rows)), np.zeros_like(rows)))
    counts, tuning = range(groups.count, groups.count + 1), groups.tuning.at_the_end
    return learn(program.plain_points, evidence, counts, budget.threads, budget.expired, tuning)


def _in_space(metric: Metric, program: Program) -> Program:
    """The same rules, with least squares in this metric as the objective."""
    old = program.objective
    strictness = old.penalty / default_penalty(old.goals[-1].scale, old.metric, old.weights)
    penalty = strictness * default_penalty("sse", metric, old.weights)
    goals = (*(goal for goal in old.goals[:1] if goal.is_just("clusters")), LEAST_SQUARES)
    return replace(program, objective=replace(old, goals=goals, metric=metric, penalty=penalty))
