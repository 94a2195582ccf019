"""From the answers to a clustering of every row that keeps all hard rules."""

from dataclasses import replace

import numpy as np

from knowclust.backends import router
from knowclust.backends.answer import Answer
from knowclust.compiler.penalty import default_penalty
from knowclust.compiler.program import Program
from knowclust.compiler.space import Goal, Objective, Space
from knowclust.compiler.verify import verify
from knowclust.feedback.interview import Interview
from knowclust.feedback.strategies import Strategies
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget

BACKEND = "questions"

_PLACE_AXES = 8
# Of a row's place beside its chances, where the rules want other clusters than the groups.
_PLACE_WEIGHT = 0.3


def carry_over(program: Program, interview: Interview, strategies: Strategies, budget: Budget) -> Answer:
    """`program` holds the answers. Each row goes to its likeliest group, as far as the rules allow."""
    if not _has_seen_enough(interview, strategies):
        return router.solve(program, "auto", budget)
    committee = strategies.informed()
    belief = committee.belief_of_all(program.n, budget.expired)
    belief[interview.sample.rows] *= ~interview.barred
    labels = _likeliest(belief, interview)
    missing = _fill(labels, interview, committee.reached)
    found = (
        f"the answers showed {interview.count} groups, so each other cluster is one unusual row"
        if missing
        else ""
    )
    if np.bincount(labels).all() and not program.form.has_soft and not verify(program, labels).violations:
        return Answer("feasible", BACKEND, labels, note=found)
    answer = router.solve(_in_space_of(belief, program, interview), "auto", budget)
    # What was proved best there, or scored there, says nothing of the program's own objective.
    return answer if answer.labels is None else Answer("feasible", BACKEND, answer.labels)


def _has_seen_enough(interview: Interview, strategies: Strategies) -> bool:
    """With groups still to find and much of the data unvisited, the features know more than the answers do."""
    if interview.count < 2:
        return False
    if interview.count == interview.most:
        return True
    if interview.count < interview.fewest and len(interview.placed) < 2 * interview.fewest:
        return False
    return bool(strategies.unvisited().mean() < 0.1 and len(interview.placed) > interview.count)


def _likeliest(belief: Floats, interview: Interview) -> Ints:
    component = interview.knowledge.component
    labels = belief.argmax(axis=1)
    if len(tied := np.flatnonzero(np.bincount(component)[component] > 1)):
        _, block = np.unique(component[tied], return_inverse=True)
        votes = np.array([np.bincount(block, np.log(chances + 1e-6)) for chances in belief[tied].T])
        labels[tied] = votes.argmax(axis=0)[block]
    for group, founder in enumerate(interview.founders):
        labels[component == component[founder]] = group
    return labels


def _fill(labels: Ints, interview: Interview, reached: Floats) -> int:
    """Make up the least number of clusters from the rows that the answers say least about."""
    component, missing = interview.knowledge.component, max(0, interview.fewest - interview.count)
    members = np.flatnonzero(interview.group_of < 0)
    strangest = component[interview.sample.rows[members[np.argsort(reached[members], kind="stable")]]]
    for number, block in enumerate(list(dict.fromkeys(strangest.tolist()))[:missing], interview.count):
        labels[component == block] = number
    return missing


def _in_space_of(belief: Floats, program: Program, interview: Interview) -> Program:
    """The same rules, with least squares on the rows' chances as the objective."""
    sample, old = interview.sample, program.objective
    axes = np.linalg.eigh(sample.points.T @ sample.points)[1][:, -_PLACE_AXES:]
    steps = np.array_split(np.arange(program.n), 1 + program.n // 10_000)
    places = np.vstack([sample.points_of(rows) @ axes for rows in steps])
    space = Space(np.ascontiguousarray(np.hstack([belief, _PLACE_WEIGHT * places])))
    strictness = old.penalty / default_penalty(old.goal, old.space, old.weights)
    penalty = strictness * default_penalty("sse", space, old.weights)
    goal: Goal = "clusters" if old.goal == "clusters" else "sse"
    return replace(program, objective=Objective(goal, space, old.weights, penalty))
