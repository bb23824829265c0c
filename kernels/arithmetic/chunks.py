"""Cuts large arrays into chunks, so that temporaries stay small and in cache."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ...schema import Array, Shape
from .indexing import part_of

Chunk = tuple[slice, ...]
CHUNK_VALUES = 2**16


def chunks(shape: Shape, most: int) -> Iterator[Chunk]:
    """Slices of the leading axes, which between them cover this shape. Each takes at most `most` elements."""
    if math.prod(shape) <= most:
        yield (slice(None),) * min(len(shape), 1)
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(shape[:axis]):
        leading = tuple(slice(index, index + 1) for index in outer)
        yield from ((*leading, slice(start, start + step)) for start in range(0, shape[axis], step))


def map_in_chunks(function: Callable[..., Array], *arrays: Array, out: Array) -> None:
    """out = function(*arrays), for an elementwise function of arrays that broadcast to `out`."""
    if out.size <= CHUNK_VALUES:
        out[...] = function(*arrays)
        return
    for chunk in chunks(out.shape, CHUNK_VALUES):
        out[chunk] = function(*(_operand(array, chunk, out.ndim) for array in arrays))


def _operand(array: Array, chunk: Chunk, rank: int) -> Array:
    """Axes that broadcast stay as they are, so that nothing is computed twice."""
    parts = zip(chunk[rank - array.ndim :], array.shape, strict=False)
    return part_of(array, (part if size > 1 else slice(None) for part, size in parts))
