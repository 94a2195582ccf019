"""HTML in which every string is escaped, unless it is `Markup`."""

import html
import re
from collections.abc import Iterable, Sequence

from pygments import highlight
from pygments.formatters import HtmlFormatter

from knowclust.grammar.errors import printable
from knowclust.lexer import KcLexer

_MOST_CHARACTERS = 600


class Markup(str):
    """HTML that is ours."""


def escaped(content: object) -> str:
    return content if isinstance(content, Markup) else html.escape(printable(str(content)))


def tag(name: str, *content: object, **attributes: object) -> Markup:
    """`classes` is the attribute `class`. One that is empty or false is left out."""
    written = "".join(
        f' {"class" if key == "classes" else key}="{escaped(value)}"'
        for key, value in attributes.items()
        if value
    )
    return Markup(
        f"<{name}{written}>" + ("" if name == "img" else f"{''.join(map(escaped, content))}</{name}>")
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], classes: str = "") -> Markup:
    lines = [tag("tr", *(tag("th", heading) for heading in headings))] if headings else []
    lines += [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return scrolling(lines, classes)


def scrolling(lines: Sequence[Markup], classes: str) -> Markup:
    return tag("div", tag("table", *lines, classes=classes), classes="scroll") if lines else Markup()


def code(text: str) -> Markup:
    text = printable(text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + " ...")
    coloured = highlight(text, KcLexer(), HtmlFormatter(nowrap=True, noclasses=True))
    return tag("code", Markup(coloured.rstrip("\n")))


def prose(name: str, sentence: str, **attributes: object) -> Markup:
    """What stands between backticks is code."""
    parts = re.split(r"`([^`]+)`", sentence)
    return tag(name, *(tag("code", part) if at % 2 else part for at, part in enumerate(parts)), **attributes)
