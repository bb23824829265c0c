"""The kinds of arithmetic that convolutions and matrix products have. Delegates tell them apart by `isinstance`.

Each starts from sums of inputs times weights, with the units (output channels) on the last axis.
"""

from typing import Literal

import numpy as np

from ...schema import Array
from ...system.records import record
from .activation import Bounds, store_clamped
from .estimates import bands, can_estimate, store_estimated
from .fixed_point import Multiplier, round_half_away

Requantization = Literal["multiplier", "wide_multiplier", "float64", "none"]
"""How a sum becomes output steps: `Multiplier.apply`; `Multiplier.apply_wide`; round_half_away(sum * factors) in
float64; or as it is."""


@record
class FloatArithmetic:
    """out = clamp(sum(x * w) + bias), computed in float32, or in float64 for float64 tensors."""

    bounds: Bounds

    def store(self, sums: Array, bias: Array | None, out: Array) -> None:
        """Overwrites `sums`."""
        if bias is not None:
            sums += bias
        store_clamped(sums, self.bounds, out)


@record
class IntegerArithmetic:
    """out = clamp(requantize(sum((x - input_zero_point) * (w - weight_zero_point)) + bias) + output_zero_point)."""

    input_zero_point: int
    weight_zero_point: int
    output_zero_point: int
    bounds: Bounds
    accumulator: Literal["int32", "int64"]  # the sum and its bias wrap in this type
    requantization: Requantization
    factors: Array  # float64, input scale * weight scale / output scale: [units], or [1] for all
    multiplier: Multiplier  # the same numbers in fixed point

    def store(self, sums: Array, bias: Array | None, out: Array) -> None:
        units = out.shape[-1]
        sum_rows, out_rows = sums.reshape(-1, units), out.reshape(-1, units)
        offsets = np.zeros(units, np.int32) if bias is None else bias
        operands = sum_rows, offsets, self.multiplier, self.output_zero_point, self.bounds
        if self.requantization == "multiplier" and can_estimate(*operands):
            store_estimated(*operands, out_rows)
            return
        for band in bands(*out_rows.shape):
            # A float that is too large for the accumulator would not wrap as an integer does.
            totals = sum_rows[band].astype(np.int64).astype(self.accumulator, copy=False) + offsets
            store_clamped(self._requantized(totals) + self.output_zero_point, self.bounds, out_rows[band])

    def _requantized(self, total: Array) -> Array:
        match self.requantization:
            case "multiplier":
                return self.multiplier.apply(total)
            case "wide_multiplier":
                return self.multiplier.apply_wide(total)
            case "float64":
                return round_half_away(total * self.factors)
            case "none":
                return total


@record
class HybridArithmetic:
    """out = clamp(float32(sum(step * w)) * (input scale * weight scale) + bias), for `quantize_rows` of the input.

    A convolution quantizes each item of the batch as one row.
    """

    asymmetric: bool
    weight_scales: Array  # float32: [units], or [1] for all
    bounds: Bounds
    weight_scale_first: bool = False  # (sum * weight scale) * input scale, which differs in the last bit
    function: Literal["TANH", "SIGN_BIT"] | None = None  # a fused activation that is no clamp

    def store(self, sums: Array, input_scales: Array, bias: Array | None, out: Array) -> None:
        real = sums.astype(np.float32, copy=False)
        if self.weight_scale_first:
            real = real * self.weight_scales * input_scales
        else:
            real = real * (input_scales * self.weight_scales)
        FloatArithmetic(self.bounds).store(real, bias, out)
        if self.function:
            out[...] = np.tanh(out) if self.function == "TANH" else np.signbit(out)


@record
class BlockwiseArithmetic:
    """Hybrid with asymmetric rows, where each run of `block_size` weights along the depth has its own scale."""

    block_size: int
    scales: Array  # [units, depth // block_size], in the file's float type
    zero_points: Array | None  # likewise, in the file's type
    bounds: Bounds

    def real_weights(self, weights: Array, units: slice) -> Array:
        """Some rows of [units, depth] weights, as float32."""
        zero_points = None if self.zero_points is None else self.zero_points[units]
        return blockwise_real_weights(weights[units], self.scales[units], zero_points)


def blockwise_real_weights(steps: Array, scales: Array, zero_points: Array | None) -> Array:
    """[units, depth] weights as float32, from a scale for each block: [units, blocks]."""
    blocks = steps.astype(np.float32).reshape(*scales.shape, -1)
    if zero_points is not None:
        blocks -= zero_points[:, :, None].astype(np.float32)
    blocks *= scales[:, :, None].astype(np.float32)
    return blocks.reshape(steps.shape)


Arithmetic = FloatArithmetic | IntegerArithmetic | HybridArithmetic | BlockwiseArithmetic
