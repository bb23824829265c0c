"""What convolution kernels share: a row is cut into tiles of pixels and blocks of channels.

The sums of one tile and block stay in registers. They are then scaled, put through the formula, and stored.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...ir.constants import ITEM_SIZE
from ...ir.listing import Listing
from ...sizes import power_of_two_at_most
from ..emit.emitter import Emitter, slot
from ..emit.formula import STORED_KIND, Formula
from ..emit.llvm import Function, Value
from ..instructions import WORD
from ..packing import CONSTANT_REGISTERS, ScalingMethod
from ..targets import Target
from . import scaling
from .prefetch import Prefetcher

BIG_TILES, SMALL_TILES, BLOCKS, HAS_TAIL, WEIGHT_OFFSET = range(5)
"""A tiled kernel's sizes."""

_SHORT_FORMULA = 20  # in steps

Sums = list[list[Value]]
"""By pixel, then by register of channels."""


class PixelOperand(NamedTuple):
    type: str
    pixel_step: int  # in bytes
    has_channels: bool  # or else one value for the whole pixel


class Source(NamedTuple):
    """What the window slides over."""

    type: str
    rows: int  # in one window
    step: int  # in bytes, from one output pixel's window to the next


class Blocking(NamedTuple):
    tile_sizes: tuple[int, int]  # in pixels; the second is 0 if one size is enough
    block_size: int  # in channels
    tail_size: int
    blocks_outside: bool  # whether a block's weights are used for every pixel before the next block's


class Epilogue(NamedTuple):
    operands: tuple[PixelOperand, ...]  # the output, then the formula's views
    formula: Listing
    scaling: ScalingMethod
    is_paired: bool  # whether two registers of sums hold their channels in the target's `pair_order`

    @property
    def is_costly(self) -> bool:
        return len(self.formula) > _SHORT_FORMULA or any(step.op == "call" for step in self.formula)


class Tile(NamedTuple):
    """One tile of one block, as it is being generated."""

    emitter: Emitter
    pixels: int
    channels: int
    constants: Value
    weights: Value
    source_slots: Value  # the address of the first source row's pointer
    source_offset: Value  # of the tile's first pixel, in bytes
    block: Value
    prefetcher: Prefetcher | None

    @property
    def registers(self) -> int:
        return -(-self.channels // self.emitter.target.lanes)


@dataclass(frozen=True)
class TiledSpec:
    """The slots are: the output, the formula's views, the channel constants, the weights, and each source row."""

    source: Source
    blocking: Blocking
    epilogue: Epilogue
    weights_step: int  # in bytes, from block to block

    def accumulate(self, tile: Tile) -> Sums:
        raise NotImplementedError

    @property
    def loops_over_epilogue(self) -> bool:
        """A loop compiles much faster than a copy for each pixel, and runs a little slower."""
        return False

    def prefetcher(self, emitter: Emitter) -> Prefetcher | None:
        return None

    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        slots = len(self.epilogue.operands) + 2 + self.source.rows
        if self.blocking.blocks_outside:
            prefetcher = self.prefetcher(emitter)
            for block, channels in self._blocks(emitter):
                if prefetcher:
                    prefetcher.start_at(
                        slot(emitter.first_line, len(self.epilogue.operands) + 1).at((block + 1) * self.weights_step)
                    )
                with emitter.each_row(slots) as line:
                    for x, pixels in self._tiles(emitter):
                        self._tile(emitter, line, x, pixels, block, channels, prefetcher)
        else:
            with emitter.each_row(slots) as line:
                for x, pixels in self._tiles(emitter):
                    for block, channels in self._blocks(emitter):
                        self._tile(emitter, line, x, pixels, block, channels)
        return emitter.f

    def biases(self, tile: Tile, registers: int) -> Sums:
        kind, lanes = "float" if self.source.type == "float32" else "i32", tile.emitter.target.lanes
        step = self.constants_step(tile.emitter.target)
        return [[tile.constants.load(kind, lanes, k * step) for k in range(registers)]] * tile.pixels

    def constants_step(self, target: Target) -> int:
        """In bytes, from one register's constants to the next's."""
        return CONSTANT_REGISTERS[self.epilogue.scaling] * target.bits // 8

    def _blocks(self, emitter: Emitter) -> Iterator[tuple[Value, int]]:
        """Yields inside the loop over whole blocks, then inside the tail."""
        with emitter.f.loop_if_any(emitter.size(BLOCKS)) as block:
            yield block, self.blocking.block_size
        if self.blocking.tail_size:
            with emitter.f.when(emitter.size(HAS_TAIL).compare("ne", 0)):
                yield emitter.size(BLOCKS), self.blocking.tail_size

    def _tiles(self, emitter: Emitter) -> Iterator[tuple[Value, int]]:
        big, small = self.blocking.tile_sizes
        with emitter.f.loop_if_any(emitter.size(BIG_TILES)) as index:
            yield index * big, big
        if small:
            with emitter.f.loop_if_any(emitter.size(SMALL_TILES)) as index:
                yield emitter.size(BIG_TILES) * big + index * small, small

    def _tile(
        self,
        emitter: Emitter,
        line: Value,
        x: Value,
        pixels: int,
        block: Value,
        channels: int,
        prefetcher: Prefetcher | None = None,
    ) -> None:
        first, block_registers = len(self.epilogue.operands), -(-self.blocking.block_size // emitter.target.lanes)
        constants = slot(line, first).at(block * (block_registers * self.constants_step(emitter.target)))
        weights = slot(line, first + 1).at(block * self.weights_step)
        tile = Tile(
            emitter=emitter,
            pixels=pixels,
            channels=channels,
            constants=constants,
            weights=weights,
            source_slots=line.at(WORD * (first + 2)),
            source_offset=x * self.source.step,
            block=block,
            prefetcher=prefetcher,
        )
        sums = self.accumulate(tile)
        pointers = [
            slot(line, k).at(x * step).at(block * (self.blocking.block_size * ITEM_SIZE[type] * has_channels))
            for k, (type, step, has_channels) in enumerate(self.epilogue.operands)
        ]
        is_looped, registers = self.loops_over_epilogue and pixels > 1, len(sums[0])
        memory = emitter.f.stack_memory(pixels * registers * emitter.target.bits // 8) if is_looped else None
        parked, first = _Parked(sums, memory), 0
        # A long formula is one chain of dependent instructions, so several registers go through it side by side.
        most = 2 if self.epilogue.is_paired else emitter.target.registers // 8 if self.epilogue.is_costly else 1
        while first < registers:
            unit = min(most, power_of_two_at_most(registers - first))
            self._finish(tile, pointers, parked, range(first, first + unit))
            first += unit

    def _finish(self, tile: Tile, pointers: list[Value], parked: "_Parked", unit: range) -> None:
        """Turns some registers of each pixel's sums into output."""
        target = tile.emitter.target
        channel, lanes = unit.start * target.lanes, len(unit) * parked.sums[0][0].lanes
        count = min(lanes, tile.channels - channel)
        inputs = list(enumerate(self.epilogue.operands[1:]))
        uniform = [k for k, operand in inputs if not operand.has_channels]
        formula = Formula(
            tile.emitter, self.epilogue.formula, lanes, uniform, [k for k, operand in inputs if operand.pixel_step]
        )

        def address(operand: int, pixel: Value | int) -> Value:
            type, step, has_channels = self.epilogue.operands[operand]
            return pointers[operand].at(channel * ITEM_SIZE[type] * has_channels).at(pixel * step)

        def read(pixel: Value | int, view: int, _: Value | None) -> Value:
            kind = STORED_KIND[self.epilogue.operands[view + 1].type]
            return address(view + 1, pixel).load_part(kind, *((1, 1) if view in uniform else (count, lanes)))

        constants = (tile.constants.at(register * self.constants_step(target)) for register in unit)
        scalers = [scaling.scaler(target, self.epilogue.scaling, pointer) for pointer in constants]
        formula.hoist(partial(read, 0))
        for pixel, registers in parked.each_pixel(unit):
            result, *second = (scale(total) for scale, total in zip(scalers, registers, strict=True))
            if self.epilogue.scaling != "none":
                result = target.pack(result, *second) if second else target.saturate16(result)
            elif not self.epilogue.is_paired:
                result = result.f.joined([result, *second])
            elif second:
                result = result.shuffle(target.pair_order().reshape(-1).argsort().tolist(), *second)
            value = formula.evaluate(partial(read, pixel), self.epilogue.operands[0].type, result)
            address(0, pixel).store(value.part(0, count))


class _Parked:
    """A tile's finished sums. Given stack memory they go there, so that one loop can serve all pixels."""

    def __init__(self, sums: Sums, memory: Value | None) -> None:
        self.sums, self._memory = sums, memory
        self._size = sums[0][0].bits // 8
        if memory:
            for position, total in enumerate(total for pixel in sums for total in pixel):
                memory.store(total, position * self._size)

    def each_pixel(self, unit: range) -> Iterator[tuple[Value | int, list[Value]]]:
        """Yields each pixel's index and some of its registers."""
        if self._memory is None:
            yield from ((pixel, [totals[k] for k in unit]) for pixel, totals in enumerate(self.sums))
            return
        like = self.sums[0][0]
        with like.f.loop(len(self.sums)) as loop:
            totals = self._memory.at(loop.index * (len(self.sums[0]) * self._size))
            yield loop.index, [totals.load(like.kind, like.lanes, k * self._size) for k in unit]
