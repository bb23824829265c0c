"""Ops in which each output element depends only on the input elements at the same position."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ...schema import Array, Quantization, Shape, dtype_of
from ..arithmetic.fixed_point import Multiplier
from ..arithmetic.quantization import UNBOUNDED, Bounds, OutputScaling, dequantize, quantize

Rule = Callable[..., Array]
"""An op on quantized tensors: from its inputs' raw values, as int64, to the output's, already clamped.

The compiler runs a rule on stand-ins, so see arithmetic/stand_ins.py. An elementwise rule on one 8-bit input is exempt,
because it becomes a table.
"""

ElementwiseKind = Literal[
    "add", "sub", "mul", "div", "squared_difference", "add_n", "maximum", "minimum", "floor_div", "floor_mod",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
    "logical_not", "logical_and", "logical_or", "select", "cast",
    "relu", "leaky_relu", "prelu", "hard_swish", "logistic", "tanh", "elu", "gelu", "approximate_gelu",
    "sin", "cos", "exp", "log", "square", "sqrt", "rsqrt", "abs", "neg", "sign", "floor", "ceil", "round",
    "atan2",
]  # fmt: skip
"""The functions that delegates know by name. Each means what the builtin of that name means."""


class ElementwiseParameters(NamedTuple):
    """The inputs broadcast against one another, as in NumPy."""

    kind: ElementwiseKind | None  # None for a function that only `compute` knows
    compute: Callable[..., Array]  # the reference: from raw inputs of any shapes to the raw output
    # The arithmetic of a quantized node. Back ends can read the fields of the rules in arithmetic/binary.py.
    quantized: Rule | None
    refuses_values: bool  # whether `compute` can raise, other than for an input below `lowest_input`
    lowest_input: int | None = None  # For a quantized SQRT or RSQRT. A lower raw value is an error.
    bounds: Bounds = UNBOUNDED  # the clamp of a plain add, sub, mul, div or relu
    alpha: float = 0.0  # the slope of a plain leaky_relu
    shared_formula: Callable[..., Array] | None = None  # the op on plain numbers, if it also runs on stand-ins


class SelectParameters(NamedTuple):
    """SELECT, whose condition lines up with the leading axes."""

    condition_shape: Shape  # with axes of size 1 added at the end, so that it broadcasts


class PowerParameters(NamedTuple):
    exponent: float | None  # if it is one constant float32 or int32


class BitcastParameters(NamedTuple):
    input_bits: int  # of one value
    output_bits: int


class BucketizeParameters(NamedTuple):
    boundaries: Array  # in rising order


class QuantizeParameters(NamedTuple):
    output_type: str
    quantization: Quantization  # the output's
    bounds: Bounds
    multiplier: Multiplier | None  # for an integer input
    input_zero_point: int

    @property
    def rescaling(self) -> OutputScaling | None:
        """How to rescale an integer input, after its zero point is subtracted."""
        if self.multiplier is None:
            return None
        return OutputScaling(self.multiplier, int(self.quantization.zero_points[0]), self.bounds)

    def compute(self, values: Array) -> Array:
        if rescaling := self.rescaling:
            return rescaling(values.astype(np.int64) - self.input_zero_point).astype(dtype_of(self.output_type))
        return quantize(values, self.quantization, self.output_type)


class DequantizeParameters(NamedTuple):
    quantization: Quantization | None  # the input's, if it is an integer

    def compute(self, values: Array) -> Array:
        return dequantize(values, self.quantization) if self.quantization else values
