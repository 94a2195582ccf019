"""The search's state as one reference, for kernels to pass to each other.

Numba passes a tuple by value and counts a reference to each of its arrays, which would cost more than pricing a move.
So Python holds the state in a StructRef, and a kernel that it calls starts with `terms.borrowed`. That gives a pointer
to a copy of the tuple on the stack, whose fields read as usual. Their arrays own no memory, but keep their shapes, so
indices can still be checked.
"""

from typing import Any

from numba import extending, types
from numba.experimental import structref

from knowclust.backends.search.terms import State, borrowed
from knowclust.support.jit import kernel

intrinsic: Any = extending.intrinsic  # Its own type would have callers pass the typing context.


@structref.register
class _BoxType(types.StructRef):
    pass


class _Box(structref.StructRefProxy):
    pass


structref.define_proxy(_Box, _BoxType, ["state"])


@kernel
def boxed(state: State) -> Any:
    """It shares the arrays of `state`."""
    return _Box(state)


class _Borrowed(types.Type):
    def __init__(self, state: Any) -> None:
        self.state = state
        super().__init__("knowclust.BorrowedState")  # Every state has the same type.


extending.register_model(_Borrowed)(extending.models.OpaqueModel)


@extending.type_callable(borrowed)
def _type_of_borrowed(context: Any) -> Any:
    return lambda state: _Borrowed(state)


@extending.lower_builtin(borrowed, types.BaseTuple)
def _lower_borrowed(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    with builder.goto_entry_block():
        copy = builder.alloca(arguments[0].type)
    builder.store(arguments[0], copy)
    return builder.bitcast(copy, context.get_value_type(signature.return_type))


def _without_owners(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        place = context.data_model_manager[kind].get_field_position("meminfo")
        return builder.insert_value(value, value.type.elements[place](None), place)
    for place, member in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        part = _without_owners(context, builder, member, builder.extract_value(value, place))
        value = builder.insert_value(value, part, place)
    return value


def _define_field(place: int, name: str) -> None:
    @intrinsic
    def field(typing: Any, reference: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            state = builder.bitcast(arguments[0], context.get_value_type(reference.state).as_pointer())
            index = [context.get_constant(types.int32, number) for number in (0, place)]
            return _without_owners(
                context, builder, signature.return_type, builder.load(builder.gep(state, index))
            )

        return reference.state[place](reference), emit

    extending.overload_attribute(_Borrowed, name, jit_options={"forceinline": True})(
        lambda s: lambda s: field(s)
    )


for _place, _name in enumerate(State._fields):
    _define_field(_place, _name)
