"""Fourier and Hadamard transforms, and the parts of complex numbers.

A transform takes a few passes, each a product with small constant matrices. That needs more multiplications than FFT
butterflies, but runs at the full speed of the matrix kernels for any length and any number of frames.
"""

import math

from ...kernels import Node
from ...kernels.parameters.spectra import ComplexPartParameters, HadamardParameters, RealFftParameters
from ..ir.expr import Expr, fma, literal, load, maximum, select, sqrt
from ..ir.memory import View, constant, derived, scratch
from ..weights import functions
from .builder import Builder, along
from .movement import pad
from .rules import rule

_LAST_RADIX = 16  # the passes before the last have at least so many columns, which fills a register
_FIRST_RADIX = 32  # its input is real, so it costs what half this radix would later
_MIDDLE_RADIX = 8
_FRAMES_IN_A_BLOCK = range(32, 5, -1)  # best first; a block stays in cache while the last pass goes over it
_LONGEST = 2**16  # the matrices take 130 bytes for each unit of the length
_LARGEST_MATRIX = 2**21
_MOST_ROWS = 256  # of a transform in two dimensions, which goes down the columns in one pass


def _radices(length: int) -> list[int]:
    """The factors of the length, in the order of the passes. One that has no small factors stays whole."""
    radices: list[int] = []
    while length > _FIRST_RADIX:
        largest = _MIDDLE_RADIX if radices else _LAST_RADIX
        tried = (*range(largest, 1, -1), *range(largest, _FIRST_RADIX))
        if not (radix := next((factor for factor in tried if length % factor == 0), None)):
            break
        radices.insert(0, radix)
        length //= radix
    return [length, *radices]


def _accepts_fft(node: Node, parameters: RealFftParameters) -> bool:
    *rows, length = parameters.lengths
    is_small = length <= _LONGEST and _radices(length)[0] ** 2 <= _LARGEST_MATRIX and math.prod(rows) <= _MOST_ROWS
    return node.input(0).type == "float32" and len(rows) <= 1 and is_small


@rule(RealFftParameters, _accepts_fft)
def _lower_real_fft(builder: Builder, node: Node, parameters: RealFftParameters) -> None:
    signal = _cut_or_padded(builder, builder.view(node.input(0)), parameters.lengths)
    height, length = (1, *parameters.lengths)[-2:]
    images, bins = signal.size // (height * length), length // 2 + 1
    spectra = _along_rows(builder, builder.reshaped(signal, (images * height, length)))
    if height > 1:
        matrix = constant(derived(functions.complex_fourier_matrix, "float32", (2 * height, 2 * height)))
        spectra = builder.product(matrix, builder.reshaped(spectra, (1, images, 2 * height, bins)))
    builder.define(node.output, builder.reshaped(spectra, (images * height, 2, bins)).transposed((0, 2, 1)))


def _cut_or_padded(builder: Builder, signal: View, lengths: tuple[int, ...]) -> View:
    shape = (*signal.shape[: -len(lengths)], *lengths)
    signal = signal.restrided(list(map(min, signal.shape, shape)), signal.strides)
    if signal.shape == shape:
        return signal
    pad(builder, signal, padded := scratch("float32", shape), [0] * len(shape), literal(0, "float32"))
    return padded


def _along_rows(builder: Builder, frames: View) -> View:
    """From [frames, length] to [..., 2, bins]: the real parts, and then the imaginary ones.

    Between passes the values are [frames, frequencies, 2, interleaved signals]. See `functions.fourier_pass`.
    """
    (count, length), values = frames.shape, frames
    radices = tuple(_radices(length))
    for done in range(1, len(radices) + 1):
        shape = frequencies, _, depth = functions.fourier_pass_shape(radices[:done])
        recipe = derived(functions.fourier_pass, "float32", shape, radices=radices[:done], length=length)
        if done < len(radices):
            columns = length // math.prod(radices[:done])
            values = builder.product(constant(recipe), builder.reshaped(values, (count, frequencies, depth, columns)))
        else:  # one column is left, so the frames become the rows
            block = next((size for size in _FRAMES_IN_A_BLOCK if count % size == 0), count)
            rows = builder.reshaped(values, (count // block, block, frequencies, depth)).transposed((0, 2, 1, 3))
            values = builder.product(rows, builder.dense(constant(recipe).transposed((0, 2, 1))))
    spectra = (values.shape[0], values.shape[2], 2, length // 2 + 1)
    offsets = derived(functions.fourier_positions, "int32", spectra[3:], radices=radices, step=values.strides[1])
    parts = values.restrided(spectra, (values.strides[0], values.strides[2], 1, 0))
    return builder.compute(load(parts, along(constant(offsets), 3, spectra)), spectra)


@rule(ComplexPartParameters, lambda node, _: True)
def _lower_complex_part(builder: Builder, node: Node, parameters: ComplexPartParameters) -> None:
    pairs = builder.view(node.input(0))
    real, imaginary = (pairs.restrided(pairs.shape[:-1], pairs.strides[:-1], k * pairs.strides[-1]) for k in range(2))
    if parameters.part == "magnitude":
        builder.write(builder.destination(node.output), _magnitude(abs(load(real)), abs(load(imaginary))))
    else:
        builder.define(node.output, real if parameters.part == "real" else imaginary)


def _magnitude(a: Expr, b: Expr) -> Expr:
    """sqrt(a^2 + b^2), for a, b >= 0. Where the squares would leave the range of float32, both are scaled first."""
    is_huge, is_tiny = maximum(a, b) > 2.0**50, maximum(a, b) < 2.0**-50
    scale, inverse = (
        select(is_huge, literal(1 / factor, "float32"), select(is_tiny, literal(factor, "float32"), 1))
        for factor in (2.0**90, 2.0**-90)
    )
    x, y = a * scale, b * scale
    root = sqrt(fma(x, x, y * y)) * inverse
    return select(a.equals(math.inf) | b.equals(math.inf), literal(math.inf, "float32"), root)  # even beside a NaN


@rule(HadamardParameters, lambda node, _: True)
def _lower_hadamard_rotation(builder: Builder, node: Node, parameters: HadamardParameters) -> None:
    """The matrix is the Kronecker product of smaller ones, each of which mixes one digit of the position."""
    values, columns = builder.view(node.input(0)), 1
    for radix in reversed(_radices(parameters.size)):
        matrix = constant(derived(functions.hadamard_matrix, "float32", (radix, radix)))
        count = values.size // (radix * columns)
        if columns == 1:
            values = builder.product(builder.reshaped(values, (1, 1, count, radix)), matrix)
        else:
            values = builder.product(matrix, builder.reshaped(values, (1, count, radix, columns)))
        columns *= radix
    builder.define(node.output, values)
