"""The products for a float image of 5 to 7 rows and columns, as in the last stage of many classifiers.

With only four tiles, storing the transformed weights would take nearly as long as using them. So they are transformed
down their columns only, and the products finish the transform as they load them. The bits are those of `ProductsSpec`.

The last row of positions affects only a tile's last row of outputs, which the lower tiles do not have. They skip it,
and the tiles on the right likewise skip the last column.
"""

from dataclasses import dataclass

from ...llvm import Function, Value
from ...packing import LANE_BYTES
from ...targets import Target
from ..emitter import Emitter
from .stages import POSITIONS, STEPS_AT_ONCE, SUMS_IN_A_TILE, Products, ProductsSpec
from .transforms import INPUTS, TAPS, transformed_weights

_LAST = INPUTS - 1
_ALL_TILES, _UPPER_TILES = range(4), range(2)
_PAIRS = (1, 2), (3, 4)  # of rows or columns that are transformed from the same terms


@dataclass(frozen=True)
class SmallImageSpec(ProductsSpec):
    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        _SmallImageProducts(self, emitter).emit()
        return emitter.f


class _SmallImageProducts(Products):
    def add_chunk(self, chunk: Value, is_first: Value) -> None:
        f, size, row_bytes = self.f, self.spec.steps * self.stored_step_bytes, TAPS * self.block_bytes
        stored, halfway = self.stored_weights.at(chunk * size), f.stack_memory(size)  # both are [step, tap, register]
        self.prefetcher.start_at(stored.at(size))
        with f.loop(_LAST) as row:
            for pair in _PAIRS:
                with f.when(row.index.compare("eq", pair[0])):
                    self._transform_down(stored, halfway, pair)
            # The first row of positions has the first row of taps as it is, and the last has the last.
            weights = row.index.compare("eq", 0).select(stored, halfway.at(row.index.binary("and", 1) * row_bytes))
            ends = [(0, _LAST)] if self.spec.registers <= 2 else [(0,), (_LAST,)]  # wider blocks would spill
            for columns in (*ends, (1,), (2,), (3,), (4,)):
                self._add_positions(chunk, row.index, columns, _ALL_TILES, weights, is_first)
        last = f.constant(_LAST, "i64")
        for columns in ((0, _LAST), *_PAIRS):
            self._add_positions(chunk, last, columns, _UPPER_TILES, stored.at(2 * row_bytes), is_first)

    def _transform_down(self, stored: Value, halfway: Value, rows: tuple[int, int]) -> None:
        """An even row of positions takes the place of the first row of taps, and an odd one that of the second."""
        row_bytes = TAPS * self.block_bytes
        with self.f.loop(self.spec.steps * self.stored_step_bytes, step=self.stored_step_bytes) as step:
            source, out = stored.at(step.index), halfway.at(step.index)
            for column in range(0, row_bytes, self.block_bytes):
                taps = [source.load("float", self.tap_size, column + k * row_bytes) for k in range(TAPS)]
                values = transformed_weights(taps)
                for row in rows:
                    out.store(values[row], column + row % 2 * row_bytes)

    def _add_positions(
        self, chunk: Value, row: Value, columns: tuple[int, ...], tiles: range, weights: Value, is_first: Value
    ) -> None:
        """Several columns share a loop where one would have too few sums to keep the multipliers busy."""
        target, block, registers = self.target, self.block_bytes, range(0, self.block_bytes, self.register_bytes)
        first, iterations = chunk * POSITIONS + row * INPUTS, self.spec.steps // STEPS_AT_ONCE
        pixels = {column: self.pixels.at((first + column) * self.sizes.position_bytes) for column in columns}
        places = [(column, tile) for column in columns for tile in (tiles[::2] if column == _LAST else tiles)]
        offsets = [(tile * SUMS_IN_A_TILE + column) * block + k for column, tile in places for k in registers]

        def after_step(totals: list[Value], step: Value) -> list[Value]:
            own = weights.at(step * self.stored_step_bytes)
            taps = ([own.load("float", target.lanes, k + tap * block) for tap in range(TAPS)] for k in registers)
            factors = list(map(transformed_weights, taps))
            sources = (pixels[column].at(step * LANE_BYTES).at(tile * self.chunk_bytes) for column, tile in places)
            values = zip(places, (target.load_splat(source, "float32") for source in sources), strict=True)
            pairs = ((value, factor[column]) for (column, _), value in values for factor in factors)
            return [target.dot(total, *pair) for total, pair in zip(totals, pairs, strict=True)]

        fetches = [self.prefetcher.take(iterations) for _ in columns]
        with self.f.loop(iterations, [self.f.constant(0, "float", target.lanes)] * len(offsets)) as loop:
            for fetch_weights in fetches:
                fetch_weights(loop.index)
            for step in range(STEPS_AT_ONCE):
                loop.carried = after_step(loop.carried, loop.index * STEPS_AT_ONCE + step)
        self.add(self.sums.at(row * (INPUTS * block)), dict(zip(offsets, loop.carried, strict=True)), is_first)
