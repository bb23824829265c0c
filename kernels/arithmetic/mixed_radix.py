"""The real FFT of TensorFlow Lite Micro, which is KissFFT's, rounded at the same steps in int16, int32 and float32.

A complex array has its real and imaginary parts along the first axis. In integers, each pass divides by its radix, so
a transform of n points comes out n times smaller than NumPy's, and sums wrap around.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...schema import Array

_RADIXES = (4, 2, 3, 5)  # in the order that they are tried, the last pass first


def is_supported_length(length: int) -> bool:
    """Other lengths need memory from the heap, which TensorFlow Lite Micro does not have."""
    if length < 4 or length % 2:
        return False
    for radix in _RADIXES:
        while length % radix == 0:
            length //= radix
    return length == 1


def real_fft(samples: Array) -> Array:
    """From [..., n] to [2, ..., n / 2 + 1]. Even and odd samples go through one complex transform of half the size."""
    half = samples.shape[-1] // 2
    packed = _fft(np.stack([samples[..., ::2], samples[..., 1::2]]), is_inverse=False)
    bins, even, odd = _mirrored_pairs(packed, half, is_inverse=False)
    spectrum = np.zeros((*packed.shape[:-1], half + 1), samples.dtype)
    real, imaginary = _divided(packed[..., 0], 2)
    spectrum[0, ..., 0], spectrum[0, ..., half] = real + imaginary, real - imaginary
    if samples.dtype == np.int16:  # C widens these before it adds them
        even, odd = even.astype(np.int32), odd.astype(np.int32)
    spectrum[..., bins] = _halved(even + odd)
    spectrum[..., half - bins] = _halved(_conjugate(even - odd))
    return spectrum


def inverse_real_fft(spectrum: Array) -> Array:
    """From [2, ..., n / 2 + 1] to [..., n]."""
    half = spectrum.shape[-1] - 1
    bins, even, odd = _mirrored_pairs(spectrum, half, is_inverse=True)
    packed = np.empty_like(spectrum[..., :half])
    lowest, highest = spectrum[0, ..., 0], spectrum[0, ..., half]
    packed[..., 0] = _divided(np.stack([lowest + highest, lowest - highest]), 2)
    packed[..., bins] = even + odd
    packed[..., half - bins] = _conjugate(even - odd)
    return np.moveaxis(_fft(packed, is_inverse=True), 0, -1).reshape(*spectrum.shape[1:-1], 2 * half)


def _mirrored_pairs(values: Array, half: int, is_inverse: bool) -> tuple[Array, Array, Array]:
    """The lower bins; the sum of each and its mirror image; and their difference, turned."""
    bins = np.arange(1, half // 2 + 1)
    low, high = _divided(values[..., bins], 2), _divided(_conjugate(values[..., half - bins]), 2)
    turns = _unit_circle(np.pi * (bins / half + 0.5), values.dtype, is_inverse)
    return bins, low + high, _product(low - high, turns)


def _fft(values: Array, is_inverse: bool) -> Array:
    return _transform(values, _roots(values.shape[-1], values.dtype, is_inverse), is_inverse)


def _transform(values: Array, roots: Array, is_inverse: bool) -> Array:
    """Decimation in time. `roots` has a root of unity for each of the values."""
    size = values.shape[-1]
    if size == 1:
        return values
    radix = next(radix for radix in _RADIXES if size % radix == 0)
    rest = size // radix
    interleaved = values.reshape(*values.shape[:-1], rest, radix).swapaxes(-1, -2)
    parts = _divided(_transform(interleaved, roots[:, ::radix], is_inverse), radix)
    turned = [_product(parts[..., k, :], roots[:, : k * rest : k]) for k in range(1, radix)]
    return np.concatenate(_butterfly([parts[..., 0, :], *turned], roots[:, ::rest], is_inverse), axis=-1)


def _butterfly(terms: Sequence[Array], roots: Array, is_inverse: bool) -> list[Array]:
    """A transform of two to five terms, which pairs each term with its mirror image."""
    first, cosines, sines = terms[0], roots[0], roots[1]
    if len(terms) == 2:
        return [first + terms[1], first - terms[1]]
    outer_sum, outer_difference = terms[1] + terms[-1], terms[1] - terms[-1]
    if len(terms) == 3:
        middle, side = first - _halved(outer_sum), _times_i(_scaled(outer_difference, sines[1]))
        return [first + outer_sum, middle + side, middle - side]
    if len(terms) == 4:
        even, odd, side = first + terms[2], first - terms[2], _times_i(outer_difference)
        side = side if is_inverse else -side
        return [even + outer_sum, odd + side, even - outer_sum, odd - side]
    inner_sum, inner_difference = terms[2] + terms[3], terms[2] - terms[3]
    near = first + _scaled(outer_sum, cosines[1]) + _scaled(inner_sum, cosines[2])
    far = first + _scaled(outer_sum, cosines[2]) + _scaled(inner_sum, cosines[1])
    near_side = _times_i(_scaled(outer_difference, sines[1]) + _scaled(inner_difference, sines[2]))
    far_side = _times_i(_scaled(outer_difference, sines[2]) - _scaled(inner_difference, sines[1]))
    return [first + (outer_sum + inner_sum), near + near_side, far + far_side, far - far_side, near - near_side]


@lru_cache(maxsize=8)
def _roots(size: int, dtype: np.dtype[Any], is_inverse: bool) -> Array:
    return _unit_circle(2 * np.pi * np.arange(size) / size, dtype, is_inverse)


def _unit_circle(angles: Array, dtype: np.dtype[Any], is_inverse: bool) -> Array:
    points = np.stack([np.cos(angles), np.sin(angles if is_inverse else -angles)])
    return np.asarray(points if dtype.kind == "f" else np.floor(0.5 + np.iinfo(dtype).max * points), dtype)


def _widened(values: Array) -> Array:
    return values if values.dtype.kind == "f" else values.astype(np.int64)


def _narrowed(products: Array, dtype: np.dtype[Any]) -> Array:
    """An integer factor is a fraction, whose point lies just after its sign bit."""
    if dtype.kind == "f":
        return products
    fraction_bits = 8 * dtype.itemsize - 1
    return np.asarray((products + (1 << (fraction_bits - 1))) >> fraction_bits).astype(dtype)


def _scaled(values: Array, factor: Any) -> Array:
    return _narrowed(_widened(values) * factor, values.dtype)


def _divided(values: Array, radix: int) -> Array:
    return values if values.dtype.kind == "f" else _scaled(values, np.iinfo(values.dtype).max // radix)


def _product(values: Array, turns: Array) -> Array:
    (real, imaginary), (cosines, sines) = _widened(values), turns
    return _narrowed(np.stack([real * cosines - imaginary * sines, real * sines + imaginary * cosines]), values.dtype)


def _halved(values: Array) -> Array:
    return np.asarray(values / 2 if values.dtype.kind == "f" else values >> 1)


def _conjugate(values: Array) -> Array:
    return np.stack([values[0], -values[1]])


def _times_i(values: Array) -> Array:
    return np.stack([-values[1], values[0]])
