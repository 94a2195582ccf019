"""Cuts a program into top-level statements, so that a mistake in one leaves the others readable."""

import re
from dataclasses import dataclass, field

MAX_NESTING = 100

_PIECE = re.compile(
    r"""(?P<quoted> "[^"\n]*" | '[^'\n]*' | “[^“”\n]*” | ‘[^‘’\n]*’ | `[^`\n]*` )
      | (?P<comment> \#[^\n]* )
      | (?P<open> [({] ) | (?P<close> [)}] ) | (?P<end> [\n;] )""",  # noqa: RUF001
    re.VERBOSE,
)
# A brace opens a block, not a set, where an expression has just ended.
_EXPRESSION_END = re.compile(
    r"""(?: [)}"'”’`%\u0300-\u036f\u0900-\u0e7f] | \b(?!(?:in|except|and|or|not|implies)$)\w+ )$""",  # noqa: RUF001
    re.I | re.X,
)
_SETTING = re.compile(r"\s*(?:optional|clusters)\s", re.I)  # These hold sets, and no block.
_BRACE_NEXT = re.compile(r"\s*\{")
_TRIMMED = re.compile(r"\s*+(.*\S)", re.S)
_BLOCK = "block"


@dataclass
class Layout:
    """`text` is the program with comments and run-on line ends blanked, so that positions stay as they were."""

    text: str
    statements: list[tuple[int, int]] = field(default_factory=list)
    mistakes: list[tuple[int, str]] = field(default_factory=list)  # A position and what is wrong there.
    is_open: bool = False  # The text ends inside brackets, so more lines might complete it.


def lay_out(text: str) -> Layout:
    layout = Layout(text)
    blanks: list[tuple[int, int]] = []
    position = 0
    while position < len(text) and len(layout.mistakes) < 10:
        position = _read_statement(layout, position, blanks)
    pieces, done = [], 0
    for start, end in blanks:
        pieces += [text[done:start], " " * (end - start)]
        done = end
    layout.text = "".join(pieces) + text[done:]
    found = (_TRIMMED.match(layout.text, start, end) for start, end in layout.statements)
    layout.statements = [match.span(1) for match in found if match]
    return layout


def _read_statement(layout: Layout, start: int, blanks: list[tuple[int, int]]) -> int:
    """Note the statement that begins at `start`, and return where the next may begin."""
    text = layout.text
    brackets: list[tuple[str, int]] = []
    own_blanks: list[tuple[int, int]] = []
    code, scanned, end = "", start, len(text)  # `code` is the last of the statement so far, without comments.
    mistake, brace = None, -1  # A statement runs on to a brace that opens a later line.
    for piece in _PIECE.finditer(text, start):
        kind, mark, at = piece.lastgroup, piece[0], piece.start()
        code, scanned = text[scanned:at].rstrip()[-20:] or code, piece.end()
        in_block = not brackets or brackets[-1][0] == _BLOCK
        if kind == "comment":
            own_blanks.append(piece.span())
            continue
        if kind == "end":
            if mark == "\n" and in_block and code and at > brace and (found := _BRACE_NEXT.match(text, at)):
                brace = found.end() - 1
            if mark == "\n" and (not in_block or at < brace):
                own_blanks.append(piece.span())
                continue
            if not brackets:
                end = at
                break
        elif kind == "open":
            is_block = in_block and _EXPRESSION_END.search(code) and not _SETTING.match(text, start, at)
            brackets.append((_BLOCK if mark == "{" and is_block else mark, at))
            if len(brackets) > MAX_NESTING:
                mistake = (at, f"brackets are nested more than {MAX_NESTING} deep")
                break
        elif kind == "close":
            if not brackets or (brackets[-1][0] == "(") != (mark == ")"):
                mistake = _unclosed(text, brackets) if not in_block else (at, f"this `{mark}` closes nothing")
                break
            brackets.pop()
        code = "" if kind == "end" else mark
    else:
        if brackets:
            layout.is_open, mistake = True, _unclosed(text, brackets)
    if mistake is None:
        layout.statements.append((start, end))
        blanks += own_blanks
        return end + 1
    layout.mistakes.append(mistake)
    # Go on at the next line that is neither indented nor the end of a block.
    resume = re.compile(r"\n(?=\w)").search(text, mistake[0])
    return resume.end() if resume else len(text)


def _unclosed(text: str, brackets: list[tuple[str, int]]) -> tuple[int, str]:
    at = next((at for kind, at in brackets if kind != _BLOCK), brackets[-1][1])
    return at, f"this `{text[at]}` is never closed"
