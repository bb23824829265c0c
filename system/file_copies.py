"""Takes a private copy of a model's file, so that nothing that later happens to the file can reach the model.

People deploy a model by copying it over the old one. If we mapped the file itself, that would change the weights under
a running model, or end the process. So a large file is copied to a temporary file that has no name, and that is mapped.
Its pages take up memory only while they are in use, and the system deletes it when the process ends.
"""

import errno
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import IO
from weakref import WeakValueDictionary

_SMALLEST_MAPPED = 1 << 20  # bytes; a mapping holds a file descriptor, which a small file is not worth
_CHUNK = 1 << 18  # small enough to stay in the CPU's cache between the read and the write
_ATTEMPTS = 3
_FICLONE = 0x40049409


class MappedCopy(mmap.mmap):
    """A read-only mapping of a temporary file that no other program can open."""

    def release_pages(self, start: int, size: int) -> None:
        """Lets the system take back this part's memory. If the part is needed again, it is read from the file."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, size + start % mmap.PAGESIZE)


_in_use: WeakValueDictionary[tuple[int, int, int], MappedCopy] = WeakValueDictionary()  # by device, inode and size


def private_copy(file: IO[bytes]) -> memoryview:
    """All the bytes of a regular file, as they were at one moment."""
    for _ in range(_ATTEMPTS):
        before = os.fstat(file.fileno())
        content = _copy(file, before)
        if _version(os.fstat(file.fileno())) == _version(before):
            return memoryview(content)
    raise OSError(errno.EBUSY, "another program is writing this file. Load it again when that has finished.")


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _copy(file: IO[bytes], status: os.stat_result) -> bytes | MappedCopy:
    if status.st_size >= _SMALLEST_MAPPED:
        key = status.st_dev, status.st_ino, status.st_size
        if (earlier := _in_use.get(key)) is not None and _has_same_bytes(file, earlier):
            return earlier
        # With no room in a temporary folder, the copy goes in memory. A file that has become empty cannot be mapped.
        with suppress(OSError, ValueError), _temporary_file() as temporary:
            if not _clone(file, temporary):
                temporary.writelines(_chunks(file))
                temporary.flush()
            copy = _in_use[key] = MappedCopy(temporary.fileno(), 0, access=mmap.ACCESS_READ)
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
    file.seek(0)
    while chunk := file.read(_CHUNK):
        yield chunk


def _has_same_bytes(file: IO[bytes], copy: MappedCopy) -> bool:
    """A file's times cannot tell this: they move in coarse steps, and `cp -p` sets them."""
    position = 0
    for chunk in _chunks(file):
        if chunk != copy[position : position + len(chunk)]:
            return False
        copy.release_pages(position, len(chunk))
        position += len(chunk)
    return position == len(copy)


def _temporary_file() -> IO[bytes]:
    """On Linux it goes in /var/tmp, because /tmp is often held in memory."""
    with suppress(AttributeError, OSError):  # other systems, and some file systems, have no O_TMPFILE
        folder = os.environ.get("TMPDIR") or "/var/tmp"
        return open(os.open(folder, os.O_TMPFILE | os.O_RDWR | os.O_EXCL, 0o600), "r+b")
    import tempfile

    return tempfile.TemporaryFile()
