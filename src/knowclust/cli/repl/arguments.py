"""Reads the words that follow a command."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from knowclust.grammar.errors import Error, did_you_mean
from knowclust.outcome import Outcome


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


def label_of(word: str, result: Outcome) -> int:
    """The label of the cluster that is shown so. An exact name wins, and otherwise one that differs only in case."""
    if not result.names:
        return number_of(word, int)
    labels = dict(zip(map(str, result.shown_clusters), result.cluster_numbers.tolist(), strict=True))
    alike = [word] if word in labels else [name for name in labels if name.casefold() == word.casefold()]
    if len(alike) != 1:
        raise Error(f"there is no cluster `{word}`", help=did_you_mean(word, labels) or "`:show` lists them")
    return labels[alike[0]]
