"""Text to syntax tree. No Lark tree or exception leaves this module."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from lark import Lark, Token, Tree
from lark.exceptions import UnexpectedInput, UnexpectedToken

from knowclust.grammar import tree as t
from knowclust.grammar.errors import Diagnostic, Error, did_you_mean
from knowclust.grammar.layout import MAX_NESTING, lay_out
from knowclust.grammar.source import Source, Span

MAX_PROGRAM_CHARACTERS = 20_000_000
MAX_MISTAKES = 10

GRAMMAR = files("knowclust.grammar").joinpath("kc.lark").read_text(encoding="utf-8")

# How each statement that opens with a keyword is written.
USAGE = {
    "data": 'data "FILE" id COLUMN',
    "points": "points a, b, c",
    "features": "features x, y",
    "metric": "metric cosine",
    "scale": "scale standard",
    "reduce": "reduce 2",
    "weight": "weight COLUMN",
    "missing": "missing drop",
    "outliers": "outliers 20%",
    "clusters": "clusters 5` or `clusters 3..8",
    "minimize": "minimize sse",
    "maximize": "maximize separation",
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
BUILT_IN_WORDS = ("rows", "size", "k", "diameter", "separation", "nearest")
BUILT_IN_FUNCTIONS = (
    *("count", "sum", "mean", "share", "diameter", "span", "spread", "total", "length", "values", "filled"),
    *("any", "all", "geo", "text", "abs", "floor", "ceil", "min", "max"),
)
_OPERATORS = {"==": "=", "≤": "<=", "≥": ">=", "≠": "!="}
_WORD = re.compile(r"(?!(?i:not)\b)[A-Za-z]\w*|[0-9]+")
_PLAIN_CALL = re.compile(rf" *([A-Za-z]\w*)\((?:{_WORD.pattern})(?:, *(?:{_WORD.pattern}))*(\)) *")
_KINDS = {"NAME": "name", "NUMBER": "value", "TEXT": "value", "COLUMN": "value"}
_JOINERS = {"difference": "except", "disjunction": "or", "conjunction": "and"}


@cache
def _lark() -> Lark:
    return Lark(GRAMMAR, parser="lalr", propagate_positions=True, maybe_placeholders=False)


def parse(source: Source) -> list[t.Statement]:
    """The statements of a program. Raises one Error for all its syntax mistakes."""
    if len(source.text) > MAX_PROGRAM_CHARACTERS:
        raise Error(
            f"{source.name} is longer than {MAX_PROGRAM_CHARACTERS:,} characters",
            help='put links in bulk in a table, and read it with `pairs "FILE"`',
        )
    layout, builder = lay_out(source.text), _Builder(source)
    mistakes = [Diagnostic(message, builder.span_at(at, at + 1)) for at, message in layout.mistakes]
    statements = []
    for start, end in layout.statements:
        builder.offset, text = start, layout.text[start:end]
        try:
            statements.append(builder.plain_call(text) or builder.build(_lark().parse(text)))
        except UnexpectedInput as surprise:
            mistakes.append(_explain(surprise, text, builder))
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
    parse(source)
    layout = lay_out(source.text)
    for start, end in layout.statements:
        for token in _lark().parse_interactive(layout.text[start:end]).exhaust_lexer():
            kind = "keyword" if token.type[0] == "_" and token.isalpha() else _KINDS.get(token.type, "sign")
            if token != "\n":
                yield Piece(start + (token.start_pos or 0), str(token), kind)
        if layout.text[end : end + 1] == ";":
            yield Piece(end, ";", "sign")


def parse_expression(source: Source) -> t.Expression:
    match parse(source):
        case [t.Holds(formula=expression)]:
            return expression
    raise Error(f"{source.name} is not one value: `{source.text}`")


def _explain(surprise: UnexpectedInput, text: str, builder: "_Builder") -> Diagnostic:
    token = surprise.token if isinstance(surprise, UnexpectedToken) else None
    at = len(text.rstrip()) if token is not None and token.type == "$END" else surprise.pos_in_stream or 0
    found = text[at : at + (len(token) if token else 1)]
    span = builder.span_at(builder.offset + at, builder.offset + at + len(found))
    opening = re.findall(r"\w+", re.split(r"[\n;{]", text[:at])[-1])[:1]
    keyword = opening[0].lower() if opening else ""
    help = f"it is written `{USAGE[keyword]}`" if keyword in USAGE else None
    if not found.strip("\n; "):
        return Diagnostic("the statement ends too soon", span, help)
    if token is None and found in "\"'`“":
        return Diagnostic(f"this {found} is never closed", span)
    if opening and text[:at].strip() == opening[0]:
        if hint := did_you_mean(keyword, USAGE.keys() - {keyword} if help is None else ()):
            start = builder.offset + text.index(opening[0])
            return Diagnostic(
                f"unknown keyword `{opening[0]}`", builder.span_at(start, start + len(keyword)), hint
            )
    elif found in "&|!":
        help = "conditions are joined by `and`, `or` and `not`"
    elif found in "[]":
        help = "a set is written in braces: `{a, b}`"
    elif token is not None and token.type == "NAME" and re.search(r"\w\s+$", text[:at]):
        help = did_you_mean(found, ("and", "implies", "except")) or (
            'text or an id with spaces goes in "quotes", and a column with spaces in `backticks`'
        )
    return Diagnostic(f"did not expect `{found}` here", span, help)


class _Builder:
    """Turns Lark's tree for the statement that starts at `offset` into ours."""

    def __init__(self, source: Source) -> None:
        self.source, self.offset = source, 0
        self.line_ends = [match.start() for match in re.finditer("\n", source.text)]

    def span_at(self, start: int, end: int) -> Span:
        return Span(self.source, start, end, bisect_left(self.line_ends, start) + 1)

    def plain_call(self, text: str) -> t.Statement | None:
        """`CL(a, 17)` and its like, which generated programs have by the thousand, read ten times quicker."""
        if not (match := _PLAIN_CALL.fullmatch(text)) or match[1].lower() in (
            *USAGE,
            "not",
            "minimise",
            "maximise",
        ):
            return None
        name, *arguments = (
            _leaf(
                "NUMBER" if word[0].isdigit() else "NAME",
                word[0],
                self.span_at(self.offset + word.start(), self.offset + word.end()),
            )
            for word in _WORD.finditer(text)
        )
        span = self.span_at(self.offset + match.start(1), self.offset + match.end(2))
        return t.Holds(span, _branch("call", span, [name, tuple(arguments)]))

    def build(self, tree: Tree[Token] | Token, depth: int = 0) -> Any:
        place: Any = tree if isinstance(tree, Token) else tree.meta
        span = self.span_at(self.offset + place.start_pos, self.offset + place.end_pos)
        if isinstance(tree, Token):
            return _leaf(tree.type, str(tree), span)
        if depth > MAX_NESTING:
            raise Error(f"this is nested more than {MAX_NESTING} deep", span)
        return _branch(tree.data, span, [self.build(child, depth + 1) for child in tree.children])


def _leaf(kind: str, text: str, span: Span) -> t.Expression | str:
    match kind:
        case "NAME":
            return t.Word(span, text)
        case "NUMBER":
            value = float(text.replace("_", "").rstrip("%"))
            return t.Number(span, text, value / 100 if text.endswith("%") else value)
        case "TEXT":
            return t.Quoted(span, text[1:-1].replace('""', '"') if text[0] == '"' else text[1:-1])
        case "COLUMN":
            return t.Backticked(span, text[1:-1])
    return _OPERATORS.get(text, text)


def _branch(kind: str, span: Span, parts: list[Any]) -> Any:
    match kind:
        case "word" | "brackets":
            return parts[0]
        case "words" | "columns" | "arguments" | "block":
            return tuple(part for part in parts if not isinstance(part, str))
        case "cell":
            return t.Cell(span, *parts)
        case "call":
            return t.Call(span, parts[0], parts[1] if parts[1:] else ())
        case "comprehension":
            return t.Comprehension(span, parts[0], parts[1], tuple(parts[2:]))
        case "set":
            return t.SetOf(span, parts[0] if parts else ())
        case "minus":
            return t.Minus(span, parts[1])
        case "sum" | "product":
            return t.Arithmetic(span, tuple(parts[::2]), tuple(parts[1::2]))
        case "comparison":
            return t.Comparison(span, tuple(parts[::2]), tuple(parts[1::2]))
        case "in" | "not_in":
            return t.In(span, parts[0], parts[1], negated=kind == "not_in")
        case "not":
            return t.Not(span, parts[0])
        case "difference" | "disjunction" | "conjunction":
            return t.Logic(span, _JOINERS[kind], tuple(parts))
        case "expression":
            return t.Logic(span, "or", (t.Not(parts[0].span, parts[0]), parts[1]))
        case "loop":
            return t.Loop(span, parts[0].text if len(parts) == 3 else None, parts[-2].text, parts[-1])
        case "definition":
            names = tuple(part.text for part in parts[1:-1] if isinstance(part, t.Word))
            return t.Definition(span, parts[0], names, parts[-2] == "...", parts[-1])
        case "let":
            return t.Let(span, *parts)
        case "soft":
            return t.Soft(span, parts[0] if len(parts) == 2 else None, parts[-1])
        case "for":
            return t.For(span, *parts)
        case "each_cluster" | "one_cluster":
            return t.OnClusters(span, parts[0] if len(parts) == 2 else None, parts[-1])
        case "each_row":
            return t.OnRows(span, parts[0])
        case "holds":
            return t.Holds(span, parts[0])
    values = parts[0] if parts and isinstance(parts[0], tuple) else tuple(parts)
    return t.Setting(span, str(kind), values)
