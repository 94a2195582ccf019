"""Program text, and places in it."""

from dataclasses import dataclass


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

    def line_with(self, text: str) -> str:
        """Its line, with this text in its place and without a comment."""
        line, start = self.line_text, self.column - 1
        return (line[:start] + text + line[start + self.end - self.start :].partition(" #")[0]).strip()

    def __contains__(self, other: "Span | None") -> bool:
        return other is not None and other.source is self.source and self.start <= other.start < self.end

    def to(self, last: "Span") -> "Span":
        return Span(self.source, self.start, last.end, self.line)
