"""`Multiplier.apply` on many sums, several times sooner and to the same bits.

A float32 estimate decides every value that is not close to a tie. The few that are take the exact way.
"""

from collections.abc import Iterator

import numpy as np

from ...schema import Array
from .activation import Bounds
from .fixed_point import Multiplier

_BAND = 2**15  # values handled at a time, so that the temporaries stay in cache
_FEWEST = 2**14  # for fewer values, setting up costs more than it saves
_MOST_STEPS = 512  # from the zero point
_ERROR = 2.0**-12  # in steps: more than three float32 roundings can move a value below _MOST_STEPS


def bands(rows: int, units: int) -> Iterator[slice]:
    """Runs of rows that are small enough to stay in cache."""
    step = max(_BAND // units, 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def can_estimate(sums: Array, bias: Array, multiplier: Multiplier, zero_point: int, bounds: Bounds) -> bool:
    """Whether `store_estimated` pays, and stays within _ERROR: nothing overflows, and float32 holds the operands."""
    return bool(
        sums.size >= _FEWEST
        and sums.dtype == np.float32
        and all(abs(bound - zero_point) < _MOST_STEPS for bound in bounds)
        and multiplier.exponent.max() <= 0
        and np.abs(bias.astype(np.int64)).max() <= 2**24
    )


def store_estimated(
    sums: Array, bias: Array, multiplier: Multiplier, zero_point: int, bounds: Bounds, out: Array
) -> None:
    """out = clamp(multiplier.apply(sums + bias) + zero_point), for [rows, units] arrays."""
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
