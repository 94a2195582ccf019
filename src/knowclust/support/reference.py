"""A search's state by reference, for kernels to pass to each other.

Numba passes a tuple by value and counts a reference to each of its arrays, which would cost more than pricing a move,
and double the time to compile. So Python holds the state in a StructRef, and a kernel that it calls starts with
`borrowed`. From there on, the state and each named tuple in it is a pointer, whose fields read as usual. Their
arrays own no memory, but keep their shapes, so indices can still be checked. A module makes its boxes in a kernel of
its own, whose annotation ties the cache to the state's class.
"""

from typing import Any
from zlib import crc32

from numba import extending, types
from numba.experimental import structref


@structref.register
class _BoxType(types.StructRef):
    pass


class Box(structref.StructRefProxy):
    """It shares the arrays of the named tuple that it is made from."""


structref.define_proxy(Box, _BoxType, ["state"])


def borrowed(box: Box) -> Any:
    raise NotImplementedError("only compiled code calls this")


class _Borrowed(_BoxType):
    """A pointer to a named tuple. Its base class gives the fields their types."""

    def __init__(self, kind: Any) -> None:
        members = [
            _Borrowed(member) if isinstance(member, types.BaseNamedTuple) else member for member in kind
        ]
        super().__init__(list(zip(kind.fields, members, strict=True)))
        # Types are told apart by their names, which go into every symbol and so have to be short.
        self.kind, self.name = kind, f"Borrowed.{kind.instance_class.__name__}.{crc32(kind.name.encode())}"


extending.register_model(_Borrowed)(extending.models.OpaqueModel)


@extending.type_callable(borrowed)
def _type_of_borrowed(context: Any) -> Any:
    return lambda box: _Borrowed(box.field_dict["state"])


@extending.lower_builtin(borrowed, _BoxType)
def _borrow(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.nrt.meminfo_data(
        builder, context.make_helper(builder, signature.args[0], arguments[0]).meminfo
    )


@extending.lower_getattr_generic(_Borrowed)
def _read_field(context: Any, builder: Any, reference: Any, pointer: Any, name: str) -> Any:
    def member(address: Any, place: int) -> Any:
        return builder.gep(
            address, [context.get_constant(types.int32, index) for index in (0, place)], inbounds=True
        )

    def load(address: Any, kind: Any, skipped: tuple[int, ...] = ()) -> Any:
        if not hasattr(kind, "elements"):
            value = builder.load(address)
            # So that loops can vectorise.
            value.set_metadata("invariant.load", builder.module.add_metadata([]))
            return value
        value = kind(None)
        for place, element in enumerate(kind.elements):
            if place not in skipped:
                value = builder.insert_value(value, load(member(address, place), element), place)
        return value

    start = builder.bitcast(pointer, context.get_data_type(reference.kind).as_pointer())
    address, field = member(start, reference.kind.fields.index(name)), reference.field_dict[name]
    if isinstance(field, _Borrowed):
        return builder.bitcast(address, pointer.type)
    owners = ("meminfo", "parent") if isinstance(field, types.Array) else ()
    skipped = tuple(context.data_model_manager[field].get_field_position(owner) for owner in owners)
    return load(address, context.get_data_type(field), skipped)
