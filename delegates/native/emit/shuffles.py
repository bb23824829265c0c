"""Moves of values between the lanes of several registers."""

from collections.abc import Callable, Sequence

from .llvm import BITS, Value

_SHUFFLE_BITS = 128  # every CPU shuffles cheaply within this many


def transposed(rows: Sequence[Value]) -> list[Value]:
    """For a square of vectors. Small squares are turned first, by interleaving, and then swapped with one another."""
    size = len(rows)
    small = min(size, _SHUFFLE_BITS // BITS[rows[0].kind])
    starts, half = range(0, size, small), small // 2
    zips = [
        [start + side + k + size * other for start in starts for k in range(half) for other in (0, 1)]
        for side in (0, half)
    ]
    for _ in range(half.bit_length()):
        rows = [
            rows[start + k].shuffle(lanes, rows[start + k + half])
            for start in starts
            for k in range(half)
            for lanes in zips
        ]
    while small < size:
        halves = _swapped_halves(size, small)
        rows = [rows[k & ~small].shuffle(halves[bool(k & small)], rows[k | small]) for k in range(size)]
        small *= 2
    return list(rows)


def interleaved(rows: Sequence[Value]) -> Value:
    """The first lane of each vector, then the second of each, and so on."""
    count, lanes = len(rows), rows[0].lanes
    whole = rows[0].f.joined([*rows, *rows[: (1 << (count - 1).bit_length()) - count]])
    return whole.shuffle([row * lanes + lane for lane in range(lanes) for row in range(count)])


def _swapped_halves(size: int, bit: int) -> list[list[int]]:
    """The lanes of two vectors that exchange this bit of a lane's number with the vector's."""
    return [[lane & ~bit | side | (size if lane & bit else 0) for lane in range(size)] for side in (0, bit)]


def lane_totals(vectors: Sequence[Value]) -> Value:
    """Lane k is the sum of the lanes of vector k. There are as many vectors as lanes."""
    size, bit = len(vectors), 1
    while len(vectors) > 1:
        low, high = _swapped_halves(size, bit)
        vectors = [a.shuffle(low, b) + a.shuffle(high, b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
        bit *= 2
    return vectors[0]


def across_lanes(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """All the lanes, combined into a vector of one."""
    while x.lanes > 1:
        x = combine(x.part(0, x.lanes // 2), x.part(x.lanes // 2, x.lanes // 2))
    return x
