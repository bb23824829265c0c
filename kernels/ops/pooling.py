"""AVERAGE_POOL_2D, MAX_POOL_2D and L2_POOL_2D."""

from typing import ClassVar

import numpy as np

from ...schema import Array, Options
from ..arithmetic.quantization import Bounds, quantized_bounds, real_bounds, store_clamped, type_bounds
from ..arithmetic.window import Window, WindowAxis, live_windows, output_shape
from ..checks import FLOATS, QUANTIZED, require_quantized, require_rank, require_same_type, require_type
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.images import PoolKind, PoolParameters
from ..registry import builtin
from ..tensor import Tensor


def pooling_window(options: Options, height: int, width: int) -> Window:
    return (
        WindowAxis.of(height, options.filter_height, options.stride_h, 1, options.padding),
        WindowAxis.of(width, options.filter_width, options.stride_w, 1, options.padding),
    )


class Pool(ParameterizedKernel[PoolParameters]):
    """Reduces the cells of each window that are inside the image. Quantized values are pooled raw."""

    kind: ClassVar[PoolKind]
    types: ClassVar[tuple[str, ...]] = FLOATS + QUANTIZED

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_type(data, self.types)
        require_same_type(data, node.output)
        require_rank(data, 4)
        batch, height, width, channels = data.shape
        window = pooling_window(node.options, height, width)
        bounds = _output_bounds(node.options.fused_activation_function, node.output)
        self.parameters = PoolParameters(self.kind, window, bounds)
        node.output.resize(output_shape(window, batch, channels))

    def eval(self, node: Node) -> None:
        if node.output.size:
            data = node.input(0)
            is_half = data.type in ("float16", "bfloat16")
            pooled = self.pool(data.array.astype(np.float32) if is_half else data.array)
            store_clamped(pooled, self.parameters.bounds, node.output.array)

    def pool(self, data: Array) -> Array:
        raise NotImplementedError

    def reduce(self, combine: np.ufunc, data: Array, fill: float) -> Array:
        """Combines each window's cells: down its columns, then along the row of results."""
        down, across = self.parameters.window
        columns = reduce_axis(combine, data, down, fill)
        return reduce_axis(combine, columns.swapaxes(1, 2), across, fill).swapaxes(1, 2)

    def cell_counts(self) -> Array:
        return self.parameters.cell_counts()

    def mean(self, data: Array) -> Array:
        return np.asarray(self.reduce(np.add, data, 0) / self.cell_counts().astype(data.dtype))


def _output_bounds(activation: str, output: Tensor) -> Bounds:
    if output.type in FLOATS:
        return real_bounds(activation)
    if activation == "NONE":
        return type_bounds(output)
    require_quantized(output)
    return quantized_bounds(activation, output)


def reduce_axis(combine: np.ufunc, data: Array, axis: WindowAxis, fill: float) -> Array:
    """Slides a window along axis 1 of a rank-4 array."""
    whole = WindowAxis.of(data.shape[2], 1, 1, 1, "VALID")
    taps = np.moveaxis(live_windows(data, (axis, whole), fill)[0][:, :, :, :, 0], 3, 0)
    if len(taps) > axis.outputs:
        return np.asarray(combine.reduce(taps, axis=0, dtype=data.dtype))
    result: Array = taps[0].copy(order="K")  # NumPy reduces a short axis slowly
    for tap in taps[1:]:
        combine(result, tap, out=result)
    return result


@builtin("AVERAGE_POOL_2D")
class AveragePool(Pool):
    """Takes the mean of each window of an image, leaving out the padding."""

    kind = "average"

    def pool(self, data: Array) -> Array:
        if data.dtype.kind == "f":
            return self.mean(data)
        sums, counts = self.reduce(np.add, data.astype(np.int64), 0), self.cell_counts()
        return np.asarray(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))


@builtin("MAX_POOL_2D")
class MaxPool(Pool):
    """Takes the largest value in each window of an image."""

    kind = "max"

    def pool(self, data: Array) -> Array:
        if data.dtype.kind == "f":
            return np.asarray(np.fmax(self.reduce(np.fmax, data, -np.inf), -np.inf))  # LiteRT passes over NaN too
        return self.reduce(np.maximum, data, np.iinfo(data.dtype).min)


@builtin("L2_POOL_2D")
class L2Pool(Pool):
    """Takes the root mean square of each window of an image, leaving out the padding."""

    kind = "l2"
    types = FLOATS

    def pool(self, data: Array) -> Array:
        return np.asarray(np.sqrt(self.mean(data * data)))
