"""The functions that recipes can name. Each fills `out` from the recipe's inputs and arguments."""

import math
from collections.abc import Callable
from functools import reduce
from typing import TypeVar

import numpy as np

from ...kernels.arithmetic.linear import blockwise_real_weights
from ...kernels.arithmetic.quantization import dequantize
from ...schema import Array, Quantization, Shape
from ...schema.model.values import unpack_bits
from ..ir.memory import Constant, derived

_F = TypeVar("_F", bound=Callable[..., None])
_BYTES_AT_ONCE = 2**17  # so that the copies made on the way stay in cache
RECIPE_FUNCTIONS: dict[str, Callable[..., None]] = {}


def recipe_function(function: _F) -> _F:
    """Lets a recipe name this function. Its module must be one that a warm start imports."""
    RECIPE_FUNCTIONS[function.__name__] = function
    return function


@recipe_function
def converted(out: Array, values: Array) -> None:
    out[...] = values


def as_type(constant: Constant, type: str) -> Constant:
    return constant if constant.type == type else derived(converted, type, constant.shape, constant)


@recipe_function
def reinterpreted(out: Array, values: Array) -> None:
    out[...] = values.view(out.dtype)


@recipe_function
def concatenated(out: Array, *parts: Array) -> None:
    np.concatenate(parts, out=out)


@recipe_function
def unpacked(out: Array, packed: Array, *, type_name: str) -> None:
    """Integers of two or four bits, each in a byte of its own."""
    out[...] = unpack_bits(packed, type_name, out.size).reshape(out.shape)


@recipe_function
def dequantized(out: Array, steps: Array, scales: Array, zero_points: Array | None = None, *, axis: int) -> None:
    zero_points = np.zeros(scales.shape, np.int64) if zero_points is None else zero_points
    out[...] = dequantize(steps, Quantization(scales, zero_points, axis))


@recipe_function
def dequantized_by_block(out: Array, steps: Array, scales: Array, zero_points: Array | None = None) -> None:
    out[...] = blockwise_real_weights(steps, scales, zero_points)


@recipe_function
def scaled_by_row(out: Array, steps: Array, scales: Array) -> None:
    from ...kernels.arithmetic.recurrent import times_row_scales  # few models need it

    out[...] = times_row_scales(steps, scales)


@recipe_function
def weight_sums(out: Array, weights: Array, block_scales: Array | None = None, *, bits: int) -> None:
    """Each output's sum. With fewer than 8 `bits`, the weights are bytes that hold several signed ones each."""
    at_once = max(_BYTES_AT_ONCE * len(out) // weights.size, 1)
    rows = weights.reshape(len(out), -1)
    for part in (slice(start, start + at_once) for start in range(0, len(out), at_once)):
        values = rows[part]
        if bits < 8:  # each field goes to the top of a byte, and comes down with its sign
            values = reduce(np.add, ((values * (1 << up)).view(np.int8) >> (8 - bits) for up in range(0, 8, bits)))
        if block_scales is None:
            values.sum(axis=1, dtype=np.int32, out=out[part])
        else:
            blocks = values.reshape(len(values), block_scales.shape[1], -1).astype(np.float32)
            out[part] = (np.einsum("ijk->ij", blocks) * block_scales[part].astype(np.float64)).sum(axis=1)


@recipe_function
def filled(out: Array, *, value: float) -> None:
    out[...] = value


@recipe_function
def counting(out: Array) -> None:
    out[...] = np.arange(out.size)


@recipe_function
def staggered(out: Array, weights: Array, *, step: int, fill: int) -> None:
    """Copies of a filter, one after another along its outputs. Each lies `step` taps further across.

    The gaps hold `fill`. Among floats they hold -0.0 instead, which no weight then equals (see `Filter`).
    """
    outputs, _, width, _ = weights.shape
    out[...] = -0.0 if out.dtype.kind == "f" else fill
    for copy in range(len(out) // outputs):
        out[copy * outputs : (copy + 1) * outputs, :, copy * step : copy * step + width] = weights + 0


def _frequencies(radices: tuple[int, ...]) -> Array:
    """The frequencies that are held after these passes, in order."""
    if len(radices) <= 1:
        return np.arange(math.prod(radices) // 2 + 1)
    return np.add.outer(_frequencies(radices[:-1]), math.prod(radices[:-1]) * np.arange(radices[-1])).reshape(-1)


def fourier_pass_shape(radices: tuple[int, ...]) -> Shape:
    """The shape of the last pass's matrices: [frequencies so far, new frequencies * 2, parts * radix]."""
    before, after = len(_frequencies(radices[:-1])), len(_frequencies(radices))
    return before, 2 * after // before, radices[-1] * (2 if len(radices) > 1 else 1)


def _as_real_matrices(frequencies: Array, count: int, length: int) -> Array:
    """Multiplication by exp(-2 pi i frequency n / length), as [frequency, output part, input part, n < count]."""
    turns = np.multiply.outer(frequencies, np.arange(count)) % length / length
    cos, sin = (np.round(function(2 * np.pi * turns), 15) for function in (np.cos, np.sin))  # so that zeros are exact
    return np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1, 3)


@recipe_function
def fourier_pass(out: Array, *, radices: tuple[int, ...], length: int) -> None:
    """The matrices for the last of these passes of a Fourier transform, which uses decimation in time.

    After passes whose radices multiply to L, each of length / L interleaved signals has its transform of length L. A
    pass joins `radix` of them, with one matrix for each frequency so far, which includes the twiddle factors. The input
    is real, so the first pass keeps only half of its frequencies. The frequencies are sorted after the last pass.
    """
    frequencies = _frequencies(radices)
    matrices = _as_real_matrices(frequencies, radices[-1], math.prod(radices))
    if math.prod(radices) == length:  # a frequency in the upper half gives its negative, as the conjugate
        matrices[frequencies > length // 2, 1] *= -1
    out[...] = (matrices if len(radices) > 1 else matrices[:, :, 0]).reshape(out.shape)


@recipe_function
def fourier_positions(out: Array, *, radices: tuple[int, ...], step: int) -> None:
    """Where each bin's real part lies after the last pass. The results of its matrices are `step` apart."""
    frequencies, length = _frequencies(radices), math.prod(radices)
    matrix, row = np.divmod(2 * np.arange(len(frequencies)), fourier_pass_shape(radices)[1])
    out[np.minimum(frequencies, length - frequencies)] = matrix * step + row


@recipe_function
def complex_fourier_matrix(out: Array) -> None:
    """The whole transform, from pairs of a real and an imaginary part to such pairs."""
    length = len(out) // 2
    out[...] = _as_real_matrices(np.arange(length), length, length).swapaxes(2, 3).reshape(out.shape)


@recipe_function
def hadamard_matrix(out: Array) -> None:
    """Sylvester's Hadamard matrix, scaled to be orthonormal."""
    positions = np.arange(len(out))
    out[...] = np.where(np.bitwise_count(positions[:, None] & positions) % 2, -1, 1) / math.sqrt(len(out))
