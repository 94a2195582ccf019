import random
from pathlib import Path

import pytest
from lark import Lark
from oracle import random_case
from pygments.lexers import get_lexer_for_filename
from pygments.token import Error as ErrorToken
from pygments.token import Keyword, Name

from knowclust import stdlib
from knowclust.grammar import parse_table
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.formatter import format_program
from knowclust.grammar.parser import parse, parse_expression, pieces
from knowclust.grammar.source import Source
from knowclust.lexer import KcLexer

ROOT = Path(__file__).parents[2]
PROGRAMS = sorted([*ROOT.glob("examples/*/*.kc"), *ROOT.glob("stdlib/*.kc")])


def bracketed(e):
    match e:
        case t.Logic():
            return "(" + f" {e.operator} ".join(map(bracketed, e.operands)) + ")"
        case t.Arithmetic() | t.Comparison():
            rest = "".join(f" {op} {bracketed(x)}" for op, x in zip(e.operators, e.operands[1:], strict=True))
            return f"({bracketed(e.operands[0])}{rest})"
        case t.Not():
            return f"(not {bracketed(e.operand)})"
    return e.span.text


def test_the_grammar_has_no_conflicts():
    assert Lark(parse_table.GRAMMAR, parser="lalr", strict=True).parse("ML(a, b)").data == "holds"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b * 2 <= c", "((a + (b * 2)) <= c)"),
        ("not a = b and c or d", "(((not (a = b)) and c) or d)"),
        ("a implies b implies c", "((not a) or ((not b) or c))"),
        ("1 - 2 - 3", "(1 - 2 - 3)"),
        ("x == 1 OR y except z", "(((x = 1) or y) except z)"),
        ("state = OR or state = IN", "((state = OR) or (state = IN))"),
        ("notes = android", "(notes = android)"),
    ],
)
def test_precedence_and_keywords(text, expected):
    assert bracketed(parse_expression(Source("t", text))) == expected


def test_statements_run_on_inside_brackets_but_not_blocks():
    text = 'Apart({a, # first\n b},\n "x;#)")  ; clusters 2\nfor p in {a,\n b}\n{\n ML(p, c)\n CL(p, d); CL(p, e)\n}\n'
    apart, clusters, loop = parse(Source("t", text))
    assert [apart.span.line, clusters.span.line, loop.span.line] == [1, 3, 4]
    assert apart.formula.arguments[1].text == "x;#)"
    assert [(s.span.text, s.span.line) for s in loop.body] == [
        ("ML(p, c)", 7),
        ("CL(p, d)", 8),
        ("CL(p, e)", 8),
    ]


def test_several_mistakes_are_reported_and_none_is_invented():
    with pytest.raises(Error) as caught:
        parse(Source("t.kc", "ML(5,6\nML(7,8)\nclusers 3\nx inside\n"))
    assert [(d.span.line, d.span.column) for d in caught.value.diagnostics] == [(1, 3), (3, 1), (4, 3)]
    assert "3 | clusers 3\n  | ^^^^^^^\nhelp: did you mean `clusters`?" in str(caught.value)


@pytest.mark.parametrize(
    "text", ["(" * 5000 + "1" + ")" * 5000, "not " * 5000 + "a", "-" * 5000 + "1", "a implies " * 5000 + "a"]
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(Error, match="nested more than 100 deep"):
        parse(Source("t", text))


def test_a_long_flat_chain_is_not_nesting():
    assert len(parse_expression(Source("t", " or ".join(["ML(a, b)"] * 3000))).operands) == 3000


def test_damaged_programs_give_only_errors():
    rng, texts, refused = random.Random(0), [path.read_text() for path in PROGRAMS], 0
    for _ in range(400):
        text = list(rng.choice(texts))
        for _ in range(rng.randint(1, 4)):
            text[rng.randrange(len(text))] = rng.choice('(){}",;:.`#\n é=')
        try:
            parse(Source("t", "".join(text)))
        except Error as error:
            refused += "-->" in str(error)
    assert refused > 100


def test_formatting():
    messy = "\n\nCLUSTERS 3 .. 8;ML( a,b )#why\n\n\n\nFOR p IN{a,b}{\n# inside\nSoft 2*p.w:Not(CL(p,-1))\n}\nApart(s==OR,\nx<-2)"
    assert format_program(Source("t", messy)) == (
        "clusters 3..8; ML(a, b)  #why\n\nfor p in {a, b} {\n  # inside\n  soft 2 * p.w: not (CL(p, -1))\n}\n"
        "Apart(s = OR,\n  x < -2)\n"
    )


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.name)
def test_our_own_programs_are_formatted_and_highlighted(path):
    assert format_program(Source("t", path.read_text())) == path.read_text()
    assert not [text for kind, text in KcLexer().get_tokens(path.read_text()) if kind is ErrorToken]


def test_formatting_keeps_every_token_and_settles():
    for seed in range(60):
        source = Source("t", random_case(seed).source.replace(", ", " ,"))
        once = Source("t", format_program(source))
        assert [piece.text for piece in pieces(once)] == [piece.text for piece in pieces(source)]
        assert format_program(once) == once.text


def test_the_lexer_is_registered():
    tokens = dict(map(reversed, get_lexer_for_filename("rules.kc").get_tokens("soft 2: Apart(data)")))
    assert (tokens["soft"], tokens["Apart"], tokens["data"]) == (Keyword, Name.Function, Name)


def test_every_library_rule_has_help():
    assert all("Example: " + name in stdlib.doc(rule) for name, rule in stdlib.definitions().items())


def test_the_kept_parse_table_parses_as_a_fresh_one_and_a_damaged_one_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(parse_table, "__file__", str(tmp_path / "parse_table.py"))
    load, text = parse_table.lalr_parser.__wrapped__, "each cluster: 2 <= sum(kg) - 3 * size or size = 1"
    fresh = load().parse(text)
    (kept,) = tmp_path.glob("__pycache__/*")
    assert load().source_path == "<deserialized>" and load().parse(text) == fresh
    kept.write_bytes(kept.read_bytes()[:1000])
    assert load().parse(text) == fresh and load().source_path == "<deserialized>"
