"""The search's state as one reference, for kernels to pass to each other.

Numba passes a tuple by value and counts a reference to each of its arrays, which would cost more than pricing a move.
So the state goes into a StructRef, and `partition.view` reads a field as arrays that own no memory. They keep their
shapes, so indices can still be checked.
"""

from typing import Any

from numba import extending, types
from numba.experimental import structref

from knowclust.backends.search.partition import view
from knowclust.backends.search.terms import State
from knowclust.support.jit import kernel


@structref.register
class _ReferenceType(types.StructRef):
    pass


class _Reference(structref.StructRefProxy):
    pass


structref.define_proxy(_Reference, _ReferenceType, State._fields)


@kernel
def by_reference(state: State) -> State:
    """It shares the arrays of `state`. Only kernels can read its fields."""
    return _Reference(*state)  # type: ignore[return-value]


@extending.type_callable(view)
def _type_of_view(context: Any) -> Any:
    return lambda field: field


@extending.lower_builtin(view, types.Any)
def _lower_view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    def without_owner(kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            return builder.insert_value(value, array.meminfo.type(None), 0)
        for place, member in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
            value = builder.insert_value(
                value, without_owner(member, builder.extract_value(value, place)), place
            )
        return value

    return without_owner(signature.return_type, arguments[0])
