"""Completes commands, keywords, rules, columns, values and ids."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from knowclust import stdlib
from knowclust.backends.routing.methods import BACKENDS
from knowclust.cli.repl.commands import Repl
from knowclust.compiler.bind.vocabulary import BUILT_IN_FUNCTIONS, BUILT_IN_WORDS
from knowclust.compiler.tables.keys import Keys
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error, printable
from knowclust.grammar.parser import USAGE
from knowclust.grammar.quoting import as_word, column_word

_MOST_OFFERED = 40
_FILE = re.compile(r"""^\s*(?::(?:load|save|plot)\s+|(?:data|pairs|import)\s+")([^"]*)$""", re.IGNORECASE)
_DATA = re.compile(r'\s*data\s+"[^"]*"\s', re.IGNORECASE)
_VALUE = re.compile(r"(?:`([^`]+)`|(\w+))\)?\s*(?:!?==?\s*|(?:not\s+)?\bin\s*\{[^}]*)$", re.IGNORECASE)

Offer = tuple[str, str, str]  # What is matched, what is inserted, and what it is.


class Completions(Completer):
    def __init__(self, repl: Repl) -> None:
        self.repl = repl

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        line = document.current_line_before_cursor
        if path := _FILE.match(line):
            yield from PathCompleter().get_completions(Document(path[1]), complete_event)
            return
        last_word = r"(?:^\s*:)?[\w-]*$" if line.lstrip().startswith(":") else r"\w*$"
        typed = re.findall(last_word, line)[0].lstrip()
        for offers in self._offers(line[: len(line) - len(typed)], typed):
            matches = (offer for offer in offers if offer[0].lower().startswith(typed.lower()))
            for _, text, kind in islice(matches, _MOST_OFFERED):
                yield Completion(printable(text), -len(typed), display_meta=kind)

    def _offers(self, before: str, typed: str) -> Iterator[Iterable[Offer]]:
        table, statements = self.repl.session.state.problem.program.table, self.repl.document.statements
        rules = self.repl.document.known_rules
        ids = ((name, as_word(name), "id") for name in (table.ids.names if table.has_ids else ()))
        command = before.split()[0].lower() if before.lstrip().startswith(":") else ""
        if typed.startswith(":"):
            yield ((f":{name}", f":{name}", help) for name, (_, help) in Repl.commands().items())
        elif command == ":solve":
            yield ((name, name, "backend") for name in BACKENDS)
        elif command == ":help":
            yield ((name, name, "rule") for name in rules)
        elif command == ":why":
            yield ids
        elif _DATA.match(before) and not re.search(r"\bid\s+$", before, re.IGNORECASE):
            yield ((word, word, "") for word in ("id", "sheet", "encoding"))
        elif (value := _VALUE.search(before)) and table.has_column(name := value[1] or value[2]):
            try:
                column = table.column(name)
            except Error:
                return
            values = column.texts(Keys(column).examples[:100_000])
            yield ((text, as_word(text), f"value of {column.name}") for text in values)
        elif command not in ("", ":can"):
            return
        elif before.count("(") <= before.count(")") and re.search(r"(^|[;{]|soft.*:|:can)\s*$", before):
            yield ((name, f"{name}(", stdlib.signature(rule)) for name, rule in rules.items())
            yield ((name, f"{name}(", f"{name}(a, b)") for name in ("ML", "CL"))
            yield ((word, word, usage.partition("`")[0]) for word, usage in USAGE.items())
        else:
            yield ((name, column_word(name), "column") for name in table.names if name)
            yield ((s.name.text, s.name.text, "let") for s in statements if isinstance(s, t.Let))
            yield ids
            yield ((name, f"{name}(", "function") for name in (*BUILT_IN_FUNCTIONS, "ML", "CL"))
            yield ((word, word, "") for word in BUILT_IN_WORDS)
