"""A learned space as part of a model's JSON. Its large arrays are little-endian floats in base64."""

import base64
import math
from typing import Any, get_args

import numpy as np

from knowclust.compiler.learning.numerics import Array
from knowclust.compiler.learning.space import Basis, Expert, Space, View

_TYPES = {"float32": "<f4", "float64": "<f8"}
_MOST_NEIGHBOURS = 100


def as_entries(space: Space) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            cells = base64.b64encode(value.astype(_TYPES[value.dtype.name]).tobytes()).decode()
            return {"type": value.dtype.name, "shape": value.shape, "base64": cells}
        if isinstance(value, Space | View | Expert):
            return {name: plain(part) for name, part in vars(value).items()}
        return list(map(plain, value)) if isinstance(value, tuple) else value

    return plain(space)


def from_entries(entries: Any, width: int) -> Space | None:
    """For points of this many columns. None if anything is missing or wrong."""
    try:
        views = tuple(_view(each, width) for each in entries["views"])
        count = len(_array(entries["experts"][0]["offsets"], None))
        experts = tuple(_expert(each, views, count) for each in entries["experts"])
        position, neighbours = (
            _array(entries["position"], views[0].axes.shape[1], None),
            entries["neighbours"],
        )
        _need(type(neighbours) is int and 0 < neighbours <= _MOST_NEIGHBOURS)
        return Space(
            views, experts, position, neighbours, _positive(entries["floor"]), _positive(entries["sharpness"])
        )
    except (KeyError, IndexError, TypeError, ValueError):
        return None


def _view(entries: Any, width: int) -> View:
    axes = _array(entries["axes"], width, None)
    anchors = None if entries["anchors"] is None else _array(entries["anchors"], None, axes.shape[1])
    return View(_array(entries["mean"], width), axes, anchors)


def _expert(entries: Any, views: tuple[View, ...], count: int) -> Expert:
    basis, number = entries["basis"], entries["view"]
    _need(basis in get_args(Basis) and type(number) is int and number >= 0)
    view, d = views[number], views[number].axes.shape[1]
    axes = None if entries["axes"] is None else _array(entries["axes"], d, None)
    d = d if axes is None else axes.shape[1]
    centres = _array(entries["centres"], None, d) if basis == "radial" else None
    points = view.anchors if basis == "neighbours" else centres
    _need(points is not None or basis != "neighbours")
    functions = d + (basis == "quadratic") * d * (d + 1) // 2 if points is None else len(points)
    coefficients, offsets = (
        _array(entries["coefficients"], count, functions),
        _array(entries["offsets"], count),
    )
    return Expert(basis, number, coefficients, offsets, axes, centres, _positive(entries["weight"]))


def _array(entries: Any, *shape: int | None) -> Array:
    """Finite numbers in this shape, where None stands for any length from 1."""
    given = entries["shape"]
    _need(
        all(
            type(got) is int and got > 0 and want in (None, got)
            for want, got in zip(shape, given, strict=True)
        )
    )
    cells = np.frombuffer(base64.b64decode(entries["base64"], validate=True), _TYPES[entries["type"]])
    _need(len(cells) == math.prod(given) and np.isfinite(cells).all())
    return cells.astype(entries["type"]).reshape(given)


def _positive(value: Any) -> float:
    _need(type(value) is float and 0 < value < math.inf)
    return value


def _need(holds: Any) -> None:
    if not holds:
        raise ValueError
