"""What convolutions and matrix products share: their types, their arithmetic, and the steps of eval."""

from typing import Literal

import numpy as np

from ...schema import Array
from ...system.caching import cached_property
from ..arithmetic.fixed_point import Multiplier
from ..arithmetic.linear import Arithmetic, FloatArithmetic, HybridArithmetic, IntegerArithmetic, Requantization
from ..arithmetic.products import (
    Derived,
    FloatMatrix,
    IntegerMatrix,
    Matrix,
    QuantizedRows,
    largest_distance,
    quantize_rows,
)
from ..arithmetic.quantization import quantized_bounds, real_bounds
from ..checks import FLOATS, QUANTIZED, require, require_quantized, require_same_type, require_type
from ..errors import KernelError
from ..node import Node
from ..parameters import DescribedKernel
from ..parameters.weighted import bias_values, weight_values
from ..tensor import Tensor

_SIGNED_WEIGHTS = ("int8", "int4", "int2")
_WEIGHT_TYPES = {"uint8": ("uint8",), "int8": _SIGNED_WEIGHTS, "int16": (*_SIGNED_WEIGHTS, "int16")}
_BIAS_TYPES = {"uint8": ("int32",), "int8": ("int32",), "int16": ("int32", "int64", "int16")}
_LARGEST_FACTOR = {"multiplier": 2.0**30 - 1, "wide_multiplier": 2.0**14 - 1}  # past these, their shifts are undefined


class WeightedSum(DescribedKernel):
    """An op whose every output is a sum of inputs times weights, plus a bias, then clamped.

    A subclass's prepare calls `bind`, checks shapes, and calls `choose_arithmetic`. For eval, it says how its weights
    form a matrix and how the sums come from it.
    """

    data: Tensor
    weights: Tensor
    bias: Tensor | None  # one value for each unit
    units: int
    arithmetic: Arithmetic

    def bind(self, node: Node, data_slot: int, weights_slot: int, bias_slot: int) -> None:
        require(len(node.slots) <= bias_slot + 1, f"it has {len(node.slots)} inputs; the most is {bias_slot + 1}")
        self.data, self.weights, self.bias = node.input(data_slot), node.input(weights_slot), node.optional(bias_slot)
        require_type(self.data, FLOATS + QUANTIZED)

    def set_units(self, units: int) -> None:
        self.units = units
        if self.bias and self.bias.size != units:
            raise KernelError(f"the bias has {self.bias.size} values, and should have {units}: one for each channel")

    def choose_arithmetic(self, node: Node, output: Tensor, units: int, activation: str) -> None:
        self.set_units(units)
        if self.data.type in QUANTIZED:
            require_type(self.weights, _WEIGHT_TYPES[self.data.type], f"with {self.data.type} input, the weights' type")
            if self.bias:
                require_type(self.bias, _BIAS_TYPES[self.data.type], "the bias")
            self.arithmetic = node.reuse("arithmetic", lambda: self.integer_arithmetic(node, output, activation), units)
            return
        require_same_type(self.data, output)
        if self.bias:
            require_type(self.bias, FLOATS, "the bias")
        if self.weights.type in FLOATS:
            self.arithmetic = FloatArithmetic(real_bounds(activation))
            return
        require_type(self.weights, (*FLOATS, "uint8", *_SIGNED_WEIGHTS), "with float input, the weights' type")
        require_type(self.data, ("float32",), "with integer weights, the input")
        self.arithmetic = self.hybrid_arithmetic(node, activation)

    def integer_arithmetic(self, node: Node, output: Tensor, activation: str) -> IntegerArithmetic:
        raise NotImplementedError

    def hybrid_arithmetic(self, node: Node, activation: str) -> Arithmetic:
        raise NotImplementedError

    def accumulator(self, node: Node) -> Literal["int32", "int64"]:
        """int16 inputs sum in int64, unless an int32 bias or, without a bias, an option asks for int32."""
        if self.data.type != "int16":
            return "int32"
        bias_type = self.bias.type if self.bias else node.options.get("quantized_bias_type", "").lower()
        return "int32" if bias_type == "int32" and self.weights.type != "int16" else "int64"

    def rescaling(
        self, node: Node, output: Tensor, activation: str, weight_zero_point: int, rule: Requantization | None = None
    ) -> IntegerArithmetic:
        """Integer arithmetic that ends with `rule`, or with the fixed-point rule that suits the accumulator."""
        require_quantized(self.data, output)
        accumulator = self.accumulator(node)
        rule = rule or ("multiplier" if accumulator == "int32" else "wide_multiplier")
        factors = self.data.scale * self.weight_scales().astype(np.float64) / output.scale
        return IntegerArithmetic(
            input_zero_point=self.data.zero_point,
            weight_zero_point=weight_zero_point,
            output_zero_point=output.zero_point,
            bounds=quantized_bounds(activation, output),
            accumulator=accumulator,
            requantization=rule,
            factors=factors,
            multiplier=Multiplier.of(np.minimum(factors, _LARGEST_FACTOR.get(rule, np.inf))),
        )

    def require_bias_scale(self, output: Tensor) -> None:
        """The bias is not rescaled, so any scale that it has must match the sums' within 2% of an output step."""
        scale = self.data.scale * self.weights.scale
        if self.bias and self.bias.scale and scale and abs(self.bias.scale - scale) > 0.02 * output.scale:
            raise KernelError(
                f"the bias has scale {self.bias.scale:g}, and should have the input's times the weights': {scale:g}"
            )

    def weight_scales(self) -> Array:
        quantization = self.weights.quantization
        if quantization is None:
            raise KernelError(f"the weights are {self.weights.type}, and need one scale, or one for each channel")
        scales = quantization.scales
        require(scales.size in (1, self.units), f"the weights have {scales.size} scales for {self.units} channels")
        require(((scales >= 0) & (scales < np.inf)).all(), "the weights have a scale that is negative or not finite")
        return scales

    def weight_values(self, stored: Array) -> Array:
        """What the weight tensor's array stands for, in the same shape."""
        return weight_values(self.data, stored)

    def as_matrix(self, weights: Array) -> Array:
        """A [..., units, depth] view of the weights."""
        raise NotImplementedError

    def sums(self, values: Array, matrix: Matrix) -> Array:
        """A new array of the sums, units last. `values` has the matrix's type, and real zero is 0 in it."""
        raise NotImplementedError

    def input_values(self) -> Array:
        """The input, in the shape that `sums` takes."""
        return self.data.array

    def quantized_input(self, asymmetric: bool) -> QuantizedRows:
        """The input of a hybrid op, with scales that broadcast against the sums."""
        return quantize_rows(self.input_values(), asymmetric)

    def eval(self, node: Node) -> None:
        out, arithmetic = node.outputs[0].array, self.arithmetic
        if not out.size:
            return
        matrix, bias = self._matrix.get(self._build_matrix), self.bias_values()
        if isinstance(arithmetic, HybridArithmetic):
            steps, scales = self.quantized_input(arithmetic.asymmetric)
            sums = self.sums(steps.astype(matrix.dtype, copy=False), matrix)
            arithmetic.store(sums, scales, bias, out.reshape(sums.shape))
        elif isinstance(arithmetic, IntegerArithmetic):
            values = self.input_values().astype(matrix.dtype)
            values -= arithmetic.input_zero_point
            arithmetic.store(self.sums(values, matrix), bias, out)
        else:
            assert isinstance(arithmetic, FloatArithmetic)
            sums = self.sums(self.input_values().astype(matrix.dtype, copy=False), matrix)
            arithmetic.store(sums, bias, out.reshape(sums.shape))

    def bias_values(self) -> Array | None:
        return bias_values(self.bias)

    @cached_property
    def _matrix(self) -> Derived[Matrix]:
        """The matrix does not depend on the input's shape, so it is kept across resizes."""
        return Derived(self.weights)

    def _build_matrix(self, stored: Array) -> Matrix:
        weights, arithmetic = self.as_matrix(self.weight_values(stored)), self.arithmetic
        if isinstance(arithmetic, FloatArithmetic):
            return FloatMatrix(weights, np.dtype(np.float64 if self.data.type == "float64" else np.float32))
        if isinstance(arithmetic, IntegerArithmetic):
            largest_input = largest_distance(self.data.dtype, arithmetic.input_zero_point)
            return IntegerMatrix(weights, largest_input, arithmetic.weight_zero_point)
        return IntegerMatrix(weights)
