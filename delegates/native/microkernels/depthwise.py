"""The depthwise convolution kernel. A block is one register of an integer source, or a few of a float one."""

from dataclasses import dataclass
from functools import cache
from itertools import groupby, product
from operator import itemgetter

from ...ir.memory import ITEM_SIZE
from ..llvm import Value
from ..packing import Tap, tap_pairs
from .emitter import STORED_KIND, slot
from .tiles import Sums, Tile, TiledSpec


@dataclass(frozen=True)
class DepthwiseSpec(TiledSpec):
    taps_across: int
    tap_step: int  # in bytes

    def accumulate(self, tile: Tile) -> Sums:
        target, item = tile.emitter.target, ITEM_SIZE[self.source.type]
        offset = tile.source_offset + tile.block.number * (self.blocking.block_size * item)
        rows = [slot(tile.source_slots, y).at(offset) for y in range(self.source.rows)]
        size = target.bits // 8

        @cache
        def values(y: int, position: int) -> Value:
            return rows[y].load_part(STORED_KIND[self.source.type], tile.block.channels, size // item, position)

        def place(pixel: int, tap: Tap) -> tuple[int, int]:
            return tap[0], pixel * self.source.step + tap[1] * self.tap_step

        if self.source.type == "float32":
            return self._float_sums(tile, rows)

        @cache
        def paired(first: tuple[int, int], second: tuple[int, int], half: int) -> Value:
            return target.interleave(values(*first), values(*second), half)

        halves = self._first_sums(tile, 2)
        pairs = list(enumerate(tap_pairs(self.source.rows, self.taps_across)))
        for first, second, pixel, index in sorted(
            (place(pixel, a), place(pixel, b), pixel, index) for pixel in range(tile.pixels) for index, (a, b) in pairs
        ):
            for half in range(2):
                factors = tile.block.weights.load("i16", 2 * target.lanes, (2 * index + half) * size)
                halves[pixel][half] = target.dot_pairs(halves[pixel][half], paired(first, second, half), factors)
        return halves

    def _first_sums(self, tile: Tile, registers: int) -> Sums:
        biases = self.biases(tile.block, registers)
        return [biases.copy() for _ in range(tile.pixels)]

    def _float_sums(self, tile: Tile, rows: list[Value]) -> Sums:
        lanes, size = tile.emitter.target.lanes, tile.emitter.target.bits // 8
        sums, taps = self._first_sums(tile, tile.block.registers), self.source.rows * self.taps_across
        # In the order of memory, so that each value is loaded once and is soon finished with.
        uses = sorted(
            (pixel * self.source.step + x * self.tap_step, pixel, x)
            for pixel in range(tile.pixels)
            for x in range(self.taps_across)
        )
        for (y, row), register in product(enumerate(rows), range(tile.block.registers)):
            first, channels = register * taps + y * self.taps_across, min(tile.block.channels - register * lanes, lanes)
            weights = [tile.block.weights.load("float", lanes, (first + x) * size) for x in range(self.taps_across)]
            for position, own in groupby(uses, key=itemgetter(0)):
                values = row.load_part("float", channels, lanes, position + register * size)
                for _, pixel, x in own:
                    sums[pixel][register] = values.intrinsic("fmuladd", weights[x], sums[pixel][register])
        return sums
