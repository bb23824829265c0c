"""Takes a private copy of a model's file, so that nothing that later happens to the file can reach the model.

People deploy a model by copying it over the old one. If we mapped the file itself, that would change the weights under
a running model, or end the process. So a large file is copied to a temporary file that has no name, and that is mapped.
Its pages take up memory only while they are in use, and the system deletes it when the process ends.

A language model's copy is also kept in the disk cache. Comparing it with the file is quicker than copying and hashing.
"""

import errno
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from io import BufferedReader
from typing import IO
from weakref import WeakValueDictionary

from .disk_cache import LARGE_FILES, SMALLEST_LARGE_FILE, key_of
from .threads import map_in_threads

_SMALLEST_MAPPED = 1 << 20  # bytes; a mapping holds a file descriptor, which a small file is not worth
_LARGE_FILE = 1 << 24
_PIECE = 1 << 21  # bytes that are hashed at once; every model's digest depends on this size
_CHUNK = 1 << 17  # bytes; few enough to stay in the CPU's cache between the read and their use
_ATTEMPTS = 3
_FICLONE = 0x40049409


class MappedCopy(mmap.mmap):
    """A read-only mapping of a file that nothing changes."""

    piece_digests = b""  # the SHA-256 of each piece, if the disk cache has this copy

    def release_pages(self, start: int, size: int) -> None:
        """Lets the system take back this part's memory. If the part is needed again, it is read from the file."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, size + start % mmap.PAGESIZE)


_in_use: WeakValueDictionary[tuple[int, int, int], MappedCopy] = WeakValueDictionary()  # by device, inode and size


def private_copy(file: BufferedReader, is_cached: bool = False) -> memoryview:
    """All the bytes of a regular file, as they were at one moment. With `is_cached`, the disk cache may keep them."""
    for _ in range(_ATTEMPTS):
        before = os.fstat(file.fileno())
        content = _copy(file, before, is_cached and before.st_size >= SMALLEST_LARGE_FILE)
        if _version(os.fstat(file.fileno())) == _version(before):
            return memoryview(content)
    raise OSError(errno.EBUSY, "another program is writing this file. Load it again when that has finished.")


def hash_pieces(content: memoryview) -> bytes:
    """The SHA-256 of each piece, so that threads can share the work. Nothing is copied."""

    def digest_at(start: int) -> bytes:
        piece = content[start : start + _PIECE]
        found = sha256(piece).digest()
        if isinstance(content.obj, MappedCopy) and len(content) > _LARGE_FILE:
            content.obj.release_pages(start, len(piece))
        return found

    return b"".join(map_in_threads(digest_at, range(0, len(content), _PIECE)))


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _copy(file: BufferedReader, status: os.stat_result, is_cached: bool) -> bytes | MappedCopy:
    if status.st_size >= _SMALLEST_MAPPED:
        key = status.st_dev, status.st_ino, status.st_size
        if (earlier := _in_use.get(key)) is not None and _has_same_bytes(file, earlier):
            return earlier
        cache_key = key_of("copy", os.path.realpath(file.name))
        found = LARGE_FILES.read_mapped(cache_key, status.st_size, MappedCopy) if is_cached else None
        if found and _has_same_bytes(file, found[0]):
            _in_use[key], found[0].piece_digests = found
            return found[0]
        # With no room in a temporary folder, the copy goes in memory. A file that has become empty cannot be mapped.
        with suppress(OSError, ValueError), _temporary_file() as temporary:
            if not (is_clone := _clone(file, temporary)):
                temporary.writelines(_chunks(file))
                temporary.flush()
            copy = _in_use[key] = MappedCopy(temporary.fileno(), 0, access=mmap.ACCESS_READ)
            if is_cached and not is_clone:
                copy.piece_digests = hash_pieces(memoryview(copy))
                LARGE_FILES.write_mapped(cache_key, _chunks(temporary), len(copy), copy.piece_digests)
            return copy
    file.seek(0)
    return file.read()


def _clone(file: IO[bytes], copy: IO[bytes]) -> bool:
    """File systems such as Btrfs and XFS can copy a file at once, with no space taken until the original changes."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            return fcntl.ioctl(copy.fileno(), _FICLONE, file.fileno()) == 0
    return False


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    """They are small, because malloc would keep a large one's memory."""
    file.seek(0)
    while chunk := file.read(_CHUNK):
        yield chunk


def _has_same_bytes(file: BufferedReader, copy: MappedCopy) -> bool:
    """A file's times cannot tell this: they move in coarse steps, and `cp -p` sets them."""
    file.seek(0)
    piece, position = bytearray(_CHUNK), 0
    while size := file.readinto(piece):
        del piece[size:]
        if piece != memoryview(copy)[position : position + size]:
            return False
        position += size
        if position % _PIECE < size or position == len(copy):
            copy.release_pages(start := max(position - _PIECE, 0), position - start)
    return position == len(copy)


def _temporary_file() -> IO[bytes]:
    """On Linux it goes in /var/tmp, because /tmp is often held in memory."""
    with suppress(AttributeError, OSError):  # other systems, and some file systems, have no O_TMPFILE
        folder = os.environ.get("TMPDIR") or "/var/tmp"
        return open(os.open(folder, os.O_TMPFILE | os.O_RDWR | os.O_EXCL, 0o600), "r+b")
    import tempfile

    return tempfile.TemporaryFile()
