"""Kernels in which every output channel sums over every input channel: convolutions and matrix products."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

from ...ir.memory import ITEM_SIZE
from ..llvm import Value, across_lanes
from ..packing import LANE_BYTES
from ..plan import WORD
from ..targets import Target
from .emitter import STORED_KIND, Emitter, slot
from .tiles import BIG_TILES, SMALL_TILES, WEIGHT_OFFSET, Source, Sums, Tile, TiledSpec
from .weights import Fetch, Prefetcher, WeightFormat, fetch_ahead

_SHORT_SUM = 32
_SUMS_IN_FLIGHT = 6
_FEWEST_MATRIX_STEPS = 6  # below this, transposing the sums costs more than it saves
_PRODUCTS_PER_ITERATION = 12  # enough to make the loop's overhead small
_NEGATIVE_ZERO = -(2**31)  # its bits
_BITS_WITH_MASKS = 512  # AVX-512 can leave lanes out of a multiply-add at no cost
_Step = Callable[[Sums, Value, Value], Sums]
_MATRIX_STEPS = 2
_SHORT_STEPS = 8  # each adds at most 2 * 255 * 8 to an int16 sum


class Runs(NamedTuple):
    """A run is a contiguous part of a window. Each source row has one, unless there are gaps between its pixels."""

    count_per_row: int
    length: int  # in values
    step: int  # in bytes


@dataclass(frozen=True)
class _RunsSpec(TiledSpec):
    runs: Runs

    def _over_runs(
        self,
        tile: Tile,
        sums: Sums,
        run: Callable[[Sums, Value, Value], tuple[Sums, Value]],
        count: Value | int | None = None,
    ) -> Sums:
        """`run` takes the sums, the source and the weights, and returns new sums and the next run's weights."""
        f, width = tile.emitter.f, len(sums[0])
        with f.loop(count or self.source.rows, [tile.block.weights, *_flat(sums)]) as rows:
            source = tile.source_slots.at(rows.index * WORD).load("ptr").at(tile.source_offset)
            with f.loop(self.runs.count_per_row, rows.carried) as runs:
                sums, weights = run(
                    _rows(runs.carried[1:], width), source.at(runs.index * self.runs.step), runs.carried[0]
                )
                runs.carried = [weights, *_flat(sums)]
            rows.carried = runs.carried
        return _rows(rows.carried[1:], width)


class _Cursor(NamedTuple):
    """Where a step's source and weights are, and by how many bytes each moves on after it."""

    source: Value
    weights: Value
    source_stride: int
    weights_stride: int

    def after(self, steps: Value | int) -> "_Cursor":
        source, weights = self.source.at(steps * self.source_stride), self.weights.at(steps * self.weights_stride)
        return self._replace(source=source, weights=weights)

    def by(self, steps: int) -> "_Cursor":
        """A cursor that takes this many steps at a time."""
        return self._replace(source_stride=steps * self.source_stride, weights_stride=steps * self.weights_stride)


def _repeat(
    add_step: _Step,
    sums: Sums,
    start: _Cursor,
    count: int,
    unroll: int = 1,
    fetch: Callable[[Value], object] | None = None,
) -> Sums:
    width, looped = len(sums[0]), count - count % unroll
    if looped:
        with start.source.f.loop(looped, _flat(sums), unroll) as loop:
            sums, iteration = _rows(loop.carried, width), start.after(loop.index)
            if fetch:
                fetch(loop.index)
            for k in range(unroll):
                sums = add_step(sums, *iteration.after(k)[:2])
            loop.carried = _flat(sums)
        sums = _rows(loop.carried, width)
    for k in range(looped, count):
        sums = add_step(sums, *start.after(k)[:2])
    return sums


def _in_short_sums(
    target: Target,
    add_step: _Step,
    sums: Sums,
    start: _Cursor,
    count: int,
    at_once: int,
    fetch: Callable[[Value], object] | None,
) -> Sums:
    """As `_repeat`, where `add_step` works on int16 sums, which are added to the real ones before they can overflow."""
    zero, ones = (start.source.f.constant(number, "i16", 2 * target.lanes) for number in (0, 1))

    def add_steps(steps: int, sums: Sums, source: Value, weights: Value) -> Sums:
        short, first = [[zero] * len(sums[0])] * len(sums), start._replace(source=source, weights=weights)
        for k in range(steps):
            short = add_step(short, *first.after(k)[:2])
        pairs = zip(_flat(sums), _flat(short), strict=True)
        return _rows([target.dot_pairs(total, part, ones) for total, part in pairs], len(sums[0]))

    iterations, rest = divmod(count, at_once)
    fetch_all = fetch and (lambda index: [fetch(index * at_once + k) for k in range(at_once)])
    sums = _repeat(partial(add_steps, at_once), sums, start.by(at_once), iterations, fetch=fetch_all)
    return add_steps(rest, sums, *start.after(count - rest)[:2]) if rest else sums


@dataclass(frozen=True)
class DenseSpec(_RunsSpec):
    """Lanes run along output channels. Each step broadcasts 32 bits of the source to a whole register."""

    storage: WeightFormat
    depth_step: int | None  # bytes between the weights of successive lanes of source; None if they are packed
    fetch: Fetch = "never"
    has_weight_offset: bool = False  # the weights are too low by one of the sizes, so the inputs are summed as well
    has_gaps: bool = False  # see `Filter.staggered_pixels`
    edge_steps: int = 0  # if not zero, the gaps are half a register, in this many steps at each end of a run
    sums_in_order: bool = False  # so that a tile of any size gives the same bits

    def prefetcher(self, emitter: Emitter) -> Prefetcher | None:
        if self.fetch != "next block":
            return None
        tiles = (emitter.size(BIG_TILES) + emitter.size(SMALL_TILES)) * emitter.rows
        return Prefetcher(tiles, self.weights_step // (self.source.rows * self.runs.count_per_row * self._loads))

    @property
    def _loads(self) -> int:
        """The number of weight loads for each register in one run."""
        return -(-self.runs.length * ITEM_SIZE[self.source.type] // (LANE_BYTES * self.storage.steps_per_load))

    @property
    def loops_over_epilogue(self) -> bool:
        is_long = self.source.rows * self.runs.count_per_row * self.runs.length > _SHORT_SUM
        return (self.epilogue.scaling != "none" and is_long) or self.epilogue.is_costly

    def add_rows(self, tile: Tile, sums: Sums, rows: Value | int | None = None) -> Sums:
        """Adds the products of this many source rows, which by default are the window's."""

        def run(sums: Sums, source: Value, weights: Value) -> tuple[Sums, Value]:
            if self.edge_steps:
                return self._add_with_edges(tile, sums, source, weights)
            return self._add_products(tile, sums, source, weights, self._loads)

        return self._over_runs(tile, sums, run, rows)

    def accumulate(self, tile: Tile) -> Sums:
        biases, excess = self.biases(tile.block, tile.block.registers), self.storage.excess_bits
        if self.has_weight_offset:
            offset = tile.emitter.size(WEIGHT_OFFSET).resized("i32").splat(tile.emitter.target.lanes)
            sums = self.add_rows(tile, [[*biases, offset.like(0)]] * tile.pixels)
            return [list(map((inputs * offset).__add__, totals)) for *totals, inputs in sums]
        if not excess:
            return self.add_rows(tile, [biases] * tile.pixels)
        sums = self.add_rows(tile, self._zeros(tile))
        return [[(total >> excess) + bias for total, bias in zip(totals, biases, strict=True)] for totals in sums]

    def _add_with_edges(self, tile: Tile, sums: Sums, source: Value, weights: Value) -> tuple[Sums, Value]:
        """A step at the start shares a multiply-add with one at the end. That is quicker than masking their gaps."""
        lanes, size = tile.emitter.target.lanes, tile.emitter.target.bits // 8
        start, far = _Cursor(source, weights, LANE_BYTES, size), self._loads - self.edge_steps
        halves = [lane if 2 * lane < lanes else lanes + lane for lane in range(lanes)]

        def step(sums: Sums, source: Value, weights: Value) -> Sums:
            factor = weights.load("float", lanes).shuffle(halves, weights.load("float", lanes, far * size))
            updated = []
            for pixel, (total,) in enumerate(sums):
                own = source.at(pixel * self.source.step)
                first, last = (own.load("float", offset=k * LANE_BYTES).splat(lanes).fenced() for k in (0, far))
                updated.append([first.shuffle(halves, last).intrinsic("fmuladd", factor, total)])
            return updated

        sums, shared = _repeat(step, sums, start, self.edge_steps), start.after(self.edge_steps)
        sums, _ = replace(self, has_gaps=False)._add_products(tile, sums, *shared[:2], far - self.edge_steps)
        return sums, weights.at(self._loads * size)

    def _zeros(self, tile: Tile) -> Sums:
        return [
            [tile.emitter.f.constant(0, self._kind, tile.emitter.target.lanes)] * tile.block.registers
        ] * tile.pixels

    @property
    def _kind(self) -> str:
        return "float" if self.source.type == "float32" else "i32"

    def _add_products(self, tile: Tile, sums: Sums, source: Value, weights: Value, loads: int) -> tuple[Sums, Value]:
        """Returns the new sums, and the address after these weights."""
        target, storage, pixels = tile.emitter.target, self.storage, tile.pixels
        size = storage.load_bytes(target)
        depth_step = tile.block.registers * size if self.depth_step is None else self.depth_step
        # Each step depends on the one before, so a small tile alternates between several sets of sums.
        sets = min(
            -(-_SUMS_IN_FLIGHT // (pixels * tile.block.registers)), loads * storage.steps_per_load // _SHORT_SUM + 1
        )
        sets = 1 if self.sums_in_order else sets

        def factors_at(pointer: Value, register: int) -> Iterable[Value]:
            if self.depth_step is None:
                return storage.load(target, pointer.at(register * size))
            there = min(tile.block.channels - register * target.lanes, target.lanes)
            return [pointer.load_part(self._kind, there, target.lanes, register * size)]

        def factors_by_step(weights: Value) -> Iterable[list[Value]]:
            if self.fetch == "ahead":
                fetch_ahead(weights, depth_step)
            ones = [weights.f.constant(1, "i8", LANE_BYTES * target.lanes)] * self.has_weight_offset
            return (
                [*own, *ones]
                for own in zip(*(factors_at(weights, k) for k in range(tile.block.registers)), strict=True)
            )

        def step(sums: Sums, source: Value, weights: Value) -> Sums:
            for k, factors in enumerate(factors_by_step(weights)):
                updated = []
                for pixel, totals in enumerate(sums[:pixels]):
                    value = target.load_splat(source.at(pixel * self.source.step + k * LANE_BYTES), self.source.type)
                    updated.append([self._dot(target, *pair, value) for pair in zip(totals, factors, strict=True)])
                sums = sums[pixels:] + updated
            return sums

        fetch = tile.prefetcher.take(loads) if tile.prefetcher else None
        start = _Cursor(source, weights, source_stride=LANE_BYTES * storage.steps_per_load, weights_stride=depth_step)
        if storage.has_short_sums:
            sums = _in_short_sums(target, step, sums, start, loads, _SHORT_STEPS // storage.steps_per_load, fetch)
            return sums, weights.at(loads * depth_step)
        has_matrices = target.multiplies_matrices(self.source.type) and pixels > 1
        if has_matrices and loads * storage.steps_per_load >= _FEWEST_MATRIX_STEPS:
            count = -(-_MATRIX_STEPS // storage.steps_per_load)  # of loads, that make whole matrices

            def matrix_step(sums: Sums, source: Value, weights: Value) -> Sums:
                factors = [each for k in range(count) for each in factors_by_step(weights.at(k * depth_step))]
                return _add_matrix_steps(target, self.source, sums, source, factors)

            iterations, rest = divmod(loads, count)
            fetch_iteration = fetch and (lambda index: [fetch(index * count + k) for k in range(count)])
            sums = _repeat(matrix_step, transposed_pairs(sums), start.by(count), iterations, fetch=fetch_iteration)
            return _repeat(step, transposed_pairs(sums), start.after(loads - rest), rest), weights.at(
                loads * depth_step
            )
        unroll = -(-max(sets, _PRODUCTS_PER_ITERATION // (pixels * tile.block.registers)) // storage.steps_per_load)
        unroll += -unroll % sets if storage.steps_per_load == 1 else 0  # avoids moving sums between registers
        spare_sums = [[sums[0][0].like(0)] * len(sums[0])] * (pixels * (sets - 1))
        sums = _repeat(step, sums + spare_sums, start, loads, unroll=unroll, fetch=fetch)
        totals = [[reduce(Value.__add__, each) for each in zip(*sums[k::pixels], strict=True)] for k in range(pixels)]
        return totals, weights.at(loads * depth_step)

    def _dot(self, target: Target, total: Value, weights: Value, value: Value) -> Value:
        if self.has_gaps:
            is_tap = weights.bits_as("i32").compare("ne", _NEGATIVE_ZERO)
            if target.bits == _BITS_WITH_MASKS:
                return is_tap.select(value.intrinsic("fmuladd", weights, total), total)
            value = is_tap.select(value.fenced(), 0)  # or LLVM would load and spread the value in two steps
        if self.source.type == "float32":
            return value.intrinsic("fmuladd", weights, total)
        if self.source.type == "int16":
            total = target.dot_pairs(total, value, weights)
            return target.kept_in_order(total) if self.storage.steps_per_load > 1 else total
        if self.storage.has_short_sums:
            return target.kept_in_order(target.dot_short(total, value, weights))
        return target.dot_quads(total, value, weights, self.source.type)


@dataclass(frozen=True)
class BlockwiseSpec(DenseSpec):
    """Each run of `block_size` weights is summed as integers, and then added to float sums with its own scale."""

    block_size: int = 0
    scale_type: str = "float32"

    def accumulate(self, tile: Tile) -> Sums:
        f, lanes, kind = tile.emitter.f, tile.emitter.target.lanes, STORED_KIND[self.scale_type]
        blocks, scale_bytes = self.runs.length // self.block_size, lanes * ITEM_SIZE[self.scale_type]
        source = slot(tile.source_slots, 0).at(tile.source_offset)
        zeros = [f.constant(0, "float", lanes)] * (tile.pixels * tile.block.registers)
        with f.loop(blocks, [tile.block.weights, *zeros]) as loop:
            values = source.at(loop.index * (self.block_size * ITEM_SIZE[self.source.type]))
            sums, scales = self._add_products(tile, self._zeros(tile), values, loop.carried[0], self._loads // blocks)
            if self.fetch == "ahead":
                fetch_ahead(scales, tile.block.registers * scale_bytes)
            factors = [scales.load(kind, lanes, k * scale_bytes).as_float() for k in range(tile.block.registers)]
            terms = zip(_flat(sums), factors * tile.pixels, loop.carried[1:], strict=True)
            totals = [part.as_float().intrinsic("fmuladd", factor, total) for part, factor, total in terms]
            loop.carried = [scales.at(tile.block.registers * scale_bytes), *totals]
        unit = f.constant(2.0**-self.storage.excess_bits, "float", lanes)
        biases = [bias.bits_as("float") for bias in self.biases(tile.block, tile.block.registers)]
        pairs = zip(loop.carried[1:], biases * tile.pixels, strict=True)
        return _rows([total.intrinsic("fmuladd", unit, bias) for total, bias in pairs], tile.block.registers)


@dataclass(frozen=True)
class NarrowSpec(_RunsSpec):
    """For floats with too few output channels to fill a register. Lanes run along the window instead."""

    def accumulate(self, tile: Tile) -> Sums:
        f, lanes, size = tile.emitter.f, tile.emitter.target.lanes, tile.emitter.target.bits // 8
        whole, rest = divmod(self.runs.length, lanes)
        depth_step = tile.block.channels * size

        def step(sums: Sums, source: Value, weights: Value, count: int = lanes) -> Sums:
            factors, updated = [weights.load("float", lanes, k * size) for k in range(tile.block.channels)], []
            for pixel, totals in enumerate(sums):
                values = source.load_part("float", count, lanes, pixel * self.source.step)
                updated.append(
                    [values.intrinsic("fmuladd", w, total) for total, w in zip(totals, factors, strict=True)]
                )
            return updated

        def run(sums: Sums, source: Value, weights: Value) -> tuple[Sums, Value]:
            sums = _repeat(step, sums, _Cursor(source, weights, source_stride=size, weights_stride=depth_step), whole)
            if rest:
                sums = step(sums, source.at(whole * size), weights.at(whole * depth_step), rest)
            return sums, weights.at((whole + bool(rest)) * depth_step)

        partial_sums = self._over_runs(tile, [[f.constant(0, "float", lanes)] * tile.block.channels] * tile.pixels, run)
        bias = self.biases(tile.block, 1)[0].part(0, 1 << (tile.block.channels - 1).bit_length())
        return [
            [f.vector([across_lanes(x, Value.__add__).lane(0) for x in pixel]).part(0, bias.lanes) + bias]
            for pixel in partial_sums
        ]


def _flat(sums: Sums) -> list[Value]:
    return [value for pixel in sums for value in pixel]


def _rows(values: list[Value], width: int) -> Sums:
    return [values[start : start + width] for start in range(0, len(values), width)]


def transposed_pairs(sums: Sums) -> Sums:
    """Regroups two pixels' registers into their first two channels and their last two. It is its own inverse."""
    turned = list(sums)
    for pixel in range(0, len(sums) - 1, 2):
        for half, lanes in enumerate([(0, 1, 4, 5), (2, 3, 6, 7)]):
            turned[pixel + half] = [a.shuffle(lanes, b) for a, b in zip(sums[pixel], sums[pixel + 1], strict=True)]
    return turned


def _add_matrix_steps(target: Target, source: Source, sums: Sums, address: Value, factors: list[list[Value]]) -> Sums:
    """Adds two steps at a time, with an instruction that multiplies a 2x8 byte matrix by an 8x2 one.

    `sums` comes from `transposed_pairs`, and `factors` is indexed by step and register. An odd last pixel uses dot
    products. The weights keep their usual layout, so that one copy serves both a prompt and single tokens.
    """
    for step in range(0, len(factors), _MATRIX_STEPS):
        sums = _add_two_steps(target, source, sums, address.at(step * LANE_BYTES), factors[step : step + _MATRIX_STEPS])
    return sums


def _add_two_steps(target: Target, source: Source, sums: Sums, address: Value, factors: list[list[Value]]) -> Sums:
    steps = [(first.bits_as("i32"), second.bits_as("i32")) for first, second in zip(*factors, strict=True)]
    halves = [[a.shuffle(lanes, b) for a, b in steps] for lanes in [(0, 4, 1, 5), (2, 6, 3, 7)]]
    updated: Sums = []
    for pixel in range(0, len(sums) - 1, 2):
        rows = address.f.joined([address.load("i32", _MATRIX_STEPS, (pixel + k) * source.step) for k in range(2)])
        for totals, columns in zip(sums[pixel : pixel + 2], halves, strict=True):
            pairs = zip(totals, columns, strict=True)
            updated.append([target.dot_matrices(total, rows, column, source.type) for total, column in pairs])
    for totals in sums[len(updated) :]:
        for k, weights in enumerate(factors):
            value = target.load_splat(address.at(len(updated) * source.step + k * LANE_BYTES), source.type)
            totals = [target.dot_quads(x, value, w, source.type) for x, w in zip(totals, weights, strict=True)]
        updated.append(totals)
    return updated
