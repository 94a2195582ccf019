"""Binds thousands of statements of one shape, such as `CL(a, b)` and `CL(c, d)`, as the iterations of one loop.

Each word that differs between them becomes a placeholder. A placeholder's own text is no name, id, column or value, so whatever
does not know about placeholders fails on one, and then the statements are bound one by one.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields, replace
from itertools import chain
from typing import Any

import numpy as np

from knowclust.compiler.bind.scope import Deferred, Placeholder, Scope
from knowclust.compiler.bind.statements import bind
from knowclust.compiler.bind.vocabulary import BUILT_IN_FUNCTIONS, BUILT_IN_WORDS
from knowclust.compiler.bound import OnClusters, OnPairs, Rule, Spread
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Ints

LEAST_BATCH = 16
_BUILT_IN = frozenset([*BUILT_IN_WORDS, *BUILT_IN_FUNCTIONS])


def bind_batches(
    statements: Sequence[t.Statement], lets: Mapping[str, t.Let], top: Scope
) -> tuple[list[Rule], set[int]]:
    """The rules of the statements that can be bound many at a time, and those statements' positions."""
    rules: list[Rule] = []
    done: set[int] = set()
    pending = _groups(statements, lets, top) if len(statements) >= LEAST_BATCH else []
    while pending:
        if len(origins := pending.pop()) < LEAST_BATCH:
            continue
        batch = _Batch(lets, top, len(origins))
        try:
            bound = batch.rules([statements[origin] for origin in origins.tolist()], origins)
        except Error:  # Halving leaves only the few around a mistake to be bound one by one.
            pending += np.array_split(origins, 2)[::-1]
            continue
        if batch.unbatched.any():
            pending.append(origins[~batch.unbatched])
        elif all(isinstance(r.body, OnPairs | OnClusters | Spread) and not r.uses_k for r in bound):
            rules += bound
            done.update(origins.tolist())
    return rules, done


def _groups(statements: Sequence[t.Statement], lets: Mapping[str, t.Let], top: Scope) -> list[Ints]:
    """Statements of one shape that agree in every word that has a meaning of its own, the last group first."""
    uses = Counter(chain.from_iterable(statement.words for statement in statements))
    table, named = top.table, [lets[word] for word in uses if word in lets]
    fixed: dict[str, Hashable] = {
        word: word
        for word in {*uses, *chain.from_iterable(let.words for let in named)}
        if word in top.names or (word[0] > "9" and word.lower() in _BUILT_IN) or table.has_column(word)
    }
    meanings = dict(fixed)
    for let in named:  # `let` names of one shape that are used only here and there can share a placeholder.
        name = let.name.text
        is_ambiguous = (
            name.lower() in _BUILT_IN or table.has_column(name) or (table.has_ids and name in table.ids)
        )
        if uses[name] < LEAST_BATCH and not is_ambiguous and let.shape and let.shape.names == [0]:
            meanings[name] = (let.shape, *map(fixed.get, let.words[1:]))
    groups: dict[Hashable, list[int]] = {}
    sizes = Counter(statement.shape for statement in statements)
    for origin, statement in enumerate(statements):
        shape, words = statement.shape, statement.words
        if shape and sizes[shape] >= LEAST_BATCH and not isinstance(statement, t.Setting):
            own = {words[at] for at in shape.names}
            key = [word if word in own else meanings.get(word) for word in words]
            groups.setdefault((shape, *key), []).append(origin)
    return [np.array(origins) for origins in reversed(groups.values())]


class _Batch:
    def __init__(self, lets: Mapping[str, t.Let], top: Scope, count: int) -> None:
        self.lets = lets
        self.scope = top.inner({}, np.zeros(count, np.int64))
        self.unbatched = self.scope.unbatched = np.zeros(count, np.bool_)
        self.examples: list[Span] = []

    def rules(self, statements: Sequence[t.Statement], origins: Ints) -> list[Rule]:
        context = self.scope.context
        context.steps, context.statement, known = 0, statements[0].span, len(context.warnings)
        try:
            rules = bind(self.with_placeholders(statements), self.scope, origins)
        finally:
            warnings = context.warnings[known:]
            context.warnings[known:] = [w for w in warnings if not any(w.span in s for s in self.examples)]
        has_own_warning = len(context.warnings) < known + len(warnings)
        if has_own_warning and not self.unbatched.any() and context.extent.is_whole:
            raise Error("a warning belongs on the line that it is about")
        return rules

    def with_placeholders(self, statements: Sequence[t.Statement]) -> Any:
        example = statements[0]
        self.examples.append(example.span)
        columns = zip(*(statement.words for statement in statements), strict=True)
        differing = {
            start: words
            for start, words in zip(example.shape.starts(example), columns, strict=True)
            if words.count(words[0]) < len(words)
        }

        def changed(node: Any) -> Any:
            if isinstance(node, t.Literal):
                return self.placeholder(node, words) if (words := differing.get(node.span.start)) else node
            if isinstance(node, tuple):
                return tuple(map(changed, node))
            if isinstance(node, t.Expression | t.Statement | t.Loop):
                return replace(
                    node, **{part.name: changed(getattr(node, part.name)) for part in fields(node)}
                )
            return node

        return changed(example.value if isinstance(example, t.Let) else example)

    def placeholder(self, example: t.Literal, words: Sequence[str]) -> t.Literal:
        placeholders = self.scope.context.placeholders
        node = replace(example, text=f"\0placeholder {len(placeholders)}")
        placeholders[node] = Placeholder(node, words, self.scope)
        if isinstance(node, t.Word) and example.text in self.lets:
            value = self.with_placeholders([self.lets[word] for word in words])
            self.scope.names[node.text] = Deferred(value, self.scope, is_top_level=True)
        return node
