"""The value of a variant tensor that holds a list of tensors, and the base of the ops on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ..schema import Array, Shape
from .arithmetic.indexing import blank
from .checks import INDICES, require, require_single, require_type
from .errors import KernelError
from .node import Kernel, Node
from .registry import custom
from .tensor import Tensor

MAX_LENGTH = 2**24
PartialShape = Shape | None
"""None is an unknown rank, and -1 an unknown size."""


def partial_shape(values: Array) -> PartialShape:
    """Reads a shape from a tensor's values. A scalar means that the rank is unknown."""
    return tuple(values.reshape(-1).tolist()) if values.ndim else None


def merged(first: PartialShape, second: PartialShape) -> PartialShape:
    if first is None or second is None or first == second:
        return second if first is None else first
    if len(first) != len(second) or any(min(a, b) >= 0 and a != b for a, b in zip(first, second, strict=True)):
        raise KernelError(f"the list's items cannot have both the shapes {list(first)} and {list(second)}")
    return tuple(map(max, first, second))


@dataclass(frozen=True, eq=False)
class TensorList:
    """An immutable list of immutable arrays, so tensors can share it. An item that was never set reads as zeros."""

    item_shape: PartialShape
    items: tuple[Array | None, ...] = ()

    def resized(self, length: int) -> "TensorList":
        require(0 <= length <= MAX_LENGTH, f"a list cannot have {length} items; the most is {MAX_LENGTH}")
        return replace(self, items=self.items[:length] + (None,) * (length - len(self.items)))

    def with_items(self, indices: list[int], values: Array, may_grow: bool) -> "TensorList":
        """A copy in which each of `indices` holds a row of `values`."""
        require(values.shape[:1] == (len(indices),), f"it has {len(indices)} indices for rows {list(values.shape)}")
        merged(self.item_shape, values.shape[1:])
        length = max([len(self.items), *(index + 1 for index in indices if may_grow)])
        items, rows = list(self.resized(length).items), values.copy()
        for row, index in enumerate(indices):
            items[_checked(index, length)] = rows[row, ...]
        return TensorList(self.item_shape, tuple(items))

    def read(self, indices: list[int], hint: PartialShape, like: Tensor) -> Array:
        """These items, stacked. They must have the type of `like`, and a shape that agrees with `hint`."""
        chosen = [self.items[_checked(index, len(self.items))] for index in indices]
        shape = merged(self.item_shape, hint)
        for item in chosen:
            if item is not None:
                require(item.dtype == like.dtype, f"the list holds {item.dtype}, and is read as {like.type}")
                shape = merged(shape, item.shape)
        if shape is None or min(shape, default=0) < 0:
            shape = merged(shape, next((item.shape for item in self.items if item is not None), None))
        if shape is None or min(shape, default=0) < 0:
            raise KernelError("it reads items that were never set, from a list that does not know their shape")
        stack = np.full((len(chosen), *shape), blank(like), like.dtype)
        for row, item in enumerate(chosen):
            if item is not None:
                stack[row, ...] = item
        return stack


def _checked(index: int, length: int) -> int:
    if not 0 <= index < length:
        raise KernelError(f"index {index} is out of range for a list of {length} items")
    return index


_K = TypeVar("_K", bound=type[Kernel])


def with_flex_name(name: str) -> Callable[[_K], _K]:
    return custom(name, f"Flex{name}")


def _list_in(tensor: Tensor) -> TensorList:
    value = tensor.array.item()
    if not isinstance(value, TensorList):
        raise KernelError(f"tensor {tensor.index} does not hold a list: no TensorList op has written it")
    return value


_READERS: dict[str, Callable[[Tensor], object]] = {
    "list": _list_in,
    "number": lambda tensor: tensor.array.item(),
    "numbers": lambda tensor: tensor.array.reshape(-1).tolist(),
    "shape": lambda tensor: partial_shape(tensor.array),
    "tensor": lambda tensor: tensor.array,
}


class ListOp(Kernel):
    """`takes` and `gives` name the kinds of the inputs and outputs. `compute` gets the node, then those inputs."""

    takes: str
    gives = "list"
    compute: Callable[..., object]

    def prepare(self, node: Node) -> None:
        takes, gives = self.takes.split(), self.gives.split()
        for kind, tensor in zip(
            takes + gives, node.expect_inputs(len(takes)) + node.expect_outputs(len(gives)), strict=True
        ):
            if kind != "tensor":
                require_type(tensor, ["variant"] if kind == "list" else INDICES, f"the {kind}")
        for kind, tensor in zip(takes, node.inputs, strict=True):
            if kind in ("list", "number"):
                require_single(tensor, f"the {kind}")
        for kind, output in zip(gives, node.outputs, strict=True):
            output.resize(()) if kind in ("list", "number") else output.make_dynamic()
        self.readers = [_READERS[kind] for kind in takes]

    def eval(self, node: Node) -> None:
        results = self.compute(node, *(read(t) for read, t in zip(self.readers, node.inputs, strict=True)))
        for output, result in zip(node.outputs, results if isinstance(results, tuple) else [results], strict=True):
            if output.is_dynamic:
                output.assign(np.asarray(result))
            else:
                output.array[...] = result
