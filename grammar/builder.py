"""Lark's trees as ours."""

import re
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from lark import Token, Tree

from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.layout import MAX_NESTING
from knowclust.grammar.source import Source, Span

SPELLINGS = {"==": "=", "≤": "<=", "≥": ">=", "≠": "!="}
_JOINERS = {"difference": "except", "disjunction": "or", "conjunction": "and"}


class Builder:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.line_ends = [match.start() for match in re.finditer("\n", source.text)]

    def span_at(self, start: int, end: int) -> Span:
        return Span(self.source, start, end, bisect_left(self.line_ends, start) + 1)

    def build(self, tree: Tree[Token] | Token, place: Callable[[int], int], depth: int = 0) -> Any:
        """`place` takes a position in the text that Lark read to one in the source."""
        ends: Any = tree if isinstance(tree, Token) else tree.meta
        span = self.span_at(place(ends.start_pos), place(ends.end_pos))
        if isinstance(tree, Token):
            return _leaf(tree.type, span.text, span)
        if depth > MAX_NESTING:
            raise Error(f"this is nested more than {MAX_NESTING} deep", span)
        return _branch(tree.data, span, [self.build(child, place, depth + 1) for child in tree.children])


def number_value(text: str) -> float:
    value = float(text.replace("_", "").rstrip("%"))
    return value / 100 if text.endswith("%") else value


def unquoted(text: str) -> str:
    return text[1:-1].replace('""', '"') if text[0] == '"' else text[1:-1]


def _leaf(kind: str, text: str, span: Span) -> t.Expression | str:
    match kind:
        case "NAME":
            return t.Word(span, text)
        case "NUMBER":
            return t.Number(span, text, number_value(text))
        case "TEXT":
            return t.Quoted(span, unquoted(text))
        case "COLUMN":
            return t.Backticked(span, text[1:-1])
    return SPELLINGS.get(text, text)


def _branch(kind: str, span: Span, parts: list[Any]) -> Any:
    match kind:
        case "word" | "brackets":
            return parts[0]
        case "words" | "cells" | "columns" | "arguments" | "block":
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
        case "signed_number":
            return t.Minus(span, parts[1]) if parts[0] == "-" else parts[1]
        case "sum" | "product" | "power":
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
        case "source":
            return tuple(parts)
        case "clusters" if isinstance(parts[-1], tuple):
            return t.Setting(span, "clusters", (*parts[:-1], *parts[-1]))
        case _ if kind.endswith("_option"):
            return t.Option(span, kind.removesuffix("_option"), parts[0])
        case "then" | "then_minimize" | "then_maximize":
            return t.Then(span, kind.partition("_")[2] or None, parts[0])
        case "empty":
            return t.Setting(span, "empty", tuple(t.SetOf(span, listed) for listed in parts))
    values = parts[0] if parts and isinstance(parts[0], tuple) else tuple(parts)
    return t.Setting(span, str(kind), values)
