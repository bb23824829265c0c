"""The TensorFlow ops with a sliding window that have no builtin: pools of volumes, and gradients for training."""

import itertools
import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from ...schema import Array, Shape
from ...schema.model.node_def import decode_node_def
from ..arithmetic.indexing import with_size
from ..arithmetic.window import Window, cells_inside, live_taps, output_shape, tap_slices
from ..bases.elementwise import widened
from ..bases.flex_windows import window_of
from ..checks import FLOATS, known_ints, require, require_same_type, require_shape, require_type
from ..node import Kernel, Node
from ..registry import custom
from ..tensor import Tensor
from .pooling import reduce_axis

_Cells = tuple[slice, ...]


def _window(node: Node, shape: Shape, taps: Shape | None = None) -> Window:
    """The window for an input of this shape. The input is a volume if the op's name says 3D, and otherwise an image."""
    rank = 5 if "3D" in node.op else 4
    require(len(shape) == rank, f"the input has shape {list(shape)}, and should have rank {rank}")
    require(taps is None or len(taps) == rank - 2, f"the filter should have rank {rank}")
    return window_of(decode_node_def(node.spec.custom_options), shape[1:-1], taps)


def _require_floats(*tensors: Tensor) -> None:
    require_type(tensors[0], FLOATS)
    require_same_type(*tensors)


def _pooled(combine: np.ufunc, data: Array, window: Window, fill: float) -> Array:
    for position, axis in enumerate(window, 1):
        lines = data.reshape(math.prod(data.shape[:position]), axis.size, 1, -1)
        data = reduce_axis(combine, lines, axis, fill).reshape(with_size(data.shape, position, axis.outputs))
    return data


def _cell_counts(window: Window) -> Array:
    return np.asarray(reduce(np.multiply.outer, map(cells_inside, window)), np.float32)[..., None]


def _taps(window: Window) -> Iterator[tuple[tuple[int, ...], _Cells, _Cells]]:
    """Each tap in reading order, with the outputs for which it is inside the input, and the inputs that it reads."""
    for tap in itertools.product(*map(live_taps, window)):
        outputs, inputs = zip(*map(tap_slices, window, tap), strict=True)
        yield tap, (slice(None), *outputs), (slice(None), *inputs)


class VolumePool(Kernel):
    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        _require_floats(data, node.output)
        self.window = _window(node, data.shape)
        node.output.resize(output_shape(self.window, data.shape[0], data.shape[-1]))

    def eval(self, node: Node) -> None:
        if node.output.size:
            node.output.array[...] = self.pool(widened(node.input(0).array))

    def pool(self, data: Array) -> Array:
        raise NotImplementedError


@custom("FlexMaxPool3D")
class MaxPool3D(VolumePool):
    """Takes the largest value in each window of a volume."""

    def pool(self, data: Array) -> Array:
        return _pooled(np.maximum, data, self.window, -np.inf)


@custom("FlexAvgPool3D")
class AveragePool3D(VolumePool):
    """Takes the mean of each window of a volume, leaving out the padding."""

    def pool(self, data: Array) -> Array:
        return np.asarray(_pooled(np.add, data, self.window, 0) / _cell_counts(self.window))


class PoolGradient(Kernel):
    def spread(self, node: Node, gradient: Tensor, shape: Shape) -> None:
        """`shape` is that of the pool's input."""
        _require_floats(gradient, node.output)
        node.output.resize(shape)
        self.window = _window(node, shape)
        require_shape(gradient, output_shape(self.window, shape[0], shape[-1]), "the gradient")


@custom("FlexMaxPoolGrad", "FlexMaxPool3DGrad")
class MaxPoolGradient(PoolGradient):
    """Gives each window's gradient to the first cell that holds its largest value."""

    def prepare(self, node: Node) -> None:
        data, _, gradient = node.expect_inputs(3)
        require_same_type(data, gradient)
        self.spread(node, gradient, data.shape)

    def eval(self, node: Node) -> None:
        data, gradient, result = widened(node.input(0).array), node.input(2).array, node.output.array
        result.fill(0)
        if gradient.size:
            maxima, is_waiting = _pooled(np.maximum, data, self.window, -np.inf), np.ones(gradient.shape, bool)
            for _, outputs, inputs in _taps(self.window):
                is_first = is_waiting[outputs] & (data[inputs] == maxima[outputs])
                np.add(result[inputs], gradient[outputs], out=result[inputs], where=is_first)
                is_waiting[outputs] &= ~is_first


@custom("FlexAvgPoolGrad", "FlexAvgPool3DGrad")
class AveragePoolGradient(PoolGradient):
    """Shares each window's gradient among its cells."""

    def prepare(self, node: Node) -> None:
        shape, gradient = node.expect_inputs(2)
        self.spread(node, gradient, known_ints(shape, "the input's shape"))

    def eval(self, node: Node) -> None:
        gradient, result = widened(node.input(1).array), node.output.array
        result.fill(0)
        if gradient.size:
            shares = gradient / _cell_counts(self.window)
            for _, outputs, inputs in _taps(self.window):
                result[inputs] += shares[outputs].astype(result.dtype)


@custom("FlexConv2DBackpropFilter", "FlexConv3DBackpropFilterV2")
class FilterGradient(Kernel):
    """The gradient of a convolution's weights, from its input and the gradient of its output."""

    def prepare(self, node: Node) -> None:
        data, sizes, gradient = node.expect_inputs(3)
        _require_floats(data, gradient, node.output)
        shape = known_ints(sizes, "the filter's shape")
        self.window = _window(node, data.shape, taps=shape[:-2])
        require(shape[-2] == data.shape[-1], f"the input has {data.shape[-1]} channels, and the filter {shape[-2]}")
        require_shape(gradient, output_shape(self.window, data.shape[0], shape[-1]), "the gradient")
        node.output.resize(shape)

    def eval(self, node: Node) -> None:
        data, gradient = widened(node.input(0).array), widened(node.input(2).array)
        node.output.array.fill(0)
        if data.size and gradient.size:
            positions = list(range(data.ndim - 1))
            for tap, outputs, inputs in _taps(self.window):
                node.output.array[tap] = np.tensordot(data[inputs], gradient[outputs], (positions, positions))
