"""From program text and data to a problem, in one process or on Dask."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from knowclust.compiler.bind.parameters import refuse_unused
from knowclust.compiler.program import Inputs, build
from knowclust.compiler.settings.outline import file_of, read_source, with_imports
from knowclust.compiler.tables.text import plain_text
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error, did_you_mean
from knowclust.grammar.source import Source, Span
from knowclust.grammar.tree import Statement
from knowclust.outcome import abridged
from knowclust.problem import Problem


class ProgramWarning(UserWarning):
    """Something in a program that is allowed but suspect."""


def compile(
    source: str = "",
    data: Any = None,
    *,
    id: str | None = None,
    must_link: Any = None,
    cannot_link: Any = None,
    params: Mapping[str, Any] | None = None,
    sample_weight: Any = None,
    tables: Mapping[str, Any] | None = None,
) -> Problem:
    """Compile program text. `data` takes the place of the file that its `data` line names, and `tables` of any, by name."""
    if not isinstance(source, str):
        message = f"the program must be text, not {type(source).__name__}"
        raise Error(message, help="for a file, use `kc.load`")
    text = Source("<string>", plain_text(source))
    inputs = Inputs(
        _with_id(with_imports(text), id, data), data, must_link, cannot_link, params or {}, sample_weight
    )
    return with_warnings(problem_of(_with_tables(inputs, tables)))


def load(
    path: str | os.PathLike[str],
    data: Any = None,
    *,
    id: str | None = None,
    must_link: Any = None,
    cannot_link: Any = None,
    params: Mapping[str, Any] | None = None,
    sample_weight: Any = None,
    tables: Mapping[str, Any] | None = None,
) -> Problem:
    """Compile a .kc file. The files that it names are relative to it."""
    inputs = Inputs(
        _with_id(statements_in(path), id, data), data, must_link, cannot_link, params or {}, sample_weight
    )
    return with_warnings(problem_of(_with_tables(inputs, tables)))


def _with_tables(inputs: Inputs, tables: Mapping[str, Any] | None) -> Inputs:
    if tables is None:
        return inputs
    if not isinstance(tables, Mapping):
        raise Error(f"`tables` must be a dict of file names and tables, not {type(tables).__name__}")
    named = [name.text for statement in inputs.statements if (name := file_of(statement))]
    for key in tables.keys() - named:
        raise Error(f"the program names no file `{key}`", help=did_you_mean(str(key), named))
    return replace(inputs, tables=dict(tables))


def statements_in(path: str | os.PathLike[str]) -> list[Statement]:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"a program is read from a path, not from {type(path).__name__}")
    return with_imports(read_source(Path(path)))


def _with_id(statements: list[Statement], name: Any, data: Any) -> list[Statement]:
    """As if the `data` line said `id NAME`."""
    if name is None:
        return statements
    if not isinstance(name, str):
        raise Error(f"`id` must be the name of a column or of an index, not {type(name).__name__}")
    span = Span(Source("<id>", name), 0, len(name), 1)
    line = next((s for s in statements if isinstance(s, t.Setting) and s.name in ("data", "points")), None)
    if (line is None and data is None) or (line and line.name == "points"):
        raise Error(
            "`id` names a column, but the rows come from no table", help="give `data`, and no `points` line"
        )
    values = line.values if line else (t.Quoted(span, "<data>"),)
    kept = [value for value in values if not (isinstance(value, t.Option) and value.name == "id")]
    option = t.Option(span, "id", t.Backticked(span, name))
    return [
        t.Setting(line.span if line else span, "data", (*kept, option)),
        *(s for s in statements if s is not line),
    ]


def with_warnings(problem: Problem) -> Problem:
    """Issues its warnings, as from the line that called the public function."""
    for warning in abridged(problem.warnings):
        warnings.warn(warning.render("warning").removeprefix("warning: "), ProgramWarning, stacklevel=3)
    return problem


def problem_of(inputs: Inputs) -> Problem:
    refuse_unused(inputs.params, inputs.statements)
    if not hasattr(inputs.data, "__dask_graph__"):
        return Problem(build(inputs))
    from knowclust.distributed.problem import over_frame

    return over_frame(inputs)  # type: ignore[return-value]  # It stands in for one, as far as it can.
