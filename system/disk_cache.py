"""The user's disk cache. It holds only what can be made again, so if it fails in any way, that costs only time."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256
from typing import BinaryIO, TypeVar

DIRECTORY_VARIABLE = "FEATHERLITE_CACHE_DIR"
DIGEST_BYTES = sha256().digest_size
SMALLEST_LARGE_FILE = 1 << 24  # bytes; less is quicker to make again than it is worth keeping
_MOST_FILES_IN_A_SHARD = 256
_Mapping = TypeVar("_Mapping", bound=mmap.mmap)


def key_of(*parts: str) -> str:
    return sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()


class Cache:
    """Files named by `key_of`, each ending with a digest of its key and contents.

    The files are spread over subfolders, called shards. Each shard is trimmed alone, so no write scans the whole cache.
    A file is only ever replaced or deleted, and never changed, so a process that has mapped it is not disturbed.
    """

    def __init__(self, folder: str, most_bytes: int, shards: int) -> None:
        self._folder, self._shards, self._shard_bytes = folder, shards, most_bytes // shards

    def read(self, key: str) -> bytes | None:
        with suppress(OSError), self._opened(key) as file:
            return _checked(key, file.read())
        return None

    def write(self, key: str, contents: bytes) -> None:
        self.write_mapped(key, [], 0, contents)

    def read_mapped(self, key: str, size: int, kind: type[_Mapping]) -> tuple[_Mapping, bytes] | None:
        """Maps the first `size` bytes, which the caller must check, and returns them with the note that follows."""
        with suppress(OSError, ValueError), self._opened(key) as file:
            file.seek(size)
            if (note := _checked(key, file.read(size))) is not None:
                return kind(file.fileno(), size, access=mmap.ACCESS_READ), note
        return None

    def write_mapped(self, key: str, parts: Iterable[bytes | memoryview], size: int, note: bytes) -> None:
        """It takes at most half of the disk's free space, and leaves nothing behind if it fails."""
        from shutil import disk_usage  # slow to import

        shard = os.path.dirname(path := self._path(key))
        unfinished = f"{path}.{os.urandom(8).hex()}"
        with suppress(OSError):
            os.makedirs(os.path.dirname(shard), 0o700, exist_ok=True)
            os.makedirs(shard, exist_ok=True)
            if size + len(note) + DIGEST_BYTES > min(self._shard_bytes, disk_usage(shard).free // 2):
                return
            try:
                with open(unfinished, "xb", opener=partial(os.open, mode=0o600)) as file:
                    file.writelines(parts)
                    file.write(note + _digest(key, note))
                os.replace(unfinished, path)
            except BaseException:
                with suppress(OSError):
                    os.unlink(unfinished)
                raise
        with suppress(OSError):
            self._trim(shard)

    @contextmanager
    def _opened(self, key: str) -> Iterator[BinaryIO]:
        with open(path := self._path(key), "rb") as file:
            status = os.fstat(file.fileno())
            if not _is_ours(status) or status.st_size > self._shard_bytes:
                raise PermissionError(path)
            with suppress(OSError):
                os.utime(path)  # so that what is in use is trimmed last
            yield file

    def _path(self, key: str) -> str:
        root = os.environ.get(DIRECTORY_VARIABLE) or _user_cache_folder()
        return os.path.join(root, self._folder, f"{int(key[:2], 16) % self._shards:02x}", key)

    def _trim(self, shard: str) -> None:
        room = self._shard_bytes
        for count, entry in enumerate(sorted(os.scandir(shard), key=lambda entry: -entry.stat().st_mtime)):
            room -= entry.stat().st_size
            if room < 0 or count >= _MOST_FILES_IN_A_SHARD:
                os.unlink(entry.path)


LARGE_FILES = Cache("weights", most_bytes=16 * 2**30, shards=1)
"""For language models: a copy of each one's file, and its packed weights."""


def _user_cache_folder() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("featherlite", appauthor=False)


def _digest(key: str, contents: bytes) -> bytes:
    return sha256(key.encode() + contents).digest()


def _checked(key: str, stored: bytes) -> bytes | None:
    contents = stored[:-DIGEST_BYTES]
    return contents if stored[-DIGEST_BYTES:] == _digest(key, contents) else None


def _is_ours(status: os.stat_result) -> bool:
    """This is code that we will run, so no other user may have written it."""
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
