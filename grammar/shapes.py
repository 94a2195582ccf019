"""Statements that differ only in their words, such as `CL(a, b)` and `CL(c, d)`, share a shape.

Generated programs have them by the ten thousand. Lark reads one of each shape, and the others' trees are made from
that one's, if they are ever asked for.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import accumulate

from lark import Token, Tree

from knowclust.grammar import tree as t
from knowclust.grammar.builder import Builder
from knowclust.grammar.parse_table import lalr_parser


@cache
def _words() -> re.Pattern[str]:
    """The grammar's own terminals, in its lexer's order. Keywords, called names and columns are part of the shape."""
    known = {terminal.name: terminal.pattern for terminal in lalr_parser().terminals}
    keywords = "|".join(pattern.value for pattern in known.values() if "i" in pattern.flags)
    name, number, text, column = (known[kind].to_regexp() for kind in ("NAME", "NUMBER", "TEXT", "COLUMN"))
    kept = rf"(?i:{keywords})|\.\.+|{column}|(?>{name})(?=\s*\()"
    return re.compile(
        rf"(?=[^ ,()])(?:(?P<kept>{kept})|(?P<word>{number}(?P<NUMBER>)|{name}(?P<NAME>)|(?:{text})(?P<TEXT>)))"
    )


class Shape:
    """Known by the text of the first statement that has it."""

    def __init__(self, builder: Builder, text: str, words: Sequence[str]) -> None:
        self.builder, self.text, self.words = builder, text, words
        self.kind: type[t.Statement] = t.Statement

    @cached_property
    def tree(self) -> Tree[Token]:
        return lalr_parser().parse(self.text)

    @cached_property
    def tokens(self) -> list[Token]:
        return lalr_parser().parse_interactive(self.text).exhaust_lexer()

    @cached_property
    def _matches(self) -> list[re.Match[str]]:
        return [match for match in _words().finditer(self.text) if match["word"]]

    @cached_property
    def _ends(self) -> list[int]:
        return [match.end() for match in self._matches]

    @cached_property
    def fits_others(self) -> bool:
        """Not where the place of a word changes how it is read, as in `let 5 = 1`."""
        read = {(token.start_pos, token.end_pos): token.type for token in self.tokens}
        return all(
            (kind := read.get(match.span())) in ("NAME", "NUMBER", "TEXT") and match[kind] is not None
            for match in self._matches
        )

    @cached_property
    def names(self) -> list[int]:
        """Which words name something, such as a loop's variable, and do not stand for a value."""
        values = {word.meta.start_pos for word in self.tree.find_data("word")}
        return [at for at, match in enumerate(self._matches) if match.start() not in values]

    def places(self, start: int, words: Sequence[str]) -> Callable[[int], int]:
        """From a position in this text to that in the statement at `start` with these words."""
        growth = (len(word) - len(own) for word, own in zip(words, self.words, strict=True))
        shifts, ends = list(accumulate(growth, initial=start)), self._ends
        return lambda position: position + shifts[bisect_right(ends, position)]

    def starts(self, statement: t.Statement) -> list[int]:
        """Where each of a statement's words is in the source."""
        place = self.places(statement.span.start, statement.words)
        return [place(match.start()) for match in self._matches]

    def spelt_out(self, statement: t.Statement) -> t.Statement:
        return self.builder.build(self.tree, self.places(statement.span.start, statement.words))

    def __reduce__(self) -> tuple[type, tuple[Builder, str, Sequence[str]]]:
        return Shape, (self.builder, self.text, self.words)


class Reader:
    """Reads the statements of one source."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.shapes: dict[tuple[str | None, ...], Shape] = {}

    def statement(self, text: str, start: int) -> t.Statement:
        """`text` has no space at either end. Raises Lark's errors."""
        parts = _words().split(text)  # What lies between two matches, and then a match's five groups.
        words = tuple(filter(None, parts[2::6]))
        del parts[2::6]
        shape = self.shapes.get(key := tuple(parts))
        if shape is not None and shape.fits_others:
            statement = object.__new__(shape.kind)
            object.__setattr__(statement, "span", self.builder.span_at(start, start + len(text)))
        else:
            statement = self.builder.build(lalr_parser().parse(text), start.__add__)
            shape = Shape(self.builder, text, words)
            shape.kind = type(statement)
            self.shapes.setdefault(key, shape)
        object.__setattr__(statement, "shape", shape)
        object.__setattr__(statement, "words", words)
        return statement
