"""FULLY_CONNECTED."""

import math
from dataclasses import replace

import numpy as np

from ...schema import Array
from ..arithmetic.block_products import BlockProduct, FourBitInputProduct, QuantSpec, grid_product
from ..arithmetic.blocks import BlockGrid, block_parameters
from ..arithmetic.linear import Arithmetic, BlockwiseArithmetic, FloatArithmetic, HybridArithmetic, IntegerArithmetic
from ..arithmetic.products import Matrix, unit_chunks
from ..arithmetic.quantization import real_bounds
from ..checks import QUANTIZED, require, require_rank, require_type
from ..errors import KernelError
from ..node import Node
from ..parameters.weighted import FullyConnectedParameters
from ..registry import builtin
from ..tensor import Tensor
from .weighted_sum import WeightedSum

_TILE_UNITS, _TILE_DEPTH = 4, 16  # of shuffled weights
_SIGN_BIT = np.uint8(0x80)


@builtin("FULLY_CONNECTED")
class FullyConnected(WeightedSum):
    """Multiplies each row of the input by [units, depth] weights, and adds a bias."""

    rows: int
    depth: int
    is_shuffled: bool  # if so, the stored weights need `weight_values`, and there is a second output
    block_product: BlockProduct | None = None  # if set, eval uses this instead of `arithmetic`

    def prepare(self, node: Node) -> None:
        self.bind(node, data_slot=0, weights_slot=1, bias_slot=2)
        require_rank(self.weights, 2, "the weight tensor")
        units, self.depth = self.weights.shape
        shape, activation = self.data.shape, node.options.fused_activation_function
        self.rows = self.data.size // self.depth if self.depth else math.prod(shape[:-1])
        fits = shape[-1:] == (self.depth,) if node.options.keep_num_dims else self.rows * self.depth == self.data.size
        require(fits, f"the input has shape {list(shape)}, and the weights take rows of {self.depth}")
        self.is_shuffled = node.options.weights_format != "DEFAULT"
        output = self._prepare_shuffled(node) if self.is_shuffled else node.output
        if not node.options.quant_spec and (grid := BlockGrid.of(node, self.weights)):
            self.set_units(units)
            self.block_product = grid_product(node, grid, activation)
        else:
            self._choose_plain_or_specified(node, output, units, activation)
        output.resize((*shape[:-1], units) if node.options.keep_num_dims else (self.rows, units))

    def _choose_plain_or_specified(self, node: Node, output: Tensor, units: int, activation: str) -> None:
        spec = QuantSpec.of(node) if node.options.quant_spec else None
        self.choose_arithmetic(node, output, units, activation)
        if isinstance(self.arithmetic, HybridArithmetic):
            self.block_product = FourBitInputProduct(spec, self.arithmetic) if spec else None
        elif activation in ("TANH", "SIGN_BIT"):
            raise KernelError(
                f"{activation} can be fused only with float input and integer weights; make it an op of its own"
            )

    def _prepare_shuffled(self, node: Node) -> Tensor:
        output, workspace = node.expect_outputs(2)
        require_type(self.data, ("uint8",), "with shuffled weights, the input")
        require_type(workspace, ("uint8",), "the second output")
        require(
            self.weights.shape[0] % _TILE_UNITS == self.depth % _TILE_DEPTH == 0,
            f"shuffled weights of shape {list(self.weights.shape)} are not whole {_TILE_UNITS} x {_TILE_DEPTH} tiles",
        )
        workspace.resize(workspace.spec.shape if math.prod(workspace.spec.shape) == self.data.size else self.data.shape)
        return output

    def integer_arithmetic(self, node: Node, output: Tensor, activation: str) -> IntegerArithmetic:
        require_type(output, QUANTIZED, "the output")
        self.require_bias_scale(output)
        if self.is_shuffled:  # the format fixes the zero points
            arithmetic = self.rescaling(node, output, activation, weight_zero_point=128)
            return replace(arithmetic, input_zero_point=128, output_zero_point=0)
        # LiteRT rescales in float64, except where it has only a fixed-point kernel.
        is_fixed_point = node.rounding == "micro" or self.weights.spec.sparsity or self.weights.type == "int16"
        return self.rescaling(node, output, activation, self.weights.zero_point, None if is_fixed_point else "float64")

    def hybrid_arithmetic(self, node: Node, activation: str) -> Arithmetic:
        if blocks := self.weights.spec.block_quantization:
            scales, zero_points = block_parameters(node, self.weights, blocks)
            return BlockwiseArithmetic(blocks.block_size, scales, zero_points, real_bounds(activation))
        asymmetric = node.has_asymmetric_inputs(in_reference=node.options.asymmetric_quantize_inputs)
        arithmetic = HybridArithmetic(asymmetric, self.weight_scales(), real_bounds(activation))
        if activation in ("TANH", "SIGN_BIT"):
            return replace(arithmetic, function="TANH" if activation == "TANH" else "SIGN_BIT")
        return arithmetic

    def weight_values(self, stored: Array) -> Array:
        if not self.is_shuffled:
            return super().weight_values(stored)
        tiles = stored.reshape(self.units // _TILE_UNITS, self.depth // _TILE_DEPTH, _TILE_UNITS, _TILE_DEPTH)
        return tiles.swapaxes(1, 2).reshape(stored.shape) ^ _SIGN_BIT

    def as_matrix(self, weights: Array) -> Array:
        return weights

    def input_values(self) -> Array:
        return self.data.array.reshape(self.rows, self.depth)

    def sums(self, values: Array, matrix: Matrix) -> Array:
        return matrix.product(values)

    def eval(self, node: Node) -> None:
        if self.block_product:
            out = node.output.array.reshape(self.rows, self.units)
            self.block_product.store(self.input_values(), self.weights.array, self.bias_values(), out)
            return
        if isinstance(self.arithmetic, BlockwiseArithmetic):
            self._eval_blockwise(self.arithmetic, node.output.array.reshape(self.rows, self.units))
            return
        super().eval(node)
        if self.is_shuffled:  # LiteRT leaves the input there, shuffled as the weights are
            tiles = self.data.array.reshape(self.rows, self.depth // _TILE_DEPTH, _TILE_DEPTH).swapaxes(0, 1)
            node.outputs[1].array.reshape(tiles.shape)[...] = tiles ^ _SIGN_BIT

    def describe(self, node: Node) -> FullyConnectedParameters | None:
        if self.block_product:
            return None
        return FullyConnectedParameters(
            self.data, self.weights, self.bias, self.units, self.arithmetic, self.rows, self.depth, self.is_shuffled
        )

    def _eval_blockwise(self, arithmetic: BlockwiseArithmetic, out: Array) -> None:
        steps, scales = self.quantized_input(asymmetric=True)
        for units in unit_chunks(self.weights.array):
            out[:, units] = steps @ arithmetic.real_weights(self.weights.array, units).T
        FloatArithmetic(arithmetic.bounds).store(out * scales, self.bias_values(), out)
