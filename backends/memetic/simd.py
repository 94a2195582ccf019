"""SIMD intrinsics: sixteen float32 numbers as one value inside kernels.

These become LLVM vector instructions: one AVX-512 register, two of AVX2, four of SSE or NEON. Writing them out
keeps sums in registers, which the automatic vectoriser does not manage. Arrays are C-order, indexed as if flat,
and their bounds are never checked.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # Its own type would have callers pass the typing context.

WIDTH = 16
HALF = WIDTH // 2

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("knowclust.Lanes")


_LANES = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4, typ=_VECTOR)

    return _LANES(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.none(array, types.intp, _LANES), emit


@intrinsic
def broadcast(typing: Any, number: Any) -> Any:
    """The number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))

    return _LANES(types.float32), emit


@intrinsic
def add_squared_gap(typing: Any, total: Any, a: Any, b: Any) -> Any:
    """`total + (a - b) ** 2`. Unlike a dot product, this loses nothing when both are far from zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        gap = builder.fsub(values[1], values[2])
        return builder.fadd(values[0], builder.fmul(gap, gap, flags=["contract"]), flags=["contract"])

    return _LANES(_LANES, _LANES, _LANES), emit


@intrinsic
def where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values[:2]), *values[2:])

    return _LANES(_LANES, _LANES, _LANES, _LANES), emit


def _lanewise(instruction: str) -> Any:
    def operation(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values)

        return _LANES(_LANES, _LANES), emit

    return intrinsic(operation)


plus, times, over = _lanewise("fadd"), _lanewise("fmul"), _lanewise("fdiv")


def _shuffled(builder: Any, a: Any, b: Any, picks: Iterable[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INDEX, WIDTH)(list(picks)))


@intrinsic
def least(typing: Any, lanes: Any) -> Any:
    """The least number in any lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (low,) = values
        for step in (8, 4, 2, 1):
            rotated = _shuffled(builder, low, low, (lane ^ step for lane in range(WIDTH)))
            low = builder.select(builder.fcmp_ordered("<", rotated, low), rotated, low)
        return builder.extract_element(low, _INDEX(0))

    return types.float32(_LANES), emit


@intrinsic
def transpose(typing: Any, points: Any, rows: Any, first: Any, column: Any, out: Any, stride: Any) -> Any:
    """`out[(column + j) * stride + first + i] = points[rows[first + i], column + j]`, for WIDTH i and HALF j."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, picks = (context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 1))
        _, _, first, column, target, stride = values
        whole, d = first.type, builder.extract_value(source.shape, 1)
        half = ir.VectorType(context.get_data_type(points.dtype), HALF)

        def piece(i: int) -> Any:
            row = builder.load(builder.gep(picks.data, [builder.add(first, whole(i))]))
            cell = builder.gep(source.data, [builder.add(builder.mul(row, d), column)])
            numbers = builder.load(builder.bitcast(cell, half.as_pointer()), align=1, typ=half)
            narrow = points.dtype == types.float32
            return numbers if narrow else builder.fptrunc(numbers, ir.VectorType(ir.FloatType(), HALF))

        lines = [_shuffled(builder, piece(i), piece(i + HALF), range(WIDTH)) for i in range(HALF)]
        for step in (1, 2, 4):  # Each round trades the off-diagonal squares of this size.
            upper = [lane - step + WIDTH if lane & step else lane for lane in range(WIDTH)]
            lower = [lane + WIDTH if lane & step else lane + step for lane in range(WIDTH)]
            lines = [
                _shuffled(builder, lines[i & ~step], lines[i | step], lower if i & step else upper)
                for i in range(HALF)
            ]
        for j, line in enumerate(lines):
            index = builder.add(builder.mul(builder.add(column, whole(j)), stride), first)
            builder.store(line, _address(context, builder, out, target, index), align=4)

    return types.none(points, rows, types.intp, types.intp, out, types.intp), emit
