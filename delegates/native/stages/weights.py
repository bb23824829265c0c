"""Lays a filter out in the order that its kernel reads it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ....kernels.tensor import aligned_bytes
from ....schema import Array
from ...ir.memory import ITEM_SIZE, View, constant
from ...ir.operations import Filter
from ..codegen.dense import LANE
from ..codegen.depthwise import tap_pairs
from ..codegen.scaling import Method, channel_constants
from ..targets import Target

_WEIGHT_TYPES = {"float32": np.float32, "int16": np.int16, "uint8": np.int8, "int8": np.int8}


class Packed(NamedTuple):
    """Both are bytes."""

    constants: View
    weights: View


def aligned(*parts: Array, dtype: DTypeLike | None = None, less: int = 0) -> View:
    """The parts' values one after another, perhaps in another type and less a zero point."""
    kind, start = np.dtype(dtype or parts[0].dtype), 0
    memory = aligned_bytes(sum(part.size for part in parts) * kind.itemsize)
    values = memory.view(kind)
    for part in parts:
        values[start : start + part.size].reshape(part.shape)[...] = part
        start += part.size
    if less:
        values -= less
    return constant(memory)


def lane_channels(target: Target, channels: int, block: int, is_paired: bool) -> list[Array]:
    """The channel in each lane, as [blocks, registers, lanes], for the whole blocks and then the tail.

    Lanes past the last channel repeat it, and are never stored.
    """
    lanes, (whole, tail) = target.lanes, divmod(-(-channels // target.lanes), block)
    if not tail and channels % lanes and whole > 1:
        whole, tail = whole - 1, block
    found = []
    for first, count, registers in ((0, whole, block), (whole * block, 1, tail))[: 1 + bool(tail)]:
        order = np.arange(registers * lanes).reshape(registers, lanes)
        for pair in range(0, registers - 1, 2) if is_paired else ():
            order[pair : pair + 2] = pair * lanes + target.pair_order()
        found.append(np.minimum((first + np.arange(count) * registers)[:, None, None] * lanes + order, channels - 1))
    return found


def _constants(filter: Filter, method: Method, zero_point: int, channels: Array) -> View:
    """A source that keeps a zero point has its share taken off the bias."""
    dtype = np.float32 if filter.weights.dtype.kind == "f" else np.int32
    bias = np.zeros(len(filter.weights), dtype) if filter.bias is None else filter.bias
    if zero_point:
        bias = (bias - zero_point * filter.weights.sum(axis=(1, 2, 3), dtype=np.int64)).astype(np.int32)
    return aligned(channel_constants(method, bias, filter.scaling, channels))


def _runs(weights: Array, runs: int, multiple: int, zero: int = 0) -> Array:
    """[outputs, rows * runs, values], with zeros to make each run a multiple of this many values."""
    outputs, rows = weights.shape[:2]
    flat = weights.reshape(outputs, rows * runs, -1)
    spare = -flat.shape[2] % multiple
    return np.pad(flat, ((0, 0), (0, 0), (0, spare)), constant_values=zero) if spare else flat


def pack_dense(
    filter: Filter,
    target: Target,
    source_type: str,
    zero_point: int,
    method: Method,
    runs: int,
    block: int,
    as_bytes: bool,
) -> Packed:
    """Each block is [step, register, lane], where a lane holds one step's weights for one channel."""
    per_lane = LANE // ITEM_SIZE[source_type]
    stored = np.ascontiguousarray(_runs(filter.weights, runs, per_lane, filter.weight_zero_point))
    steps = stored.reshape(len(stored), -1).view(f"i{per_lane * stored.itemsize}")  # lanes move whole, and widen last
    layout = lane_channels(target, len(stored), block, is_paired=method != "none")
    blocks = (steps[channels.reshape(len(channels), -1)].transpose(0, 2, 1).copy() for channels in layout)
    dtype = np.int8 if as_bytes else _WEIGHT_TYPES[source_type]
    weights = aligned(*(lanes.view(stored.dtype) for lanes in blocks), dtype=dtype, less=filter.weight_zero_point)
    registers = np.concatenate([channels.reshape(-1, target.lanes) for channels in layout])
    return Packed(_constants(filter, method, zero_point, registers), weights)


def pack_narrow(filter: Filter, target: Target, runs: int) -> Packed:
    """[step, channel, lane], where the lanes run along the window."""
    flat = _runs(filter.weights, runs, target.lanes)
    weights = aligned(flat.reshape(len(flat), -1, target.lanes).transpose(1, 0, 2))
    return Packed(_constants(filter, "none", 0, lane_channels(target, len(flat), 1, False)[0][0]), weights)


def pack_depthwise(filter: Filter, target: Target, source_type: str, method: Method) -> Packed:
    """Floats are [block, tap, lane]. Integers are [block, pair of taps, register, lane, tap of the pair]."""
    taps, count = (
        filter.weights[..., 0].astype(_WEIGHT_TYPES[source_type]) - filter.weight_zero_point,
        len(filter.weights),
    )
    if source_type == "float32":
        order, flat = np.arange(target.lanes)[None], taps.reshape(count, -1, 1)
    else:
        order, counted = target.pair_order(), set()
        pairs = tap_pairs(*taps.shape[1:])
        flat = np.zeros((count, len(pairs), 2), np.int16)
        for index, pair in enumerate(pairs):
            for side, tap in enumerate(pair):
                flat[:, index, side] = 0 if tap in counted else taps[:, tap[0], tap[1]]
                counted.add(tap)
    channels = np.minimum(np.arange(0, count, order.size)[:, None, None] + order, count - 1)
    weights = aligned(flat[channels].transpose(0, 3, 1, 2, 4))
    return Packed(_constants(filter, method, 0, channels.reshape(-1, target.lanes)), weights)
