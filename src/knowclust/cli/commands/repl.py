import sys
from pathlib import Path

import click

from knowclust.cli.invocation import PATH, Invocation, shared_options
from knowclust.grammar.errors import Error


@click.command("repl")
@click.argument("file", type=PATH, required=False)
@shared_options
def command(call: Invocation, file: Path | None) -> None:
    """Explore rules interactively, or run a script of them from standard input."""
    from knowclust.cli.repl.loop import run

    if call.as_json:
        raise Error("the REPL has no --json")
    sys.exit(0 if run(call, file) else 2)
