"""SOFTMAX and LOG_SOFTMAX, along the last axis."""

from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from ...schema import Array
from ..arithmetic.fixed_point import INT32_MAX, INT32_MIN, Multiplier, high_mul, rounding_shift
from ..arithmetic.quantization import Bounds, clamp, type_bounds
from ..arithmetic.stand_ins import as_array, bit_length, entries_at
from ..arithmetic.tables import lookup16, table16
from ..arithmetic.transcendental import exp_of_negative, leading_one_at, log_of_at_least_one, one_over_one_plus
from ..checks import EIGHT_BIT, FLOATS, QUANTIZED, require, require_quantized, require_same_type, require_type
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.reduce import SUM_BITS, LogSoftmaxParameters, SoftmaxParameters
from ..registry import builtin
from ..tensor import Tensor

_INT16_SPAN = 10  # int16 logits further than this below the maximum count as this far
_LOGIT_BITS = 26  # fraction bits of an 8-bit input's distance from its row's maximum, once scaled


class DistanceTables(NamedTuple):
    """Tables for 8-bit inputs, indexed by how many steps a value is below its row's maximum."""

    multiplier: Multiplier  # from steps to logits
    logits: Array  # with _LOGIT_BITS fraction bits; meaningless from index `reach` on
    exponentials: Array  # with 31 fraction bits; 0 from `reach` on
    reach: int


@lru_cache(maxsize=256)
def distance_tables(step: float) -> DistanceTables:
    multiplier = Multiplier.of(min(step * 2**_LOGIT_BITS, INT32_MAX))
    reach = ((31 << _LOGIT_BITS) >> max(int(multiplier.exponent), 0)) + 1
    distances = np.arange(256)
    logits = multiplier.apply(-distances)
    return DistanceTables(multiplier, logits, exp_of_negative(logits, _LOGIT_BITS) * (distances < reach), reach)


class _Scaled(NamedTuple):
    scale: float
    zero_point: int


@cache
def _int16_tables(in_float32: bool) -> tuple[Array, Array]:
    """exp(x) over [-10, 0], and 1 / (1 + x) over [0, 1]."""
    precision, result = np.float32 if in_float32 else np.float64, _Scaled(2 / 65535, 0)
    return (
        table16(np.exp, _Scaled(_INT16_SPAN / 65535, 32767), result, precision),
        table16(lambda x: 1 / (1 + x), _Scaled(1 / 65535, -32768), result, precision),
    )


def _prepare_rows(node: Node, types: tuple[str, ...]) -> Tensor:
    (data,) = node.expect_inputs(1)
    require_type(data, types)
    require(data.rank >= 1, "the input is a scalar, and should have rank 1 or more")
    if data.type in QUANTIZED:
        require_quantized(data)
    node.output.resize(data.shape)
    return data


def _require_output_quantization(output: Tensor, steps_in_one: int, zero_point: int) -> None:
    require(
        abs(output.scale * steps_in_one - 1) <= 1e-3 and output.zero_point == zero_point,
        f"the output has scale {output.scale:g} and zero point {output.zero_point}, "
        f"and should have 1/{steps_in_one} and {zero_point}",
    )


def _widened(data: Tensor) -> Array:
    """The values, in a type that is wide enough for their differences."""
    wide = np.int64 if data.type in QUANTIZED else np.float64 if data.type == "float64" else np.float32
    return data.array.astype(wide, copy=False)


def _less_maximum(values: Array) -> Array:
    return as_array(values - values.max(axis=-1, keepdims=True))


def _row_sums(exponentials: Array) -> Array:
    return as_array(rounding_shift(exponentials, 31 - SUM_BITS).sum(axis=-1, keepdims=True))


def _softmax8(by_distance: Array, bounds: Bounds, raw: Array) -> Array:
    """LiteRT aborts once a sum reaches 512. In int64, the same steps go on giving the right answer."""
    exponentials = entries_at(by_distance, -_less_maximum(raw))
    sums = _row_sums(exponentials)
    reciprocals = one_over_one_plus(leading_one_at(sums, 31) - 2**31)
    whole_bits, output_bits = bit_length(sums) - 1 - SUM_BITS, int(bounds.high - bounds.low).bit_length()
    steps = rounding_shift(high_mul(reciprocals, exponentials), 31 + whole_bits - output_bits)
    return clamp(steps + bounds.low, bounds)


def _softmax16(multiplier: Multiplier, exp_table: Array, reciprocal_table: Array, raw: Array) -> Array:
    """`multiplier` brings the input's steps to the domain of `exp_table`."""
    furthest = INT32_MIN >> max(int(multiplier.exponent), 0)  # past this, the shift overflows
    positions = np.maximum(multiplier.apply(np.maximum(_less_maximum(raw), furthest)) + 32767, -32768)
    exponentials = lookup16(exp_table, positions).astype(np.int64)
    # No sum is under 1. Saying so lets the compiler keep the rest in int32.
    sums = np.maximum(exponentials.sum(axis=-1, keepdims=True), 1)
    fractions = np.minimum(rounding_shift(leading_one_at(sums, 30), 14) - 2**16 - 2**15, 32767)
    steps = rounding_shift(exponentials * lookup16(reciprocal_table, fractions), bit_length(sums) - 1)
    return clamp(steps, Bounds(0, 32767))


def _log_softmax8(tables: DistanceTables, to_steps: Multiplier, bounds: Bounds, raw: Array) -> Array:
    """`to_steps` brings logits back to the input's steps."""
    below = _less_maximum(raw)
    log_sums = log_of_at_least_one(_row_sums(entries_at(tables.exponentials, -below)), SUM_BITS)
    steps = rounding_shift(entries_at(tables.logits, -below) - log_sums, _LOGIT_BITS - 4) + bounds.high
    # LiteRT gives the lowest value wherever the difference could underflow int32.
    too_low = np.maximum(-tables.reach, to_steps.apply(log_sums + INT32_MIN))
    return clamp(np.where(below > too_low, steps, bounds.low), bounds)


@builtin("SOFTMAX")
class Softmax(ParameterizedKernel[SoftmaxParameters]):
    """Turns each row of logits, times `beta`, into probabilities."""

    def prepare(self, node: Node) -> None:
        data, output = _prepare_rows(node, FLOATS + QUANTIZED), node.output
        beta = float(node.options.beta)
        require(data.type in FLOATS or 0 <= beta < np.inf, f"beta is {beta}, and should be 0 or more")
        if data.type in EIGHT_BIT:
            require_type(output, (data.type, "int16"), "the output")
            if output.type == "int8":
                _require_output_quantization(output, 256, -128)
            exponentials = distance_tables(beta * data.scale).exponentials
            rule = partial(_softmax8, exponentials, type_bounds(output))
            self.parameters = SoftmaxParameters(beta, rule, exponentials)
            return
        require_same_type(data, output)
        if data.type == "int16":
            _require_output_quantization(output, 32768, 0)
            # From 2**16 on, one step is already outside the table.
            multiplier = Multiplier.of(min(data.scale * beta / (_INT16_SPAN / 65535), 2.0**16))
            tables = _int16_tables(in_float32=node.rounding == "micro")
            self.parameters = SoftmaxParameters(beta, partial(_softmax16, multiplier, *tables))
        else:
            self.parameters = SoftmaxParameters(beta)

    def eval(self, node: Node) -> None:
        data, output = node.input(0), node.output
        if not output.size:
            return
        if self.parameters.quantized:
            output.array[...] = self.parameters.quantized(_widened(data))
        else:
            exponentials = np.exp(_less_maximum(_widened(data)) * self.parameters.beta)
            stored = exponentials.astype(output.dtype, copy=False)  # LiteRT's float16 numerators are rounded first
            output.array[...] = stored / exponentials.sum(axis=-1, keepdims=True)


@builtin("LOG_SOFTMAX")
class LogSoftmax(ParameterizedKernel[LogSoftmaxParameters]):
    """Turns each row of logits into the logarithms of probabilities."""

    def prepare(self, node: Node) -> None:
        data = _prepare_rows(node, FLOATS + EIGHT_BIT)
        require_same_type(data, node.output)
        if data.type in EIGHT_BIT:
            _require_output_quantization(node.output, 16, int(type_bounds(node.output).high))
            tables = distance_tables(data.scale)
            forward = tables.multiplier
            to_steps = Multiplier.of(2.0 ** (31 - forward.exponent) / np.maximum(forward.mantissa, 1))
            self.parameters = LogSoftmaxParameters(partial(_log_softmax8, tables, to_steps, type_bounds(node.output)))
        else:
            self.parameters = LogSoftmaxParameters()

    def eval(self, node: Node) -> None:
        data, output = node.input(0), node.output
        if not output.size:
            return
        if self.parameters.quantized:
            output.array[...] = self.parameters.quantized(_widened(data))
        else:
            below = _less_maximum(_widened(data))
            output.array[...] = below - np.log(np.exp(below).sum(axis=-1, keepdims=True))
