"""Compiled code, kept for each user between runs. Whatever goes wrong here costs only a compile."""

import hashlib
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

DIRECTORY_VARIABLE = "FEATHERLITE_CACHE_DIR"
MOST_BYTES = 128 * 2**20
_SHELVES = 256  # each is trimmed by itself, so a write never has to list the whole cache
_DIGEST_BYTES = hashlib.sha256().digest_size


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


class Cache:
    """Files named by `key_of`. Each starts with a digest of its key and contents."""

    def __init__(self) -> None:
        chosen = os.environ.get(DIRECTORY_VARIABLE)
        if not chosen:
            import platformdirs

            chosen = platformdirs.user_cache_dir("featherlite", appauthor=False)
        self._root = Path(chosen) / "code"

    def read(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with open(path, "rb") as file:
                stored = file.read(MOST_BYTES // _SHELVES) if _is_ours(os.fstat(file.fileno())) else b""
        except OSError:
            return None
        digest, contents = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if digest != _digest(key, contents):
            return None
        with suppress(OSError):
            os.utime(path)  # so that what is in use is trimmed last
        return contents

    def write(self, key: str, contents: bytes) -> None:
        path = self._path(key)
        with suppress(OSError):
            self._root.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            unfinished = path.with_suffix(f".{os.urandom(8).hex()}")
            with open(unfinished, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.write(_digest(key, contents) + contents)
            os.replace(unfinished, path)
        with suppress(OSError):
            _trim(path.parent)

    def _path(self, key: str) -> Path:
        return self._root / key[:2] / key[2:]


def _digest(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _is_ours(status: os.stat_result) -> bool:
    """This is code that we will run, so no other user may have written it."""
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _trim(shelf: Path) -> None:
    room = MOST_BYTES // _SHELVES
    for entry in sorted(os.scandir(shelf), key=lambda entry: -entry.stat().st_mtime):
        room -= entry.stat().st_size
        if room < 0:
            os.unlink(entry.path)
