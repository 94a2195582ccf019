"""What each line typed into the REPL does."""

import inspect
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rich.syntax import Syntax

from knowclust import stdlib, whatif
from knowclust.cli.invocation import Invocation, assignments, check_outputs, with_progress
from knowclust.cli.repl import session_file
from knowclust.cli.repl.arguments import label_of, number_of, program_path, words_of
from knowclust.cli.repl.document import Document
from knowclust.cli.repl.session import MOST_ROWS_FOR_WAYS_OUT, Session, Snapshot, Uncompiled, kept_labels
from knowclust.compiler.model.term import counted
from knowclust.compiler.settings.outline import FEATURE_SETTINGS
from knowclust.grammar.errors import Diagnostic, Error, did_you_mean, printable
from knowclust.grammar.parser import USAGE
from knowclust.grammar.quoting import quoted
from knowclust.lexer import KcLexer
from knowclust.outcome import abridged
from knowclust.outputs import account, summary, wording
from knowclust.outputs.label_files import read_labels
from knowclust.problem import Problem
from knowclust.result import Result

_LIMITS: dict[str, Callable[[str], Any]] = {"seed": int, "effort": float, "time_limit": float, "threads": int}
_OTHER_NAMES = {"q": "quit", "exit": "quit", "h": "help", "?": "help", "run": "solve"}
_MOST_ROWS_SHOWN = 200
_MOST_LINES_COLOURED = 2000
_DROP_HINT = "it was so before; `:drop N` removes line N"
_PAIR = {"forced": "must be together", "impossible": "must be apart", "possible": "may be together or apart"}


class Quit(Exception):
    pass


class Repl:
    """Each `do_` method is a command. Its docstring is its usage, a colon, and its help."""

    def __init__(self, call: Invocation, read_line: Callable[[str], str]) -> None:
        self.call, self.read_line, self.session = call, read_line, Session(threads=call.threads)
        self.limits: dict[str, Any] = {name: getattr(call, name) for name in _LIMITS}

    @property
    def problem(self) -> Problem:
        if self.session.uncompiled is not None:
            raise self.session.uncompiled.error
        return self.session.state.problem

    @property
    def document(self) -> Document:
        return (self.session.uncompiled or self.session.state).document

    @classmethod
    def commands(cls) -> dict[str, tuple[str, str]]:
        """Each command's usage and help."""
        methods = {name[3:]: method for name, method in vars(cls).items() if name.startswith("do_")}
        return {name: (inspect.getdoc(method) or "").partition(": ")[::2] for name, method in methods.items()}

    def say(self, words: object, style: str = "") -> None:
        summary.show(summary.text(words, style))

    def enter(self, text: str) -> None:
        if not text.lstrip().startswith(":"):
            if self.session.uncompiled or Document(text).statements:
                return self._change(self.document.adding(text))
            if text.strip():  # A comment is kept for `:save`.
                self.session.become(replace(self.session.state, document=self.document.adding(text)))
            return None
        name, _, rest = re.sub(r"\s", " ", text.strip()[1:]).partition(" ")
        name = _OTHER_NAMES.get(name.lower(), name.lower())
        if name not in self.commands():
            hint = did_you_mean(f":{name}", [f":{known}" for known in self.commands()])
            raise Error(f"there is no command `:{name}`", help=hint or "`:help` lists them")
        method, usage = getattr(self, f"do_{name}"), self.commands()[name][0]
        try:
            arguments = [rest] if name == "can" else words_of(rest, usage)
            inspect.signature(method).bind(*arguments)
        except TypeError:
            raise Error(f"it is written `{usage}`") from None
        return method(*arguments)

    def _change(self, document: Document) -> None:
        if self.session.uncompiled is not None:
            return self._open(session_file.SessionFile(document, True, self.session.uncompiled.labels_file))
        known = {warning.message for warning in self.problem.warnings}
        was_infeasible = self.session.state.is_infeasible
        result = self._search(self.session.change, document)
        self._warn([warning for warning in self.problem.warnings if warning.message not in known])
        if self.problem.program.dataset.features is None and any(map(document.setting, FEATURE_SETTINGS)):
            self.say("settings about features wait for a `features` line", "dim")
        if result is None:
            self.say("no rows yet", "dim")
        elif result:
            repair = (
                f"; moved {account.moves(result)}" if result.moved else "; the clustering already meets it"
            )
            repair *= "least" in result.details  # A mere witness may have moved from `previous` too.
            summary.show(summary.text("feasible", "bold green") + summary.text(repair))
            if result.note:
                self.say(f"note: {result.note}")
        else:
            summary.show(summary.brief(result, with_warnings=False))
            hint = _DROP_HINT if was_infeasible else "`:undo` takes that back"
            hint += ", and `:check` looks for ways out" * (self.problem.program.n > MOST_ROWS_FOR_WAYS_OUT)
            self.say(hint if result.status == "infeasible" else "`:check` looks for longer", "dim")

    def _warn(self, warnings: list[Diagnostic]) -> None:
        for warning in abridged(warnings):
            self.say(warning.render("warning"), "yellow")

    def _search(self, method: Callable[..., Any], /, *arguments: Any, **more: Any) -> Any:
        return with_progress(method, *arguments, **self.limits | more)

    def _result(self) -> Result:
        if self.session.uncompiled or self.session.state.result is None:
            raise Error("there is no clustering that meets the rules yet", help="`:solve` finds one")
        return self.session.state.result

    def do_check(self) -> None:
        """:check: say whether the hard rules can be met, and if not, why"""
        summary.show(summary.brief(self._search(self.problem.check)))

    def do_solve(self, *words: str) -> None:
        """:solve [BACKEND] [NAME=VALUE ...]: cluster afresh, as in `:solve effort=5` or `:solve dbscan eps=0.4`"""
        named = bool(words) and "=" not in words[0]
        backend, words = (words[0], words[1:]) if named else (self.call.backend, (*self.call.options, *words))
        given = assignments(words, "`:solve`")
        options: dict[str, Any] = {name.replace("-", "_"): value for name, value in given.items()}
        for name in options.keys() & {"self", "progress"}:
            raise Error(f"`{name}` is not a method's parameter")
        for name in options.keys() & _LIMITS.keys():
            options[name] = number_of(options[name], _LIMITS[name])
        if result := self._search(self.problem.solve, **{"backend": backend} | options):
            self.session.adopt(result)
        summary.show(summary.summarise(result))

    def do_explain(self) -> None:
        """:explain: what the rules reduce to, how hard they are, and which backend will run"""
        summary.show(summary.describe_plan(self.problem.explain(self.call.backend), self.problem.program))

    def do_rules(self) -> None:
        """:rules: list the program, with line numbers"""
        if not self.document.text:
            return self.say("no rules yet", "dim")
        text = printable(self.document.text.rstrip("\n"))
        if text.count("\n") > _MOST_LINES_COLOURED:
            return print("\n".join(f"{at:>7} {line}" for at, line in enumerate(text.split("\n"), 1)))
        lexer = KcLexer(stripnl=False)
        return summary.show(Syntax(text, lexer, theme="ansi_dark", line_numbers=True, word_wrap=True))

    def do_drop(self, line: str, *more: str) -> None:
        """:drop N ...: remove the statement on line N"""
        self._change(self.document.dropping([number_of(word, int) for word in (line, *more)]))

    def do_undo(self) -> None:
        """:undo: take back the last change to the rules or the clustering"""
        before = dict.fromkeys(self.document.text.splitlines())
        self.session.undo()
        after = dict.fromkeys(self.document.text.splitlines())
        changes = [f"removed `{line}`" for line in before if line not in after][:3]
        changes += [f"restored `{line}`" for line in after if line not in before][:3]
        self.say(f"undone: {', '.join(changes) or 'the last clustering'}")
        state = self.session.state
        if state.result is not None or state.witness is not None:
            self.say("feasible", "bold green")
        elif self.problem.program.n:
            self.do_check()

    def do_k(self) -> None:
        """:k: the numbers of clusters at which the rules can be met"""
        self.say(with_progress(self.problem.feasible_counts, self.limits["time_limit"]))

    def do_can(self, rule: str) -> None:
        """:can RULE: is it possible, forced or impossible under the rules so far?"""
        found = self._search(whatif.can, self.problem, rule)
        why = f": {found.note}" if found.note else ", because of" if found.because else ""
        self.say(found.answer + why, "bold")
        if found.because:
            summary.show(summary.statements(found.because))

    def do_why(self, a: str, b: str) -> None:
        """:why A B: why two rows are together or apart"""
        if a == b:
            raise Error("`:why` takes two different rows")
        if self.session.state.result is None:
            found = self._search(whatif.can, self.problem, f"ML({quoted(a)}, {quoted(b)})")
            note = f": {found.note}" if found.note else ""
            self.say(f"{a} and {b} {_PAIR.get(found.answer, 'could not be decided')}{note}")
            return summary.show(summary.statements(found.because))
        now = self._result()
        reason = self._search(whatif.why, self.problem, kept_labels(now), a, b)
        state, other = f"{a} and {b} are {'together' if reason.together else 'apart'}", reason.otherwise
        if other.status == "infeasible":
            self.say(f"{state}, and the rules force it:")
            return summary.show(summary.statements(reason.because))
        if other.labels is None:
            return self.say(f"{state}; whether the rules force it was not decided in time")
        verb = "parting" if reason.together else "joining"
        change = f"{verb} them moves {counted(other.moved, 'row')}"
        if other.objective or now.objective:
            before, after = wording.number(now.objective or 0), wording.number(other.objective)
            change += f" and takes the objective from {before} to {after}"
        return self.say(f"{state} by choice, not by rule: {change}")

    def do_show(self, cluster: str | None = None) -> None:
        """:show [C]: the clustering, or the rows of cluster C"""
        result = self._result()
        if cluster is None:
            return summary.show(summary.summarise(result, clusters_shown=100))
        rows, table = np.flatnonzero(result.labels == label_of(cluster, result)), self.problem.program.table
        if not len(rows):
            raise Error(f"there is no cluster {cluster}")
        names = table.given.row_names(rows[: _MOST_ROWS_SHOWN + 1])
        return self.say(f"{counted(len(rows), 'row')}: {wording.some(names, _MOST_ROWS_SHOWN)}")

    def do_plot(self, file: str | None = None) -> None:
        """:plot [FILE]: draw the clustering here, or into a .png, .svg, .pdf or .html file"""
        result = self._result()
        if file is None:
            from knowclust.outputs.report.terminal_plot import terminal_plot

            return summary.show(terminal_plot(result, min(shutil.get_terminal_size().columns, 100)))
        check_outputs([Path(file)], self.problem.program.files)
        if Path(file).suffix.lower() == ".html":
            result.write_report(file)
        else:
            from knowclust.outputs.report.figure import save_figure

            save_figure(Path(file), result)
        return self.say(f"wrote {file}", "dim")

    def do_split(self, cluster: str) -> None:
        """:split C: cut cluster C in two, keeping the hard rules"""
        from knowclust.feedback.edits import split

        now = self._result()
        self._edited(self._search(split, self.problem, now.labels, label_of(cluster, now), now.names))

    def do_merge(self, one: str, other: str) -> None:
        """:merge C D: join two clusters, keeping the hard rules"""
        from knowclust.feedback.edits import merge

        now = self._result()
        self._edited(merge(self.problem, now.labels, label_of(one, now), label_of(other, now), now.names))

    def _edited(self, result: Result) -> None:
        line, count = self.document.setting("clusters"), self.problem.program.clusters
        document = self.document
        if count is not None and not count.low <= (result.clusters or 0) <= count.high:
            if line is None:
                imported = self.problem.program.statements[count.origin]
                message = f"that would break `{imported.text}` in {imported.file}"
                raise Error(message, help="move that line out of the imported file, so that it can follow")
            document = document.replacing(line.span, f"clusters {result.clusters}")
        self.session.adopt(result, document)
        summary.show(summary.summarise(result))

    def do_ask(self, count: str = "10", strategy: str = "auto") -> None:
        """:ask [N] [STRATEGY]: answer up to N same-or-different questions; the answers become rules"""
        from knowclust.feedback.terminal import terminal_oracle

        oracle = terminal_oracle(self.problem, self.read_line, self.say)
        result = self.problem.ask(oracle, number_of(count, int), strategy, **self.limits)
        table = self.problem.program.table
        lines = []
        for a, b, same in result.details["answers"]:
            if same is not None:
                names = table.given.row_names(np.array([a, b]))
                lines.append(f"{'ML' if same else 'CL'}({', '.join(map(quoted, names))})")
        document = self.document.adding("\n".join(lines)) if lines else self.document
        if result.labels is None:
            return self._change(document)
        self.session.adopt(result, document)
        return summary.show(summary.summarise(result))

    def do_load(self, file: str) -> None:
        """:load FILE: start from a program, or from a saved session and its labels"""
        self.load(next(filter(Path.is_file, map(Path, (file, f"{file}.kc"))), program_path(file)))

    def load(self, path: Path | None, overrides: Invocation | None = None) -> None:
        found = session_file.SessionFile(Document()) if path is None else session_file.read(path)
        if overrides is not None:
            found = found._replace(document=found.document.overridden(overrides.data, overrides.params))
        self._open(found)
        if path is not None:
            self.session.own(path, found.labels_file)

    def _open(self, found: session_file.SessionFile) -> None:
        document = found.document
        try:
            problem = self.session.compiled(document, afresh=True)
        except Error as error:
            if not found.is_session:
                raise
            self.session.uncompiled = Uncompiled(document, found.labels_file, error)
            self.say(error, "red")
            return self.say("the session is open, and its labels come back once that is settled", "dim")
        self.session.uncompiled = None
        table = problem.program.table
        # Index the ids now, not at the first link.
        _ = table.has_ids and table.find_rows(table.row_names(np.arange(min(1, table.n))))
        self.session.become(Snapshot(document, problem))
        self.say(f"{counted(len(document.statements), 'statement')}, {counted(table.n, 'row')}", "dim")
        self._warn(problem.warnings)
        if found.labels_file is not None:
            self._load_labels(found.labels_file)

    def _load_labels(self, path: Path) -> None:
        try:
            result = self.problem.verify(read_labels(path, self.problem.program.table))
        except Error as error:  # The file may be gone, or the table may have changed. The rules still stand.
            reason = error.diagnostics[0].message
            return self.say(f"warning: the saved labels are left out: {reason}", "yellow")
        if result:
            self.session.state = replace(self.session.state, labels=kept_labels(result), result=result)
        return summary.show(summary.brief(result, with_warnings=False))

    def do_save(self, file: str, force: str = "") -> None:
        """:save FILE [replace]: write the program, and the labels beside it"""
        path, state = program_path(file), self.session.state
        targets = [path] if state.result is None else [path, session_file.labels_beside(path)]
        inputs = [other for other in self.problem.program.files if str(other) != state.document.source.name]
        check_outputs(targets, inputs)
        others = (target for target in targets if not self.session.owns(path, target))
        taken = [target for target in others if target.exists() and target.stat().st_size]
        if taken and force.lower() != "replace":
            raise Error(f"{taken[0]} exists already", help=f"`:save {file} replace` writes over it")
        written = session_file.write(path, state.document, state.result)
        self.session.own(*written)
        self.say(f"wrote {' and '.join(map(str, written))}", "dim")

    def do_help(self, topic: str | None = None) -> None:
        """:help [RULE]: these commands; or one rule, or all `rules`, or a backend's parameters"""
        from knowclust.backends.routing.methods import CLASSICAL_BACKENDS

        if topic is None:
            examples = '`data "homes.csv"`, `clusters 3` or `CL(a, b)`'
            self.say(f"Type any statement of the language, such as {examples}.\n")
            summary.show(summary.as_grid(self.commands().values()))
        elif topic.lower() in CLASSICAL_BACKENDS:
            from knowclust.backends.classical.options import OPTIONS

            options = OPTIONS[topic.lower()]
            summary.show(summary.as_grid((name, option.help) for name, option in options.items()))
        elif topic.lower() in USAGE:
            self.say(f"it is written `{USAGE[topic.lower()]}`")
        elif topic.lower() != "rules" and topic.lstrip(":") in self.commands():
            self.say(": ".join(self.commands()[topic.lstrip(":")]))
        else:
            self.say(stdlib.manual(None if topic.lower() == "rules" else topic, self.document.known_rules))

    def do_quit(self) -> None:
        """:quit: leave; so does Ctrl-D"""
        raise Quit
