"""A model as JSON. The reader checks every field, since the file may be damaged or come from anyone."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

import numpy as np

from knowclust.compiler.features.computed import ComputedFeature
from knowclust.compiler.features.pipeline import Features
from knowclust.compiler.learning.space import Space
from knowclust.compiler.tables.computed import OPERATIONS, Computation, Source
from knowclust.compiler.tables.dimensions import Dimension
from knowclust.compiler.tables.keys import Matching
from knowclust.grammar.errors import Error
from knowclust.outputs import space_file

FORMAT, VERSION = "knowclust model", 4
# The fields that have another name in the file.
_KEYS = {"prototypes": "anchors", "radius": "reach", "transform": "stretch"}
_SNIFFED_BYTES = 4096


class _DamageError(Exception):
    pass


def as_text(model: Mapping[str, Any]) -> str:
    """`model` has the fields of a `Model`, by name."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.tolist()
        if isinstance(value, Features):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        if isinstance(value, Space):
            return space_file.as_entries(value)
        if isinstance(value, ComputedFeature):
            steps = [
                {"column": step.column, "as": step.dimension.value} if isinstance(step, Source) else step
                for step in value.computation.steps
            ]
            computed = {"label": value.label, "steps": steps, "as": value.computation.dimension.value}
            return computed | {"values": value.values, "matching": value.matching}
        return {"starts": value.indptr, "columns": value.indices, "values": value.data}

    entries = {"format": FORMAT, "version": VERSION} | {
        _KEYS.get(name, name): value for name, value in model.items()
    }
    entries["reach"] = None if model["radius"] == np.inf else model["radius"]
    lines = (
        f' "{name}": {json.dumps(value, default=plain, allow_nan=False)}' for name, value in entries.items()
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a `Model`, by name."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"a model is read from a path, not from {type(path).__name__}")
    help = "`kc run FILE --save MODEL` writes one"
    try:
        with Path(path).open("rb") as stream:
            head = stream.read(_SNIFFED_BYTES)  # A large table given by mistake is not read to its end.
            entries = json.loads(head + stream.read()) if b"{" in head[:100] else None
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, RecursionError):
        raise Error(f"{path} is not a model, or is damaged: it is not whole JSON", help=help) from None
    if not isinstance(entries, dict) or entries.get("format") != FORMAT:
        raise Error(f"{path} is not a model", help=help)
    try:
        version = _typed(entries, "version", int)
        _need(version >= 1, "version")
        if version > VERSION:
            message = f"{path} is a model of version {version}, and this knowclust reads up to {VERSION}"
            raise Error(message, help="upgrade knowclust")
        return _model(entries)
    except _DamageError as damage:
        raise Error(f"the model {path} is damaged: `{damage}` is missing or wrong", help=help) from None


def _model(entries: dict[str, Any]) -> dict[str, Any]:
    features, width = _features(_typed(entries, "features", dict))
    space = None
    if entries.get("space") is not None:  # From version 4.
        _need(space := space_file.from_entries(entries["space"], width), "space")
        width = space.width if space else width
    labels = _array(entries, "labels", (None,), whole=True)
    _need(((labels >= 0) & (labels < 2**53)).all(), "labels")
    is_sparse = isinstance(entries.get("anchors"), dict)
    shape = len(labels), width
    prototypes = _sparse(entries["anchors"], shape) if is_sparse else _array(entries, "anchors", shape)
    radius = _optional_array(entries, "reach", ())
    _need(radius is None or radius > 0, "reach")
    transform = _typed(entries, "stretch", list, type(None))
    is_full = bool(transform) and isinstance(transform[0], list)
    array_width = _typed(entries, "array_width", int, type(None))
    _need(array_width is None or array_width >= len(features.columns), "array_width")
    names = None if entries.get("names") is None else list(_names(entries, "names"))
    _need(names is None or (labels < len(names)).all(), "names")
    return {
        "features": features,
        "prototypes": prototypes,
        "labels": labels,
        "radius": None if radius is None else float(radius),
        "transform": _optional_array(entries, "stretch", (width, width) if is_full else (width,)),
        "drops_gaps": _typed(entries, "drops_gaps", bool),
        "is_manhattan": _typed({"is_manhattan": False} | entries, "is_manhattan", bool),
        "id_column": _typed(entries, "id_column", str, type(None)),
        "array_width": array_width,
        "names": names,
        "space": space,
    }


def _features(entries: dict[str, Any]) -> tuple[Features, int]:
    """The steps, and how many columns come out of them."""
    kind, columns, terms = _typed(entries, "kind", str), _names(entries, "columns"), _names(entries, "terms")
    # Versions 1 and 2 have neither of these.
    entries = {"computed": [], "factors": None} | entries
    computed = tuple(_computed(each, columns) for each in _typed(entries, "computed", list))
    count = sum(len(feature.names) for feature in computed) or len(columns)
    wanted = {"columns": max(1, count), "geo": 2, "text": 1}
    _need(kind in wanted, "kind")
    _need(count == wanted[kind], "columns")
    _need(bool(terms) == (kind == "text") and not (terms and computed), "terms")
    width = 3 if kind == "geo" else len(terms) or count
    rarity = _array(entries, "rarity", (width,)) if terms else None
    fill = _optional_array(entries, "fill", (count,))
    shift, divisor, centre, factors = (
        _optional_array(entries, name, (width,)) for name in ("shift", "divisor", "centre", "factors")
    )
    axes = _optional_array(entries, "axes", (None, width))
    _need(fill is None or not terms, "fill")
    _need(rarity is None or (rarity > 0).all(), "rarity")
    _need(shift is None if divisor is None else kind != "geo" and (divisor > 0).all(), "divisor")
    _need(centre is None if axes is None else centre is not None and len(axes), "axes")
    cosine = _typed(entries, "cosine", bool)
    features = Features(
        kind,
        columns,
        cosine,
        terms,
        rarity,
        fill,
        shift,
        divisor,
        centre,
        axes,
        _empty(entries, columns),
        computed,
        factors,
    )
    return features, width if axes is None else len(axes)


def _computed(entries: Any, columns: tuple[str, ...]) -> ComputedFeature:
    _need(isinstance(entries, dict), "computed")
    steps, depth = [_step(step, columns) for step in _typed(entries, "steps", list)], 0
    for step in steps:
        depth += 1 - (OPERATIONS[step].arity if isinstance(step, str) else 0)
        _need(depth > 0, "steps")
    computation = Computation(tuple(steps), _dimension(entries))
    _need(depth == 1 and computation.sources, "steps")
    label, values = _typed(entries, "label", str), _typed(entries, "values", list)
    _need({type(value) for value in values} in (set(), {str}, {float}), "values")
    _need(not re.search("[\ud800-\udfff]", "".join(map(str, [label, *values]))), "values")
    _need(_typed(entries, "matching", str) in get_args(Matching), "matching")
    return ComputedFeature(label, computation, tuple(values), entries["matching"])


def _step(step: Any, columns: tuple[str, ...]) -> Source | str | float:
    if isinstance(step, dict):
        _need(_typed(step, "column", str) in columns, "steps")
        return Source(step["column"], _dimension(step))
    _need(step in OPERATIONS if isinstance(step, str) else type(step) is float and np.isfinite(step), "steps")
    return step


def _dimension(entries: dict[str, Any]) -> Dimension:
    _need(_typed(entries, "as", str) in [each.value for each in Dimension], "as")
    return Dimension(entries["as"])


def _empty(entries: dict[str, Any], columns: tuple[str, ...]) -> dict[str, list[str | float]]:
    """Version 1 has no such entry."""
    declared = _typed({"empty": {}} | entries, "empty", dict)
    for name, cells in declared.items():
        _need(name in columns and isinstance(cells, list), "empty")
        _need(all(type(cell) in (str, float) for cell in cells), "empty")
        _need(not re.search("[\ud800-\udfff]", "".join(map(str, cells))), "empty")
    return declared


def _sparse(entries: dict[str, Any], shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    starts = _array(entries, "starts", (shape[0] + 1,), whole=True)
    columns = _array(entries, "columns", (None,), whole=True)
    _need(starts[0] == 0 and starts[-1] == len(columns) and (starts[1:] >= starts[:-1]).all(), "starts")
    _need(((columns >= 0) & (columns < shape[1])).all(), "columns")
    return csr_array((_array(entries, "values", (len(columns),)), columns, starts), shape=shape)


def _need(holds: Any, name: str) -> None:
    if not holds:
        raise _DamageError(name)


def _typed(entries: dict[str, Any], name: str, *types: type) -> Any:
    _need(name in entries and type(entries[name]) in types, name)
    return entries[name]


def _names(entries: dict[str, Any], name: str) -> tuple[str, ...]:
    names = _typed(entries, name, list)
    _need(all(isinstance(one, str) for one in names) and len(set(names)) == len(names), name)
    _need(not re.search("[\ud800-\udfff]", "".join(names)), name)  # JSON can spell half a character.
    return tuple(names)


def _optional_array(entries: dict[str, Any], name: str, shape: tuple[int | None, ...]) -> Any:
    return None if entries.get(name, "") is None else _array(entries, name, shape)


def _array(entries: dict[str, Any], name: str, shape: tuple[int | None, ...], whole: bool = False) -> Any:
    """Finite numbers in this shape, where None stands for any length."""
    try:
        array = np.array(_typed(entries, name, list, float, int))
    except ValueError:
        raise _DamageError(name) from None
    if array.shape == (0,) and shape and not shape[0]:
        return np.zeros([length or 0 for length in shape], np.int64 if whole else np.float64)
    _need(array.dtype.kind in ("i" if whole else "if") and array.ndim == len(shape), name)
    _need(all(wanted in (None, got) for wanted, got in zip(shape, array.shape, strict=True)), name)
    _need(np.isfinite(array).all(), name)
    return array.astype(np.int64 if whole else np.float64)
