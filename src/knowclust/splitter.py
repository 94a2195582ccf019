"""Folds for cross-validation as a clustering under rules."""

import numbers
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state, indexable
from sklearn.utils.validation import _num_samples

from knowclust.compiler import bound
from knowclust.compiler.bind.parameters import uses_name
from knowclust.compiler.program import Inputs, Program, build
from knowclust.compiler.settings.outline import Outline, with_imports
from knowclust.compiler.tables.conversion import as_column, table_of_columns
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.table import Table
from knowclust.compiler.tables.text import plain_text
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.parser import parse
from knowclust.grammar.source import Source
from knowclust.limits import Countdown, is_whole
from knowclust.loading import with_warnings
from knowclust.problem import Problem
from knowclust.result import NoClustering, Result
from knowclust.support.arrays import Ints


class ConstrainedKFold(BaseCrossValidator):
    """K-fold cross-validation whose folds meet rules. `split` raises `kc.NoClustering` where no folds do.

    Parameters
    ----------
    n_splits : int
    rules : str
        A program. A frame's columns go by their names, an array's by x0, x1 and so on, and `y` and `groups` by those
        names. Without a `features` line or an objective, the folds are drawn at random. Unless the rules bound `size`
        or state an objective, the folds are as nearly equal in size as the rules allow.
    random_state : int, RandomState or None
    effort, time_limit
        As in `Problem.solve`.
    """

    __metadata_request__split = {"groups": None}  # noqa: RUF012  (scikit-learn reads it.)

    def __init__(
        self,
        n_splits: int = 5,
        *,
        rules: str = "",
        random_state: Any = 0,
        effort: float = 1,
        time_limit: float | None = None,
    ) -> None:
        if not is_whole(n_splits) or n_splits < 2:
            raise Error(f"`n_splits` must be a whole number from 2, not {n_splits!r}")
        if not isinstance(rules, str):
            raise Error(f"`rules` must be text, not {type(rules).__name__}")
        self.n_splits: int = int(n_splits)
        self.rules: str = rules
        self.random_state: Any = random_state
        self.effort: float = effort
        self.time_limit: float | None = time_limit

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        """The positions of the training rows and the test rows. A row that is in no fold is never tested."""
        labels = self._folds(*indexable(X, y, groups))
        for fold in range(self.n_splits):
            yield np.flatnonzero(labels != fold), np.flatnonzero(labels == fold)

    def _folds(self, X: Any, y: Any, groups: Any) -> Ints:
        statements = with_imports(Source("<rules>", plain_text(self.rules)))
        table = _table(X)
        params = _named_arrays({"y": y, "groups": groups}, statements, table)
        inputs = Inputs([*statements, *_parsed(f"clusters {self.n_splits}")], table, params=params)
        program = with_warnings(Problem(build(inputs))).program
        seed, countdown = self.random_state, Countdown(self.time_limit)
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)

        def solve(program: Program, share: float = 1.0) -> Result:
            left = countdown.left()
            result = Problem(program).solve("auto", seed, self.effort, left and share * left)
            if result.interrupted:  # Inside a grid search, Ctrl-C means all of it.
                raise KeyboardInterrupt
            return result

        def adding(line: str, kept: Any = inputs.statements) -> Program:
            return build(replace(inputs, statements=[*kept, *_parsed(line)]), program.dataset)

        if "minimize" in Outline.of(statements).settings or _bounds_size(program):
            result = solve(program)
        else:
            hard = [statement for statement in inputs.statements if not isinstance(statement, t.Soft)]
            result = solve(adding("minimize range(size)", hard), 0.5)
            if result.labels is not None:
                sizes = result.summary["size"]
                result = solve(adding(f"each cluster: {sizes.min()} <= size <= {sizes.max()}")) or result
        if result.labels is None:
            raise NoClustering(result)
        return result.labels


def _parsed(text: str) -> list[t.Statement]:
    return parse(Source("<parameters>", text))


def _table(X: Any) -> Table:
    """An array is no features here, and X may be anything with rows, such as texts or images."""
    try:
        return replace(as_table(X), matrix=None)
    except Error:
        return replace(table_of_columns([], []), n=_num_samples(X))


def _named_arrays(arrays: dict[str, Any], statements: list[t.Statement], table: Table) -> dict[str, Any]:
    """Those that the rules name. They go by position, as everywhere in scikit-learn."""
    named = {name: np.asarray(cells) for name, cells in arrays.items() if cells is not None}
    named = {name: cells for name, cells in named.items() if uses_name(statements, name)}
    for name, cells in named.items():
        if cells.ndim == 2 and cells.shape[1] == 1:
            named[name] = cells = cells.ravel()
        column = as_column(name, cells)
        if name in table.names and table.column(name).texts() != column.texts():
            help = (
                f"put the column in backticks, or rename it if the rules mean the `{name}` given to `split`"
            )
            raise Error(f"X has a column `{name}` that differs from the `{name}` given to `split`", help=help)
    return named


def _bounds_size(program: Program) -> bool:
    formulas = (rule.body.formula for rule in program.rules if isinstance(rule.body, bound.OnClusters))
    leaves = (leaf for formula in formulas for leaf in bound.leaves(formula))
    terms = (leaf.terms for leaf in leaves if isinstance(leaf, bound.Compare))
    return any(len(each) == 1 and each[0][1] is bound.CLUSTER_SIZE for each in terms)
