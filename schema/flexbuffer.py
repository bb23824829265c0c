"""The FlexBuffer maps in which custom ops and composites keep their options."""

from collections.abc import Mapping
from typing import Any

from .errors import ModelError
from .options import Options

_MOST_READS = 100_000
_READS_PER_BYTE = 64
_COPIES_PER_BYTE = 16
_BYTES_PER_SCAN = 1 << 13


class _Rationed(bytes):
    """Bytes that can be read only so often. The decoder trusts its input, in which values may alias or loop."""

    def __init__(self, data: bytes) -> None:
        self._reads_left = min(_READS_PER_BYTE * len(data), _MOST_READS)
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
        value = flexbuffers.Loads(_Rationed(data))
    except ModelError:
        raise
    except Exception as error:  # on junk, the decoder can fail in any way
        raise ModelError("its options are not a FlexBuffer map") from error
    if not isinstance(value, dict):
        raise ModelError("its options are not a FlexBuffer map")
    return Options(value)


def encode_flexbuffer(values: Mapping[str, Any]) -> bytes:
    from flatbuffers import flexbuffers

    return bytes(flexbuffers.Dumps(dict(values)))
