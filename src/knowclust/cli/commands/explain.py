from dataclasses import asdict
from pathlib import Path

import click

from knowclust.cli.invocation import PATH, Invocation, print_json, shared_options


@click.command("explain")
@click.argument("file", type=PATH)
@shared_options
def command(call: Invocation, file: Path) -> None:
    """Say what the rules reduce to, how hard they are, and which backend will run."""
    from knowclust.outcome import ComplexityClass
    from knowclust.outputs.summary import describe_plan, show

    problem = call.load(file)
    plan = problem.explain(call.backend)
    if not call.as_json:
        return show(describe_plan(plan, problem.program))
    complexity = ComplexityClass.of(plan.complexity, problem.program)
    hard = [asdict(statement) for statement in complexity.hard_statements]
    details = {"family": complexity.family, "hard_statements": hard, "easy_k": complexity.easy_k}
    route = {"backend": plan.backend, "reason": plan.reason, "passed_over": plan.passed_over}
    return print_json({"complexity": complexity.to_dict() | details, **route, "reduces_to": plan.reduces_to})
