"""The bytes that a model was read from: their digest, a constant's place in them, and whether they have changed."""

import mmap
import os
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from hashlib import sha256

import numpy as np

from .errors import ModelError
from .model import Model
from .parallel import in_background, map_in_threads
from .types import Array
from .writer import write_model

_PIECE = 1 << 21  # every digest depends on this size
_LARGE_FILE = 1 << 24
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

    def require_whole(self) -> None:
        if self.size() < len(self):  # the file's size now, and the mapping's
            raise self._rewritten()

    def require_unchanged(self) -> None:
        now, before = os.fstat(self._descriptor), self._status
        if (now.st_size, now.st_mtime_ns, now.st_ctime_ns) == (len(self), before.st_mtime_ns, before.st_ctime_ns):
            return
        # A rename, chmod or unlink moves ctime alone. So does a rewrite that puts mtime back, as `cp -p` can.
        if now.st_size != len(self) or (self._hash is None and now.st_mtime_ns != before.st_mtime_ns):
            raise self._rewritten()
        if self._hash is not None:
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


def is_mapped_file(model: Model) -> bool:
    return _mapped_file(model) is not None


def size_check(model: Model) -> Callable[[], object]:
    """A function that raises if the model's file has shrunk, when reading its mapping would end the process."""
    return file.require_whole if (file := _mapped_file(model)) else lambda: None


def content_digest(model: Model) -> bytes:
    """32 bytes that identify `model.content`, or for a model built in memory, the file that it would be written as.

    Ask soon after loading: a mapped file whose ctime has moved before the first call gets a digest that matches no
    other, since there is no telling whether it was rewritten.
    """
    if file := _mapped_file(model):
        assert model.content is not None
        if len(model.content) == len(file):
            return file.digest()
        span = _address(model.content) - _address(file), len(model.content)  # a bundle holds several models
        return sha256(file.digest() + repr(span).encode()).digest()
    if model not in _digests:
        _digests[model] = _hash(memoryview(write_model(model)) if model.content is None else model.content)
    return _digests[model]


def digesting_meanwhile(content: memoryview) -> AbstractContextManager[object]:
    """Has idle cores work out a large mapped file's digest, which compiling will ask for, while the block runs."""
    file = content.obj
    return in_background(file.digest) if isinstance(file, MappedFile) and len(file) > _LARGE_FILE else nullcontext()


def file_offset(model: Model, values: Array | None) -> int | None:
    """Where an array starts in `model.content`. None unless it is a view on that, in C order."""
    if model.content is None or values is None or not values.flags.c_contiguous:
        return None
    offset: int = values.__array_interface__["data"][0] - _address(model.content)
    return offset if 0 <= offset <= len(model.content) - values.nbytes else None


def release_pages(model: Model, values: Array) -> None:
    """For values that have been copied. If they lie in a mapped file, the process's memory no longer counts them."""
    if (file := _mapped_file(model)) and file_offset(model, values) is not None:
        _release(file, _address(values.data) - _address(file), values.nbytes)


def _release(file: mmap.mmap, start: int, size: int) -> None:
    if hasattr(mmap, "MADV_DONTNEED"):
        file.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, size + start % mmap.PAGESIZE)


def _address(content: memoryview | mmap.mmap) -> int:
    return int(np.frombuffer(content, np.uint8).__array_interface__["data"][0])


def _mapped_file(model: Model) -> MappedFile | None:
    owner = None if model.content is None else model.content.obj
    return owner if isinstance(owner, MappedFile) else None


def _hash(content: memoryview) -> bytes:
    """The SHA-256 of the pieces' SHA-256s, so that threads can share the work. Nothing is copied."""

    def digest_at(start: int) -> bytes:
        piece = content[start : start + _PIECE]
        found = sha256(piece).digest()
        if isinstance(content.obj, MappedFile) and len(content) > _LARGE_FILE:
            _release(content.obj, _address(piece) - _address(content.obj), len(piece))
        return found

    return sha256(b"".join(map_in_threads(digest_at, range(0, len(content), _PIECE)))).digest()
