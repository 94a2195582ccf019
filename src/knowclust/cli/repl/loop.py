"""Reads statements and commands, from a terminal or from a script on standard input."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from knowclust.cli.invocation import Invocation
from knowclust.cli.repl.commands import Quit, Repl
from knowclust.grammar.errors import Error
from knowclust.grammar.layout import lay_out
from knowclust.version import __version__


def is_unfinished(text: str) -> bool:
    awaits_block = re.match(r"(?i)\s*(rule|for)\s", text) is not None and "{" not in text
    return awaits_block or (not text.lstrip().startswith(":") and lay_out(text).is_open)


def run(call: Invocation, file: Path | None) -> bool:
    """Returns whether all went well: at a terminal it always has, and in a script if there was no mistake."""
    is_terminal = sys.stdin.isatty()
    repl = Repl(call, input if is_terminal else _script_line)
    read = _prompt(repl) if is_terminal else _script_reader()
    if is_terminal:
        repl.say(f"knowclust {__version__}. Type rules; :help lists the commands, and Tab completes.", "dim")
    if file is not None or call.data is not None or call.lets:
        repl.load(file, call)
    went_well = True
    while True:
        try:
            repl.enter(read())
        except (Quit, EOFError):
            return is_terminal or (went_well and repl.session.uncompiled is None)
        except KeyboardInterrupt:
            if not is_terminal:
                raise
            repl.say("interrupted; nothing is lost", "dim")
        except MemoryError:
            repl.say("error: there is not enough memory for that", "red")
            went_well = False
        except Error as error:
            repl.say(error, "red")
            went_well = False
        except Exception as fault:  # A fault of ours must not cost a person their unsaved rules.
            if not is_terminal:
                raise
            repl.say(f"error: a fault in knowclust, {fault!r}; nothing is lost", "red")


def _script_line(prompt: str = "") -> str:
    if not (line := sys.stdin.buffer.readline()):
        raise EOFError
    return line.decode("utf-8-sig", errors="replace").rstrip("\r\n")


def _script_reader() -> Callable[[], str]:
    held: list[str] = []

    def read() -> str:
        text = held.pop() if held else _script_line()
        while is_unfinished(text):
            try:
                line = _script_line()
            except EOFError:
                break
            if line.lstrip().startswith(":"):  # A bracket left open must not swallow `:save`.
                held.append(line)
                break
            text += "\n" + line
        return text

    return read


def _prompt(repl: Repl) -> Callable[[], str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.history import FileHistory, History, InMemoryHistory
    from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
    from prompt_toolkit.lexers import PygmentsLexer

    from knowclust.cli.repl.completion import Completions
    from knowclust.lexer import KcLexer

    keys = KeyBindings()

    @keys.add("enter")
    @keys.add("c-j")
    def enter(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        # An empty line gives up on an unfinished statement.
        if is_unfinished(buffer.text) and buffer.document.current_line.strip():
            buffer.newline()
        else:
            buffer.validate_and_handle()

    class Lenient(FileHistory):
        def store_string(self, string: str) -> None:
            with suppress(OSError):  # A full disk must not stop a line from being entered.
                super().store_string(string)

    history: History
    try:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        path = state / "knowclust" / "history"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)  # Rules name people.
        history = Lenient(path)
    except (OSError, RuntimeError):
        history = InMemoryHistory()
    session: PromptSession[str] = PromptSession(
        "kc> ",
        multiline=True,
        prompt_continuation="... ",
        key_bindings=keys,
        history=history,
        lexer=PygmentsLexer(KcLexer),
        completer=Completions(repl),
        complete_while_typing=False,
    )
    return session.prompt
