"""A Pygments lexer for .kc files. It is registered as `kc`."""

import re
from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from knowclust.compiler.bind.vocabulary import BUILT_IN_FUNCTIONS, BUILT_IN_WORDS
from knowclust.grammar.parser import SOFT_KEYWORDS, USAGE

_OPENING_WORDS = [word + r"(?=[ \t]+[^\s(=<>!*/])" * (word in SOFT_KEYWORDS) for word in USAGE]


class KcLexer(RegexLexer):
    name = "knowclust"
    aliases: ClassVar[list[str]] = ["kc", "knowclust"]
    filenames: ClassVar[list[str]] = ["*.kc"]
    flags = re.IGNORECASE | re.MULTILINE

    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"#.*", Comment.Single),
            (r"^([ \t]*)(:\w+)", bygroups(Whitespace, Keyword.Namespace)),
            (
                r"(^|[;{:])([ \t]*)(each[ \t]+(?:cluster|row)|" + "|".join(_OPENING_WORDS) + r")\b",
                bygroups(Punctuation, Whitespace, Keyword),
            ),
            (r"\n|[^\S\n]+", Whitespace),
            (r"(?:id|sheet|encoding)(?=[ \t]+(?!(?:and|or|not|implies|in|except|for)\b)[\w\"'“`])", Keyword),
            (r"\"[^\"\n]*\"?|'[^'\n]*'?|“[^”\n]*”?", String),
            (r"`[^`\n]*`?", Name.Variable),
            (words(("and", "or", "not", "implies", "in", "except", "for"), suffix=r"\b"), Operator.Word),
            (words(BUILT_IN_FUNCTIONS, suffix=r"(?=\s*\()"), Name.Builtin),
            (words(BUILT_IN_WORDS, suffix=r"\b"), Name.Builtin),
            (r"\w+(?=\s*\()", Name.Function),
            (r"\d[\d_]*(\.\d+)?(e[+-]?\d+)?(%|\b)", Number),
            (r"\w+", Name),
            (r"[-+*/^<>=!≤≥≠]+", Operator),
            (r".", Punctuation),
        ]
    }
