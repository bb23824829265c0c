"""The depthwise convolution kernel. A block is one register of the source."""

from dataclasses import dataclass
from functools import cache

from ...ir.memory import ITEM_SIZE
from ..llvm import Value
from .formula import STORED_KIND
from .frame import slot
from .tiles import Sums, Tile, TiledSpec

Tap = tuple[int, int]


def tap_pairs(height: int, width: int) -> list[tuple[Tap, Tap]]:
    """Covers a window with pairs of taps, since integer products are summed two at a time.

    Neighbouring pixels share the pairs of a column, so those come first. An odd last row is paired sideways. If a tap
    is left over, its pair starts with a tap that is already counted, which must get a weight of zero there.
    """
    pairs = [((y, x), (y + 1, x)) for y in range(0, height - 1, 2) for x in range(width)]
    if height % 2:
        y = height - 1
        pairs += [((y, x), (y, x + 1)) for x in range(0, width - 1, 2)]
        pairs += [((y, max(width - 2, 0)), (y, width - 1))] * (width % 2)
    return pairs


@dataclass(frozen=True)
class DepthwiseSpec(TiledSpec):
    taps_across: int
    tap_step: int  # in bytes

    def accumulate(self, tile: Tile) -> Sums:
        target, item = tile.frame.target, ITEM_SIZE[self.source_type]
        offset = tile.source_offset + tile.block * (self.block_size * item)
        rows = [slot(tile.source_slots, y).at(offset) for y in range(self.source_rows)]
        size = target.bits // 8

        @cache
        def values(y: int, position: int) -> Value:
            return rows[y].load_part(STORED_KIND[self.source_type], tile.channels, size // item, position)

        def place(pixel: int, tap: Tap) -> tuple[int, int]:
            return tap[0], pixel * self.source_step + tap[1] * self.tap_step

        if self.source_type == "float32":
            sums = [totals[0] for totals in self.biases(tile, 1)]
            for y in range(self.source_rows):
                weights = [
                    tile.weights.load("float", target.lanes, (y * self.taps_across + x) * size)
                    for x in range(self.taps_across)
                ]
                # In the order of memory, so that each value is loaded once and is soon finished with.
                uses = sorted(
                    (place(pixel, (y, x)), pixel, x) for pixel in range(tile.pixels) for x in range(self.taps_across)
                )
                for where, pixel, x in uses:
                    sums[pixel] = values(*where).intrinsic("fmuladd", weights[x], sums[pixel])
            return [[total] for total in sums]

        @cache
        def paired(first: tuple[int, int], second: tuple[int, int], half: int) -> Value:
            return target.interleave(values(*first), values(*second), half)

        halves = [list(totals) for totals in self.biases(tile, 2)]
        pairs = list(enumerate(tap_pairs(self.source_rows, self.taps_across)))
        for first, second, pixel, index in sorted(
            (place(pixel, a), place(pixel, b), pixel, index) for pixel in range(tile.pixels) for index, (a, b) in pairs
        ):
            for half in range(2):
                factors = tile.weights.load("i16", 2 * target.lanes, (2 * index + half) * size)
                halves[pixel][half] = target.dot_pairs(halves[pixel][half], paired(first, second, half), factors)
        return halves
