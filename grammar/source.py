"""Program text, and places in it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_COMMENT = re.compile(r"#[^\"'`\u201d\u2019]*$")  # A `#` inside quotes has a closing quote after it.


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """The text of one program. `name` is its path, or a label such as `<string>`."""

    name: str
    text: str


@dataclass(frozen=True, slots=True)
class Span:
    """The characters `start:end` of a source, which begin on `line` (from 1)."""

    source: Source
    start: int
    end: int
    line: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def line_text(self) -> str:
        text = self.source.text
        end = text.find("\n", self.start)
        return text[self.start - self.column + 1 : len(text) if end < 0 else end]

    def line_with(self, changes: Mapping["Span", str]) -> str:
        """Its line without a comment, and with these texts in place of those spans that lie on it."""
        line, first = self.line_text, self.start - self.column + 1
        for span in sorted(changes, key=lambda span: -span.start):
            if (span.source, span.line) == (self.source, self.line):
                line = line[: span.start - first] + changes[span] + line[span.end - first :]
        return _COMMENT.sub("", line).strip()

    def __contains__(self, other: "Span | None") -> bool:
        return other is not None and other.source is self.source and self.start <= other.start < self.end

    def to(self, last: "Span") -> "Span":
        return Span(self.source, self.start, last.end, self.line)
