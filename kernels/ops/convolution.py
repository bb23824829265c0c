"""Convolutions: dense, depthwise and transposed, over two or three spatial axes."""

import itertools
import math
from collections.abc import Sequence
from types import EllipsisType
from typing import ClassVar, Literal

import numpy as np

from ...schema import Array, Options
from ..arithmetic.indexing import chunks
from ..arithmetic.linear import HybridArithmetic, IntegerArithmetic
from ..arithmetic.products import Matrix, QuantizedRows, quantize_rows
from ..arithmetic.quantization import real_bounds
from ..arithmetic.window import Window, WindowAxis, live_taps, live_windows, output_shape, tap_slices
from ..checks import FLOATS, INDICES, require, require_rank, require_same_type, require_type
from ..node import Node
from ..parameters.weighted import ConvolutionKind, ConvolutionParameters
from ..registry import builtin
from ..tensor import Tensor
from .weighted_sum import WeightedSum

_PATCH_VALUES = 2**18  # copied out at a time, so that they stay in cache
_FEWEST_PATCHES = 256  # but enough rows for BLAS to be quick
_AXIS_OPTIONS = (
    ("stride_d", "dilation_d_factor"),
    ("stride_h", "dilation_h_factor"),
    ("stride_w", "dilation_w_factor"),
)


def convolution_window(options: Options, sizes: Sequence[int], taps: Sequence[int]) -> Window:
    """The window that a convolution's options give, over two or three spatial axes."""
    return tuple(
        WindowAxis.of(size, count, options[stride], options.get(dilation, 1), options.padding)
        for size, count, (stride, dilation) in zip(sizes, taps, _AXIS_OPTIONS[-len(sizes) :], strict=True)
    )


class Convolution(WeightedSum):
    """A weighted sum over a window of a [batch, *spatial, channels] tensor, forwards or transposed."""

    kind: ClassVar[ConvolutionKind] = "dense"
    window: Window
    groups = 1

    def require_ranks(self, rank: int) -> None:
        require_rank(self.data, rank)
        require_rank(self.weights, rank, "the weight tensor")

    def prepare_window(self, node: Node, taps: Sequence[int], units: int) -> None:
        self.choose_arithmetic(node, node.output, units, node.options.fused_activation_function)
        self.window = convolution_window(node.options, self.data.shape[1:-1], taps)
        node.output.resize(output_shape(self.window, self.data.shape[0], units))

    def integer_arithmetic(self, node: Node, output: Tensor, activation: str) -> IntegerArithmetic:
        require_same_type(self.data, output)
        if self.weights.type != "uint8":
            return self.rescaling(node, output, activation, weight_zero_point=0)
        self.require_bias_scale(output)
        return self.rescaling(node, output, activation, self.weights.zero_point)

    def hybrid_arithmetic(self, node: Node, activation: str) -> HybridArithmetic:
        return HybridArithmetic(True, self.weight_scales(), real_bounds(activation))

    def quantized_input(self, asymmetric: bool) -> QuantizedRows:
        batch, *rest = self.data.shape
        steps, scales = quantize_rows(self.data.array.reshape(batch, math.prod(rest)), asymmetric, ignores_nan=True)
        return QuantizedRows(steps.reshape(self.data.shape), scales.reshape(batch, *[1] * len(rest)))

    def as_matrix(self, weights: Array) -> Array:
        return weights.reshape(self.units, -1)

    def describe(self, node: Node) -> ConvolutionParameters:
        return ConvolutionParameters(
            self.data, self.weights, self.bias, self.units, self.arithmetic, self.kind, self.window, self.groups
        )


class DenseConvolution(Convolution):
    """Copies each window out as a row, and multiplies the rows by the weights."""

    def sums(self, values: Array, matrix: Matrix) -> Array:
        positions = output_shape(self.window, len(values), self.units)[:-1]
        if all(axis.taps == axis.stride == 1 for axis in self.window):
            return self._product(values.reshape(math.prod(positions), 1, -1), matrix).reshape(*positions, self.units)
        windows, live = live_windows(values, self.window)
        patch = (*(axis.taps for axis in self.window), values.shape[-1])
        live_cells: tuple[EllipsisType | slice, ...] = (..., *live, slice(None))
        sums = np.empty((*positions, self.units), matrix.dtype)
        for block in chunks(positions, max(_PATCH_VALUES // max(math.prod(patch), 1), _FEWEST_PATCHES)):
            target = sums[block]
            patches = np.zeros((*target.shape[:-1], *patch), matrix.dtype)
            patches[live_cells] = windows[block]
            rows = patches.reshape(target.size // self.units, math.prod(patch[:-1]), patch[-1])
            target[...] = self._product(rows, matrix).reshape(target.shape)
        return sums

    def _product(self, patches: Array, matrix: Matrix) -> Array:
        """From [positions, taps, channels] to [positions, units]."""
        count, taps, _ = patches.shape
        if self.groups == 1:
            return matrix.product(patches.reshape(count, -1))
        by_group = patches.reshape(count, taps, self.groups, -1).transpose(2, 0, 1, 3).reshape(self.groups, count, -1)
        sums: Array = by_group @ matrix.values.reshape(self.groups, self.units // self.groups, -1).mT
        return sums.swapaxes(0, 1).reshape(count, self.units)


@builtin("CONV_2D")
class Conv2D(DenseConvolution):
    """Convolves images with [outputs, height, width, channels / groups] weights, with strides and dilation."""

    def prepare(self, node: Node) -> None:
        self.bind(node, data_slot=0, weights_slot=1, bias_slot=2)
        self.require_ranks(4)
        channels, (units, *taps, depth) = self.data.shape[3], self.weights.shape
        require(
            0 < depth <= channels and channels % depth == 0,
            f"the input has {channels} channels, and the weights take {depth}, or several groups of {depth}",
        )
        self.groups = channels // depth
        require(units % self.groups == 0, f"{units} output channels do not divide into {self.groups} groups")
        self.prepare_window(node, taps, units)

    def integer_arithmetic(self, node: Node, output: Tensor, activation: str) -> IntegerArithmetic:
        if self.weights.type != "uint8" and (quantization := self.weights.quantization):
            require(not quantization.zero_points.any(), f"{self.weights.type} weights need a zero point of 0")
        return super().integer_arithmetic(node, output, activation)

    def hybrid_arithmetic(self, node: Node, activation: str) -> HybridArithmetic:
        scales = self.weight_scales()
        is_per_channel = bool((scales != scales[0]).any()) or self.groups > 1
        asymmetric = node.has_asymmetric_inputs(in_reference=is_per_channel)
        return HybridArithmetic(asymmetric, scales, real_bounds(activation), weight_scale_first=is_per_channel)


class UnitsLast(Convolution):
    """For weights whose last axis is the output channel."""

    def as_matrix(self, weights: Array) -> Array:
        return weights.reshape(-1, self.units).T


@builtin("DEPTHWISE_CONV_2D")
class DepthwiseConv2D(UnitsLast):
    """Convolves each channel of an image by itself, with [1, height, width, channels * multiplier] weights."""

    kind = "depthwise"

    def prepare(self, node: Node) -> None:
        self.bind(node, data_slot=0, weights_slot=1, bias_slot=2)
        self.require_ranks(4)
        channels, (one, *taps, units) = self.data.shape[3], self.weights.shape
        require(one == 1, f"the weights have shape {list(self.weights.shape)}, which should start with 1")
        require(channels and units % channels == 0, f"{units} output channels are not a multiple of {channels} inputs")
        # Some files have a wrong value for this option, so the shapes decide.
        self.depth_multiplier = units // channels
        self.prepare_window(node, taps, units)

    def sums(self, values: Array, matrix: Matrix) -> Array:
        if self.depth_multiplier > 1:
            values = np.repeat(values, self.depth_multiplier, axis=-1)
        windows, live = live_windows(values, self.window)
        weights = matrix.values.T.reshape(self.weights.shape[1:])[live]
        batch, height, width, down, across, units = windows.shape
        if self.window[1].stride > 1 or weights.size * width > _PATCH_VALUES:
            return np.asarray(np.einsum("bhwyxc,yxc->bhwc", windows, weights))
        # A tap reads a row of pixels as one run of memory, and NumPy is quicker on long runs.
        runs = np.moveaxis(windows, 2, 4).reshape(batch, height, down, across, width * units)
        sums: Array = np.einsum("bhyxn,yxn->bhn", runs, np.tile(weights, width))
        return sums.reshape(batch, height, width, units)


@builtin("CONV_3D")
class Conv3D(UnitsLast, DenseConvolution):
    """Convolves volumes with [depth, height, width, channels, outputs] weights, with strides and dilation."""

    def prepare(self, node: Node) -> None:
        self.bind(node, data_slot=0, weights_slot=1, bias_slot=2)
        self.require_ranks(5)
        channels, (*taps, depth, units) = self.data.shape[4], self.weights.shape
        require(channels == depth, f"the input has {channels} channels, and the weights take {depth}")
        require(
            self.weights.size and all(self.data.shape[1:]),
            f"the input is {self.data} and the weights are {self.weights}; only the batch may be empty",
        )
        self.prepare_window(node, taps, units)


class TransposedConvolution(Convolution):
    """The gradient of the convolution that `window` describes, so its `size` is this op's output size."""

    kind = "transposed"

    def check_operands(self, node: Node, rank: int, units_axis: int, activation: str) -> None:
        self.require_ranks(rank)
        channels, depth = self.data.shape[-1], self.weights.shape[-1]
        require(channels == depth, f"the input has {channels} channels, and the weights take {depth}")
        self.choose_arithmetic(node, node.output, self.weights.shape[units_axis], activation)

    def requested_shape(self, shape: Tensor) -> list[int]:
        require_type(shape, INDICES, "the output shape")
        require(shape.size == self.data.rank, f"the output shape has {shape.size} sizes, not {self.data.rank}")
        return [int(size) for size in shape.known().flat]

    def spread_to(self, node: Node, shape: Sequence[int], options: Options, taps: Sequence[int]) -> None:
        node.output.resize(shape)
        batch, *sizes, units = shape
        require(units == self.units, f"the output shape asks for {units} channels, and the weights give {self.units}")
        self.window = convolution_window(options, sizes, taps)
        needed = (batch, *(axis.outputs for axis in self.window), self.data.shape[-1])
        require(
            needed == self.data.shape,
            f"the output shape {list(shape)} needs an input of {list(needed)}, and it is {list(self.data.shape)}",
        )

    def tap_weights(self, matrix: Matrix) -> Array:
        """A [*taps, units, channels] view of the matrix."""
        return np.moveaxis(matrix.values.reshape(self.weights.shape), 0, -2)

    def sums(self, values: Array, matrix: Matrix) -> Array:
        sums = np.zeros((len(values), *(axis.size for axis in self.window), self.units), matrix.dtype)
        if not values.size:
            return sums
        weights, rows = self.tap_weights(matrix), values.reshape(-1, values.shape[-1])
        for tap in itertools.product(*map(live_taps, self.window)):
            sources, targets = zip(*map(tap_slices, self.window, tap), strict=True)
            sums[:, *targets] += (rows @ weights[tap].T).reshape(*values.shape[:-1], self.units)[:, *sources]
        return sums


@builtin("TRANSPOSE_CONV")
class TransposeConv(TransposedConvolution):
    """The transposed convolution of images, with [outputs, height, width, channels] weights."""

    def prepare(self, node: Node) -> None:
        self.bind(node, data_slot=2, weights_slot=1, bias_slot=3)
        self.check_operands(node, rank=4, units_axis=0, activation=node.options.fused_activation_function)
        require(
            not (node.rounding == "micro" and self.data.type == "int16" and self.bias and self.bias.type == "int32"),
            "TensorFlow Lite Micro misreads an int32 bias with int16 input; convert the model with an int64 bias",
        )
        self.spread_to(node, self.requested_shape(node.input(0)), node.options, self.weights.shape[1:3])

    def accumulator(self, node: Node) -> Literal["int32", "int64"]:
        return "int64" if node.rounding == "micro" and self.data.type == "int16" else super().accumulator(node)


@builtin("CONV_3D_TRANSPOSE")
class Conv3DTranspose(TransposedConvolution):
    """The transposed convolution of volumes, with [depth, height, width, outputs, channels] weights."""

    def prepare(self, node: Node) -> None:
        self.bind(node, data_slot=2, weights_slot=1, bias_slot=3)
        require_type(self.weights, FLOATS, "the weight tensor")
        self.check_operands(node, rank=5, units_axis=3, activation=node.options.fused_activation_function)
        self.spread_to(node, self.requested_shape(node.input(0)), node.options, self.weights.shape[:3])

    def as_matrix(self, weights: Array) -> Array:
        return weights

    def tap_weights(self, matrix: Matrix) -> Array:
        return matrix.values
