"""A program's statements sorted by kind, with its imports read in and its parameters applied."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from knowclust.compiler.tables.text import read_text
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Diagnostic, Error, did_you_mean
from knowclust.grammar.layout import MAX_NESTING
from knowclust.grammar.parser import MAX_PROGRAM_CHARACTERS, SOFT_KEYWORDS, USAGE, parse
from knowclust.grammar.source import Source, Span

# Statements that set the same thing under different keywords.
_SETS = {"points": "data", "features_all": "features", "maximize": "minimize"}
# The statements that may name a file.
_READING = ("data", "pairs", "import", "clusters", "previous", "adjacent", "distances", "scores")
FEATURE_SETTINGS = ("missing", "scale", "reduce", "metric", "outliers")  # They mean nothing without features.
METRICS = ("euclidean", "cosine", "manhattan", "path", "learned")
MISSING_POLICIES = ("error", "drop", "mean", "median")
_RESERVED = {*USAGE, "ml", "cl", "not"} - {*SOFT_KEYWORDS}


def read_source(path: Path) -> Source:
    return Source(str(path), read_text(path, 4 * MAX_PROGRAM_CHARACTERS))


def file_of(statement: t.Statement) -> t.Quoted | None:
    """The name of the file that a statement reads, if it does."""
    if not isinstance(statement, t.Setting) or statement.name not in _READING:
        return None
    name = source_of(statement) if statement.name == "clusters" else statement.values[0]
    return name if isinstance(name, t.Quoted) else None


def source_of(line: t.Setting) -> t.Expression | None:
    """What follows `from` or `at` on a `clusters` line."""
    return line.option("from") or line.option("at")


def path_of(setting: t.Setting) -> Path:
    """The file that a setting names, which is relative to the program that names it."""
    name = file_of(setting)
    assert name is not None
    return Path(setting.span.source.name).parent / name.text


def key_of(statement: t.Statement) -> tuple[str, str] | None:
    """What a statement defines or sets. No two statements of a program may share it."""
    match statement:
        case t.Let(name=name):
            return "name", name.text
        case t.Definition(name=name):
            return "rule", name.text
        case t.Setting(name="pairs"):
            return "pairs file", str(path_of(statement))
        case t.Setting(name=name) if name not in ("import", "empty", "adjacent"):
            return "setting", _SETS.get(name, name)
    return None


def with_imports(source: Source, parsed: Sequence[t.Statement] | None = None) -> list[t.Statement]:
    """The statements of a program and of all that it imports. Each file is read once, so a cycle is harmless."""
    seen = {Path(source.name).resolve()}

    def read(current: Source, depth: int) -> Iterable[t.Statement]:
        for statement in parsed if current is source and parsed is not None else parse(current):
            if not (isinstance(statement, t.Setting) and statement.name == "import"):
                yield statement
            elif depth >= MAX_NESTING:
                raise Error(f"imports are nested more than {MAX_NESTING} deep", statement.span)
            else:
                with Error.pointing_at(statement.span):
                    imported = read_source(path_of(statement))
                if (path := path_of(statement).resolve()) not in seen:
                    seen.add(path)
                    yield from read(imported, depth + 1)

    return list(read(source, 0))


@dataclass
class Outline:
    settings: dict[str, t.Setting] = field(default_factory=dict)
    empty_lines: list[t.Setting] = field(default_factory=list)
    adjacent_lines: list[t.Setting] = field(default_factory=list)
    lets: dict[str, t.Expression] = field(default_factory=dict)
    definitions: list[t.Definition] = field(default_factory=list)
    # What limits the answer, in order: rules, and the `clusters`, `optional` and `pairs` lines.
    rules: list[t.Statement] = field(default_factory=list)

    @classmethod
    def of(cls, statements: Sequence[t.Statement]) -> "Outline":
        outline, mistakes = cls(), []
        first: dict[tuple[str, str], Span] = {}
        for statement in statements:
            key = key_of(statement)
            if key and (other := first.setdefault(key, statement.span)) is not statement.span:
                help = f"the other is `{other.text.splitlines()[0]}` at {other.source.name}:{other.line}"
                mistakes.append(Diagnostic(f"the {key[0]} `{key[1]}` is given twice", statement.span, help))
            match statement:
                case t.Let(name=name, value=value):
                    outline.lets[name.text] = value
                case t.Definition():
                    mistakes += _misnamed(statement)
                    outline.definitions.append(statement)
                case t.Setting(name="empty"):
                    outline.empty_lines.append(statement)
                case t.Setting(name="adjacent"):
                    outline.adjacent_lines.append(statement)
                case t.Setting(name=name) if name != "pairs":
                    mistakes += _repeated_options(statement)
                    outline.settings[_SETS.get(name, name)] = statement
                    outline.rules += [statement] * (name in ("clusters", "optional"))
                case _:
                    outline.rules.append(statement)
        if mistakes:
            raise Error.of(mistakes)
        if (line := outline.meanless_line) is not None and "clusters" not in outline.settings:
            outline.settings["clusters"] = t.Setting(line.span, "clusters", ())  # It leaves k open, at rows.
            outline.rules.append(outline.settings["clusters"])
        return outline

    @property
    def learns(self) -> bool:
        return self.metric == "learned"

    @property
    def metric(self) -> str:
        return self.choice("metric", METRICS, "")

    @property
    def meanless_line(self) -> t.Setting | None:
        """The line that asks for distances under which a cluster has no mean, if one does."""
        given, metric = self.settings.get("distances"), self.settings.get("metric")
        if given and metric:
            raise Error(
                "`distances` and `metric` both say how far apart rows are", metric.span, "keep one of them"
            )
        return given or (metric if self.metric in ("manhattan", "path") else None)

    def choice(self, setting: str, options: Sequence[str], default: str) -> str:
        """The word that follows a setting."""
        if setting not in self.settings:
            return default
        word = self.settings[setting].values[0]
        text = word.span.text.strip("\"'").lower()
        if text not in options:
            help = did_you_mean(text, options) or f"it takes {' or '.join(options)}"
            raise Error(f"`{word.span.text}` cannot follow `{self.settings[setting].name}`", word.span, help)
        return text


def _misnamed(rule: t.Definition) -> Iterable[Diagnostic]:
    name, span = rule.name.text, rule.name.span
    if name.lower() in _RESERVED:
        yield Diagnostic(f"`{name}` is part of the language, so a rule cannot take that name", span)
    if len(set(rule.parameters)) < len(rule.parameters):
        yield Diagnostic(f"`{name}` has two parameters of one name", span)


def _repeated_options(setting: t.Setting) -> list[Diagnostic]:
    options = [part for part in setting.values if isinstance(part, t.Option)]
    repeats = (option for option in options if setting.option(option.name) is not option.value)
    return [Diagnostic(f"`{option.name}` is given twice", option.span) for option in repeats]
