"""Byte products with AMX, for a pair of tiles and a block of two registers at a time.

The weights keep the layout that vector code reads, so a prompt and single tokens share one copy. All tiles of a call
have the shape of a big tile, so a small tile starts one pixel early and drops that pixel's sums.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..llvm import Function, Value
from ..packing import LANE_BYTES
from ..plan import WORD
from ..targets import Target
from ..targets.amx import ROW_BYTES, ROWS, SUMS, VALUES, WEIGHTS, Amx
from .dense import DenseSpec, Runs
from .emitter import Emitter, slot
from .tiles import BIG_TILES, SMALL_TILES, TILE_PIXELS, WEIGHT_OFFSET, Block, Pixels, TileSums
from .weights import fetch

AMX_BLOCK = len(WEIGHTS)  # in registers
AMX_PIXELS = ROWS  # in a tile, at most

_INPUTS_AT = AMX_BLOCK * ROW_BYTES  # in memory, a pixel's sums are followed by the sum of its inputs
_PIXEL_BYTES = _INPUTS_AT + ROW_BYTES
_TILE_BYTES = ROWS * _PIXEL_BYTES


@dataclass(frozen=True)
class AmxSpec(DenseSpec):
    """Weights of less than a byte are unpacked a block at a time, into a workspace, which is the last slot."""

    @classmethod
    def like(cls, vector: DenseSpec, fetches: bool) -> "AmxSpec":
        """The AMX version of a vector kernel. Its tile size is given at run time, so it works for every width."""
        blocking = vector.blocking._replace(tile_sizes=(0, 0), blocks_outside=fetches or not vector.has_weight_offset)
        return replace(cls(**vars(vector)), blocking=blocking, fetch="next block" if fetches else "never")

    @property
    def workspace_bytes(self) -> int:
        return self.weights_step * self.storage.steps_per_load if self.storage.bits < 8 else 0

    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        _Writer(self, emitter).write()
        return emitter.f


def steps_per_instruction(runs: Runs) -> int:
    """The steps per instruction. It divides a run evenly, because reshaping AMX's registers is slow."""
    return max(steps for steps in range(1, ROWS + 1) if _steps(runs) % steps == 0)


def _steps(runs: Runs) -> int:
    return -(-runs.length // LANE_BYTES)


class _TileAt(NamedTuple):
    line: Value
    number: Value  # in its row


class _TwoTiles(NamedTuple):
    """Two consecutive tiles, which may be in different rows."""

    first: _TileAt
    second: _TileAt
    size: Value  # 1 if there is no second


class _Writer:
    def __init__(self, spec: AmxSpec, emitter: Emitter) -> None:
        assert emitter.target.amx is not None
        self.spec, self.emitter, self.f = spec, emitter, emitter.f
        self.slots, self.steps_at_once = spec.slots + bool(spec.workspace_bytes), steps_per_instruction(spec.runs)
        self.pixels, self.big_tiles = emitter.size(TILE_PIXELS), emitter.size(BIG_TILES)
        self.tiles_in_row = self.big_tiles + emitter.size(SMALL_TILES)
        self.tiles = self.tiles_in_row * emitter.rows
        self.amx: Amx = emitter.target.amx(self.f, self.pixels, self.steps_at_once)
        self.sums, self.next_fetch = self.f.stack_memory(len(VALUES) * _TILE_BYTES), self.f.stack_memory(WORD)
        pairs, lines_per_instruction = (
            (self.tiles + 1) >> 1,
            -(-self.steps_at_once * AMX_BLOCK // spec.storage.steps_per_load),
        )
        self.lines_to_fetch = (pairs + (lines_per_instruction - 1)).binary("udiv", pairs)  # per instruction

    def write(self) -> None:
        if self.spec.blocking.blocks_outside:
            for block in self._each_block():
                for pair in self._each_pair():
                    self._sum_inputs(pair)
                    self._write_output(block, pair)
        else:  # all blocks share the sums of inputs
            for pair in self._each_pair():
                self._sum_inputs(pair)
                for block in self._each_block():
                    self._write_output(block, pair)
        self.amx.release()

    def _each_block(self) -> Iterator[Block]:
        for number, channels in self.spec.each_block(self.emitter):
            block = self.spec.block_at(self.emitter, self.emitter.first_line, number, channels)
            self.next_fetch.store(block.weights.at(self.spec.weights_step))
            yield self._unpacked(block) if self.spec.workspace_bytes else block

    def _unpacked(self, block: Block) -> Block:
        spec, target, workspace = self.spec, self.emitter.target, slot(self.emitter.first_line, self.slots - 1)
        step_bytes = block.registers * ROW_BYTES
        with self.f.loop(spec.weights_step // spec.block_registers(target) // ROW_BYTES) as loads:
            packed = block.weights.at(loads.index * step_bytes)
            steps = workspace.at(loads.index * (spec.storage.steps_per_load * step_bytes))
            for register in range(block.registers):
                for k, weights in enumerate(spec.storage.load(target, packed.at(register * ROW_BYTES))):
                    steps.store(weights, k * step_bytes + register * ROW_BYTES)
        return block._replace(weights=workspace)

    def _each_pair(self) -> Iterator[_TwoTiles]:
        with self.f.loop(self.tiles, _TileAt(self.emitter.first_line, self.tiles.like(0)), step=2) as loop:
            first = _TileAt(*loop.carried)
            second = self._after(first)
            yield _TwoTiles(first, second, size=(self.tiles - loop.index).min(2))
            loop.carried = list(self._after(second))

    def _after(self, tile: _TileAt) -> _TileAt:
        number = tile.number + 1
        is_inside = number.compare("slt", self.tiles_in_row)
        return _TileAt(is_inside.select(tile.line, tile.line.at(self.slots * WORD)), is_inside.select(number, 0))

    def _start(self, tile: _TileAt) -> tuple[Value, Value]:
        """The tile's first pixel, and how many before that are summed with it."""
        small_before = tile.number - self.big_tiles
        early = small_before.compare("sge", 0).resized("i64", signed=False)
        return tile.number * self.pixels - small_before.max(0), early

    def _sum_inputs(self, pair: _TwoTiles) -> None:
        if self.spec.has_weight_offset:
            ones = self.f.stack_memory(ROW_BYTES)
            ones.store(self.f.constant(1, "i8", ROW_BYTES))
            self.amx.load(WEIGHTS[0], ones, row_step=0)
            self._sum_windows(pair, registers=1, into=self.sums.at(_INPUTS_AT), load_weights=lambda _: None)

    def _write_output(self, block: Block, pair: _TwoTiles) -> None:
        step_bytes = block.registers * ROW_BYTES

        def load_weights(step: Value) -> None:
            for k in range(block.registers):
                self.amx.load(WEIGHTS[k], block.weights.at(step * step_bytes + k * ROW_BYTES), step_bytes)
            self._fetch_some_of_next_block()

        self._sum_windows(pair, block.registers, into=self.sums, load_weights=load_weights)
        with self.f.loop(pair.size, pair.first) as loop:
            self._finish(block, _TileAt(*loop.carried), self.sums.at(loop.index * _TILE_BYTES))
            loop.carried = list(pair.second)

    def _sum_windows(self, pair: _TwoTiles, registers: int, into: Value, load_weights: Callable[[Value], None]) -> None:
        """`load_weights` is called with the first step of each instruction."""
        amx = self.amx
        for size in (2, 1):
            used = [(i, k) for i in range(size) for k in range(registers)]
            with self.f.when(pair.size.compare("eq", size)):
                for i, k in used:
                    amx.clear(SUMS[i][k])
                for step, sources in self._each_instruction([pair.first, pair.second][:size]):
                    load_weights(step)
                    for i, source in enumerate(sources):
                        amx.load(VALUES[i], source, self.spec.source.step)
                        for k in range(registers):
                            amx.add_products(SUMS[i][k], VALUES[i], WEIGHTS[k])
                for i, k in used:
                    amx.store(SUMS[i][k], into.at(i * _TILE_BYTES + k * ROW_BYTES), _PIXEL_BYTES)

    def _each_instruction(self, tiles: list[_TileAt]) -> Iterator[tuple[Value, list[Value]]]:
        """Yields, inside the loops over a window, an instruction's first step and its source for each tile."""
        spec, f, steps = self.spec, self.f, _steps(self.spec.runs)
        offsets = [(x - early) * spec.source.step for x, early in map(self._start, tiles)]
        with f.loop(spec.source.rows) as rows:
            pointers = (slot(tile.line.at(rows.index * WORD), spec.first_source_slot) for tile in tiles)
            sources = list(map(Value.at, pointers, offsets))
            with f.loop(spec.runs.count_per_row) as runs, f.loop(steps, step=self.steps_at_once) as parts:
                within = runs.index * spec.runs.step + parts.index * LANE_BYTES
                step = (rows.index * spec.runs.count_per_row + runs.index) * steps + parts.index
                yield step, [source.at(within) for source in sources]

    def _fetch_some_of_next_block(self) -> None:
        if self.spec.fetch != "never":
            start = self.next_fetch.load("ptr")
            with self.f.loop(self.lines_to_fetch) as lines:
                fetch(start.at(lines.index * ROW_BYTES))
            self.next_fetch.store(start.at(self.lines_to_fetch * ROW_BYTES))

    def _finish(self, block: Block, tile: _TileAt, sums: Value) -> None:
        spec, lanes, (x, early) = self.spec, self.emitter.target.lanes, self._start(tile)

        def each_pixel(unit: range) -> Pixels:
            biases = spec.biases(block, block.registers)
            offset = self.emitter.size(WEIGHT_OFFSET).resized("i32").splat(lanes)
            with self.f.loop(self.pixels - early) as loop:
                own = sums.at((loop.index + early) * _PIXEL_BYTES)
                totals = [(own.load("i32", lanes, k * ROW_BYTES) >> spec.storage.excess_bits) + biases[k] for k in unit]
                if spec.has_weight_offset:
                    totals = list(map((own.load("i32", lanes, _INPUTS_AT) * offset).__add__, totals))
                yield loop.index, totals

        spec.finish(block, tile.line, x, TileSums(block.registers, lanes, each_pixel))
