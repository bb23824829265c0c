"""Packs constants into the layouts that microkernels read. `select/` builds the recipes that name these functions."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Literal

import numpy as np

from ...schema import Array
from ..weights.functions import recipe_function

LANE_BYTES = 4
"""The bytes in a vector lane, which holds one float, two int16 values or four 8-bit values."""

ScalingMethod = Literal["none", "rectified", "shrinking", "any", "float64"]
"""How sums are scaled. With a right shift s >= 1, both of a Multiplier's roundings fit in one step ("shrinking"):

    (x * m + 2^30 + 2^(s + 30) - (2^31 if x < 0 else 0)) >> (31 + s)

Under a ReLU the last term cannot matter ("rectified"). Any other Multiplier is applied as it is defined.
"""

CONSTANT_REGISTERS: dict[ScalingMethod, int] = {"none": 1, "rectified": 6, "shrinking": 6, "any": 5, "float64": 3}
"""How many registers of constants one register of sums needs, its bias included."""

Tap = tuple[int, int]
_WEIGHTS_AT_ONCE = 2**17  # so that the copies made on the way stay in cache


@cache
def pair_order(lanes: int) -> Array:
    """Where each lane of two registers goes when they are packed into one: four from each in turn, as on x86."""
    return np.arange(2 * lanes).reshape(-1, 2, 4).transpose(1, 0, 2).reshape(2, -1)


def tap_pairs(height: int, width: int) -> list[tuple[Tap, Tap]]:
    """Covers a window with pairs of taps, since integer products are summed two at a time.

    Neighbouring pixels share the pairs of a column, so those come first. An odd last row is paired sideways. If a tap
    is left over, its pair starts with a tap that is already counted, which must get a weight of zero there.
    """
    pairs = [((y, x), (y + 1, x)) for y in range(0, height - 1, 2) for x in range(width)]
    if height % 2:
        y = height - 1
        pairs += [((y, x), (y, x + 1)) for x in range(0, width - 1, 2)]
        pairs += [((y, max(width - 2, 0)), (y, width - 1))] * (width % 2)
    return pairs


def _lane_channels(channels: int, registers: int, lanes: int, block: int, is_paired: bool) -> Array:
    """The channel in each lane, as [registers, lanes]. Lanes past the last channel repeat it, and are never stored.

    Within each block of registers, pairs hold their channels in `pair_order`.
    """
    order = np.arange(registers * lanes).reshape(registers, lanes)
    if is_paired and (firsts := [k for k in range(registers - 1) if k % block % 2 == 0 and k % block + 1 < block]):
        pairs = np.array(firsts)[:, None]
        order[pairs + np.arange(2)] = pairs[:, None] * lanes + pair_order(lanes)
    return np.minimum(order, channels - 1)


@recipe_function
def channel_constants(
    out: Array, bias: Array, *scaling: Array, method: ScalingMethod, lanes: int, block: int, is_paired: bool
) -> None:
    """[register of sums, bytes]: its bias, then what `scaler` in `microkernels/tiles.py` reads."""
    channels = _lane_channels(bias.size, len(out), lanes, block, is_paired)
    parts, factors = [bias[channels]], [values.reshape(-1).take(channels, mode="clip") for values in scaling]
    if method == "any":
        mantissa, exponent = factors
        shifts = np.clip(exponent, 0, 31), np.maximum(-exponent - 1, 0), exponent < 0
        parts += [values.astype(np.int32) for values in (mantissa, *shifts)]
    elif method in ("rectified", "shrinking"):
        mantissa, shift = factors[0].astype(np.int64), np.maximum(-factors[1].astype(np.int64), 1)
        addend = 2**30 + (1 << (shift + 30))
        parts += [mantissa[:, ::2], mantissa[:, 1::2], addend[:, ::2], addend[:, 1::2], (shift - 1).astype(np.int32)]
    else:
        parts += factors
    np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts], axis=1, out=out)


@recipe_function
def bias_less_zero_point(out: Array, bias: Array, weight_sums: Array, *, zero_point: int, excess: int) -> None:
    """Folds the input's zero point into the bias. `excess` is what the weights' zero point adds to each weight sum."""
    out[...] = bias - out.dtype.type(zero_point) * (weight_sums - excess)  # integers wrap, as the kernel's do


def _runs(weights: Array, runs: int, multiple: int, zero: int = 0) -> Array:
    """[outputs, values], with zeros to make each run of the window a multiple of this many values."""
    outputs, rows = weights.shape[:2]
    flat = weights.reshape(outputs, rows * runs, -1)
    if spare := -flat.shape[2] % multiple:
        flat = np.concatenate([flat, np.full((outputs, rows * runs, spare), zero, flat.dtype)], axis=2)
    return np.ascontiguousarray(flat).reshape(outputs, -1)


def _spans(registers: int, block: int, register_size: int) -> Iterator[tuple[slice, int]]:
    """Yields slices that cover the registers a few blocks at a time, each with the size of its blocks."""
    whole, at_once = registers - registers % block, block * max(_WEIGHTS_AT_ONCE // (block * register_size), 1)
    yield from ((slice(start, min(start + at_once, whole)), block) for start in range(0, whole, at_once))
    if whole < registers:
        yield slice(whole, registers), registers - whole


def _rows(values: Array, channels: Array) -> Array:
    """Selects rows by channel, without copying if the channels are consecutive."""
    first, count = channels.flat[0], channels.size
    is_in_order = np.array_equal(channels.reshape(-1), np.arange(first, first + count))
    return values[first : first + count] if is_in_order else values[channels.reshape(-1)]


@recipe_function
def dense_weights(out: Array, weights: Array, *, block: int, runs: int, is_paired: bool, zero_point: int) -> None:
    """Each block of registers is [step, register, lane], where a lane holds one step's weights for one channel."""
    registers, steps, lanes, per_lane = out.shape
    channels = _lane_channels(len(weights), registers, lanes, block, is_paired)
    for span, size in _spans(registers, block, out[0].size):
        stored = _runs(_rows(weights, channels[span]), runs, per_lane, zero_point)
        lane_type = f"i{per_lane * stored.itemsize}"  # lanes move whole, and widen last
        moved = stored.view(lane_type).reshape(-1, size * lanes, steps).transpose(0, 2, 1)
        part = out[span].reshape(-1)
        if stored.dtype == out.dtype:
            part.view(lane_type).reshape(moved.shape)[...] = moved
        else:
            part[...] = moved.copy().view(stored.dtype).reshape(-1)
        if zero_point:
            part -= np.array(zero_point).astype(part.dtype)


@recipe_function
def word_weights(
    out: Array, stored: Array, *scales: Array, outputs: int, bits: int, per_step: int, block: int, is_paired: bool
) -> None:
    """Packs weights without widening them. `out` is [registers, lanes, bytes of one channel].

    Each block of registers is [word, register, lane], where a word is one step's bytes, or 32 bits of smaller weights.
    With scales, each run of words that shares them is followed by its [register, lane] of those, in their own type.
    """
    registers, lanes, channel_bytes = out.shape
    channels = _lane_channels(outputs, registers, lanes, block, is_paired)
    runs, words = scales[0].shape[1] if scales else 1, stored.reshape(outputs, -1)
    words = words.view(f"u{per_step if bits == 8 else LANE_BYTES}")
    for span, size in _spans(registers, block, out[0].size):
        own, width = _rows(words, channels[span]), size * lanes
        own = own if bits == 8 else _in_step_order(own, bits, per_step)
        part = out[span].reshape(-1, runs, width * channel_bytes // runs)
        run_bytes = own.shape[1] // runs * width * words.itemsize
        moved = own.reshape(len(part), width, runs, -1).transpose(0, 2, 3, 1)
        part[..., :run_bytes].view(words.dtype).reshape(moved.shape)[...] = moved
        for values in scales:
            factors = _rows(values, channels[span]).reshape(len(part), width, runs)
            part[..., run_bytes:].view(values.dtype)[...] = factors.transpose(0, 2, 1)


def _in_step_order(words: Array, bits: int, per_step: int) -> Array:
    """Moves fields, so that step k's weights are the k-th field of each of a word's `per_step` parts."""
    count, masks = 8 * LANE_BYTES // bits, defaultdict[int, int](int)
    for field in range(count):
        step, part = divmod(field, per_step)
        masks[(part * (count // per_step) + step - field) * bits] |= (1 << bits) - 1 << field * bits
    if len(masks) == 1:
        return words
    moved, some = np.zeros_like(words), np.empty_like(words)
    for distance, mask in masks.items():
        np.bitwise_and(words, mask, out=some)
        moved |= (np.left_shift if distance > 0 else np.right_shift)(some, abs(distance), out=some)
    return moved


def paired_rows(taps: int, stride: int) -> tuple[list[int], list[int]]:
    """Pairs up a window's rows that are one stride apart. Returns each pair's first row, and the rows left over."""
    leading = [row for row in range(taps) if row // stride % 2 == 0]
    return [row for row in leading if row + stride < taps], [row for row in leading if row + stride >= taps]


@recipe_function
def row_pair_weights(out: Array, weights: Array, *, stride: int) -> None:
    """A filter whose rows are: the sum of each pair, the first of each, the rows left over, and the second of each."""
    firsts, singles = paired_rows(weights.shape[1], stride)
    seconds = [row + stride for row in firsts]
    out[...] = weights[:, [*firsts, *firsts, *singles, *seconds]]
    out[:, : len(firsts)] += weights[:, seconds]


@recipe_function
def winograd_weights(
    out: Array, weights: Array, *, vector: int, is_paired: bool, zero_point: int, point: float
) -> None:
    """[block, step, tap, register, lane], where a lane holds one step's weights for one output channel.

    The kernel moves the last `vector` of input channels back to end with the pixel. Those that it repeats get zeros.
    The tap in row y and column x is multiplied by `point` to the power y + x.
    """
    blocks, steps, taps, registers, lanes, per_lane = out.shape
    channels = _lane_channels(len(weights), blocks * registers, lanes, registers, is_paired).reshape(blocks, -1)
    depth, lane_type = weights.shape[3], f"i{per_lane * out.itemsize}"
    whole, padded = depth - depth % vector, np.zeros((registers * lanes, taps, steps * per_lane), out.dtype)
    powers = np.repeat(point ** np.indices(weights.shape[1:3]).sum(axis=0), out[0, 0, 0].size).astype(out.dtype)
    for block, own in zip(out, channels, strict=True):
        values = _rows(weights, own).reshape(len(own), taps, depth)
        values = values.astype(out.dtype) - zero_point if zero_point else values
        padded[..., :whole] = values[..., :whole]
        if whole < depth:
            padded[..., 2 * whole + vector - depth : whole + vector] = values[..., whole:]
        moved = padded.view(lane_type).reshape(registers, lanes, taps, steps).transpose(3, 2, 0, 1)
        block.view(lane_type)[..., 0] = moved
        if point != 1:
            block.reshape(steps, -1)[...] *= powers


@recipe_function
def narrow_weights(out: Array, weights: Array, *, runs: int) -> None:
    """[step, channel, lane], where the lanes run along the window."""
    _, channels, lanes = out.shape
    out[...] = _runs(weights, runs, lanes).reshape(channels, -1, lanes).transpose(1, 0, 2)


@recipe_function
def depthwise_weights(out: Array, weights: Array, *, zero_point: int) -> None:
    """Floats are [block, tap, 1, lane, 1]. Integers are [block, pair of taps, register, lane, tap of the pair]."""
    blocks, _, block, lanes, _ = out.shape
    count, height, width, _ = weights.shape
    taps = weights.reshape(count, -1, 1).astype(out.dtype) - zero_point
    if block == 2:
        order = [y * width + x for pair in tap_pairs(height, width) for y, x in pair]
        is_first = [tap not in order[:position] for position, tap in enumerate(order)]
        taps = (taps[:, order, 0] * is_first).reshape(count, -1, 2)
    channels = _lane_channels(count, blocks * block, lanes, block, is_paired=block == 2)
    out[...] = taps[channels.reshape(blocks, block, lanes)].transpose(0, 3, 1, 2, 4)
