"""The FlexBuffer maps in which custom ops and composites keep their options."""

from array import array
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import ModelError
from .options import Options

_MAX_READS = 100_000
_READS_PER_BYTE = 64
_COPIES_PER_BYTE = 16
_BYTES_PER_SCAN = 1 << 13


class _LimitedBytes(bytes):
    """Bytes that allow only a limited number of reads.

    The decoder trusts its input, whose values may repeat or form a loop.
    """

    def __init__(self, data: bytes) -> None:
        self._reads_left = min(_READS_PER_BYTE * len(data), _MAX_READS)
        self._bytes_left = _COPIES_PER_BYTE * len(data) + _BYTES_PER_SCAN

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        self._reads_left -= 1
        if isinstance(key, slice) and key.stop is None:  # a search for the end of a key, which keeps nothing
            self._reads_left -= len(found) // _BYTES_PER_SCAN
        elif isinstance(key, slice):
            self._bytes_left -= len(found)
        if self._reads_left < 0 or self._bytes_left < 0:
            raise ModelError("its options are a FlexBuffer that unpacks to far too much")
        return found


def decode_flexbuffer(data: bytes) -> Options:
    if not data:
        return Options()
    from flatbuffers import flexbuffers  # slow to import, and few models need it

    try:
        value = flexbuffers.Loads(_LimitedBytes(data))
    except ModelError:
        raise
    except Exception as error:  # on junk, the decoder can fail in any way
        raise ModelError("its options are not a FlexBuffer map") from error
    if not isinstance(value, dict):
        raise ModelError("its options are not a FlexBuffer map")
    return Options(value)


def encode_flexbuffer(values: Mapping[str, Any]) -> bytes:
    from flatbuffers import flexbuffers

    return bytes(flexbuffers.Dumps({name: _plain(name, value) for name, value in values.items()}))


def _plain(name: str, value: Any) -> Any:
    """Converts a value to the plain Python types that a FlexBuffer can hold."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(name, item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray | array | Mapping):
        return [_plain(name, item) for item in value]
    if value is None or isinstance(value, int | float | str | bytes | bytearray | array):
        return value
    raise TypeError(f"the option {name} holds {value!r}; options are numbers, text, bytes, and lists and maps of them")
