"""The two kernels that `WinogradSpec` calls. They get every size at run time, so that most layers share their code.

They work on a band, which is some rows of tiles, and pass these arrays on in the launch's workspace:

    sums      [tile, position, register]          for one block of output channels
    outputs   [row, pixel, register]              for one block, before the bias and the epilogue
    pixels    [chunk, position, tile, channel]    the transformed source

A chunk is as many input channels as the fastest cache can hold transformed weights for.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from ....ir.memory import ITEM_SIZE
from ...llvm import Function, Value
from ...packing import LANE_BYTES
from ...targets import Target
from ..emitter import STORED_KIND, Emitter, slot
from ..weights import Prefetcher, fetch
from .transforms import INPUTS, OUTPUTS, TAPS, transformed_pixels, transformed_sums, transformed_weights, true_sum

POSITIONS = INPUTS * INPUTS
SUMS_IN_A_TILE = POSITIONS + 1  # the spare one spreads the tiles over the cache's sets
_MANY_TILES, _FEW_TILES = 6, 4  # whose sums are in registers together
_PIXELS_AHEAD = 8
STEPS_AT_ONCE = 2  # in an iteration of a product; a chunk always has an even number
_Number = TypeVar("_Number", int, Value)


class Sizes(NamedTuple, Generic[_Number]):
    """The sizes of a launch, which all three kernels read. The addresses of the two stages follow them."""

    blocks: _Number  # the whole ones
    has_tail: _Number
    band: _Number  # the most rows of tiles that are done together
    width: _Number  # of the output
    tiles: _Number  # in a row
    source_width: _Number
    before: _Number  # the pixels of padding on the left
    zero_point: _Number  # the value of the padding
    pixel_bytes: _Number  # from one pixel of the source to the next
    channels: _Number  # of the source
    chunks: _Number
    exact_chunks: _Number  # how many may be summed before the sums are transformed
    weights_bytes: _Number  # of one block
    position_bytes: _Number  # of the transformed pixels of one chunk, at one position
    outputs_start: _Number  # in the workspace
    pixels_start: _Number


def sizes_of(emitter: Emitter) -> Sizes[Value]:
    return Sizes(*map(emitter.size, range(len(Sizes._fields))))


def factor_type(source_type: str) -> str:
    """The type of transformed pixels and weights."""
    return "float32" if source_type == "float32" else "int16"


def padded_tiles(tiles: int) -> int:
    """The products take tiles in fours and sixes. What they compute for the spare ones is never read."""
    return max(tiles + tiles % 2, _FEW_TILES)


@dataclass(frozen=True)
class PixelsSpec:
    """Transforms one row of tiles. The slots are its first tile in `pixels`, and the six rows of the source."""

    type: str  # of the source
    vector: int  # the channels that are transformed together; the last vector is moved back to end with the pixel
    chunk: int  # in channels

    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        f, sizes, item = emitter.f, sizes_of(emitter), ITEM_SIZE[factor_type(self.type)]
        pixels, *rows = (slot(emitter.first_line, k) for k in range(1 + INPUTS))
        kind, chunk_bytes = STORED_KIND[factor_type(self.type)], self.chunk * item
        padding = (f.constant(0, kind) if kind == "float" else sizes.zero_point.resized(kind)).splat(self.vector)
        halfway = f.stack_memory(POSITIONS * chunk_bytes)  # [row, column, channel]

        def transform_column(out: Value, values: list[Value]) -> None:
            for row, value in enumerate(transformed_pixels(values)):
                out.store(value, row * INPUTS * chunk_bytes)

        with f.loop(sizes.tiles) as tile, f.loop(sizes.chunks) as chunk:
            with f.loop(INPUTS) as column:
                x, out = tile.index * OUTPUTS + column.index - sizes.before, halfway.at(column.index * chunk_bytes)
                is_inside = x.compare("ult", sizes.source_width)
                with f.when(is_inside), f.loop(self.chunk, step=self.vector) as vector:
                    channel = (chunk.index * self.chunk + vector.index).min(sizes.channels - self.vector)
                    offset = x * sizes.pixel_bytes + channel * ITEM_SIZE[self.type]
                    stored = [start.at(offset).load(STORED_KIND[self.type], self.vector) for start in rows]
                    for start in rows[INPUTS - OUTPUTS :]:  # the tiles above have read the first rows
                        fetch(start.at(offset + sizes.pixel_bytes * _PIXELS_AHEAD))
                    values = [each.resized(kind, signed=self.type == "int8") for each in stored]
                    transform_column(out.at(vector.index * item), values)
                with f.when(is_inside ^ 1), f.loop(self.chunk, step=self.vector) as vector:
                    transform_column(out.at(vector.index * item), [padding] * INPUTS)
            first = pixels.at(chunk.index * POSITIONS * sizes.position_bytes + tile.index * chunk_bytes)
            with f.loop(INPUTS) as row, f.loop(chunk_bytes, step=self.vector * item) as vector:
                source = halfway.at(row.index * (INPUTS * chunk_bytes) + vector.index)
                out = first.at(row.index * INPUTS * sizes.position_bytes + vector.index)
                values = [source.load(kind, self.vector, k * chunk_bytes) for k in range(INPUTS)]
                for k, value in enumerate(transformed_pixels(values)):
                    out.at(sizes.position_bytes * k).store(value)
        return f


@dataclass(frozen=True)
class ProductsSpec:
    """Computes a band's `outputs` for one block. The slots are the workspace, and that block's weights."""

    factor_type: str
    weight_type: str  # in memory
    steps: int  # multiply-adds in a chunk
    registers: int  # in a block

    @property
    def chunk_bytes(self) -> int:
        """Of one tile's transformed pixels, at one position."""
        return self.steps * LANE_BYTES

    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        Products(self, emitter).emit()
        return emitter.f


class Products:
    def __init__(self, spec: ProductsSpec, emitter: Emitter) -> None:
        self.spec, self.f, self.target, self.lines = spec, emitter.f, emitter.target, emitter.rows
        self.sizes, self.kind = sizes_of(emitter), "float" if spec.factor_type == "float32" else "i32"
        self.register_bytes, self.chunk_bytes = self.target.bits // 8, spec.chunk_bytes
        self.block_bytes = spec.registers * self.register_bytes
        self.tap_size = self.block_bytes // ITEM_SIZE[spec.factor_type]  # the weights of one tap, in one step
        self.sums, self.stored_weights = slot(emitter.first_line, 0), slot(emitter.first_line, 1)
        self.outputs, self.pixels = self.sums.at(self.sizes.outputs_start), self.sums.at(self.sizes.pixels_start)
        self.weights = self.f.stack_memory(spec.steps * INPUTS * self.block_bytes)  # [step, column, register]
        pairs = ((self.lines * self.sizes.tiles + 1) >> 1).max(_FEW_TILES // 2)
        groups = (pairs + 2).binary("udiv", 3)
        self.group_counts = {_MANY_TILES: pairs - groups * 2, _FEW_TILES: groups * 3 - pairs}
        self.stored_step_bytes = TAPS * TAPS * self.tap_size * ITEM_SIZE[spec.weight_type]
        self.prefetcher = Prefetcher(groups, -(-self.stored_step_bytes * STEPS_AT_ONCE // POSITIONS))

    def emit(self) -> None:
        """A deep sum of integers is done in parts, each of which is small enough to be exact."""
        f, sizes = self.f, self.sizes
        with f.loop((sizes.chunks + sizes.exact_chunks - 1).binary("udiv", sizes.exact_chunks)) as part:
            first = part.index * sizes.exact_chunks
            with f.loop((sizes.chunks - first).min(sizes.exact_chunks)) as chunk:
                self.add_chunk(first + chunk.index, is_first=chunk.index.compare("eq", 0))
            self._transform_sums(is_first=part.index.compare("eq", 0))

    def add_chunk(self, chunk: Value, is_first: Value) -> None:
        f, size, tile_bytes = self.f, self.spec.steps * self.stored_step_bytes, SUMS_IN_A_TILE * self.block_bytes
        stored = self.stored_weights.at(chunk * size)
        self.prefetcher.start_at(stored.at(size))
        with f.loop(INPUTS) as row:
            for number in range(INPUTS):
                with f.when(row.index.compare("eq", number)):
                    self._transform_weights(stored, number)
            with f.loop(INPUTS) as column:
                position, weights = row.index * INPUTS + column.index, self.weights.at(column.index * self.block_bytes)
                pixels = self.pixels.at((chunk * POSITIONS + position) * self.sizes.position_bytes)
                sums = self.sums.at(position * self.block_bytes)
                for tiles, count in self.group_counts.items():
                    with f.loop_if_any(count) as group:
                        totals = self._products(pixels.at(group * (tiles * self.chunk_bytes)), weights, tiles)
                        self.add(sums.at(group * (tiles * tile_bytes)), totals, is_first)
                    pixels, sums = pixels.at(count * (tiles * self.chunk_bytes)), sums.at(count * (tiles * tile_bytes))

    def _transform_weights(self, stored: Value, row: int) -> None:
        """Makes the weights for one row of positions. LLVM drops the work that only the other rows need."""
        kind, stored_kind = STORED_KIND[self.spec.factor_type], STORED_KIND[self.spec.weight_type]
        tap_bytes = self.stored_step_bytes // (TAPS * TAPS)
        with self.f.loop(self.spec.steps) as step:
            source = stored.at(step.index * self.stored_step_bytes)
            out = self.weights.at(step.index * (INPUTS * self.block_bytes))
            taps = [source.load(stored_kind, self.tap_size, k * tap_bytes).resized(kind) for k in range(TAPS * TAPS)]
            halfway = [transformed_weights(taps[column::TAPS])[row] for column in range(TAPS)]
            for column, value in enumerate(transformed_weights(halfway)):
                out.store(value, column * self.block_bytes)

    def _products(self, pixels: Value, weights: Value, tiles: int) -> dict[int, Value]:
        """One chunk's sums for some tiles at one position, by their offsets in `sums`."""
        spec, target, registers = self.spec, self.target, range(0, self.block_bytes, self.register_bytes)
        offsets = [tile * SUMS_IN_A_TILE * self.block_bytes + k for tile in range(tiles) for k in registers]
        iterations, step_bytes = spec.steps // STEPS_AT_ONCE, INPUTS * self.block_bytes

        def after_step(totals: list[Value], source: Value, own: Value) -> list[Value]:
            factors = [own.load(self.kind, target.lanes, k) for k in registers]
            values = (target.load_splat(source.at(k * self.chunk_bytes), spec.factor_type) for k in range(tiles))
            pairs = ((value, factor) for value in values for factor in factors)
            return [target.dot(total, *pair) for total, pair in zip(totals, pairs, strict=True)]

        fetch_weights = self.prefetcher.take(iterations)
        with self.f.loop(iterations, [self.f.constant(0, self.kind, target.lanes)] * len(offsets)) as loop:
            fetch_weights(loop.index)
            source = pixels.at(loop.index * (STEPS_AT_ONCE * LANE_BYTES))
            own = weights.at(loop.index * (STEPS_AT_ONCE * step_bytes))
            for step in range(STEPS_AT_ONCE):
                loop.carried = after_step(loop.carried, source.at(step * LANE_BYTES), own.at(step * step_bytes))
        return dict(zip(offsets, loop.carried, strict=True))

    def add(self, address: Value, totals: dict[int, Value], is_first: Value) -> None:
        """Adds each total to the register at its offset. The first totals are only stored."""
        done = self.f.label()
        with self.f.when(is_first, then=done):
            for offset, total in totals.items():
                address.store(total, offset)
        for offset, total in totals.items():
            address.store(total + address.load(total.kind, total.lanes, offset), offset)
        self.f.jump(done)
        self.f.start(done)

    def _transform_sums(self, is_first: Value) -> None:
        f, block, sizes = self.f, self.block_bytes, self.sizes
        halfway, row_bytes = f.stack_memory(OUTPUTS * INPUTS * block), sizes.tiles * (OUTPUTS * block)

        def transformed(address: Value, step: int) -> Iterator[tuple[int, Value]]:
            values = [address.load(self.kind, self.target.lanes, k * step) for k in range(INPUTS)]
            return zip(range(0, OUTPUTS * step, step), transformed_sums(values), strict=True)

        with f.loop(self.lines) as line, f.loop(sizes.tiles) as tile:
            sums = self.sums.at((line.index * sizes.tiles + tile.index) * (SUMS_IN_A_TILE * block))
            with f.loop(INPUTS * block, step=self.register_bytes) as column:
                for offset, value in transformed(sums.at(column.index), step=INPUTS * block):
                    halfway.at(column.index).store(value, offset)
            outputs = self.outputs.at((line.index * row_bytes + tile.index * block) * OUTPUTS)
            with f.loop(OUTPUTS) as row, f.loop(block, step=self.register_bytes) as register:
                source = halfway.at(row.index * (INPUTS * block) + register.index)
                totals = {offset: true_sum(value) for offset, value in transformed(source, step=block)}
                self.add(outputs.at(row.index * row_bytes + register.index), totals, is_first)
