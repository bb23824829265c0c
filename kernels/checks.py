"""The checks that kernels make of their tensors and options."""

import math
from collections.abc import Collection, Mapping

from .errors import KernelError
from .tensor import Tensor

STRAY_INDEX = "an index is out of range"
"""How generated code, which cannot say which, begins its message."""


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


def number_option(options: Mapping[str, object], name: str, default: float | None = None) -> float:
    """A custom op's option, which a file may give any type, or leave out."""
    value = options.get(name, default)
    if not isinstance(value, int | float) or math.isnan(value):
        raise KernelError(f"the option {name} should be a number, and is {'missing' if value is None else repr(value)}")
    return value


def whole_option(options: Mapping[str, object], name: str, default: int | None = None) -> int:
    value = number_option(options, name, default)
    require(math.isfinite(value), f"the option {name} should be a whole number, and is {value}")
    return int(value)


def resolve_axis(axis: int, rank: int) -> int:
    """An axis counted from the front. Negative ones count from the back."""
    if not -rank <= axis < rank:
        raise KernelError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank
