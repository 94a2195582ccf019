"""Ids, values and columns as a program writes them."""

import re


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def as_word(text: str) -> str:
    """Bare if it can be."""
    is_plain = re.fullmatch(r"\w+", text) and text.lower() not in ("not", "rows", "and", "or", "in", "for")
    return text if is_plain else quoted(text)


def column_word(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"
