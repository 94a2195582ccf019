"""The program that a session is building, kept as text so that comments and layout survive."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from knowclust import stdlib
from knowclust.compiler.bind.parameters import parameters, refuse_unused
from knowclust.compiler.settings.outline import file_of, key_of, with_imports
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.parser import parse
from knowclust.grammar.quoting import as_word, quoted
from knowclust.grammar.source import Source, Span

NAME = "rules"  # Messages say rules:3, and `:rules` shows the same line numbers.


@dataclass(frozen=True)
class Document:
    """The files that it names are relative to the working directory."""

    text: str = ""

    @cached_property
    def source(self) -> Source:
        return Source(NAME, self.text)

    @cached_property
    def statements(self) -> list[t.Statement]:
        return parse(self.source)

    def with_imports(self) -> list[t.Statement]:
        return with_imports(self.source, self.statements)

    @property
    def known_rules(self) -> dict[str, t.Definition]:
        """The library's and its own."""
        return stdlib.definitions() | {s.name.text: s for s in self.statements if isinstance(s, t.Definition)}

    def adding(self, text: str) -> "Document":
        """With these statements at the end. Each takes the place of one that sets or defines the same thing."""
        keys = {key_of(statement) for statement in parse(Source("input", text))} - {None}
        replaced = [statement.span for statement in self.statements if key_of(statement) in keys]
        return Document(self._without(replaced) + text.strip("\n") + "\n")

    def dropping(self, lines: list[int]) -> "Document":
        spans, every = [], [statement.span for statement in self.statements]
        for line in lines:
            if not (found := [span for span in every if 0 <= line - span.line <= span.text.count("\n")]):
                raise Error(f"there is no statement on line {line}", help="`:rules` lists them")
            spans += found
        return Document(self._without(spans))

    def _without(self, spans: list[Span]) -> str:
        text = self.text
        for span in sorted(set(spans), key=lambda span: -span.start):
            start, end = text.rfind("\n", 0, span.start) + 1, (text + "\n").index("\n", span.end)
            before, after = text[start : span.start], text[span.end : end].lstrip("; \t")
            is_alone = not before.strip("; \t") and after[:1] in ("", "#")
            kept = "" if is_alone else (before + after).rstrip("; \t") + "\n"
            text = text[:start] + kept + text[end + 1 :]
        return text

    def setting(self, name: str) -> t.Setting | None:
        return next((s for s in self.statements if isinstance(s, t.Setting) and s.name == name), None)

    def replacing(self, span: Span, text: str) -> "Document":
        if text == span.text:  # It need not be parsed again.
            return self
        return Document(self.text[: span.start] + text + self.text[span.end :])

    def moved(self, origin: Path, destination: Path) -> "Document":
        """With the files that it names, now relative to `origin`, relative to `destination`."""
        document = self
        for statement in reversed(self.statements):
            if (name := file_of(statement)) and not Path(name.text).is_absolute():
                path = os.path.relpath((origin / name.text).resolve(), destination.resolve())
                document = document.replacing(name.span, quoted(Path(path).as_posix()))
        return document

    def overridden(self, data: Path | None, params: Mapping[str, Any]) -> "Document":
        """With `--data` and `--set` written in, so that what is saved runs the same."""
        document = self
        if data is not None:
            line, name = self.setting("data"), quoted(data.as_posix())
            document = self.replacing(line.values[0].span, name) if line else self.adding(f"data {name}")
        refuse_unused(params, document.statements)
        lets = {s.name.text: s.value for s in document.statements if isinstance(s, t.Let)}
        for name, value in parameters(params, lets).items():
            if isinstance(value, t.Quoted):
                text = quoted(value.text)
            elif isinstance(value, t.Word) and value.text != "rows":
                text = as_word(value.text)
            else:
                text = value.span.source.text
            document = document.adding(f"let {name} = {text}")
        return document
