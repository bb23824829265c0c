"""Convolutions of int16 values with 8-bit weights, whose sums have 64 bits."""

import math
from dataclasses import replace

from ...kernels.arithmetic.fixed_point import INT32_MAX
from ...kernels.arithmetic.linear import IntegerArithmetic
from ...kernels.parameters.weighted import WeightedParameters
from ...schema import Array
from ..ir.expr import RANGES, Expr, clamp, literal, load, parameter
from ..ir.integers import round_half_away
from ..ir.memory import View, constant, scratch
from ..ir.operations import Convolve
from .builder import Builder
from .loads import spread

_MOST_TERMS_IN_32_BITS = INT32_MAX // (2**15 * 128)
_MOST_TERMS = INT32_MAX // (255 * 128)


def has_wide_sums(parameters: WeightedParameters) -> bool:
    arithmetic = parameters.arithmetic
    return (
        isinstance(arithmetic, IntegerArithmetic)
        and arithmetic.accumulator == "int64"
        and arithmetic.requantization in ("wide_multiplier", "float64")
        and (arithmetic.input_zero_point, arithmetic.weight_zero_point) == (0, 0)
        and (parameters.data.type, parameters.weights.dtype.name) == ("int16", "int8")
        and parameters.weights.size // parameters.units <= _MOST_TERMS
        and RANGES["int16"][0] <= arithmetic.bounds.low <= arithmetic.bounds.high <= RANGES["int16"][1]
    )


def convolve_wide(
    builder: Builder, plain: Convolve, bias: View | None, arithmetic: IntegerArithmetic, units: slice
) -> None:
    """Adds the operations that do what `plain` does, with sums of 64 bits, and then add the bias and requantize."""
    source, shape = plain.source, plain.out.shape

    def sums_of(values: View) -> Expr:
        builder.operations.append(replace(plain, out=(sums := scratch("int32", shape)), source=values))
        return load(sums).to("int64")

    def by_unit(values: Array) -> Expr:
        return spread(constant(values if values.size == 1 else values[units]), shape)

    if math.prod(plain.filter.weights.shape[1:]) <= _MOST_TERMS_IN_32_BITS:
        total = sums_of(source)
    else:  # the sums of each byte of the source do fit 32 bits
        high = builder.compute(load(source) >> 8, source.shape, "int8")
        low = builder.compute(load(source) & 255, source.shape, "uint8")
        total = (sums_of(high) << 8) + sums_of(low)
    if bias:
        total += spread(bias, shape)
    if arithmetic.requantization == "float64":
        steps = round_half_away(total.to("float64") * by_unit(arithmetic.factors))
    else:  # as `Multiplier.apply_wide`
        bits = by_unit(15 - arithmetic.multiplier.exponent)
        steps = (total * by_unit(arithmetic.multiplier.mantissa16) + (literal(1, "int64") << (bits - 1))) >> bits
    shifted = steps + parameter(arithmetic.output_zero_point, steps.type)
    builder.write(plain.out, clamp(shifted, *arithmetic.bounds).to("int32"))
