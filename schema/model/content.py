"""The bytes that a model was read from: their digest, and a constant's place in them."""

import weakref
from hashlib import sha256

import numpy as np

from ...system.file_copies import MappedCopy, hash_pieces
from ..types import Array
from .records import Model
from .writer import write_model

_digests: weakref.WeakKeyDictionary[Model | MappedCopy, bytes] = weakref.WeakKeyDictionary()


def content_digest(model: Model) -> bytes:
    """32 bytes that identify a model: by its file and any changes, or by the file that it would be written as."""
    digest = _digest_as_read(model)
    return sha256(digest + model.changes.encode()).digest() if model.changes else digest


def _digest_as_read(model: Model) -> bytes:
    content = model.content
    if content is not None and isinstance(file := content.obj, MappedCopy):
        if len(content) == len(file):
            return _file_digest(file)
        span = _start_in(file, content), len(content)  # a bundle holds several models
        return sha256(_file_digest(file) + repr(span).encode()).digest()
    if model not in _digests:
        content = memoryview(write_model(model)) if content is None else content
        _digests[model] = sha256(hash_pieces(content)).digest()
    return _digests[model]


def file_offset(model: Model, values: Array | None) -> int | None:
    """Where an array starts in `model.content`. None unless it is a view on that, in C order."""
    if model.content is None or values is None or not values.flags.c_contiguous:
        return None
    offset: int = values.__array_interface__["data"][0] - _address(model.content)
    return offset if 0 <= offset <= len(model.content) - values.nbytes else None


def release_pages(model: Model, values: Array) -> None:
    """Call this for values that have been packed. If they lie in a mapped file, they stop taking up memory."""
    file = None if model.content is None else model.content.obj
    if isinstance(file, MappedCopy) and file_offset(model, values) is not None:
        file.release_pages(_start_in(file, values.data), values.nbytes)


def _file_digest(file: MappedCopy) -> bytes:
    if file not in _digests:
        _digests[file] = sha256(file.piece_digests or hash_pieces(memoryview(file))).digest()
    return _digests[file]


def _start_in(file: MappedCopy, part: memoryview) -> int:
    return _address(part) - _address(memoryview(file))


def _address(content: memoryview) -> int:
    return int(np.frombuffer(content, np.uint8).__array_interface__["data"][0])
