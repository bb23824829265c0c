"""Checks on tensors that hold sizes and positions, and on the shapes they give."""

from collections.abc import Iterable

import numpy as np

from ...schema import Array, Shape
from ..checks import require, require_rank, require_type
from ..errors import KernelError
from ..tensor import Tensor
from ..types import INTEGERS

MAX_RANK = 8


def known_ints(tensor: Tensor, role: str) -> tuple[int, ...]:
    """The values of a vector of integers, for a prepare that needs them."""
    require_type(tensor, INTEGERS, role)
    require_rank(tensor, 1, role)
    # A file cannot mark an empty vector as constant, but there are no values to wait for.
    return tuple(tensor.known().tolist()) if tensor.size else ()


def known_int(tensor: Tensor, role: str) -> int:
    require_type(tensor, INTEGERS, role)
    require_single(tensor, role)
    return int(tensor.known().item())


def known_pairs(tensor: Tensor, count: int, role: str) -> tuple[tuple[int, int], ...]:
    """A [count, 2] table of margins: the cells before and after, along each axis."""
    require_type(tensor, (*INTEGERS, "bool"), role)
    require_shape(tensor, (count, 2), role)
    pairs = tuple((int(before), int(after)) for before, after in tensor.known().tolist())
    require(all(min(pair) >= 0 for pair in pairs), f"{role} cannot be negative, and are {list(map(list, pairs))}")
    return pairs


def require_single(tensor: Tensor, role: str) -> None:
    if tensor.size != 1:
        raise KernelError(f"{role} has shape {list(tensor.shape)}, and should hold one value")


def require_shape(tensor: Tensor, shape: Shape, role: str) -> None:
    if tensor.shape != shape:
        raise KernelError(f"{role} has shape {list(tensor.shape)}, and should have shape {list(shape)}")


def require_rank_at_least(tensor: Tensor, rank: int, role: str = "the input") -> None:
    if tensor.rank < rank:
        raise KernelError(f"{role} has shape {list(tensor.shape)}, and should have rank {rank} or more")


def require_modest_rank(tensor: Tensor) -> None:
    require(tensor.rank <= MAX_RANK, f"the input has rank {tensor.rank}; the most is {MAX_RANK}")


def require_same_quantization(first: Tensor, second: Tensor) -> None:
    """For ops that copy raw values, which would mean other numbers under another scale."""
    if (first.scale, first.zero_point) != (second.scale, second.zero_point):
        raise KernelError(
            f"tensors {first.index} and {second.index} should have one scale and zero point, and have "
            f"({first.scale:g}, {first.zero_point}) and ({second.scale:g}, {second.zero_point})"
        )


def in_range(indices: Array, size: int, role: str = "index") -> Array:
    """The indices, once each is known to lie in [0, size). NumPy would count negative ones from the back."""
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
    """The raw zero of a tensor's type."""
    return b"" if tensor.type == "string" else 0
