"""A hash of everything that a kernel is built from, which keys its cache."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_args, get_type_hints

import numpy as np

_LIBRARIES = sys.stdlib_module_names | {"numpy", "numba", "llvmlite"}


def fingerprint(root: Any, salt: str) -> tuple[str, list[Any]]:
    """The hash, and the objects that `root` reaches through global names, closures and type annotations.

    Functions and classes count by their files' contents, and constants by their values.
    """
    digest, reached, waiting = hashlib.sha256(salt.encode()), dict[int, Any](), [root]
    while waiting:
        value = waiting.pop()
        if isinstance(value, Number | str | bytes | np.generic | None):
            digest.update(f"{value!r},".encode())
        elif isinstance(value, tuple | list):
            waiting += [*value, len(value), type(value)]
        elif id(value) not in reached:
            reached[id(value)] = value
            waiting += _parts(value)
    return digest.hexdigest()[:16], list(reached.values())


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, value.tobytes()
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, dict):
        yield list(value.items())
    elif isinstance(value, CodeType):  # The loaded code counts too, in case its file was replaced since.
        yield value.co_code, value.co_names, value.co_consts, value.co_firstlineno
    elif arguments := get_args(value):
        yield arguments
    elif not isinstance(value, ModuleType):
        yield getattr(value, "__name__", None), getattr(value, "jit_options", None)
        yield getattr(value, "__wrapped__", None)
        if isinstance(value, FunctionType | type) and _is_ours(value.__module__):
            yield _file_hash(getattr(sys.modules.get(value.__module__), "__file__", None))
            yield getattr(value, "_fields", None)
            # A name that is imported only for type checkers is of no use to a kernel.
            with suppress(NameError):
                yield get_type_hints(value)
            if isinstance(value, FunctionType):
                closure = [cell.cell_contents for cell in value.__closure__ or ()]
                yield value.__code__, value.__defaults__, closure
                yield list(_named(_names(value.__code__), value.__globals__, set()))


def _names(code: CodeType) -> list[str]:
    inner = (
        name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)
    )
    return [*code.co_names, *inner]


def _named(names: list[str], namespace: dict[str, Any], visited: set[str]) -> Iterator[Any]:
    """What the names mean in a namespace, and as attributes of the modules among those."""
    for value in (namespace[name] for name in names if name in namespace):
        if not isinstance(value, ModuleType):
            yield value
        elif _is_ours(value.__name__) and value.__name__ not in visited:
            visited.add(value.__name__)
            yield from _named(names, vars(value), visited)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] not in _LIBRARIES


@cache
def _file_hash(file: str | None) -> bytes | None:
    with suppress(OSError):
        return hashlib.sha256(Path(file).read_bytes()).digest() if file else None
    return None
