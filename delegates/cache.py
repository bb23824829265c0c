"""The user's disk cache of compiled code and plans. If it fails in any way, the code is simply compiled again."""

import os
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256

from .dump import is_verifying

DIRECTORY_VARIABLE = "FEATHERLITE_CACHE_DIR"
_DIGEST_BYTES = sha256().digest_size
_MOST_FILES_IN_A_SHARD = 256
_PACKAGES_THAT_SHAPE_PLANS = ("schema", "kernels", "delegates", "interpreter")


def key_of(*parts: str) -> str:
    return sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()


@cache
def source_digest() -> str:
    """A digest of the source files that affect plans. Like Python's bytecode cache, it uses sizes and times."""
    root, files = os.path.dirname(os.path.dirname(__file__)), []
    folders = [os.path.join(root, package) for package in _PACKAGES_THAT_SHAPE_PLANS]
    for folder in filter(os.path.isdir, folders):  # the loop adds subfolders to this list
        for entry in os.scandir(folder):
            if entry.name.endswith(".py"):
                files.append(f"{entry.path} {entry.stat().st_size} {int(entry.stat().st_mtime)}")
            elif entry.name != "__pycache__" and entry.is_dir():
                folders.append(entry.path)
    # A frozen application has no source to tell its version by, so it shares nothing with other processes.
    return key_of(*sorted(files)) if files else os.urandom(_DIGEST_BYTES).hex()


class Cache:
    """Files named by `key_of`, each starting with a digest of its key and contents.

    The files are spread over subfolders, called shards. Each shard is trimmed alone, so no write scans the whole cache.
    """

    def __init__(self, folder: str, most_bytes: int, shards: int) -> None:
        self._folder, self._shards, self._shard_bytes = folder, shards, most_bytes // shards

    def read(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                if not _is_ours(status) or status.st_size > self._shard_bytes:
                    return None
                digest, contents = file.read(_DIGEST_BYTES), file.read(status.st_size)
        except OSError:
            return None
        if digest != _digest(key, contents):
            return None
        with suppress(OSError):
            os.utime(path)  # so that what is in use is trimmed last
        return contents

    def write(self, key: str, contents: bytes) -> None:
        if _DIGEST_BYTES + len(contents) > self._shard_bytes:
            return
        shard = os.path.dirname(path := self._path(key))
        with suppress(OSError):
            os.makedirs(os.path.dirname(shard), 0o700, exist_ok=True)
            os.makedirs(shard, exist_ok=True)
            unfinished = f"{path}.{os.urandom(8).hex()}"
            with open(unfinished, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.write(_digest(key, contents) + contents)
            os.replace(unfinished, path)
        with suppress(OSError):
            self._trim(shard)

    def _path(self, key: str) -> str:
        root = os.environ.get(DIRECTORY_VARIABLE) or _user_cache_folder()
        return os.path.join(root, self._folder, f"{int(key[:2], 16) % self._shards:02x}", key)

    def _trim(self, shard: str) -> None:
        room = self._shard_bytes
        for count, entry in enumerate(sorted(os.scandir(shard), key=lambda entry: -entry.stat().st_mtime)):
            room -= entry.stat().st_size
            if room < 0 or count >= _MOST_FILES_IN_A_SHARD:
                os.unlink(entry.path)


class _PlanCache(Cache):
    def _path(self, key: str) -> str:
        """Verified plans have their own keys, so that a plan stored without verifying cannot skip the verifier."""
        return super()._path(key_of(key, "verified") if is_verifying() else key)


KERNELS = Cache("code", most_bytes=64 * 2**20, shards=64)
PLANS = _PlanCache("plans", most_bytes=64 * 2**20, shards=8)


def _user_cache_folder() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("featherlite", appauthor=False)


def _digest(key: str, contents: bytes) -> bytes:
    return sha256(key.encode() + contents).digest()


def _is_ours(status: os.stat_result) -> bool:
    """The file holds code that we will run, so it is refused if another user could have written it."""
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
