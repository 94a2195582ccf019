"""Binds thousands of statements that differ only in their ids, such as `CL(a, b)` and `CL(c, d)`, as one loop."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from knowclust.compiler.bind.scope import Binding, Cells, Scope
from knowclust.compiler.bind.statements import bind
from knowclust.compiler.bound import OnClusters, OnPairs, Rule
from knowclust.compiler.tables.frames import as_column
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error

LEAST_BATCH = 64
_WORDS = (t.Word, t.Number, t.Quoted)


def shape_of(node: Any, scope: Scope, words: list[str]) -> Hashable | None:
    """What statements of one batch share; None where it is not made of library calls on plain words."""
    if isinstance(node, _WORDS):
        words.append(node.text)
        is_plain = (
            node.text.strip() and not scope.find(node) and node.text.lower() not in ("rows", "k", "size")
        )
        return "word" if is_plain else None
    parts: list[Any]
    match node:
        case t.Holds(formula=part) | t.Not(operand=part):
            label, parts = "", [part]
        case t.Soft(weight=weight, rule=rule):
            label, parts = "", [rule] if weight is None else [weight, rule]
        case t.Call(name=name, arguments=arguments) if not _may_be_users(name.text, scope):
            label, parts = name.text, list(arguments)
        case t.Logic(operator=operator, operands=operands):
            label, parts = operator, list(operands)
        case t.SetOf(items=items):
            label, parts = "", list(items)
        case _:
            return None
    shapes = tuple(shape_of(part, scope, words) for part in parts)
    return None if None in shapes else (type(node).__name__, label, shapes)


def _may_be_users(name: str, scope: Scope) -> bool:
    """A user's rule may compare a word with cells, where a typo must be caught word by word."""
    return any(name.lower() == own.lower() for own in scope.context.rules)


def _with_slots(node: Any, slots: Iterator[int]) -> Any:
    """The statement with each word replaced by the name of a slot, in the order that `shape_of` meets them."""
    if isinstance(node, _WORDS):
        return t.Word(node.span, f" {next(slots)}")
    changes = {}
    for name in ("weight", "rule", "formula", "operand", "arguments", "operands", "items"):
        if (part := getattr(node, name, None)) is not None:
            changes[name] = (
                tuple(_with_slots(p, slots) for p in part)
                if isinstance(part, tuple)
                else _with_slots(part, slots)
            )
    return replace(node, **changes)


def bind_batch(
    example: t.Statement, origins: Sequence[int], words: Sequence[Sequence[str]], top: Scope
) -> list[Rule] | None:
    """None where they must be bound apart: to name a mistake, or because the rule does not work as a loop."""
    turns = np.arange(len(origins))
    slots = enumerate(zip(*words, strict=True))
    names: dict[str, Binding] = {f" {at}": Cells(as_column("", column), turns) for at, column in slots}
    try:
        rules = bind(_with_slots(example, count()), top.inner(names, turns * 0), np.array(origins))
    except Error:
        return None
    return (
        rules
        if all(isinstance(rule.body, OnPairs | OnClusters) and not rule.uses_k for rule in rules)
        else None
    )
