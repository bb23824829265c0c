"""Writes the protocol buffers that models hold: a bundle's metadata, and a Flex op's attributes."""

import struct

from flatbuffers import flexbuffers

Attribute = bool | int | float | str | tuple[int, ...] | list[int]
_FLOAT_KEY = 4 << 3 | 5  # field 4, of 32 bits


def message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """A protocol buffer, from numbered fields."""
    content = b""
    for number, value in fields:
        if isinstance(value, int):
            content += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            content += _varint(number << 3 | 2) + _varint(len(data)) + data
    return content


def flex_options(name: str, /, **attributes: Attribute) -> bytes:
    """As the converter writes them for the TensorFlow op of this name."""
    entries = ((5, message((1, key), (2, _attribute(value)))) for key, value in attributes.items())
    return wrap_node_def(name, message((2, name), *entries))


def wrap_node_def(name: str, node_def: bytes) -> bytes:
    """The options of a Flex op that has this NodeDef."""
    placeholder = "\x7f" * len(node_def)  # the builder takes only text for a string
    return bytes(flexbuffers.Dumps([name, placeholder])).replace(placeholder.encode(), node_def, 1)


def _attribute(value: Attribute) -> bytes:
    if isinstance(value, tuple | list):
        return message((1, message((3, b"".join(map(_varint, value))))))
    if isinstance(value, float):
        return _varint(_FLOAT_KEY) + struct.pack("<f", value)
    return message((2 if isinstance(value, str) else 5 if isinstance(value, bool) else 3, value))


def _varint(value: int) -> bytes:
    value %= 2**64
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
