"""The checks that kernels make of their tensors and options, and the groups of types that they accept."""

import math
from collections.abc import Collection, Mapping

from ..schema import Shape
from .errors import KernelError
from .tensor import Tensor

FLOATS = ("float32", "float16", "bfloat16", "float64")
COMPLEX = ("complex64", "complex128")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
EIGHT_BIT = ("int8", "uint8")
QUANTIZED = ("int8", "uint8", "int16")
INDICES = ("int32", "int64")

MAX_RANK = 8
STRAY_INDEX = "an index is out of range"
"""The start of the message from generated code, which cannot tell which index was out of range."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise KernelError(problem)


def require_type(tensor: Tensor, allowed: Collection[str], role: str = "the input") -> None:
    if tensor.type not in allowed:
        raise KernelError(f"{role} is {tensor.type}, and should be {' or '.join(allowed)}")


def require_same_type(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.type != first.type:
            raise KernelError(f"its tensors should have one type, and it has {first.type} and {other.type}")


def require_rank(tensor: Tensor, rank: int, role: str = "the input") -> None:
    if tensor.rank != rank:
        raise KernelError(f"{role} has shape {list(tensor.shape)}, and should have rank {rank}")


def require_quantized(*tensors: Tensor) -> None:
    """Each tensor needs one positive, finite scale."""
    for tensor in tensors:
        if not 0 < tensor.scale < float("inf"):
            raise KernelError(f"tensor {tensor.index} ({tensor}) needs one positive scale, and has {tensor.scale}")


def known_ints(tensor: Tensor, role: str) -> tuple[int, ...]:
    """Returns the values of an integer vector, for use in `prepare`."""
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


def require_rank_in_limit(tensor: Tensor) -> None:
    require(tensor.rank <= MAX_RANK, f"the input has rank {tensor.rank}; the most is {MAX_RANK}")


def require_same_quantization(first: Tensor, second: Tensor) -> None:
    """Ops that copy raw values need this, since the same values mean other numbers under another scale."""
    if (first.scale, first.zero_point) != (second.scale, second.zero_point):
        raise KernelError(
            f"tensors {first.index} and {second.index} should have one scale and zero point, and have "
            f"({first.scale:g}, {first.zero_point}) and ({second.scale:g}, {second.zero_point})"
        )


def number_option(options: Mapping[str, object], name: str, default: float | None = None) -> float:
    """Reads a custom op's option as a number. A file may leave it out, or give it any type."""
    value = options.get(name, default)
    if not isinstance(value, int | float) or math.isnan(value):
        raise KernelError(f"the option {name} should be a number, and is {'missing' if value is None else repr(value)}")
    return value


def integer_option(options: Mapping[str, object], name: str, default: int | None = None) -> int:
    value = number_option(options, name, default)
    require(math.isfinite(value), f"the option {name} should be a whole number, and is {value}")
    return int(value)


def resolve_axis(axis: int, rank: int) -> int:
    """Returns the axis as counted from the front. A negative axis counts from the back."""
    if not -rank <= axis < rank:
        raise KernelError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank
