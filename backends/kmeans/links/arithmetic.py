"""Arithmetic on lanes, for scoring one item against sixteen clusters at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from knowclust.backends.kmeans.lanes import _INDEX, _LANES, WIDTH


def _lanewise(instruction: str) -> Any:
    def operation(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values)

        return _LANES(_LANES, _LANES), emit

    return intrinsic(operation)


plus, times, over = _lanewise("fadd"), _lanewise("fmul"), _lanewise("fdiv")


@intrinsic
def least(typing: Any, lanes: Any) -> Any:
    """The least number in any lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (low,), step = values, WIDTH // 2
        while step:
            turn = ir.VectorType(_INDEX, WIDTH)([lane ^ step for lane in range(WIDTH)])
            turned = builder.shuffle_vector(low, low, turn)
            low, step = builder.select(builder.fcmp_ordered("<", turned, low), turned, low), step // 2
        return builder.extract_element(low, _INDEX(0))

    return types.float32(_LANES), emit
