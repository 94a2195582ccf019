"""Mistakes in a program, its data or a call, as data and as text."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from knowclust.grammar.source import Span

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_EXCERPT_WIDTH = 100


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One mistake or warning: what is wrong, where, and what might mend it."""

    message: str
    span: Span | None = None
    help: str | None = None

    def render(self, level: str = "error") -> str:
        lines = [f"{level}: {self.message}"]
        if self.span is not None:
            lines += _excerpt(self.span)
        if self.help:
            lines.append(f"help: {self.help}")
        return printable("\n".join(lines))


def _excerpt(span: Span) -> list[str]:
    skipped = max(0, span.column - 1 - _EXCERPT_WIDTH * 2 // 3)
    shown = span.line_text.replace("\t", " ")[skipped : skipped + _EXCERPT_WIDTH]
    offset = span.column - 1 - skipped
    carets = "^" * max(1, min(span.end - span.start, len(shown) - offset))
    margin = " " * len(str(span.line))
    return [
        f"{margin}--> {span.source.name}:{span.line}:{span.column}",
        f"{span.line} | {shown}",
        f"{margin} | {' ' * offset}{carets}",
    ]


class Error(ValueError):
    """A mistake in the program, the data or the call. Prints as the command's message does."""

    def __init__(self, message: str, span: Span | None = None, help: str | None = None) -> None:
        super().__init__(message, span, help)
        self.diagnostics = [Diagnostic(message, span, help)]

    @classmethod
    def of(cls, diagnostics: Iterable[Diagnostic]) -> "Error":
        """One error that reports several mistakes."""
        found = list(dict.fromkeys(diagnostics))
        error = cls(found[0].message, found[0].span, found[0].help)
        error.diagnostics = found
        return error

    @staticmethod
    @contextmanager
    def pointing_at(span: Span | None) -> Iterator[None]:
        """Mistakes raised inside that have no place of their own get this one."""
        try:
            yield
        except Error as error:
            raise Error.of(replace(d, span=d.span or span) for d in error.diagnostics) from None

    def __str__(self) -> str:
        return "\n\n".join(diagnostic.render() for diagnostic in self.diagnostics)


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """A hint that names the nearest of `known`, if one is near."""
    by_folded = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_folded, n=1, cutoff=0.55)
    return f"did you mean `{by_folded[near[0]]}`?" if near else None
