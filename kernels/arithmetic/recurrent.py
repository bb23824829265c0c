"""What recurrent cells share: a group of weight matrices that multiply the same rows, and float activations."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from ...schema import Array, Shape
from .. import checks
from ..checks import require, require_type
from ..tensor import Tensor
from .products import IntegerMatrix, hybrid_product, largest_distance, quantize_rows
from .quantization import real_bounds

_T = TypeVar("_T")


class Cell(Protocol):
    """One direction of a recurrent layer, with its state."""

    def run(self, inputs: Array, aux: Array | None, out: Array) -> None:
        """Takes a step for each entry of the first axis. All three are [time, batch, depth]."""


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def activate(x: Array, activation: str) -> Array:
    if activation == "TANH":
        return np.asarray(np.tanh(x))
    if activation == "SIGN_BIT":
        return np.asarray(np.signbit(x), x.dtype)
    return x if activation == "NONE" else x.clip(*real_bounds(activation))


def require_shape(tensor: Tensor | None, shape: Shape, role: str) -> None:
    if tensor is not None:
        checks.require_shape(tensor, shape, f"tensor {tensor.index}, for {role},")


def require_types(allowed: Sequence[str], role: str, *tensors: Tensor | None) -> None:
    for tensor in filter(None, tensors):
        require_type(tensor, allowed, f"{role} (tensor {tensor.index})")


def require_state(state: Tensor, batch: int, depth: int, role: str) -> None:
    require(state.spec.is_variable, f"{role} should be a variable tensor")
    require(
        state.size == batch * depth,
        f"{role} is {state}, and a batch of {batch} needs {batch * depth} values. The state fixes the batch size: "
        "keep the one that the model was converted with.",
    )


def require_real_weights(*tensors: Tensor | None) -> None:
    """Weights for float inputs are floats too, or int8 with a scale, or with one for each row."""
    require_types(("float32", "int8", "uint8"), "a weight", *tensors)
    for tensor in filter(None, tensors):
        if (quantization := tensor.quantization) and tensor.type != "float32":
            is_by_row = quantization.axis == 0 and quantization.scales.shape == tensor.shape[:1]
            require(
                quantization.scales.size == 1 or is_by_row,
                f"tensor {tensor.index} needs one scale, or one for each row",
            )


def row_scales(tensor: Tensor) -> Array:
    scales = tensor.quantization.scales if tensor.quantization else np.zeros(1, np.float32)
    return np.broadcast_to(scales, tensor.shape[:1])


def real_values(tensor: Tensor) -> Array:
    """Float or hybrid weights, as floats. Old converters stored int8 weights under the name uint8."""
    if tensor.type == "float32":
        return tensor.array
    return times_row_scales(tensor.array.view(np.int8), row_scales(tensor))


def times_row_scales(steps: Array, scales: Array) -> Array:
    return np.asarray((steps.T * scales).T)


class Stacked(Generic[_T]):
    """A value computed from several tensors, stacked on a new first axis. It is cached if they are all constant."""

    def __init__(self, tensors: Sequence[Tensor], compute: Callable[[Array], _T]) -> None:
        self._tensors, self._compute = tensors, compute
        self._kept: tuple[list[Array], _T] | None = None

    def get(self) -> _T:
        arrays = [tensor.array for tensor in self._tensors]
        is_constant = all(tensor.is_constant for tensor in self._tensors)
        if not is_constant or self._kept is None or any(a is not b for a, b in zip(arrays, self._kept[0], strict=True)):
            self._kept = arrays, self._compute(np.stack(arrays) if len(arrays) > 1 else arrays[0][None])
        return self._kept[1]


Product = Callable[[Array], Array]
"""From [rows, depth] to [matrices, rows, units]."""


def real_product(weights: Sequence[Tensor], asymmetric: bool) -> Callable[[], Product]:
    """Call the result once an invoke, to read the weights. A vector of weights stands for a diagonal matrix."""
    if len({(tensor.type, tensor.rank) for tensor in weights}) > 1:
        singles = [real_product([tensor], asymmetric) for tensor in weights]
        return lambda: lambda rows: np.concatenate([single()(rows) for single in singles])

    def bind(stack: Array) -> Product:
        if stack.ndim == 2:
            return lambda rows: rows * stack[:, None]
        if stack.dtype == np.float32:
            return lambda rows: rows @ stack.mT
        matrix, scales = IntegerMatrix(stack.view(np.int8)), np.stack([row_scales(t) for t in weights])[:, None]
        return lambda rows: hybrid_product(quantize_rows(rows, asymmetric), matrix, scales)

    return Stacked(weights, bind).get


def integer_product(weights: Sequence[Tensor], source: np.dtype[np.generic], zero_point: int) -> Callable[[], Product]:
    """As `real_product`, for integer rows of this type and zero point. The sums are int64."""

    def bind(stack: Array) -> Product:
        matrix = IntegerMatrix(stack, largest_distance(source, zero_point))
        return lambda rows: matrix.product(rows.astype(np.int64) - zero_point).astype(np.int64)

    return Stacked(weights, bind).get


def over_time(product: Product, sequence: Array) -> Array:
    """The product for every step of [time, batch, depth] at once, as [time, matrices, batch, units]."""
    steps, batch, depth = sequence.shape
    sums = product(sequence.reshape(steps * batch, depth))
    return sums.reshape(len(sums), steps, batch, sums.shape[-1]).swapaxes(0, 1)
