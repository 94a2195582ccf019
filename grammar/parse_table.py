"""The LALR parser. Building its table takes longer than a small check, so that is kept beside the compiled modules.

It is kept as JSON, since Lark's own cache unpickles from the shared temporary folder.
"""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

GRAMMAR = files("knowclust.grammar").joinpath("kc.lark").read_text(encoding="utf-8")


@cache
def lalr_parser() -> lark.Lark:
    digest = hashlib.sha256((lark.__version__ + GRAMMAR).encode()).hexdigest()[:16]
    path = Path(__file__).with_name("__pycache__") / f"kc.{digest}.json"
    with suppress(OSError, ValueError):
        return lark.Lark.load(json.loads(path.read_bytes(), object_hook=_with_numbered_keys))
    parser = lark.Lark(GRAMMAR, parser="lalr", propagate_positions=True, maybe_placeholders=False)
    data, memo = parser.memo_serialize([TerminalDef, Rule])
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        part = path.with_suffix(f".{os.getpid()}")
        part.write_text(json.dumps({"data": data, "memo": memo}, default=list))
        part.replace(path)
    return parser


def _with_numbered_keys(entries: dict[str, Any]) -> dict[Any, Any]:
    return {int(key) if key.isdigit() else key: value for key, value in entries.items()}
