"""The standard library: rules written in the language itself."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from itertools import takewhile

from knowclust.grammar.errors import Error, did_you_mean
from knowclust.grammar.parser import parse
from knowclust.grammar.source import Source
from knowclust.grammar.tree import Definition

FILES = ("links.kc", "amounts.kc", "distances.kc")
_FOR_OPTIONAL_ROWS = "optional.kc"


@cache
def sources() -> tuple[Source, ...]:
    return tuple(map(_source, FILES))


@cache
def _source(name: str) -> Source:
    return Source(f"stdlib/{name}", files(__name__).joinpath(name).read_text("utf-8"))


def holds(source: Source) -> bool:
    return source in (*sources(), _source(_FOR_OPTIONAL_ROWS))


@cache
def definitions(has_optional_rows: bool = False) -> dict[str, Definition]:
    read = *sources(), *[_source(_FOR_OPTIONAL_ROWS)] * has_optional_rows
    rules = (rule for source in read for rule in parse(source))
    return {rule.name.text: rule for rule in rules if isinstance(rule, Definition)}


def signature(rule: Definition) -> str:
    return f"{rule.name.text}({', '.join(rule.parameters)}{'...' if rule.has_rest else ''})"


def doc(rule: Definition) -> str:
    """The comment lines just above a rule, the library's or a user's."""
    above = rule.span.source.text[: rule.span.start].split("\n")[:-1]
    comments = takewhile(lambda line: line.lstrip().startswith("#"), reversed(above))
    return "\n".join(line.strip().lstrip("#").strip() for line in reversed(list(comments)))


def manual(name: str | None = None, rules: Mapping[str, Definition] | None = None) -> str:
    """The help on one rule, or a line on each."""
    rules = rules or definitions()
    if name is None:
        width = max(len(signature(rule)) for rule in rules.values())
        lines = ((signature(rule), doc(rule).partition("\n")[0]) for rule in rules.values())
        return "\n".join(f"{call:{width}}  {summary}".rstrip() for call, summary in lines)
    rule = rules.get(name) or {key.lower(): value for key, value in rules.items()}.get(name.lower())
    if rule is None:
        raise Error(f"there is no rule `{name}`", help=did_you_mean(name, rules))
    return "\n\n".join(filter(None, [signature(rule), doc(rule), rule.span.text]))
