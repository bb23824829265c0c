"""The bytes that a model was read from: their digest, a constant's place in them, and whether they have changed."""

import mmap
import os
import weakref
from contextlib import suppress

import numpy as np

from .errors import ModelError
from .model import Model, TensorSpec
from .writer import write_model

_PIECE = 1 << 21  # every digest depends on this size
_MOST_THREADS = 8
_digests: weakref.WeakKeyDictionary[Model, bytes] = weakref.WeakKeyDictionary()


class MappedFile(mmap.mmap):
    """A read-only mapping. Writes to the file show through it, so it remembers how the file was when it was opened."""

    def __new__(cls, descriptor: int, path: str) -> "MappedFile":
        return super().__new__(cls, descriptor, 0, access=mmap.ACCESS_READ)

    def __init__(self, descriptor: int, path: str) -> None:
        self._path = path
        self._descriptor = os.dup(descriptor)  # the path may come to name another file, and mmap hides its own
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._status = os.fstat(self._descriptor)
        self._hash: bytes | None = None
        self._digest: bytes | None = None

    def require_unchanged(self) -> None:
        now, before = os.fstat(self._descriptor), self._status
        if (now.st_size, now.st_mtime_ns) != (len(self), before.st_mtime_ns):
            raise self._rewritten()
        # A rename, chmod or unlink moves ctime alone. So does a rewrite that puts mtime back, as `cp -p` can.
        if now.st_ctime_ns != before.st_ctime_ns and self._hash is not None:
            if _hash(memoryview(self)) != self._hash:
                raise self._rewritten()
            self._status = now

    def digest(self) -> bytes:
        if self._digest is None:
            self.require_unchanged()  # reading past the end of a shortened file would end the process
            found = _hash(memoryview(self))
            self.require_unchanged()
            # If ctime has moved, these may not be the bytes that were parsed, so nothing may be filed under their hash.
            is_as_parsed = os.fstat(self._descriptor).st_ctime_ns == self._status.st_ctime_ns
            self._hash, self._digest = found, found if is_as_parsed else os.urandom(len(found))
        return self._digest

    def _rewritten(self) -> ModelError:
        return ModelError(
            f"{self._path} was modified after it was loaded, and the model reads its weights from that file. Load it "
            "again. To update a model that is in use, write a new file and rename it over the old one."
        )


def require_unchanged(model: Model) -> None:
    """Raises if the model's file is mapped and has been rewritten in place. It costs one `fstat`."""
    if file := _mapped_file(model):
        file.require_unchanged()


def content_digest(model: Model) -> bytes:
    """32 bytes that identify `model.content`, or for a model built in memory, the file that it would be written as.

    Ask soon after loading: a mapped file whose ctime has moved before the first call gets a digest that matches no
    other, since there is no telling whether it was rewritten.
    """
    if file := _mapped_file(model):
        return file.digest()
    if model not in _digests:
        _digests[model] = _hash(memoryview(write_model(model)) if model.content is None else model.content)
    return _digests[model]


def file_offset(model: Model, tensor: TensorSpec) -> int | None:
    """Where a constant's stored bytes start in `model.content`. None if they are not in it."""
    if model.content is None or tensor.data is None:
        return None
    start = np.frombuffer(model.content, np.uint8).__array_interface__["data"][0]
    offset: int = tensor.data.__array_interface__["data"][0] - start
    return offset if 0 <= offset <= len(model.content) - tensor.data.nbytes else None


def _mapped_file(model: Model) -> MappedFile | None:
    owner = None if model.content is None else model.content.obj
    return owner if isinstance(owner, MappedFile) else None


def _hash(content: memoryview) -> bytes:
    """The SHA-256 of the pieces' SHA-256s, so that threads can share the work. Nothing is copied."""
    import threading
    from hashlib import sha256

    starts = range(0, len(content), _PIECE)
    waiting, hashes = list(reversed(starts)), {}

    def work() -> None:
        with suppress(IndexError):  # no piece is left
            while True:
                start = waiting.pop()
                hashes[start] = sha256(content[start : start + _PIECE]).digest()

    threads = []
    with suppress(RuntimeError):  # Pyodide, for one, cannot start threads
        for _ in range(min(len(starts), os.cpu_count() or 1, _MOST_THREADS) - 1):
            thread = threading.Thread(target=work)
            thread.start()
            threads.append(thread)
    try:
        work()
    finally:
        waiting.clear()  # so that Ctrl-C does not wait for the rest of the file
        for thread in threads:
            thread.join()
    return sha256(b"".join(hashes[start] for start in starts)).digest()
