"""The kinds of arithmetic that convolutions and matrix products have. Delegates tell them apart by `isinstance`.

Each starts from sums of inputs times weights, with the units (output channels) on the last axis.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from ...schema import Array
from ...system.records import record
from .fixed_point import Multiplier, round_half_away
from .quantization import Bounds, store_clamped

Requantization = Literal["multiplier", "wide_multiplier", "float64", "none"]
"""How a sum becomes output steps: `Multiplier.apply`; `Multiplier.apply_wide`; round_half_away(sum * factors) in
float64; or as it is."""

_BAND = 2**15  # values handled at a time, so that the temporaries stay in cache
_MIN_VALUES_TO_ESTIMATE = 2**14  # for fewer values, setting up costs more than it saves
_MAX_STEPS = 512  # from the zero point
_ERROR = 2.0**-12  # in steps: more than three float32 roundings can move a value below _MAX_STEPS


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
            store_clamped(self.steps(totals), self.bounds, out_rows[band])

    def steps(self, totals: Array) -> Array:
        """The output before it is clamped, from sums that include their bias."""
        return self._requantized(totals) + self.output_zero_point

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


def bands(rows: int, units: int) -> Iterator[slice]:
    """Splits the rows into bands that are small enough to stay in the CPU's cache."""
    step = max(_BAND // units, 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def can_estimate(sums: Array, bias: Array, multiplier: Multiplier, zero_point: int, bounds: Bounds) -> bool:
    """Whether `store_estimated` is faster, and also exact: nothing may overflow, and float32 must hold the operands."""
    return bool(
        sums.size >= _MIN_VALUES_TO_ESTIMATE
        and sums.dtype == np.float32
        and all(abs(bound - zero_point) < _MAX_STEPS for bound in bounds)
        and multiplier.exponent.max() <= 0
        and np.abs(bias.astype(np.int64)).max() <= 2**24
    )


def store_estimated(
    sums: Array, bias: Array, multiplier: Multiplier, zero_point: int, bounds: Bounds, out: Array
) -> None:
    """out = clamp(multiplier.apply(sums + bias) + zero_point), for [rows, units] arrays, but several times faster.

    A float32 estimate decides every value that is not close to a tie. The few others are computed exactly.
    """
    rows, units = out.shape
    mantissas, exponents = (np.broadcast_to(part, units) for part in (multiplier.mantissa, multiplier.exponent))
    factors = np.broadcast_to(multiplier.real, units)
    # The multiplier's first rounding, if it has two, moves a value by up to 2**(exponent - 1) steps.
    safe_gaps = 0.5 - np.where(exponents < 0, 2.0 ** (exponents - 1), 0) - _ERROR
    # NumPy is slow on short rows, so each channel's numbers are repeated for a whole band.
    repeats = next(bands(rows, units)).stop, 1
    offsets, scales, gaps = (np.tile(x.astype(np.float32), repeats) for x in (bias, factors, safe_gaps))
    doubtful = []
    for band in bands(rows, units):
        count = band.stop - band.start
        steps = sums[band] + offsets[:count]
        steps *= scales[:count]
        np.clip(steps, bounds.low - zero_point, bounds.high - zero_point, out=steps)
        nearest = np.rint(steps)
        steps -= nearest
        doubtful.append(np.flatnonzero(np.abs(steps, out=steps) > gaps[:count]) + band.start * units)
        nearest += zero_point
        out[band] = nearest
    places = np.concatenate(doubtful)
    channels = places % units
    totals = sums.take(places).astype(np.int64) + bias[channels]
    out.put(places, np.clip(Multiplier(mantissas[channels], exponents[channels]).apply(totals) + zero_point, *bounds))
