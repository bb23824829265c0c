"""BATCH_MATMUL."""

import math

import numpy as np

from ...schema import Array, Shape
from ..arithmetic.fixed_point import Multiplier
from ..arithmetic.linear import HybridArithmetic, IntegerArithmetic
from ..arithmetic.products import Matrix
from ..arithmetic.quantization import UNBOUNDED, type_bounds
from ..checks import require, require_same_type
from ..errors import KernelError
from ..node import Node
from ..parameters.weighted import BatchMatMulParameters, right_matrices
from ..registry import builtin
from ..tensor import Tensor
from .weighted_sum import WeightedSum


@builtin("BATCH_MATMUL")
class BatchMatMul(WeightedSum):
    """Multiplies stacks of matrices, either of them transposed. The leading axes broadcast."""

    # `data` is the left side and `weights` the right, whether or not it is constant.
    rows: int
    depth: int
    batch: Shape

    def prepare(self, node: Node) -> None:
        left, right = node.expect_inputs(2)
        self.bind(node, data_slot=0, weights_slot=1, bias_slot=2)
        shapes = f"{list(left.shape)} and {list(right.shape)}"
        require(min(left.rank, right.rank) >= 2, f"the inputs have shapes {shapes}, and each needs rank 2 or more")
        self.adj_x: bool = node.options.adj_x
        self.adj_y: bool = node.options.adj_y
        self.rows, self.depth = left.shape[:-3:-1] if self.adj_x else left.shape[-2:]
        depth, units = right.shape[:-3:-1] if self.adj_y else right.shape[-2:]
        require(depth == self.depth, f"cannot multiply {shapes}: rows of {self.depth} meet columns of {depth}")
        try:
            self.batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        except ValueError:
            raise KernelError(f"the leading axes of {shapes} do not broadcast") from None
        self.choose_arithmetic(node, node.output, units, "NONE")
        node.output.resize((*self.batch, self.rows, units))

    def integer_arithmetic(self, node: Node, output: Tensor, activation: str) -> IntegerArithmetic:
        if output.type == "int32":  # the raw values' products, whatever their quantization
            return IntegerArithmetic(0, 0, 0, type_bounds(output), "int32", "none", np.ones(1), Multiplier.of([1]))
        require_same_type(self.data, output)
        return self.rescaling(node, output, activation, self.weights.zero_point)

    def hybrid_arithmetic(self, node: Node, activation: str) -> HybridArithmetic:
        asymmetric = node.has_asymmetric_inputs(in_reference=node.options.asymmetric_quantize_inputs)
        return HybridArithmetic(asymmetric, self.weight_scales(), UNBOUNDED)

    def as_matrix(self, weights: Array) -> Array:
        return right_matrices(weights, self.adj_y)

    def input_values(self) -> Array:
        return self.data.array.mT if self.adj_x else self.data.array

    def sums(self, values: Array, matrix: Matrix) -> Array:
        if math.prod(self.weights.shape[:-2]) == 1:  # one tall product is quicker than many short ones
            values = values.reshape(math.prod(values.shape[:-1]), self.depth)
        return matrix.product(values).reshape(*self.batch, self.rows, self.units)

    def describe(self, node: Node) -> BatchMatMulParameters:
        return BatchMatMulParameters(
            self.data,
            self.weights,
            self.bias,
            self.units,
            self.arithmetic,
            self.batch,
            self.rows,
            self.depth,
            self.adj_x,
            self.adj_y,
        )
