"""Reads the words that follow a command."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from knowclust.grammar.errors import Error


def words_of(text: str, usage: str) -> list[str]:
    """Quotes count only around a whole word, so that O'Neil is one."""
    bare = r"\S+" if "FILE" in usage else r"[^\s,]+"
    found = re.findall(rf'"((?:[^"]|"")+)"|\'([^\']+)\'|({bare})', text)
    return [double.replace('""', '"') or single or word for double, single, word in found]


def program_path(file: str) -> Path:
    return Path(file) if Path(file).suffix else Path(f"{file}.kc")


def number_of(word: str, kind: Callable[[str], Any]) -> Any:
    try:
        return kind(word)
    except ValueError:
        raise Error(f"expected a {'whole ' * (kind is int)}number, not `{word}`") from None
