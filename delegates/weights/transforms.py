"""Makers of the matrices of Fourier and Hadamard transforms.

A Fourier transform goes by decimation in time. After passes whose radices multiply to L, each of length / L
interleaved signals has its transform of length L. A pass joins `radix` of them, with a matrix for each frequency so
far, in which the twiddle factors are included. The input is real, so the first pass keeps only half its frequencies:
each stands for its negative too. Frequencies stay in the order that the passes make, and are sorted at the end.
"""

import math

import numpy as np

from ...schema import Array, Shape
from .makers import maker


def _frequencies(radices: tuple[int, ...]) -> Array:
    """Those that are held after these passes, in order."""
    if len(radices) <= 1:
        return np.arange(math.prod(radices) // 2 + 1)
    return np.add.outer(_frequencies(radices[:-1]), math.prod(radices[:-1]) * np.arange(radices[-1])).reshape(-1)


def fourier_pass_shape(radices: tuple[int, ...]) -> Shape:
    """Of the matrices of the last of these passes: [frequencies so far, new frequencies * 2, parts * radix]."""
    before, after = len(_frequencies(radices[:-1])), len(_frequencies(radices))
    return before, 2 * after // before, radices[-1] * (2 if len(radices) > 1 else 1)


def _as_real_matrices(frequencies: Array, count: int, length: int) -> Array:
    """Multiplication by exp(-2 pi i frequency n / length), as [frequency, output part, input part, n < count]."""
    turns = np.multiply.outer(frequencies, np.arange(count)) % length / length
    cos, sin = (np.round(function(2 * np.pi * turns), 15) for function in (np.cos, np.sin))  # so that zeros are exact
    return np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1, 3)


@maker
def fourier_pass(out: Array, *, radices: tuple[int, ...], length: int) -> None:
    frequencies = _frequencies(radices)
    matrices = _as_real_matrices(frequencies, radices[-1], math.prod(radices))
    if math.prod(radices) == length:  # a frequency in the upper half gives its negative, as the conjugate
        matrices[frequencies > length // 2, 1] *= -1
    out[...] = (matrices if len(radices) > 1 else matrices[:, :, 0]).reshape(out.shape)


@maker
def fourier_positions(out: Array, *, radices: tuple[int, ...], step: int) -> None:
    """Where each bin's real part lies after the last pass. The results of its matrices are `step` apart."""
    frequencies, length = _frequencies(radices), math.prod(radices)
    matrix, row = np.divmod(2 * np.arange(len(frequencies)), fourier_pass_shape(radices)[1])
    out[np.minimum(frequencies, length - frequencies)] = matrix * step + row


@maker
def complex_fourier_matrix(out: Array) -> None:
    """The whole transform, from pairs of a real and an imaginary part to such pairs."""
    length = len(out) // 2
    out[...] = _as_real_matrices(np.arange(length), length, length).swapaxes(2, 3).reshape(out.shape)


@maker
def hadamard_matrix(out: Array) -> None:
    """Sylvester's, made orthonormal."""
    positions = np.arange(len(out))
    out[...] = np.where(np.bitwise_count(positions[:, None] & positions) % 2, -1, 1) / math.sqrt(len(out))
