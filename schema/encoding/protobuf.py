"""Protocol Buffers' wire format, for the few small messages that language models' bundles hold."""

from collections import defaultdict
from collections.abc import Iterator

from ..errors import ModelError, damaged

LARGEST_MESSAGE = 1 << 20
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
_LONGEST_VARINT = 10


class Message:
    """Fields by number. One that is absent, or is stored as another type, has its default."""

    def __init__(self, content: bytes | memoryview) -> None:
        if len(content) > LARGEST_MESSAGE:
            raise ModelError(f"its metadata has {len(content)} bytes, and at most {LARGEST_MESSAGE} are read")
        self._fields: defaultdict[int, list[int | bytes]] = defaultdict(list)
        for number, value in _fields(bytes(content)):
            self._fields[number].append(value)

    def numbers(self, number: int) -> list[int]:
        """A repeated field's, packed or not. A negative number is read as a very large one."""
        return [n for value in self._fields[number] for n in ([value] if isinstance(value, int) else _packed(value))]

    def texts(self, number: int) -> list[str]:
        return [value.decode("utf-8", "replace") for value in self._fields[number] if isinstance(value, bytes)]

    def text(self, number: int) -> str:
        return "".join(self.texts(number)[-1:])

    def messages(self, number: int) -> list["Message"]:
        return [Message(value) for value in self._fields[number] if isinstance(value, bytes)]

    def message(self, number: int) -> "Message":
        """The format merges a message that is given more than once."""
        return Message(b"".join(value for value in self._fields[number] if isinstance(value, bytes)))


def _fields(content: bytes) -> Iterator[tuple[int, int | bytes]]:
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
            position += _FIXED_SIZES[wire_type]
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
    """The number, and the position after it."""
    value = 0
    for count, byte in enumerate(content[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise damaged("a number in its metadata does not end")
