"""A Flex op's attributes. Its options are a FlexBuffer vector of the op's name and TensorFlow's NodeDef protobuf."""

import struct
from collections.abc import Iterator
from typing import Any

from ..errors import ModelError
from .options import Options

_VARINT, _LENGTH_PREFIXED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
_NODE_ATTRIBUTES, _ENTRY_KEY, _ENTRY_VALUE = 5, 1, 2
_LIST, _TEXT, _INT, _FLOAT, _BOOL, _TYPE = range(1, 7)  # the fields of an AttrValue, and of a list in one
_SHAPE, _DIMENSION, _UNKNOWN_RANK, _SIZE = 7, 2, 3, 1  # an AttrValue's shape, its two fields, and a dimension's


def decode_node_def(data: bytes) -> Options:
    """Text, numbers, booleans, type codes, shapes and tuples of them. Tensors and functions are left out.

    A shape is a tuple with -1 for an unknown size. One whose rank is unknown is left out.
    """
    if not data:
        return Options()
    from flatbuffers import flexbuffers  # slow to import, and few models need it

    try:
        node_def = bytes(flexbuffers.GetRoot(data).AsVector[1].AsStringBytes)
        entries = (dict(_fields(entry)) for number, entry in _fields(node_def) if number == _NODE_ATTRIBUTES)
        values = {entry[_ENTRY_KEY].decode(): _attribute(entry.get(_ENTRY_VALUE, b"")) for entry in entries}
    except Exception as error:  # the FlexBuffer decoder trusts its input, so it can fail in any way
        raise ModelError("its options are not a TensorFlow NodeDef") from error
    return Options({name: value for name, value in values.items() if value is not None})


def wrap_node_def(name: str, node_def: bytes) -> bytes:
    """The options of a Flex op that has this NodeDef."""
    from flatbuffers import flexbuffers

    placeholder = "\x7f" * len(node_def)  # the builder takes only text for a string
    return bytes(flexbuffers.Dumps([name, placeholder])).replace(placeholder.encode(), node_def, 1)


def _attribute(data: bytes) -> Any:
    for number, payload in _fields(data):
        if number == _LIST:
            return tuple(value for field in _fields(payload) for value in _values(*field))
        return next(_values(number, payload), None)
    return None


def _values(number: int, payload: bytes) -> Iterator[Any]:
    """A field's one value, or all those that it packs."""
    if number == _TEXT:
        yield payload.decode(errors="replace")
    elif number == _FLOAT:
        yield from (value for (value,) in struct.iter_unpack("<f", payload))
    elif number == _SHAPE and not any(dict(_fields(payload)).get(_UNKNOWN_RANK, b"")):
        dimensions = (dict(_fields(value)) for field, value in _fields(payload) if field == _DIMENSION)
        yield tuple(next(_values(_INT, dimension.get(_SIZE, b"")), 0) for dimension in dimensions)
    elif number in (_INT, _BOOL, _TYPE):
        at = 0
        while at < len(payload):
            value, at = _varint(payload, at)
            yield bool(value) if number == _BOOL else value - (value >> 63 << 64)


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's number and raw bytes."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == _VARINT:
            size = _varint(message, at)[1] - at
        elif tag & 7 == _LENGTH_PREFIXED:
            size, at = _varint(message, at)
        else:
            size = _FIXED_SIZES[tag & 7]
        if at + size > len(message):
            raise ValueError("a field runs past the end of its message")
        yield tag >> 3, message[at : at + size]
        at += size


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value % 2**64, start + count + 1
    raise ValueError("a number does not end")
