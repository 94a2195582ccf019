"""What `solve` takes from `check`: its cheap methods first, time for the others, and a witness to fall back on."""

from dataclasses import replace

from knowclust.backends import exact
from knowclust.backends.answer import Answer, is_overruled
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.program import Program
from knowclust.compiler.verify import verify
from knowclust.support.budget import Budget

_SEARCH_SHARE = 0.75  # Of a time limit, for a search that may end with no valid clustering.
_EAGER_ROWS = 250_000
_ROWS_A_SECOND = 50_000


def decide_first(form: NormalForm, budget: Budget) -> Answer | None:
    """A cheap refutation or witness.

    On a large table a witness takes a noticeable time and is seldom needed. So there it waits for the search to
    fail, unless the limit is too short to leave time for it then.
    """
    can_wait = _EAGER_ROWS < form.n < _ROWS_A_SECOND * budget.remaining()
    return exact.decide_cheaply(form.model, budget, with_witnesses=not can_wait)


def leaving_time(budget: Budget) -> Budget:
    return budget.within(_SEARCH_SHARE * budget.remaining())


def as_last_resort(witness: Answer) -> Answer:
    return replace(
        witness, note="the search ended too soon to improve on a clustering that just meets the rules"
    )


def reconciled(program: Program, answer: Answer, witness: Answer | None) -> Answer:
    """The answer to a minimisation, unless it has no clustering or the verified witness disproves its claim."""
    claims_nothing = answer.status == "feasible" and answer.bound is None
    if claims_nothing or witness is None or witness.labels is None:
        return answer
    if (verdict := verify(program, witness.labels)).violations:
        return answer
    if answer.labels is None:
        return as_last_resort(witness)
    bound = verify(program, answer.labels).objective if answer.bound is None else answer.bound
    return witness if is_overruled(replace(answer, bound=bound), verdict.objective) else answer
