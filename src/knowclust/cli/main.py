"""Finds the command, runs it, and turns whatever ends it into an exit code."""

import gc
import json
import os
import pkgutil
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from knowclust.cli import commands
from knowclust.grammar.errors import Error
from knowclust.version import __version__

MISTAKE, UNKNOWN, READER_GONE = 2, 3, 141


class Commands(click.Group):
    """Imports a command's module only when it is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return import_module(f"{commands.__name__}.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except MemoryError:
            error = Error("there is not enough memory for this")
        except BrokenPipeError:  # As under `| head`. Click would exit with 1, which means infeasible.
            ctx.exit(READER_GONE)
        except OSError as failure:  # Files have their own messages, so this is most likely standard output.
            error = Error(f"cannot go on: {failure}")
        except Error as raised:
            error = raised
        except KeyboardInterrupt:
            click.echo("unknown: interrupted", err=True)
            if as_json:
                click.echo(json.dumps({"status": "unknown", "interrupted": True}))
            ctx.exit(UNKNOWN)
        with suppress(OSError):
            click.echo(str(error), err=True)
            if as_json:
                click.echo(json.dumps({"error": str(error)}))
        ctx.exit(MISTAKE)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="knowclust")
def kc() -> None:
    """Cluster a table under rules: get a verified clustering, or the rules that conflict.

    Exit codes: 0 optimal or feasible, 1 infeasible, 2 a mistake in the input, 3 unknown.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # An id that the terminal cannot show is no reason to fail.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Libraries make objects by the hundred thousand. Searching them for cycles, as they load and again at the exit,
    # would slow a short run.
    gc.set_threshold(200_000)
    # Unwinding removes a half-written file, and ends any process that was started.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        kc(prog_name="kc")
    finally:
        gc.freeze()
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try once more as it ends, and change the exit code.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
