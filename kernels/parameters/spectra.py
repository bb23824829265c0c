"""Fourier and Hadamard transforms, and the parts of complex numbers."""

from typing import Literal, NamedTuple

ComplexPartName = Literal["real", "imaginary", "magnitude"]


class RealFftParameters(NamedTuple):
    lengths: tuple[int, ...]  # what the last axes are cut or padded to


class ComplexPartParameters(NamedTuple):
    part: ComplexPartName


class HadamardParameters(NamedTuple):
    size: int  # of a block; a power of two
