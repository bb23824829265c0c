"""A float convolution that computes two output rows at once, by Winograd's F(2, 2) down each column.

Take two rows of taps, a and b, that are one stride apart, and the source rows x, y and z that they meet. Then

    upper = a x + b y = (a + b) y + a (x - y)
    lower = a y + b z = (a + b) y + b (z - y)

which takes three products instead of four. Each output still uses only its own window. However, an infinity or a
huge value in y would not cancel, so a tile whose shared sums are very large is computed directly instead.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import chain, count, islice

from ..llvm import Value
from ..packing import LANE_BYTES, paired_rows
from ..plan import WORD
from .dense import DenseSpec
from .emitter import slot
from .tiles import Block, Sums, Tile
from .weights import Prefetcher

_LARGEST_SHARED_SUM = 2**14


@dataclass(frozen=True)
class RowPairsSpec(DenseSpec):
    """The weights have the rows that `packing.row_pair_weights` makes, and `source.rows` counts those.

    A line of the table has two slots for the output and for each of the formula's views. They are null for a row past
    the end of the image. It has the source rows of both windows.
    """

    taps: int = 0  # down the window
    stride: int = 0

    @property
    def first_source_slot(self) -> int:
        return 2 * len(self.epilogue.operands) + 2

    @property
    def slots(self) -> int:
        return self.first_source_slot + self.taps + self.stride

    def write_tile(
        self, block: Block, line: Value, x: Value, pixels: int, prefetcher: Prefetcher | None = None
    ) -> None:
        emitter, f, size = block.emitter, block.emitter.f, block.emitter.target.bits // 8
        (firsts, singles), stride = paired_rows(self.taps, self.stride), self.stride
        part_bytes = len(firsts) * self.runs.length * block.registers * size  # of the weights for one row of each pair
        span = (pixels - 1) * self.source.step + self.runs.length * LANE_BYTES

        def sources(taps: list[int], below: Value | int) -> list[Value]:
            slots = line.at(below * WORD).at(self.first_source_slot * WORD)
            return [slot(slots, tap).at(x * self.source.step) for tap in taps]

        def with_products(sums: Sums, weights: Value, slots: Value, rows: Value | int) -> Sums:
            tile = Tile(block._replace(weights=weights), pixels, slots, f.constant(0, "i64"), prefetcher)
            return self.add_rows(tile, sums, rows)

        for k in range(2):
            self.fetch_operand(block, 0, slot(line, k), x, pixels)
        biases, middles = [self.biases(block, block.registers)] * pixels, sources(firsts, stride)
        shared = with_products(biases, block.weights, emitter.line_of(middles), len(firsts))
        starts, has_outlier = f.stack_memory(pixels * block.registers * size), _has_outlier(shared)
        _store(starts, shared)
        differences = [f.stack_memory(span) for _ in firsts]
        with f.loop(2) as row, f.when(line.at(row.index * WORD).load("i64").compare("ne", 0)):
            _subtract(differences, sources(firsts, row.index * (2 * stride)), middles, span, size)
            plain, is_upper = sources(singles, row.index * stride), row.index.compare("eq", 0)
            rows = list(map(is_upper.select, [*differences, *plain], [*plain, *differences]))
            # What to add up: the weights, how many rows there are, and those rows.
            terms, weights = f.stack_memory((2 + self.taps) * WORD), block.weights.at(part_bytes)
            _store(terms, [[weights.at(row.index * part_bytes), f.constant(len(rows), "i64"), *rows]])
            with f.when(has_outlier):
                window = sources([*firsts, *singles, *(tap + stride for tap in firsts)], row.index * stride)
                _store(terms, [[weights, f.constant(self.taps, "i64"), *window]])
                _store(starts, biases)
            loaded = (starts.load("float", size // LANE_BYTES, offset) for offset in count(0, size))
            sums = [list(islice(loaded, block.registers)) for _ in range(pixels)]
            sums = with_products(sums, slot(terms, 0), terms.at(2 * WORD), terms.load("i64", offset=WORD))
            outputs = [slot(line.at(row.index * WORD), 2 * k) for k in range(len(self.epilogue.operands))]
            self.finish_tile(block, emitter.line_of(outputs), x, sums)


def _store(address: Value, rows: Sums) -> None:
    for position, value in enumerate(chain(*rows)):
        address.store(value, position * value.bits // 8)


def _has_outlier(sums: Sums) -> Value:
    """NaN and infinity count too."""
    squares = [reduce(lambda total, x: x.intrinsic("fmuladd", x, total), own, own[0].like(0)) for own in sums]
    is_ordinary = reduce(Value.__add__, squares).compare("slt", _LARGEST_SHARED_SUM**2)
    return is_ordinary.f.call(f"llvm.vector.reduce.and.{is_ordinary.suffix}", [is_ordinary], "i1") ^ 1


def _subtract(outs: list[Value], rows: list[Value], less: list[Value], span: int, size: int) -> None:
    """Each row has `span` bytes. Its last vector is moved back to end with it."""
    whole, lanes = span - span % size, size // LANE_BYTES

    def subtract_at(offset: Value | int) -> None:
        for out, a, b in zip(outs, rows, less, strict=True):
            out.at(offset).store(a.at(offset).load("float", lanes) - b.at(offset).load("float", lanes))

    with outs[0].f.loop(whole, step=size) as vector:
        subtract_at(vector.index)
    if whole < span:
        subtract_at(span - size)
