"""Kernels in which every output channel sums over every input channel: convolutions and matrix products."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ...ir.constants import ITEM_SIZE
from ..emit.emitter import Emitter
from ..emit.llvm import Value
from ..instructions import WORD
from ..packing import LANE
from ..targets import Target
from .prefetch import Prefetcher
from .tiles import BIG_TILES, SMALL_TILES, Sums, Tile, TiledSpec

_SHORT_SUM = 32
_Step = Callable[[Sums, Value, Value], Sums]


class Runs(NamedTuple):
    """In each source row a window is some runs of adjacent values: just one, unless its pixels have gaps between."""

    count_per_row: int
    length: int  # in values
    step: int  # in bytes


@dataclass(frozen=True)
class _RunsSpec(TiledSpec):
    runs: Runs

    def _over_runs(self, tile: Tile, sums: Sums, run: Callable[[Sums, Value, Value], tuple[Sums, Value]]) -> Sums:
        """`run` takes the sums, the source and the weights, and returns new sums and the next run's weights."""
        f, width = tile.emitter.f, len(sums[0])
        with f.loop(self.source.rows, [tile.weights, *_flat(sums)]) as rows:
            source = tile.source_slots.at(rows.index * WORD).load("ptr").at(tile.source_offset)
            with f.loop(self.runs.count_per_row, rows.carried) as runs:
                sums, weights = run(
                    _rows(runs.carried[1:], width), source.at(runs.index * self.runs.step), runs.carried[0]
                )
                runs.carried = [weights, *_flat(sums)]
            rows.carried = runs.carried
        return _rows(rows.carried[1:], width)


def _repeat(
    sums: Sums,
    source: Value,
    weights: Value,
    count: int,
    steps: tuple[int, int],
    unroll: int,
    step: _Step,
    fetch: Callable[[Value], object] | None = None,
) -> Sums:
    """Takes `count` steps, moving the source and the weights on by `steps` bytes after each."""
    width, looped = len(sums[0]), count - count % unroll
    if looped:
        with source.f.loop(looped, _flat(sums), unroll) as loop:
            sums = _rows(loop.carried, width)
            values, factors = source.at(loop.index * steps[0]), weights.at(loop.index * steps[1])
            if fetch:
                fetch(loop.index)
            for k in range(unroll):
                sums = step(sums, values.at(k * steps[0]), factors.at(k * steps[1]))
            loop.carried = _flat(sums)
        sums = _rows(loop.carried, width)
    for k in range(looped, count):
        sums = step(sums, source.at(k * steps[0]), weights.at(k * steps[1]))
    return sums


@dataclass(frozen=True)
class DenseSpec(_RunsSpec):
    """Lanes run along output channels. Each lane of the source is spread across a register."""

    depth_step: int | None  # bytes between the weights of successive lanes of source; None if they are packed
    unroll: int
    has_byte_weights: bool = False  # int16 weights kept as int8, for when reading them takes longer than using them
    prefetches: bool = False

    def prefetcher(self, emitter: Emitter) -> Prefetcher | None:
        if not self.prefetches:
            return None
        tiles = (emitter.size(BIG_TILES) + emitter.size(SMALL_TILES)) * emitter.rows
        return Prefetcher(tiles, self.weights_step // (self.source.rows * self.runs.count_per_row * self._steps))

    @property
    def _steps(self) -> int:
        """In one run."""
        return -(-self.runs.length * ITEM_SIZE[self.source.type] // LANE)

    @property
    def loops_over_epilogue(self) -> bool:
        return (
            self.epilogue.scaling != "none"
            and self.source.rows * self.runs.count_per_row * self.runs.length > _SHORT_SUM
        )

    def accumulate(self, tile: Tile) -> Sums:
        target = tile.emitter.target
        kind, size = (
            "float" if self.source.type == "float32" else "i32",
            target.bits // (16 if self.has_byte_weights else 8),
        )
        steps = self._steps
        depth_step = tile.registers * size if self.depth_step is None else self.depth_step

        def weights_at(pointer: Value, register: int) -> Value:
            if self.has_byte_weights:
                return pointer.load("i8", size, register * size).resized("i16")
            there = target.lanes if self.depth_step is None else tile.channels - register * target.lanes
            return pointer.load_part(kind, min(there, target.lanes), target.lanes, register * size)

        def step(sums: Sums, source: Value, weights: Value) -> Sums:
            factors, updated = [weights_at(weights, k) for k in range(tile.registers)], []
            for pixel, totals in enumerate(sums):
                value = source.load(kind, offset=pixel * self.source.step).splat(target.lanes)
                updated.append([self._dot(target, total, value, w) for total, w in zip(totals, factors, strict=True)])
            return updated

        def run(sums: Sums, source: Value, weights: Value) -> tuple[Sums, Value]:
            fetch = tile.prefetcher.take(steps) if tile.prefetcher else None
            sums = _repeat(sums, source, weights, steps, (LANE, depth_step), self.unroll, step, fetch)
            return sums, weights.at(steps * depth_step)

        return self._over_runs(tile, self.biases(tile, tile.registers), run)

    def _dot(self, target: Target, total: Value, value: Value, weights: Value) -> Value:
        if self.source.type == "float32":
            return value.intrinsic("fmuladd", weights, total)
        return (target.dot_pairs if self.source.type == "int16" else target.dot_quads)(total, value, weights)


@dataclass(frozen=True)
class NarrowSpec(_RunsSpec):
    """For floats with too few output channels to fill a register. Lanes run along the window instead."""

    def accumulate(self, tile: Tile) -> Sums:
        f, lanes, size = tile.emitter.f, tile.emitter.target.lanes, tile.emitter.target.bits // 8
        whole, rest = divmod(self.runs.length, lanes)
        depth_step = tile.channels * size

        def step(sums: Sums, source: Value, weights: Value, count: int = lanes) -> Sums:
            factors, updated = [weights.load("float", lanes, k * size) for k in range(tile.channels)], []
            for pixel, totals in enumerate(sums):
                values = source.load_part("float", count, lanes, pixel * self.source.step)
                updated.append(
                    [values.intrinsic("fmuladd", w, total) for total, w in zip(totals, factors, strict=True)]
                )
            return updated

        def run(sums: Sums, source: Value, weights: Value) -> tuple[Sums, Value]:
            sums = _repeat(sums, source, weights, whole, (size, depth_step), 1, step)
            if rest:
                sums = step(sums, source.at(whole * size), weights.at(whole * depth_step), rest)
            return sums, weights.at((whole + bool(rest)) * depth_step)

        partial_sums = self._over_runs(tile, [[f.constant(0, "float", lanes)] * tile.channels] * tile.pixels, run)
        bias = self.biases(tile, 1)[0][0].part(0, 1 << (tile.channels - 1).bit_length())
        return [[f.vector([_lane_total(x) for x in pixel]).part(0, bias.lanes) + bias] for pixel in partial_sums]


def _lane_total(x: Value) -> Value:
    while x.lanes > 1:
        x = x.part(0, x.lanes // 2) + x.part(x.lanes // 2, x.lanes // 2)
    return x.lane(0)


def _flat(sums: Sums) -> list[Value]:
    return [value for pixel in sums for value in pixel]


def _rows(values: list[Value], width: int) -> Sums:
    return [values[start : start + width] for start in range(0, len(values), width)]
