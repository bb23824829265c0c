"""Two steps of a tile's byte products at once, with an instruction that multiplies a 2x8 matrix by an 8x2 one.

The weights keep the layout that single pixels read, so one copy of them serves a prompt and each token after it.
"""

from ..emit.llvm import Value
from ..packing import LANE_BYTES
from ..targets import Target
from .tiles import Source, Sums

STEPS = 2


def transposed_pairs(sums: Sums) -> Sums:
    """Two pixels' registers become one for the first two channels of both and one for the last two, or back again."""
    turned = list(sums)
    for pixel in range(0, len(sums) - 1, 2):
        for half, lanes in enumerate([(0, 1, 4, 5), (2, 3, 6, 7)]):
            turned[pixel + half] = [a.shuffle(lanes, b) for a, b in zip(sums[pixel], sums[pixel + 1], strict=True)]
    return turned


def add_steps(target: Target, source: Source, sums: Sums, address: Value, factors: list[list[Value]]) -> Sums:
    """The sums are in transposed pairs, and the factors by step and register. An odd last pixel takes dot products."""
    for step in range(0, len(factors), STEPS):
        sums = _add_two_steps(target, source, sums, address.at(step * LANE_BYTES), factors[step : step + STEPS])
    return sums


def _add_two_steps(target: Target, source: Source, sums: Sums, address: Value, factors: list[list[Value]]) -> Sums:
    steps = [(first.bits_as("i32"), second.bits_as("i32")) for first, second in zip(*factors, strict=True)]
    halves = [[a.shuffle(lanes, b) for a, b in steps] for lanes in [(0, 4, 1, 5), (2, 6, 3, 7)]]
    updated: Sums = []
    for pixel in range(0, len(sums) - 1, 2):
        rows = address.f.joined([address.load("i32", STEPS, (pixel + k) * source.step) for k in range(2)])
        for totals, columns in zip(sums[pixel : pixel + 2], halves, strict=True):
            pairs = zip(totals, columns, strict=True)
            updated.append([target.dot_matrices(total, rows, column, source.type) for total, column in pairs])
    for totals in sums[len(updated) :]:
        for k, weights in enumerate(factors):
            value = target.spread(address.at(len(updated) * source.step + k * LANE_BYTES), source.type)
            totals = [target.dot_quads(x, value, w, source.type) for x, w in zip(totals, weights, strict=True)]
        updated.append(totals)
    return updated
