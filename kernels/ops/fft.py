"""Fourier transforms over the last one, two or three axes, in double precision, and the Hadamard transform."""

import numpy as np
import numpy.fft  # Imported early, because a process that is forked during a lazy import would hang.

from ...schema import Array
from ..checks import (
    COMPLEX,
    integer_option,
    known_ints,
    require,
    require_rank_at_least,
    require_same_type,
    require_shape,
    require_type,
)
from ..node import Kernel, Node
from ..parameters import DescribedKernel
from ..parameters.spectra import HadamardParameters, RealFftParameters
from ..registry import builtin, custom

_REAL = ("float32", "float64")


def _flex(name: str) -> tuple[str, ...]:
    return tuple(f"Flex{name}{suffix}" for suffix in ("", "2D", "3D"))


class Transform(Kernel):
    """A transform whose op's name says how many axes it covers."""

    lengths: tuple[int, ...]

    def check(self, node: Node, takes: tuple[str, ...], gives: tuple[str, ...]) -> tuple[int, ...]:
        """Checks the types and the rank, and returns the sizes of the batch axes."""
        count = {"2D": 2, "3D": 3}.get(node.op[-2:], 1)
        self.axes = tuple(range(-count, 0))
        require_type(node.input(0), takes)
        require_type(node.output, gives, "the output")
        require_rank_at_least(node.input(0), count)
        return node.input(0).shape[:-count]

    def read_lengths(self, node: Node) -> None:
        _, lengths = node.expect_inputs(2)
        require_shape(lengths, (len(self.axes),), "the list of lengths")
        self.lengths = known_ints(lengths, "the list of lengths")
        require(min(self.lengths) > 0, f"the lengths {list(self.lengths)} should be positive")

    def transform(self, values: Array) -> Array:
        raise NotImplementedError

    def eval(self, node: Node) -> None:
        values = node.input(0).array
        wide = values.astype(np.promote_types(values.dtype, np.float64))
        node.output.array[...] = self.transform(wide) if values.size else 0


@custom(*_flex("FFT"))
class Fft(Transform):
    """The Fourier transform of complex numbers."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        self.check(node, COMPLEX, COMPLEX)
        node.output.resize(data.shape)

    def transform(self, values: Array) -> Array:
        return np.fft.fftn(values, axes=self.axes)


@custom(*_flex("IFFT"))
class InverseFft(Fft):
    """The inverse Fourier transform of complex numbers."""

    def transform(self, values: Array) -> Array:
        return np.fft.ifftn(values, axes=self.axes)


@builtin("RFFT2D")
@custom(*_flex("RFFT"))
class RealFft(Transform, DescribedKernel):
    """The Fourier transform of real numbers, cut or padded with zeros to the given lengths."""

    def prepare(self, node: Node) -> None:
        batch = self.check(node, _REAL, COMPLEX)
        self.read_lengths(node)
        node.output.resize((*batch, *self.lengths[:-1], self.lengths[-1] // 2 + 1))

    def describe(self, node: Node) -> RealFftParameters:
        return RealFftParameters(self.lengths)

    def transform(self, values: Array) -> Array:
        return np.fft.rfftn(values, self.lengths, self.axes)


@custom(*_flex("IRFFT"))
class InverseRealFft(Transform):
    """Real signals of the given lengths, from the first half of their spectrum."""

    def prepare(self, node: Node) -> None:
        batch = self.check(node, COMPLEX, _REAL)
        self.read_lengths(node)
        node.output.resize((*batch, *self.lengths))

    def transform(self, values: Array) -> Array:
        return np.fft.irfftn(values, self.lengths, self.axes)


@custom("aeq.hadamard_rotation")
class HadamardRotation(DescribedKernel):
    """Applies the orthonormal Walsh-Hadamard transform to each block of the last axis."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_type(data, ["float32"])
        require_same_type(data, node.output)
        # Like LiteRT, this ignores the option random_binary_vector.
        self.size = integer_option(node.options, "hadamard_size")
        require(
            self.size > 0 and self.size.bit_count() == 1, f"hadamard_size is {self.size}, and should be a power of 2"
        )
        require(data.rank and data.shape[-1] % self.size == 0, f"{data} does not divide into blocks of {self.size}")
        node.output.resize(data.shape)

    def describe(self, node: Node) -> HadamardParameters:
        return HadamardParameters(self.size)

    def eval(self, node: Node) -> None:
        values = node.input(0).array.reshape(-1, self.size)
        for _ in range(self.size.bit_length() - 1):  # each round combines neighbours, and moves them half a block apart
            even, odd = values[:, ::2], values[:, 1::2]
            values = np.concatenate([even + odd, even - odd], axis=1)
        node.output.array[...] = values.reshape(node.output.shape) * np.float32(self.size**-0.5)
