"""MediaPipe's custom ops. Their options are C structs of int32, and not FlexBuffers."""

import struct
from typing import Any

import numpy as np

from ...schema import Array, Options
from ..arithmetic.indexing import in_range
from ..arithmetic.quantization import real_bounds, store_clamped
from ..arithmetic.window import WindowAxis, live_taps, output_shape, tap_slices
from ..checks import FLOATS, require, require_rank, require_same_type, require_type
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.images import INDEX_NUDGE, ArgmaxPoolParameters, UnpoolParameters
from ..registry import custom
from ..tensor import Tensor
from .convolution import TransposedConvolution
from .pooling import pooling_window

_STRIDE_FIELDS = ("padding", "stride_w", "stride_h")
_POOL_FIELDS = (*_STRIDE_FIELDS, "filter_width", "filter_height", "activation")
_PADDINGS = {1: "SAME", 2: "VALID"}
_ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}
_INDEX_TYPES = ("float32", "int32")


def _struct_options(node: Node, fields: tuple[str, ...]) -> Options:
    layout, data = struct.Struct(f"<{len(fields)}i"), node.spec.custom_options
    require(len(data) >= layout.size, f"its options have {len(data)} bytes, and need an int32 for each of {fields}")
    values: dict[str, Any] = dict(zip(fields, layout.unpack_from(data), strict=True))
    require(values["padding"] in _PADDINGS, f"the padding is {values['padding']}, and should be 1 (SAME) or 2 (VALID)")
    return Options(values | {"padding": _PADDINGS[values["padding"]]})


@custom("Convolution2DTransposeBias")
class TransposeConvWithBias(TransposedConvolution):
    """MediaPipe's TRANSPOSE_CONV, whose inputs are an image, weights and a bias."""

    def prepare(self, node: Node) -> None:
        self.bind(node, data_slot=0, weights_slot=1, bias_slot=2)
        require_type(self.data, FLOATS)
        self.check_operands(node, rank=4, units_axis=0, activation="NONE")
        options = _struct_options(node, _STRIDE_FIELDS)
        (batch, *sizes, _), taps = self.data.shape, self.weights.shape[1:3]
        declared = node.output.spec.shape[1:3] if len(node.output.spec.shape) == 4 else (0, 0)
        axes = zip(sizes, taps, (options.stride_h, options.stride_w), declared, strict=True)
        enlarged = [_enlarged(size, count, stride, options.padding, wish) for size, count, stride, wish in axes]
        self.spread_to(node, (batch, *enlarged, self.units), options, taps)


def _enlarged(size: int, taps: int, stride: int, padding: str, declared: int) -> int:
    """Several output sizes are consistent with `size`. The size in the file is used if it is one of them."""
    if WindowAxis.of(declared, taps, stride, 1, padding).outputs == size:
        return declared
    return size * stride if padding == "SAME" else (size - 1) * stride + taps


def _require_images(data: Tensor, output: Tensor, indices: Tensor) -> None:
    require_type(data, ("float32",))
    require_same_type(data, output)
    require_type(indices, _INDEX_TYPES, "the index tensor")
    require_rank(data, 4)


@custom("MaxPoolingWithArgmax2D")
class MaxPoolWithArgmax(ParameterizedKernel[ArgmaxPoolParameters]):
    """MediaPipe's MAX_POOL_2D, which also gives each maximum's place in its window, counted row by row."""

    def prepare(self, node: Node) -> None:
        (data,), (output, indices) = node.expect_inputs(1), node.expect_outputs(2)
        _require_images(data, output, indices)
        options = _struct_options(node, _POOL_FIELDS)
        batch, height, width, channels = data.shape
        window = pooling_window(options, height, width)
        bounds = real_bounds(_ACTIVATIONS.get(options.activation, "NONE"))
        self.parameters = ArgmaxPoolParameters(window, bounds)
        output.resize(output_shape(window, batch, channels))
        indices.resize(output.shape)

    def eval(self, node: Node) -> None:
        (output, indices), (down, across) = node.outputs, self.parameters.window
        if not output.size:
            return
        # Rows go first, so that a tie goes to the first place in reading order.
        row_maxima, columns = (
            found.swapaxes(1, 2) for found in _first_maxima(node.input(0).array.swapaxes(1, 2), across)
        )
        maxima, rows = _first_maxima(row_maxima, down)
        image_rows = np.arange(down.outputs)[:, None, None] * down.stride - down.before + rows
        places = rows * across.taps + np.take_along_axis(columns, image_rows, axis=1)
        store_clamped(maxima, self.parameters.bounds, output.array)
        indices.array[...] = places + INDEX_NUDGE


def _first_maxima(data: Array, axis: WindowAxis) -> tuple[Array, Array]:
    """The largest value in each window along axis 1 of a rank-4 array, and the first tap that has it."""
    maxima = np.full((len(data), axis.outputs, *data.shape[2:]), -np.inf, data.dtype)
    first_inside = np.maximum(axis.before - np.arange(axis.outputs) * axis.stride, 0)
    taps = np.broadcast_to(first_inside[:, None, None], maxima.shape).copy()
    for tap in live_taps(axis):
        outputs, inputs = tap_slices(axis, tap)
        is_larger = data[:, inputs] > maxima[:, outputs]
        np.copyto(maxima[:, outputs], data[:, inputs], where=is_larger)
        np.copyto(taps[:, outputs], tap, where=is_larger)
    return maxima, taps


@custom("MaxUnpooling2D")
class MaxUnpooling(ParameterizedKernel[UnpoolParameters]):
    """Undoes MaxPoolingWithArgmax2D: each value returns to its place in its window, and the rest is zero."""

    def prepare(self, node: Node) -> None:
        data, indices = node.expect_inputs(2)
        _require_images(data, node.output, indices)
        require(indices.shape == data.shape, f"the indices are {indices}, and should have the shape of {data}")
        options = _struct_options(node, _POOL_FIELDS)
        batch, height, width, channels = data.shape
        window = (
            _unpooled_axis(height, options.filter_height, options.stride_h),
            _unpooled_axis(width, options.filter_width, options.stride_w),
        )
        self.parameters = UnpoolParameters(window)
        node.output.resize((batch, *(axis.size for axis in window), channels))

    def eval(self, node: Node) -> None:
        (data, indices), (down, across) = node.inputs, self.parameters.window
        places = in_range(np.nan_to_num(indices.array, nan=-1), down.taps * across.taps, "index")
        item, y, x, channel = np.indices(data.shape, sparse=True)
        rows = in_range(y * down.stride - down.before + places // across.taps, down.size, "row")
        columns = in_range(x * across.stride - across.before + places % across.taps, across.size, "column")
        node.output.array.fill(0)
        node.output.array[item, rows, columns, channel] = data.array


def _unpooled_axis(pooled: int, taps: int, stride: int) -> WindowAxis:
    require(min(taps, stride) >= 1, f"window {taps}, stride {stride}: each must be >= 1")
    return WindowAxis(pooled * taps, taps, stride, 1, max((pooled - 1) * (stride - taps), 0) // 2, pooled)
