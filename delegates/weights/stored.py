"""Keeps a language model's packed weights in the disk cache, since mapping them is far quicker than packing them."""

import mmap
import zlib
from contextlib import suppress

import numpy as np

from ...schema import Array
from ...system.disk_cache import LARGE_FILES
from ...system.threads import map_in_threads

_PART = 1 << 23  # bytes that one thread checks at once


def read_packed(key: str, size: int) -> Array | None:
    if not (found := LARGE_FILES.read_mapped(key, size, mmap.mmap)):
        return None
    pages, checksums = found
    with suppress(AttributeError, OSError):  # only Linux has them
        pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, np.uint8)
    return memory if _checksums(memory) == checksums else None


def write_packed(key: str, memory: Array) -> None:
    LARGE_FILES.write_mapped(key, [memory.data], memory.size, _checksums(memory))


def _checksums(memory: Array) -> bytes:
    """A CRC for each part. It finds damage, at a third of the cost of SHA-256."""
    parts = [memory[start : start + _PART].data for start in range(0, memory.size, _PART)]
    return b"".join(crc.to_bytes(4, "little") for crc in map_in_threads(zlib.crc32, parts))
