"""The `minimize` or `maximize` line as a list of goals, with those that go without saying."""

from collections.abc import Sequence
from dataclasses import replace

from knowclust.compiler.bind.criteria import CRITERIA, as_goal
from knowclust.compiler.bind.scope import Scope
from knowclust.compiler.bound import Criterion, CriterionBound, Rule
from knowclust.compiler.bound.objective import FEWEST_UNASSIGNED, LEAST_SQUARES, Goal
from knowclust.compiler.settings.outline import Outline
from knowclust.grammar import tree as t


def stated_goals(
    outline: Outline, scope: Scope, rules: Sequence[Rule], has_features: bool
) -> tuple[Goal, ...]:
    default = LEAST_SQUARES
    if (scores := scope.context.scores) is not None and not has_features:
        default = Goal(((1.0, Criterion("score", scores, "score")),), "score", is_maximised=True)
    goals = _written_goals(outline, scope, default)
    if scope.context.optional is None:
        return goals
    named = {each.name for each in criteria_in(goals, rules)}
    is_k_free = "clusters" not in outline.settings and named <= {"sse", "distance", "unassigned"}
    if has_features and is_k_free and named != {"unassigned"}:
        scope.context.warn(
            "with optional rows and no `clusters` line, each row gets a cluster of its own where the rules allow",
            outline.settings["optional"].span,
            "add a line such as `clusters 5`",
        )
    return goals if "unassigned" in named else (FEWEST_UNASSIGNED, *goals)


def _written_goals(outline: Outline, scope: Scope, default: Goal) -> tuple[Goal, ...]:
    if (setting := outline.settings.get("minimize")) is None:
        return (default,)
    goals, direction = [], setting.name
    for part in setting.values:
        if isinstance(part, t.Then):
            direction, part = part.direction or direction, part.objective
        goals.append(as_goal(part, direction, scope))
    if all(CRITERIA[criterion.name].is_count for _, criterion in goals[-1].parts):
        goals.append(replace(default, needs_proof=False))
    return tuple(goals)


def criteria_in(goals: Sequence[Goal], rules: Sequence[Rule]) -> list[Criterion]:
    """Those of the objectives, and then those that rules bound."""
    bounded = [rule.body.criterion for rule in rules if isinstance(rule.body, CriterionBound)]
    return [*(criterion for goal in goals for _, criterion in goal.parts), *bounded]
