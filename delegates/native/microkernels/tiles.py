"""What convolution kernels share: a row is cut into tiles of pixels and blocks of channels.

The sums of one tile and block stay in registers. They are then scaled, put through the formula, and stored.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from ....kernels.arithmetic.fixed_point import Multiplier
from ...ir.flat import FlatFormula
from ...ir.memory import ITEM_SIZE, power_of_two_at_most
from ...ir.operations import Scaling
from ..llvm import Function, Value
from ..packing import CONSTANT_REGISTERS, ScalingMethod, pair_order
from ..plan import WORD
from ..targets.base import Pair, Target, odd_lanes
from .emitter import STORED_KIND, Emitter, Formula, slot
from .weights import Prefetcher, fetch

BIG_TILES, SMALL_TILES, BLOCKS, HAS_TAIL, WEIGHT_OFFSET, TILE_PIXELS = range(6)
"""A tiled kernel's sizes."""

_SHORT_FORMULA = 20  # in steps

Sums = list[list[Value]]
"""Sums, indexed by pixel and then by register of channels."""

Pixels = Iterator[tuple[Value | int, list[Value]]]
"""Each pixel's index in its tile, and some registers of its sums."""
_JUST_UNDER_HALF = float(np.nextafter(0.5, 0))


class TileSums(NamedTuple):
    """A tile's finished sums, wherever they are."""

    registers: int  # for each pixel
    lanes: int
    each_pixel: Callable[[range], Pixels]  # takes the registers that are wanted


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
    formula: FlatFormula
    scaling: ScalingMethod
    is_paired: bool  # whether two registers of sums hold their channels in the target's `pair_order`

    @property
    def is_costly(self) -> bool:
        return len(self.formula) > _SHORT_FORMULA or any(step.op == "call" for step in self.formula)


class Block(NamedTuple):
    """One block of channels, as it is being generated."""

    emitter: Emitter
    number: Value
    channels: int
    constants: Value
    weights: Value

    @property
    def registers(self) -> int:
        return -(-self.channels // self.emitter.target.lanes)


class Tile(NamedTuple):
    """One tile of pixels, as it is being generated for a block."""

    block: Block
    pixels: int
    source_slots: Value  # the address of the first source row's pointer
    source_offset: Value  # of the tile's first pixel, in bytes
    prefetcher: Prefetcher | None

    @property
    def emitter(self) -> Emitter:
        return self.block.emitter


@dataclass(frozen=True)
class TiledSpec:
    """The slots are: the output, the formula's views, the channel constants, the weights, and each source row."""

    source: Source
    blocking: Blocking
    epilogue: Epilogue
    weights_step: int  # in bytes, from block to block

    fewest_registers_at_once: ClassVar[int] = 1  # in the epilogue

    def accumulate(self, tile: Tile) -> Sums:
        raise NotImplementedError

    @property
    def loops_over_epilogue(self) -> bool:
        """Whether the epilogue loops over pixels. That compiles much faster than unrolling, but runs a bit slower."""
        return False

    @property
    def first_source_slot(self) -> int:
        return len(self.epilogue.operands) + 2

    @property
    def slots(self) -> int:
        return self.first_source_slot + self.source.rows

    def prefetcher(self, emitter: Emitter) -> Prefetcher | None:
        return None

    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        if self.blocking.blocks_outside:
            prefetcher = self.prefetcher(emitter)
            for number, channels in self.each_block(emitter):
                if prefetcher:
                    prefetcher.start_at(self.block_at(emitter, emitter.first_line, number + 1, channels).weights)
                with emitter.each_row(self.slots) as line:
                    for x, pixels in self._each_tile(emitter):
                        self.write_tile(self.block_at(emitter, line, number, channels), line, x, pixels, prefetcher)
        else:
            with emitter.each_row(self.slots) as line:
                for x, pixels in self._each_tile(emitter):
                    for number, channels in self.each_block(emitter):
                        self.write_tile(self.block_at(emitter, line, number, channels), line, x, pixels)
        return emitter.f

    def biases(self, block: Block, registers: int) -> list[Value]:
        kind, target = "float" if self.source.type == "float32" else "i32", block.emitter.target
        return [block.constants.load(kind, target.lanes, k * self.constants_step(target)) for k in range(registers)]

    def constants_step(self, target: Target) -> int:
        """In bytes, from one register's constants to the next's."""
        return CONSTANT_REGISTERS[self.epilogue.scaling] * target.bits // 8

    def block_registers(self, target: Target) -> int:
        return -(-self.blocking.block_size // target.lanes)

    def each_block(self, emitter: Emitter) -> Iterator[tuple[Value, int]]:
        """Yields a block's number and channels inside the loop over whole blocks, then inside the tail."""
        with emitter.f.loop_if_any(emitter.size(BLOCKS)) as number:
            yield number, self.blocking.block_size
        if self.blocking.tail_size:
            with emitter.f.when(emitter.size(HAS_TAIL).compare("ne", 0)):
                yield emitter.size(BLOCKS), self.blocking.tail_size

    def block_at(self, emitter: Emitter, line: Value, number: Value, channels: int) -> Block:
        first, target = self.first_source_slot - 2, emitter.target
        constants = slot(line, first).at(number * (self.block_registers(target) * self.constants_step(target)))
        return Block(emitter, number, channels, constants, weights=slot(line, first + 1).at(number * self.weights_step))

    def _each_tile(self, emitter: Emitter) -> Iterator[tuple[Value, int]]:
        big, small = self.blocking.tile_sizes
        with emitter.f.loop_if_any(emitter.size(BIG_TILES)) as index:
            yield index * big, big
        if small:
            with emitter.f.loop_if_any(emitter.size(SMALL_TILES)) as index:
                yield emitter.size(BIG_TILES) * big + index * small, small

    def write_tile(
        self, block: Block, line: Value, x: Value, pixels: int, prefetcher: Prefetcher | None = None
    ) -> None:
        source_slots = line.at(WORD * self.first_source_slot)
        sums = self.accumulate(Tile(block, pixels, source_slots, x * self.source.step, prefetcher))
        self.finish_tile(block, line, x, sums)

    def fetch_operand(self, block: Block, operand: int, row: Value, x: Value, pixels: int) -> None:
        """Prefetches a tile's part of an operand of the epilogue. A store that misses the cache holds up later ones."""
        type, step, _ = self.epilogue.operands[operand]
        first = row.at(x * step).at(block.number * (self.blocking.block_size * ITEM_SIZE[type]))
        for pixel in range(pixels):
            fetch(first.at(pixel * step), block.channels * ITEM_SIZE[type])

    def finish_tile(self, block: Block, line: Value, x: Value, sums: Sums) -> None:
        each_pixel = _in_a_loop(sums) if self.loops_over_epilogue and len(sums) > 1 else _one_by_one(sums)
        self.finish(block, line, x, TileSums(len(sums[0]), sums[0][0].lanes, each_pixel))

    def finish(self, block: Block, line: Value, x: Value, sums: TileSums) -> None:
        """Turns the sums of the tile that starts at pixel `x` into output."""
        pointers = [
            slot(line, k).at(x * step).at(block.number * (self.blocking.block_size * ITEM_SIZE[type] * has_channels))
            for k, (type, step, has_channels) in enumerate(self.epilogue.operands)
        ]
        # A long formula is one chain of dependent instructions, so several registers go through it side by side.
        most = block.emitter.target.registers // 8 if self.epilogue.is_costly else self.fewest_registers_at_once
        most, first = 2 if self.epilogue.is_paired else most, 0
        while first < sums.registers:
            unit = min(most, power_of_two_at_most(sums.registers - first))
            self._finish_unit(block, pointers, sums, range(first, first + unit))
            first += unit

    def _finish_unit(self, block: Block, pointers: list[Value], sums: TileSums, unit: range) -> None:
        target = block.emitter.target
        channel, lanes = unit.start * target.lanes, len(unit) * sums.lanes
        count = min(lanes, block.channels - channel)
        inputs = list(enumerate(self.epilogue.operands[1:]))
        uniform = [k for k, operand in inputs if not operand.has_channels]
        formula = Formula(
            block.emitter, self.epilogue.formula, lanes, uniform, [k for k, operand in inputs if operand.pixel_step]
        )

        def address(operand: int, pixel: Value | int) -> Value:
            type, step, has_channels = self.epilogue.operands[operand]
            return pointers[operand].at(channel * ITEM_SIZE[type] * has_channels).at(pixel * step)

        def read(pixel: Value | int, view: int, _: Value | None) -> Value:
            kind = STORED_KIND[self.epilogue.operands[view + 1].type]
            return address(view + 1, pixel).load_part(kind, *((1, 1) if view in uniform else (count, lanes)))

        constants = (block.constants.at(register * self.constants_step(target)) for register in unit)
        scalers = [scaler(target, self.epilogue.scaling, pointer) for pointer in constants]
        formula.hoist(partial(read, 0))
        for pixel, registers in sums.each_pixel(unit):
            result, *second = (scale(total) for scale, total in zip(scalers, registers, strict=True))
            if self.epilogue.scaling != "none":
                result = target.pack(result, *second) if second else target.saturate16(result)
            elif not self.epilogue.is_paired:
                result = result.f.joined([result, *second])
            elif second:
                result = result.shuffle(pair_order(target.lanes).reshape(-1).argsort().tolist(), *second)
            value = formula.evaluate(partial(read, pixel), self.epilogue.operands[0].type, result)
            address(0, pixel).store(value.part(0, count))


def _one_by_one(sums: Sums) -> Callable[[range], Pixels]:
    return lambda unit: ((pixel, [totals[k] for k in unit]) for pixel, totals in enumerate(sums))


def _in_a_loop(sums: Sums) -> Callable[[range], Pixels]:
    """The sums go to the stack, so that one loop can serve all pixels."""
    like, registers = sums[0][0], len(sums[0])
    size = like.bits // 8
    memory = like.f.stack_memory(len(sums) * registers * size)
    for position, total in enumerate(total for pixel in sums for total in pixel):
        memory.store(total, position * size)

    def each_pixel(unit: range) -> Pixels:
        with like.f.loop(len(sums)) as loop:
            totals = memory.at(loop.index * (registers * size))
            yield loop.index, [totals.load(like.kind, like.lanes, k * size) for k in unit]

    return each_pixel


def method_for(scaling: Scaling, is_rectified: bool) -> ScalingMethod:
    if not isinstance(scaling, Multiplier):
        return "none" if scaling is None else "float64"
    if ((scaling.exponent >= 0) & (scaling.mantissa != 0)).any():
        return "any"
    return "rectified" if is_rectified else "shrinking"


def scaler(target: Target, method: ScalingMethod, constants: Value) -> Callable[[Value], Value]:
    """Loads one register's scaling constants, which follow its bias, and returns a function that scales its sums."""

    def register(index: int, kind: str) -> Value:
        return constants.load(kind, target.lanes // (2 if kind == "i64" else 1), index * target.bits // 8)

    if method == "none":
        return lambda sums: sums
    if method == "float64":
        return partial(_in_float64, register(1, "double"))
    if method == "any":
        return partial(_as_defined, target, *(register(index, "i32") for index in range(1, 5)))
    factors, addends = (register(1, "i64"), register(2, "i64")), (register(3, "i64"), register(4, "i64"))
    return partial(_in_one_step, target, factors, addends, register(5, "i32"), method == "shrinking")


def _in_float64(factors: Value, sums: Value) -> Value:
    real = sums.convert("sitofp", "double") * factors
    nudged = real + real.like(_JUST_UNDER_HALF).intrinsic("copysign", real)
    return nudged.max(-(2**30)).min(2**30).convert("fptosi", "i32")


def _as_defined(
    target: Target, mantissa: Value, left: Value, right_less_one: Value, does_shift: Value, sums: Value
) -> Value:
    product = target.high_mul(sums << left, mantissa)
    away_from_zero = product - product.binary("lshr", 31).binary("and", does_shift)
    return ((away_from_zero >> right_less_one) + does_shift) >> does_shift


def _in_one_step(target: Target, factors: Pair, addends: Pair, shift: Value, is_signed: bool, sums: Value) -> Value:
    if is_signed:  # a sign bit, alone in the low half of 64, is 2^31
        even, odd = (half.bits_as("i64").binary("and", 2**31) for half in (sums, odd_lanes(sums)))
        addends = addends[0] - even, addends[1] - odd
    return target.high_half(sums, factors, addends) >> shift
