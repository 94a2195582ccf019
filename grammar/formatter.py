"""Lays a program out in one way. Comments and line breaks stay where they are, and so does the meaning."""

from knowclust.grammar.builder import SPELLINGS
from knowclust.grammar.parser import Piece, pieces
from knowclust.grammar.source import Source

_INDENT = "  "
_TIGHT_BEFORE = {",", ")", ":", ";", ".", "..", "..."}
_TIGHT_AFTER = {"(", ".", ".."}


def format_program(source: Source) -> str:
    lines: list[str] = []
    line, brackets, done = "", list[str](), 0
    before: Piece | None = None
    is_tight = False  # No space follows the last piece.
    for piece in [*pieces(source), Piece(len(source.text), "", "end")]:
        position = done
        *ended, last = source.text[done : piece.start].split("\n")
        for gap in [*ended, last] if piece.kind == "end" else ended:
            lines += _finished(line, gap, position - source.text.rfind("\n", 0, position) - 1, len(brackets))
            line, position = "", position + len(gap) + 1
        text = piece.text.lower() if piece.kind == "keyword" else SPELLINGS.get(piece.text, piece.text)
        follows_value = before is not None and (before.kind in ("name", "value") or before.text in ")}")
        closed = brackets.pop() if text in (")", "}") else ""
        is_call = text == "(" and before is not None and before.kind == "name"
        if not line:
            line = _INDENT * len(brackets)
        elif not (is_tight or text in _TIGHT_BEFORE or is_call or closed == "set"):
            line += " "
        line += text
        if text in ("(", "{"):
            brackets.append("(" if text == "(" else "block" if follows_value else "set")
        is_tight = (
            text in _TIGHT_AFTER
            or (text == "{" and not follows_value)
            or (text in "+-" and not follows_value)
        )
        before, done = piece, piece.start + len(piece.text)
    kept = [line for at, line in enumerate(lines) if line or (at and lines[at - 1])]
    return "\n".join(kept).strip("\n") + "\n" if any(kept) else ""


def _finished(code: str, gap: str, column: int, depth: int) -> list[str]:
    """A line with the comment that ends it, which keeps its column if it can. `gap` starts at `column`."""
    padding, mark, comment = gap.rstrip().partition("#")
    if not code:
        return [_INDENT * depth + mark + comment if mark else ""]
    return [(code + "  ").ljust(column + len(padding)) + mark + comment if mark else code]
