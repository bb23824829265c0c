"""Reads the Protocol Buffers wire format, which holds the metadata of bundles and the attributes of Flex ops."""

import struct
from collections import defaultdict
from collections.abc import Iterator

from ..errors import damaged

_VARINT, _DELIMITED, _FLOAT = 0, 2, 5
_FIXED_SIZES = {1: 8, _FLOAT: 4}  # by wire type
_LONGEST_VARINT = 10


class Message:
    """A message's fields, by number. A field that is absent, or is stored as another type, has its default value."""

    def __init__(self, content: bytes | memoryview) -> None:
        self._fields: defaultdict[int, list[int | float | bytes]] = defaultdict(list)
        for number, value in _fields(bytes(content)):
            self._fields[number].append(value)

    def __contains__(self, number: int) -> bool:
        return bool(self._fields[number])

    def floats(self, number: int) -> list[float]:
        """The values of a float field, packed or not."""
        packed, single = self._joined(number), [value for value in self._fields[number] if isinstance(value, float)]
        return [*single, *struct.unpack_from(f"<{len(packed) // 4}f", packed)]

    def numbers(self, number: int) -> list[int]:
        """The values of an integer field, packed or not. A negative number is read as a very large one."""
        values = (value for value in self._fields[number] if not isinstance(value, float))
        return [n for value in values for n in ([value] if isinstance(value, int) else _packed(value))]

    def texts(self, number: int) -> list[str]:
        return [value.decode("utf-8", "replace") for value in self._fields[number] if isinstance(value, bytes)]

    def text(self, number: int) -> str:
        return "".join(self.texts(number)[-1:])

    def messages(self, number: int) -> list["Message"]:
        return [Message(value) for value in self._fields[number] if isinstance(value, bytes)]

    def message(self, number: int) -> "Message":
        """The format merges a message that is given more than once."""
        return Message(self._joined(number))

    def _joined(self, number: int) -> bytes:
        return b"".join(value for value in self._fields[number] if isinstance(value, bytes))


def _fields(content: bytes) -> Iterator[tuple[int, int | float | bytes]]:
    position = 0
    while position < len(content):
        key, position = _varint(content, position)
        number, wire_type = key >> 3, key & 7
        if wire_type == _VARINT:
            value, position = _varint(content, position)
            yield number, value
        elif wire_type == _DELIMITED:
            size, start = _varint(content, position)
            position = start + size
            yield number, content[start:position]
        elif wire_type in _FIXED_SIZES:
            start, position = position, position + _FIXED_SIZES[wire_type]
            if wire_type == _FLOAT:
                yield number, struct.unpack("<f", content[start:position].ljust(4))[0]
        else:
            raise damaged(f"its metadata has a field of the unknown kind {wire_type}")
    if position > len(content):
        raise damaged("a field of its metadata runs past the end")


def _packed(content: bytes) -> Iterator[int]:
    position = 0
    while position < len(content):
        value, position = _varint(content, position)
        yield value


def _varint(content: bytes, start: int) -> tuple[int, int]:
    """Returns the number that starts here, and the position after it."""
    value = 0
    for count, byte in enumerate(content[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise damaged("a number in its metadata does not end")
