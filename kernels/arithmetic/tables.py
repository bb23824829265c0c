"""Functions of one quantized value, as tables: every value for 8 bits, and 512 straight pieces for int16."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from ...schema import Array
from .fixed_point import round_half_away
from .indexing import map_in_chunks
from .stand_ins import as_array, entries_at

RealFunction = Callable[[Array], Array]
_PIECES = 512


class Scaled(Protocol):
    """A tensor, or anything else with one scale and zero point."""

    @property
    def scale(self) -> float: ...

    @property
    def zero_point(self) -> int: ...


def every_byte(dtype: DTypeLike) -> Array:
    """The 256 values of an 8-bit type as int64, in the order of a table: by their bits, so int8's -1 comes last."""
    return np.arange(256, dtype=np.uint8).view(dtype).astype(np.int64)


def table8(function: RealFunction, source: Scaled, target: Scaled, dtype: DTypeLike) -> Array:
    """The result for each 8-bit input, indexed by its bits. Both sides have type `dtype`."""
    values = every_byte(dtype)
    real = np.float32(source.scale) * (values - source.zero_point).astype(np.float32)
    steps = _correctly_rounded(function, real) * (np.float32(1) / np.float32(target.scale))
    nearest = round_half_away(np.clip(np.nan_to_num(steps), -(2**30), 2**30)) + target.zero_point
    return np.asarray(np.clip(nearest, values.min(), values.max()), dtype)


def lookup8(table: Array, values: Array, out: Array) -> None:
    map_in_chunks(table.take, values.view(np.uint8), out=out)  # `take` widens every index to 8 bytes


def table16(
    function: RealFunction, source: Scaled, target: Scaled, precision: type[np.floating[Any]] = np.float32
) -> Array:
    """The 513 ends of the pieces, as int16. Each is moved by half of the error at the middle of its piece."""
    low, high = (precision(source.scale) * precision(end - source.zero_point) for end in (-32768, 32767))
    bottom, top = (precision(target.scale) * precision(end - target.zero_point) for end in (-32768, 32767))
    width, gain = (high - low) / _PIECES, 65536 / (top - bottom)

    def steps_at(x: Array) -> Array:
        return np.asarray(np.clip(np.nan_to_num(_correctly_rounded(function, x) * gain), -(2**60), 2**60))

    points = low + np.arange(_PIECES + 1, dtype=precision) * width
    ends = steps_at(points)
    starts = round_half_away(ends[:-1])
    error = round_half_away((ends[1:] + starts) / 2) - round_half_away(steps_at(points[:-1] + width / 2))
    table = np.append(starts - round_half_away(error / 2), round_half_away(steps_at(np.array([high]))))
    return np.asarray(np.clip(table, -32768, 32767), np.int16)


def lookup16(table: Array, values: Array) -> Array:
    """Interpolates in a `table16`, for integers in the range of int16. The result is int16."""
    piece = _PIECES // 2 + (values >> 7)
    rise = entries_at(np.diff(table), piece).astype(np.int32)  # the difference wraps in int16, as LiteRT's does
    return as_array(entries_at(table, piece) + ((rise * (values & 127) + 64) >> 7), np.int16)


def _correctly_rounded(function: RealFunction, x: Array) -> Array:
    """NumPy's float32 exp, log and tanh can be a last bit away from C's. Going through float64 is not."""
    with np.errstate(all="ignore"):
        return np.asarray(function(x.astype(np.float64))).astype(x.dtype)
