"""Writes the options of a Flex op, as the converter does, and runs one."""

import struct

from flatbuffers import flexbuffers

from featherlite import Interpreter
from support.graphs import one_op
from support.oracle import run


def _varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _message(number, payload):
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def _attribute(value):
    if isinstance(value, list):
        return _message(1, _message(3, b"".join(map(_varint, value))))
    if isinstance(value, str):
        return _message(2, value.encode())
    if isinstance(value, float):
        return _varint(4 << 3 | 5) + struct.pack("<f", value)
    return _varint((5 if isinstance(value, bool) else 3) << 3) + _varint(value)


def flex_options(name, **attributes):
    entries = (_message(5, _message(1, key.encode()) + _message(2, _attribute(v))) for key, v in attributes.items())
    node_def = _message(2, name.encode()) + b"".join(entries)
    # The builder takes only text for a string, so a placeholder of the same length holds the place.
    placeholder = "\x7f" * len(node_def)
    return bytes(flexbuffers.Dumps([name, placeholder])).replace(placeholder.encode(), node_def, 1)


def flex_results(name, arrays, types=("float32",), **attributes):
    """The outputs of one Flex op."""
    graph = one_op(f"Flex{name}", arrays, *types, custom_options=flex_options(name, **attributes))
    return run(Interpreter(model_content=graph.to_bytes(), backend="reference"), arrays)
