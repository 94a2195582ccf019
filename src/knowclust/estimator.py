"""The library as a scikit-learn estimator."""

import numbers
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.metrics import pairwise_distances, pairwise_distances_argmin
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from knowclust.compiler.bind.parameters import uses_name
from knowclust.compiler.program import Inputs, build
from knowclust.compiler.settings.outline import FEATURE_SETTINGS, Outline, with_imports
from knowclust.compiler.tables.alignment import by_index, index_of
from knowclust.compiler.tables.cells import fold
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.table import Table
from knowclust.compiler.tables.text import plain_text
from knowclust.folds import may_be_a_fold, pairs_among
from knowclust.grammar import tree as t
from knowclust.grammar.errors import Error
from knowclust.grammar.parser import parse
from knowclust.grammar.quoting import column_word
from knowclust.grammar.source import Source
from knowclust.limits import need_threads
from knowclust.loading import with_warnings
from knowclust.problem import Problem
from knowclust.result import NoClustering
from knowclust.support.budget import usable_cores

_NO_LABEL = {"-1", "-1.0", "", "None", "nan", "<NA>"}
_SIZE_LINES = {"n_clusters": "clusters {}", "size_min": "MinSize({})", "size_max": "MaxSize({})"}


class ConstrainedKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means under rules. `fit` raises `kc.NoClustering` where no clustering meets them.

    Parameters
    ----------
    n_clusters : int or None
        None leaves it to `rules`, or to the silhouette.
    rules : str
        A program. A frame's columns go by their names, and an array's by x0, x1 and so on. Without a `features` line
        all columns are features, except a frame's text columns that the rules name. Rules that name one of a frame's
        numeric columns need that line.
    metric : "euclidean", or any other word of the `metric` line
        "learned" fits the space to `y` and the links, so that they carry over to the other rows and to `predict`.
    size_min, size_max : int, float or None
        Bounds on every cluster's size in `fit`; between 0 and 1, a share of the rows. `predict` places each row by
        itself, so they play no part there.
    random_state : int, RandomState or None
    backend, effort, time_limit
        As in `Problem.solve`.
    n_jobs : int or None
        Threads; None and -1 use every core. The labels do not depend on it.
    init, n_init, max_iter, tol, verbose, copy_x
        Accepted so that code written for other k-means classes runs unchanged, and not used: the search picks its own
        starts, stops by `effort`, and never changes X.

    Attributes
    ----------
    labels_, cluster_centers_, inertia_
        As in scikit-learn's KMeans. Centres are in the space that the objective is measured in.
    suspects_ : under the learned metric, the labels and links most likely to be wrong, as in `Result.suspects`
    status_ : "optimal" or "feasible"
    n_iter_ : always 1, since the search counts work and not iterations.
    """

    def __init__(
        self,
        n_clusters: int | None = 8,
        *,
        rules: str | None = "",
        metric: str = "euclidean",
        size_min: float | None = None,
        size_max: float | None = None,
        random_state: Any = 0,
        backend: str = "auto",
        effort: float = 1,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        init: Any = None,
        n_init: Any = None,
        max_iter: Any = None,
        tol: Any = None,
        verbose: Any = None,
        copy_x: Any = None,
    ) -> None:
        self.n_clusters, self.rules, self.size_min, self.size_max = n_clusters, rules, size_min, size_max
        self.metric, self.random_state, self.backend = metric, random_state, backend
        self.effort, self.time_limit = effort, time_limit
        self.n_jobs, self.init, self.n_init, self.max_iter = n_jobs, init, n_init, max_iter
        self.tol, self.verbose, self.copy_x = tol, verbose, copy_x

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        must_link: Any = None,
        cannot_link: Any = None,
    ) -> "ConstrainedKMeans":
        """Under the learned metric `y` has soft labels, with -1 for none. Other metrics ignore it.

        `must_link` and `cannot_link` are pairs of row positions or, to survive splitting, `kc.links_by_row`.
        """
        if not isinstance(self.rules, str | None):
            raise Error(f"`rules` must be text, not {type(self.rules).__name__}")
        statements = with_imports(Source("<rules>", plain_text(self.rules or "")))
        statements += _parsed(self._metric_line())
        outline = Outline.of(statements)
        settings = outline.settings
        self._takes_gaps = "missing" in settings
        table = self._table(X, reset=True)
        if sample_weight is not None:
            sample_weight = _weights(sample_weight, X, table.n)
        if table.matrix is None and "features" not in settings:
            statements += _parsed(_features_line(statements, table))
        statements += _parsed("\n".join(self._size_lines()))
        params = {}
        if outline.learns and y is not None and np.isfinite(classes := _classes(y, X, table.n)).any():
            name = "y" if not uses_name(statements, "y") else "y_of_fit"
            statements, params = [*statements, *_parsed(f"soft: Labels({name})")], {name: classes}
        given = {"must_link": must_link, "cannot_link": cannot_link}.items()
        links = {name: pairs_among(table.n, pairs, name) for name, pairs in given if pairs is not None}
        threads = self.n_jobs
        if isinstance(threads, int | np.integer) and threads <= 0:
            threads = max(1, usable_cores() + 1 + int(threads))
        need_threads(threads)
        program = build(
            Inputs(
                statements,
                table,
                params=params,
                weights=sample_weight,
                threads=threads,
                id_is_feature=True,
                **links,
            )
        )
        rules_name_rows = program.row_mentions > sum(pairs.size for pairs in links.values())
        if rules_name_rows and not program.table.has_ids and may_be_a_fold():
            message = "`rules` names rows by position, and positions mean other rows in each fold"
            help = "speak of the rows by a column, or give links as `kc.links_by_row(X, pairs)`"
            raise Error(message, help=help)
        problem = with_warnings(Problem(program))
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)
        result = problem.solve(self.backend, seed, self.effort, self.time_limit, threads=threads)
        if result.interrupted:  # Inside a pipeline or a grid search, Ctrl-C means all of it.
            raise KeyboardInterrupt
        if result.labels is None:
            raise NoClustering(result)
        metric, sites, centres = program.objective.metric, program.objective.sites, result.centres
        assert metric is not None
        self._norm = "euclidean" if sites is None else getattr(sites.metric, "norm", None)
        centres = (
            np.full((result.clusters or 0, metric.points.shape[1]), np.nan) if centres is None else centres
        )
        centres = centres if isinstance(centres, np.ndarray) else centres.toarray()
        self.cluster_centers_ = centres.astype(metric.points.dtype)
        self.labels_, self.inertia_, self.status_, self.n_iter_ = result.labels, result.sse, result.status, 1
        self._features, self._n_features_out = problem.program.dataset.features, len(self.cluster_centers_)
        self._space = program.learned.space if program.learned else None
        self.suspects_ = result.suspects if program.learned else []
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **links: Any) -> np.ndarray:
        """The labels that `fit` finds, which meet the rules."""
        return self.fit(X, y, sample_weight, **links).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **links: Any) -> np.ndarray:
        """`fit`, and then each row's distance to each centre."""
        return self.fit(X, y, sample_weight, **links)._distances(X)

    def _metric_line(self) -> str:
        if not (isinstance(self.metric, str) and self.metric.isalpha()):
            raise Error(f'`metric` must be a word such as "euclidean" or "learned", not {self.metric!r}')
        return "" if self.metric == "euclidean" else f"metric {self.metric}"

    def _size_lines(self) -> Iterator[str]:
        for name, line in _SIZE_LINES.items():
            if (value := getattr(self, name)) is None:
                continue
            if not isinstance(value, numbers.Real) or not np.isfinite(float(value)):
                raise Error(f"`{name}` must be a number or None, not {value!r}")
            is_share = name != "n_clusters" and 0 < float(value) < 1
            yield line.format(f"{Decimal(str(value)).scaleb(2):f}%" if is_share else value)

    def _table(self, X: Any, reset: bool) -> Table:
        # An Arrow table's `columns` are its cells.
        names = list(X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", ()))
        is_frame = bool(names) and all(isinstance(name, str) for name in names)
        if reset:
            self._column_names = names if is_frame else None
        if is_frame and self._column_names is not None:
            return as_table(validate_data(self, X, reset=reset, skip_check_array=True))
        finite, dtypes = "allow-nan" if self._takes_gaps else True, [np.float64, np.float32]
        X = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=dtypes, ensure_all_finite=finite)
        if self._column_names is None:
            return as_table(X)
        columns = (X if isinstance(X, np.ndarray) else X.toarray()).T
        return as_table(dict(zip(self._column_names, columns, strict=True)))

    def _points_and_centres(self, X: Any) -> tuple[Any, np.ndarray]:
        check_is_fitted(self)
        assert self._features is not None
        if self._norm is None:
            raise Error("new rows have no distance to the centres under `distances` or `metric path`")
        points, centres = self._features.points_of(self._table(X, reset=False)), self.cluster_centers_
        points = points if self._space is None else self._space.place(points)
        if not isinstance(points, np.ndarray):
            return points, centres.astype(points.dtype)
        # Far from zero, the fast distance formula loses digits.
        middle = centres.mean(axis=0).astype(points.dtype)
        return points - middle, (centres - middle).astype(points.dtype)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest centre, whatever else is in X. For the training rows, `labels_` is what meets the rules."""
        return pairwise_distances_argmin(*self._points_and_centres(X), metric=self._distance_name)

    def transform(self, X: Any) -> np.ndarray:
        """Each row's distance to each centre."""
        return self._distances(X)

    def _distances(self, X: Any) -> np.ndarray:
        """Always an array, where `set_output` may make `transform` give a frame."""
        return pairwise_distances(*self._points_and_centres(X), metric=self._distance_name)

    @property
    def _distance_name(self) -> str:
        return "manhattan" if self._norm == "manhattan" else "euclidean"

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the sum of squared distances to the nearest centres."""
        nearest = self._distances(X).min(axis=1).astype(np.float64)
        return -float(_weights(sample_weight, X, len(nearest)) @ nearest**2)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _parsed(text: str) -> list[t.Statement]:
    return parse(Source("<parameters>", text))


def _weights(weights: Any, X: Any, n: int) -> Any:
    weights = by_index(index_of(X), weights, "the weights")
    return _check_sample_weight(weights, np.empty(n), ensure_non_negative=True)


def _classes(y: Any, X: Any, n: int) -> np.ndarray:
    """A number for each label, and NaN for -1 or an empty cell."""
    y = by_index(index_of(X), y, "`y`")
    cells = np.asarray(y, object if isinstance(y, list | tuple) else None)
    if cells.shape not in ((n,), (n, 1)):
        raise Error(f"`y` must have a label, or -1, for each of the {n} rows, but its shape is {cells.shape}")
    numbers: dict[Any, float] = {}
    return np.array(
        [
            np.nan if str(cell) in _NO_LABEL else numbers.setdefault(cell, len(numbers))
            for cell in cells.ravel().tolist()
        ],
        float,
    )


def _features_line(statements: list[t.Statement], table: Table) -> str:
    """For a frame whose rules have none. A text column that they name is no feature; of a numeric one, we must ask."""
    named = _named_columns(statements, table)
    text = [name for name, column in named.items() if not column.is_numeric]
    if numeric := [f"`{name}`" for name in named if name not in text]:
        raise Error(
            f"the rules name {', '.join(numeric)}, and do not say whether to cluster on {'them' if numeric[1:] else 'it'} too",
            help=f"add one of these lines to `rules`:\n  {_all_except(text)}\n  {_all_except(list(named))}",
        )
    return _all_except(text)


def _named_columns(statements: list[t.Statement], table: Table) -> dict[str, Column]:
    """Only binding can tell a column from a value or a quantity of the same name, so bind with stand-in features."""
    written = fold("\n".join(source.text for source in {statement.span.source for statement in statements}))
    if not any(fold(name) in written for name in table.names):
        return {}
    columns = (table.column(name) for name in table.names if name)
    unusable = [column.name for column in columns if not column.is_numeric or column.empty.all()]
    rules = [s for s in statements if not (isinstance(s, t.Setting) and s.name in FEATURE_SETTINGS)]
    program = build(
        Inputs([*rules, *_parsed(f"{_all_except(unusable)}; missing mean")], table, id_is_feature=True)
    )
    return {name: program.table.column(name) for name in table.names if name in program.named_columns}


def _all_except(names: list[str]) -> str:
    listed = ", ".join(map(column_word, names))
    return f"features all except {listed}" if names else "features all"
