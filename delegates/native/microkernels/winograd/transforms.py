"""The three transforms of Winograd's F(4, 3), along one axis. A tile gets each down its columns, then along its rows.

They evaluate polynomials at 0, at plus and minus two points, and at infinity, and then interpolate.
"""

from collections.abc import Sequence

from ...llvm import Value

TAPS, OUTPUTS, INPUTS = 3, 4, 6

FLOAT_POINTS = 5 / 8, 25 / 16
"""These give about a quarter of the rounding error of 1 and 2, and their powers are still exact."""

LARGEST_EXACT_SUM = 2**25 - 1
"""See `true_sum`."""

_INTEGER_POINTS = 1, 2  # a tile's pixels then grow at most 100 times and its weights 49 times, so both fit int16
_INTEGER_SCALE = 24  # the multiple of the outputs that needs no division


def transformed_pixels(d: Sequence[Value]) -> list[Value]:
    a, b = _points(d[0])
    first, last = (_plus(_plus(d[k + 4], -(a * a + b * b), d[k + 2]), (a * b) ** 2, d[k]) for k in (0, 1))
    middle = []
    for point, other in ((a, b), (b, a)):
        even, odd = _plus(d[4], -other * other, d[2]), _plus(d[3], -other * other, d[1])
        middle += [_plus(even, point, odd), _plus(even, -point, odd)]
    return [first, *middle, last]


def transformed_weights(g: Sequence[Value]) -> list[Value]:
    """Tap k must already be multiplied by the k-th power of the first point, which saves half of the multiplies.

    The usual divisors are left to `transformed_sums`.
    """
    (a, b), middle = _points(g[0]), []
    for point in (1, b / a):
        even = _plus(g[0], point * point, g[2])
        middle += [_plus(even, point, g[1]), _plus(even, -point, g[1])]
    return [g[0], *middle, g[2]]


def transformed_sums(m: Sequence[Value]) -> list[Value]:
    (a, b), scale = _points(m[0]), 1 if m[0].is_float else _INTEGER_SCALE
    of_a, of_b = (scale / (2 * p * p * (p * p - q * q)) for p, q in ((a, b), (b, a)))
    near, far = (m[1] + m[2], m[1] - m[2]), (m[3] + m[4], m[3] - m[4])
    y = [_plus(_times(far[k % 2], of_b * b**k), of_a * a**k, near[k % 2]) for k in range(OUTPUTS)]
    return [_plus(y[0], scale / (a * b) ** 2, m[0]), y[1], y[2], _plus(y[3], scale / a**2, m[5])]


def true_sum(total: Value) -> Value:
    """The sum of a direct convolution, from the result of `transformed_sums` along both axes.

    For integers, that result is 24 * 24 = 9 * 64 times the sum, modulo 2^32. Nine has an inverse modulo 2^32, and a
    shift removes the 64. The answer is therefore exact, provided that the sum is within `LARGEST_EXACT_SUM`.
    """
    return total if total.is_float else (total * pow(9, -1, 2**32)) >> 6


def _points(value: Value) -> tuple[float, float]:
    return FLOAT_POINTS if value.is_float else _INTEGER_POINTS


def _times(value: Value, factor: float) -> Value:
    return value if factor == 1 else value * factor


def _plus(total: Value, factor: float, value: Value) -> Value:
    if total.is_float and abs(factor) != 1:
        return value.intrinsic("fmuladd", value.like(factor), total)
    return total + _times(value, factor) if factor > 0 else total - _times(value, -factor)
