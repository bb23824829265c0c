"""Positions in arrays, and cutting large arrays into chunks so that temporaries stay in the CPU's cache."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ...schema import Array, Shape
from ..errors import KernelError
from ..tensor import Tensor

Chunk = tuple[slice, ...]
CHUNK_VALUES = 2**16


def in_range(indices: Array, size: int, role: str = "index") -> Array:
    """Checks that each index lies in [0, size), and returns them. NumPy would count negative ones from the back."""
    if indices.size and (indices.min() < 0 or indices.max() >= size):
        stray = indices[(indices < 0) | (indices >= size)].flat[0]
        raise KernelError(f"{role} {stray} is out of range for an axis of size {size}")
    return indices.astype(np.intp, copy=False)


def flat_positions(coordinates: Array, shape: Shape) -> Array:
    """Where each row of [..., len(shape)] coordinates lies in C order."""
    positions = np.zeros(coordinates.shape[:-1], np.intp)
    for axis, size in enumerate(shape):
        positions *= size
        positions += in_range(coordinates[..., axis], size)
    return positions


def part_of(array: Array, slices: Iterable[slice]) -> Array:
    """A view through one slice for each leading axis. Unlike plain indexing, it is a view at rank 0 too."""
    index = tuple(slices)
    return array[index] if index else array


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def blank(tensor: Tensor) -> bytes | int:
    """The stored value that means "empty" in the tensor's type: 0, or an empty string."""
    return b"" if tensor.type == "string" else 0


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
