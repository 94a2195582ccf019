"""The scopes that blocks and rule calls open."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from knowclust import stdlib
from knowclust.compiler.bind.scope import Binding, Deferred, Rest, Scope
from knowclust.compiler.tables.table import UNKNOWN, Names
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Diagnostic, Error
from knowclust.grammar.layout import MAX_NESTING
from knowclust.grammar.source import Span


def with_lets(body: Sequence[t.Statement], scope: Scope) -> tuple[list[t.Statement], Scope]:
    """A block's rules, and a scope with its `let` names, which hold throughout it."""
    inner = scope.inner({})
    for statement in body:
        if isinstance(statement, t.Let):
            if statement.name.text in inner.names:
                raise Error(f"`{statement.name.text}` is defined twice", statement.name.span)
            inner.names[statement.name.text] = Deferred(statement.value, inner)
    return [statement for statement in body if not isinstance(statement, t.Let)], inner


def find_rule(call: t.Call, scope: Scope) -> tuple[t.Definition, Scope | None]:
    """The rule that is called, and the scope that it was written in. The user's rules come before the library's."""
    definitions = stdlib.definitions() if scope.context.optional is None else stdlib.definitions(True)
    library = {name: (rule, None) for name, rule in definitions.items()}
    rules = library if is_in_library(call.span) else library | scope.context.rules
    if call.name.text in rules:
        return rules[call.name.text]
    names = Names([*rules, "ML", "CL"])
    position = names.find(call.name.text)
    if position == UNKNOWN:
        is_setting = call.name.text.lower() == "optional"
        hint = (
            "for rows that may be left out, write `optional SET`"
            if is_setting
            else names.hint(call.name.text)
        )
        raise Error(f"there is no rule `{call.name.text}`", call.name.span, hint)
    return rules[names.names[position]]


def is_in_library(span: Span | None) -> bool:
    return span is not None and stdlib.holds(span.source)


@contextmanager
def called(call: t.Call, scope: Scope) -> Iterator[tuple[list[t.Statement], Scope]]:
    """The statements of a called rule and their scope. Mistakes and warnings in the library point at the call."""
    context = scope.context
    rule, home = find_rule(call, scope)
    if rule in context.calling:
        raise Error(f"`{rule.name.text}` calls itself", call.span, "rules cannot be recursive")
    if len(context.calling) >= MAX_NESTING:
        raise Error(f"rule calls are nested more than {MAX_NESTING} deep", call.span)
    context.count_step(call.span)
    single = rule.parameters[: -1 if rule.has_rest else None]
    arguments = [Deferred(argument, scope) for argument in call.arguments[: len(single)]]
    others = scope.flattened(call.arguments[len(single) :])
    if len(arguments) < len(single) or (others and not rule.has_rest):
        help = f"it is written `{stdlib.signature(rule)}`"
        raise Error(f"`{rule.name.text}` is given {len(call.arguments)} arguments", call.span, help)
    names: dict[str, Binding] = dict(zip(single, arguments, strict=True))
    if rule.has_rest:
        names[rule.parameters[-1]] = Rest(tuple(others))
    first_warning = len(context.warnings)
    context.calling.append(rule)
    try:
        yield with_lets(rule.body, Scope(context, names, home, scope.iterations, scope))
    except Error as error:
        raise Error.of(_outside_library(error.diagnostics, call.span)) from None
    finally:
        context.calling.pop()
    context.warnings[first_warning:] = _outside_library(context.warnings[first_warning:], call.span)


def _outside_library(diagnostics: Sequence[Diagnostic], call: Span) -> list[Diagnostic]:
    return [replace(each, span=call) if is_in_library(each.span) else each for each in diagnostics]
