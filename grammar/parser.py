"""Text to syntax tree. No Lark tree or exception leaves this module."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from lark.exceptions import UnexpectedInput, UnexpectedToken

from knowclust.grammar import tree as t
from knowclust.grammar.builder import Builder
from knowclust.grammar.errors import Diagnostic, Error, did_you_mean
from knowclust.grammar.layout import lay_out
from knowclust.grammar.shapes import Reader
from knowclust.grammar.source import Source

MAX_PROGRAM_CHARACTERS = 20_000_000
MAX_MISTAKES = 10

# How each statement that opens with a keyword is written.
USAGE = {
    "data": 'data "FILE" id COLUMN sheet "NAME" encoding "cp1250"',
    "empty": 'empty "NA", -1 in COLUMN, COLUMN',
    "points": "points a, b, c",
    "features": "features x, y",
    "metric": "metric cosine",
    "distances": 'distances "FILE"',
    "scale": "scale standard",
    "reduce": "reduce 2",
    "weight": "weight COLUMN",
    "missing": "missing drop",
    "outliers": "outliers 20%",
    "clusters": 'clusters 5`, `clusters 3..8` or `clusters any from "FILE" id COLUMN',
    "optional": "optional SET",
    "minimize": "minimize sse` or `minimize moved then sse",
    "maximize": "maximize separation",
    "previous": 'previous "FILE"` or `previous COLUMN',
    "adjacent": 'adjacent "FILE"`, `adjacent borders`, `adjacent voronoi` or `adjacent nearest(8)',
    "scores": 'scores "FILE" threshold 0.5',
    "penalty": "penalty 2.5",
    "pairs": 'pairs "FILE"',
    "import": 'import "FILE.kc"',
    "let": "let NAME = VALUE",
    "rule": "rule Name(a, rest...) { ... }",
    "soft": "soft 2: RULE",
    "for": "for v in SET { ... }",
    "each": "each cluster: FORMULA",
    "cluster": "cluster 0: FORMULA",
}
# These are keywords only before a space and a value, so a rule or a `let` may take their names.
SOFT_KEYWORDS = (
    "adjacent",
    "distances",
    "empty",
    "optional",
    "previous",
    "scores",
)
_SEMICOLON = re.compile(r"[^\S\n]*;")
_KINDS = {"NAME": "name", "NUMBER": "value", "TEXT": "value", "COLUMN": "value"}


def parse(source: Source) -> list[t.Statement]:
    """The statements of a program. Raises one Error for all its syntax mistakes."""
    if len(source.text) > MAX_PROGRAM_CHARACTERS:
        raise Error(
            f"{source.name} is longer than {MAX_PROGRAM_CHARACTERS:,} characters",
            help='put links in bulk in a table, and read it with `pairs "FILE"`',
        )
    layout, builder = lay_out(source.text), Builder(source)
    reader = Reader(builder)
    mistakes = [Diagnostic(message, builder.span_at(at, at + 1)) for at, message in layout.mistakes]
    statements = []
    for start, end in layout.statements:
        text = layout.text[start:end]
        try:
            statements.append(reader.statement(text, start))
        except UnexpectedInput as surprise:
            mistakes.append(_explain(surprise, text, start, builder))
        except Error as error:
            mistakes += error.diagnostics
        if len(mistakes) >= MAX_MISTAKES:
            break
    if mistakes:
        raise Error.of(sorted(mistakes, key=lambda mistake: mistake.span.start if mistake.span else 0))
    return statements


class Piece(NamedTuple):
    start: int
    text: str
    kind: str  # "keyword", "name", "value" or "sign".


def pieces(source: Source) -> Iterator[Piece]:
    """A program's tokens as the parser sees them, without comments and line ends."""
    done = 0
    for statement in parse(source):
        yield from _semicolons(source.text, done, statement.span.start)
        place = statement.shape.places(statement.span.start, statement.words)
        for token in statement.shape.tokens:
            kind = "keyword" if token.type[0] == "_" and token.isalpha() else _KINDS.get(token.type, "sign")
            if token != "\n":
                start = place(token.start_pos)
                yield Piece(start, source.text[start : place(token.end_pos)], kind)
        done = statement.span.end
    yield from _semicolons(source.text, done, len(source.text))


def _semicolons(text: str, start: int, end: int) -> Iterator[Piece]:
    """The one that ends the statement before a gap, if it has one."""
    if start and (match := _SEMICOLON.match(text, start, end)):
        yield Piece(match.end() - 1, ";", "sign")


def parse_expression(source: Source) -> t.Expression:
    """The whole text must be the value: `C#` is not `C` and a comment."""
    match parse(source):
        case [t.Holds(span=span, formula=expression)] if span.text == source.text.strip():
            return expression
    raise Error(f"{source.name} is not one value: `{source.text}`")


def _explain(surprise: UnexpectedInput, text: str, offset: int, builder: Builder) -> Diagnostic:
    token = surprise.token if isinstance(surprise, UnexpectedToken) else None
    at = len(text) if token is not None and token.type == "$END" else surprise.pos_in_stream or 0
    found = text[at : at + (len(token) if token else 1)]
    span = builder.span_at(offset + at, offset + at + len(found))
    opening = re.findall(r"\w+", re.split(r"[\n;{]", text[:at])[-1])[:1]
    keyword = opening[0].lower() if opening else ""
    help = f"it is written `{USAGE[keyword]}`" if keyword in USAGE else None
    if not found.strip("\n; "):
        return Diagnostic("the statement ends too soon", span, help)
    if token is None and found in "\"'`“":
        return Diagnostic(f"this {found} is never closed", span)
    if keyword in SOFT_KEYWORDS and not re.match(r"\w+\s*\(", text):
        return Diagnostic(f"did not expect `{found}` here", span, help)
    if opening and text[:at].strip() == opening[0]:
        if hint := did_you_mean(keyword, USAGE.keys() - {keyword} if help is None else ()):
            start = offset + text.index(opening[0])
            return Diagnostic(
                f"unknown keyword `{opening[0]}`", builder.span_at(start, start + len(keyword)), hint
            )
    elif found == "*" and text[:at].endswith("*"):
        help = "a power is written `x ^ 2`"
    elif found in "&|!":
        help = "conditions are joined by `and`, `or` and `not`"
    elif found in "[]":
        help = "a set is written in braces: `{a, b}`"
    elif token is not None and token.type == "NAME" and re.search(r"\w\s+$", text[:at]):
        help = did_you_mean(found, ("and", "implies", "except")) or (
            'text or an id with spaces goes in "quotes", and a column with spaces in `backticks`'
        )
    return Diagnostic(f"did not expect `{found}` here", span, help)
