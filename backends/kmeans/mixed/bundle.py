"""Many arrays and numbers that kernels receive as one pointer.

A named tuple is passed field by field, with its reference counts, at every call; with a hundred fields that costs
more than the work. In a kernel an array of a bundle is a bare pointer: flat, with no length and no negative indices.
"""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Any, ClassVar, TypeVar, get_args, get_type_hints
from weakref import WeakKeyDictionary

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.compiler import compile_extra
from numba.core.targetconfig import ConfigStack
from numba.core.typing.templates import AttributeTemplate, ConcreteTemplate, infer_global
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from knowclust.support.jit import kernel

F = TypeVar("F", bound=Callable[..., Any])

# These let sums and minima vectorise, and leave infinities alone.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nnan", "nsz"}, "_nrt": False}
_TABLE = ir.IntType(64).as_pointer()
_KERNEL_MODULES = ("audit", "bundle", "costs", "moves", "rounds", "state", "widths")


def entry(function: Any) -> Any:
    """Declare a kernel over a bundle that Python calls."""
    return kernel(**_OPTIONS)(function)


def inner(function: F) -> F:
    """Declare one that only kernels call, with the types of its annotations.

    It is lowered into the module of the entry that needs it. Numba's own way optimises a callee and makes machine
    code for it again in each caller, all the way up, which takes nearly twice as long over calls nested as deep as these.
    """
    *parameters, result = map(_kernel_type, get_type_hints(function).values())
    signature = result(*parameters)
    lowered: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    class Typing(ConcreteTemplate):
        key, cases = function, (signature,)

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, *parameters)
    def call(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        module = context.active_code_library
        if module not in lowered:
            flags = ConfigStack().top().copy()
            flags.no_compile = flags.no_cpython_wrapper = True
            lowered[module] = compile_extra(
                context.typing_context, context, function, signature.args, result, flags, {}, module
            ).fndesc
            # So that it is dropped once it is inlined everywhere.
            module.get_function(lowered[module].mangled_name).linkage = "linkonce_odr"
        return context.call_internal(builder, lowered[module], signature, arguments)

    return function


def _kernel_type(hint: Any) -> Any:
    if hint is NoneType:
        return types.none
    if hint in (bool, int, float):
        return numba.from_dtype(np.dtype(hint))
    if hasattr(hint, "_numba_type_"):
        return hint._numba_type_
    scalar = get_args(hint)[-1]  # Older NumPy wraps it in `dtype[...]`.
    return types.CPointer(numba.from_dtype(np.dtype((get_args(scalar) or (scalar,))[0])))


class _Field:
    """One word of a bundle's table: a number, or the address of an array that the bundle keeps alive."""

    def __init__(self, name: str, slot: int, hint: Any) -> None:
        self.name, self.slot, self.type = name, slot, _kernel_type(hint)
        self.is_array = isinstance(self.type, types.CPointer)
        self.dtype = np.dtype((self.type.dtype if self.is_array else self.type).name)

    def __get__(self, bundle: Any, owner: type | None = None) -> Any:
        if self.is_array:
            return bundle.arrays[self.name]
        return (bundle.reals if self.dtype.kind == "f" else bundle.words)[self.slot]

    def __set__(self, bundle: Any, value: Any) -> None:
        if self.is_array:
            array = bundle.arrays[self.name] = np.ascontiguousarray(value, self.dtype).reshape(-1)
            bundle.words[self.slot] = array.ctypes.data
        elif self.dtype.kind == "f":
            bundle.reals[self.slot] = float(value)
        else:
            bundle.words[self.slot] = int(value)


class Bundle:
    """Subclass it with annotated fields: `int`, `float` or `NDArray[...]`. An array is flat once it is assigned."""

    fields: ClassVar[dict[str, _Field]] = {}
    _numba_type_: ClassVar["_BundleType"]

    def __init_subclass__(cls) -> None:
        cls.fields = dict(cls.fields)
        for name, hint in get_type_hints(cls).items():
            if name not in cls.fields and name not in ("fields", "_numba_type_"):
                cls.fields[name] = _Field(name, len(cls.fields), hint)
                setattr(cls, name, cls.fields[name])
        cls._numba_type_ = _BundleType(cls)

    def __init__(self, base: "Bundle | None" = None) -> None:
        """All zeros, apart from the fields of `base`, a bundle of a parent class whose arrays are shared."""
        self._table = np.zeros(len(self.fields), np.int64)
        self.address = self._table.ctypes.data
        self.words, self.reals = self._table.data, self._table.view(np.float64).data
        self.arrays: dict[str, np.ndarray] = {}
        if base is not None:
            self._table[: len(base._table)] = base._table
            self.arrays.update(base.arrays)


@cache
def _source_digest() -> int:
    return zlib.crc32(
        b"".join((Path(__file__).parent / f"{name}.py").read_bytes() for name in _KERNEL_MODULES)
    )


class _BundleType(types.Type):
    """Named after this package's source, so that a cached kernel is never stale though it calls across files."""

    def __init__(self, owner: type[Bundle]) -> None:
        self.owner = owner
        super().__init__(f"{owner.__name__}_{_source_digest():x}")


@register_model(_BundleType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, bundle: _BundleType) -> None:
        super().__init__(manager, bundle, _TABLE)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _BundleType

    def generic_resolve(self, bundle: _BundleType, name: str) -> Any:  # type: ignore[override]
        return bundle.owner.fields[name].type


@unbox(_BundleType)
def _unbox(bundle: _BundleType, value: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(value, "address")
    table = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _TABLE)
    c.pyapi.decref(address)
    return NativeValue(table)


def _place(context: Any, builder: Any, table: Any, field: _Field) -> Any:
    word = builder.gep(table, [ir.IntType(64)(field.slot)])
    return builder.bitcast(word, context.get_value_type(field.type).as_pointer())


@lower_getattr_generic(_BundleType)
def _get(context: Any, builder: Any, bundle: _BundleType, table: Any, name: str) -> Any:
    field = bundle.owner.fields[name]
    value = builder.load(_place(context, builder, table, field))
    if field.is_array:  # Kernels never change an address, and loops vectorise only when that is known.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@lower_setattr_generic(_BundleType)
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    field = signature.args[0].owner.fields[name]
    value = context.cast(builder, arguments[1], signature.args[1], field.type)
    builder.store(value, _place(context, builder, arguments[0], field))
