"""TRANSPOSE_CONV and CONV_3D_TRANSPOSE."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ...schema import Array, Options
from ..arithmetic.products import Matrix
from ..arithmetic.window import live_taps, tap_slices
from ..checks import FLOATS, INDICES, require, require_type
from ..node import Node
from ..registry import builtin
from ..tensor import Tensor
from .convolution import Convolution, convolution_window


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
