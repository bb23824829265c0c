"""A Flex op's attributes. Its options are a FlexBuffer vector of the op's name and TensorFlow's NodeDef protobuf."""

from collections.abc import Iterator
from typing import Any

from ..encoding.protobuf import Message
from ..errors import ModelError
from .options import Options

_NODE_ATTRIBUTES, _ENTRY_KEY, _ENTRY_VALUE = 5, 1, 2
_LIST, _TEXT, _INT, _FLOAT, _BOOL, _TYPE = range(1, 7)  # the fields of an AttrValue, and of a list in one
_SHAPE, _DIMENSION, _UNKNOWN_RANK, _SIZE = 7, 2, 3, 1  # an AttrValue's shape, its two fields, and a dimension's


def decode_node_def(data: bytes) -> Options:
    """Reads text, numbers, booleans, type codes, shapes and lists of them. Tensors and functions are left out.

    A shape is a tuple with -1 for an unknown size. A shape whose rank is unknown is left out.
    """
    if not data:
        return Options()
    from flatbuffers import flexbuffers  # slow to import, and few models need it

    try:
        node_def = Message(bytes(flexbuffers.GetRoot(data).AsVector[1].AsStringBytes))
        entries = node_def.messages(_NODE_ATTRIBUTES)
        values = {entry.text(_ENTRY_KEY): _attribute(entry.message(_ENTRY_VALUE)) for entry in entries}
    except Exception as error:  # the FlexBuffer decoder trusts its input, so it can fail in any way
        raise ModelError("its options are not a TensorFlow NodeDef") from error
    return Options({name: value for name, value in values.items() if value is not None})


def _attribute(value: Message) -> Any:
    return tuple(_values(value.message(_LIST))) if _LIST in value else next(_values(value), None)


def _values(holder: Message) -> Iterator[Any]:
    """Yields what an AttrValue holds, or what the list in one holds. The two number their fields alike."""
    yield from holder.texts(_TEXT)
    yield from holder.floats(_FLOAT)
    yield from map(bool, holder.numbers(_BOOL))
    yield from map(_signed, holder.numbers(_INT) + holder.numbers(_TYPE))
    for shape in holder.messages(_SHAPE):
        if not any(shape.numbers(_UNKNOWN_RANK)):
            yield tuple(_signed([0, *axis.numbers(_SIZE)][-1]) for axis in shape.messages(_DIMENSION))


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63
