"""Attention for many queries with int16 products. It follows `many_queries.py`, and sums two products in each lane.

The keys and values arrive quantized, with a scale for each key (see `native/attention_operands.py`). The kernel
quantizes each query, and each query's shares of a chunk once they are multiplied by the values' scales. No scale is
therefore shared between keys, except through shares, and a hidden key's share is zero.
"""

import math
from dataclasses import dataclass

from ..llvm import Function, Value
from ..targets import Target
from .attention import FLOAT, Line, exponential
from .emitter import Emitter
from .many_queries import ManyQueriesSpec, Writer

LARGEST_STEP = 2**13 - 1
"""The largest magnitude of a quantized key or value."""

MOST_TERMS = 2**10
"""In one sum. Each may grow by a half when it is rounded."""

ROUNDER = 1.5 * 2**23
"""Adding this to a float leaves the nearest integer in its low bits."""

_CHUNK = 128  # keys, roughly
_LARGEST_INT16 = 2**15 - 1
_LARGEST_TOTAL = 2**31 // LARGEST_STEP - MOST_TERMS  # of the magnitudes that the kernel quantizes, so sums fit int32
_SMALLEST_SCALE = 2.0**-126  # it has a reciprocal


@dataclass(frozen=True)
class Int16AttentionSpec(ManyQueriesSpec):
    """The last of the score's views is not part of its formula, but has the values' scales."""

    @property
    def chunk(self) -> int:
        """It is even, so that no pair of values lies in two chunks."""
        return -(-_CHUNK // (2 * self.tile)) * 2 * self.tile

    @property
    def workspace_bytes(self) -> int:
        return super().workspace_bytes + self.rows * FLOAT  # for a hidden key that completes the last pair

    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        with self.each_line(emitter) as line:
            _Int16Writer(self, emitter, line).write()
        return emitter.f


class _Int16Writer(Writer):
    def __init__(self, spec: Int16AttentionSpec, emitter: Emitter, line: Line) -> None:
        super().__init__(spec, emitter, line)
        self.query_scales: list[Value] = []

    def read_queries(self) -> None:
        super().read_queries()
        with self.f.loop(self.spec.depth, self.filled(0) * 2) as depth:
            queries = self.load(self.queries.at(depth.index * self.pitch))
            depth.carried = _with_magnitudes(depth.carried, [query.intrinsic("fabs") for query in queries])
        self.query_scales = self._quantize(self.queries, self.spec.depth // 2, depth.carried)

    def products_with_keys(self, keys: Value) -> list[list[Value]]:
        spec = self.spec
        sums = self.add_products(self._zeros(spec.tile), self.queries, spec.depth // 2, keys, spec.keys.row_step, FLOAT)
        return [[total.as_float() * scale for total, scale in zip(row, self.query_scales, strict=True)] for row in sums]

    def add_chunk(
        self, first: Value, count: Value, highest: list[Value], totals: list[Value], shrink: list[Value]
    ) -> list[Value]:
        pairs = (count + 1) >> 1
        totals, magnitudes = self._exponentiate(first, count, pairs, highest, totals)
        scales = self._quantize(self.scores, pairs, magnitudes)
        _, pair_step, channel_step = self.spec.values
        values = self.line.values.at((first >> 1) * pair_step)
        for channel, addresses in self.each_tile_of_sums():
            own = values.at(channel * channel_step)
            sums = self.add_products(self._zeros(len(addresses)), self.scores, pairs, own, channel_step, pair_step)
            for address, row in zip(addresses, sums, strict=True):
                before = map(Value.__mul__, self.load(address), shrink)
                terms = zip(row, scales, before, strict=True)
                self.store(address, [new.as_float().intrinsic("fmuladd", scale, old) for new, scale, old in terms])
        return totals

    def _exponentiate(
        self, first: Value, count: Value, pairs: Value, highest: list[Value], totals: list[Value]
    ) -> tuple[list[Value], list[Value]]:
        """Replaces scores with shares times the values' scales. Returns the new totals, and the magnitudes."""
        lanes, scale_step = self.spec.lanes, self.spec.score_views[-1].column_step
        self.store(self.scores.at(count * self.pitch), self.filled(-math.inf))
        with self.f.loop(pairs, [*totals, *self.filled(0) * 2]) as pair:
            rows = [self.scores.at(pair.index * (2 * self.pitch)).at(k * self.pitch) for k in range(2)]
            # An exponential is a long chain of instructions. In wide vectors, two keys' chains are interleaved.
            both = [
                exponential(self.emitter, self.f.joined([even, odd]), self.f.joined([most, most]), "rough_share")
                for even, odd, most in zip(*map(self.load, rows), highest, strict=True)
            ]
            for k, row in enumerate(rows):
                shares, key = [each.part(k * lanes, lanes) for each in both], (pair.index * 2 + k).min(count - 1)
                scale = self.line.score_views[-1].at((first + key) * scale_step).load("float").splat(lanes)
                self.store(row, scaled := [share * scale for share in shares])
                magnitudes = _with_magnitudes(pair.carried[self.registers :], scaled)
                pair.carried = [*map(Value.__add__, pair.carried, shares), *magnitudes]
        return pair.carried[: self.registers], pair.carried[self.registers :]

    def _quantize(self, rows: Value, pairs: Value | int, magnitudes: list[Value]) -> list[Value]:
        """Replaces rows of floats with half as many rows of pairs of int16. Returns each column's scale.

        A column with a NaN gets a scale of NaN, because `max` keeps one that is in its first operand.
        """
        scales = [
            (total * (1 / _LARGEST_TOTAL)).max(largest * (1 / _LARGEST_INT16)).max(_SMALLEST_SCALE)
            for total, largest in zip(magnitudes, magnitudes[self.registers :], strict=False)
        ]
        factors = [scale.like(1).binary("fdiv", scale) for scale in scales]
        with self.f.loop(pairs) as pair:
            even = rows.at(pair.index * (2 * self.pitch))
            paired = list(map(_as_pairs, self.load(even), self.load(even.at(self.pitch)), factors))
            self.store(rows.at(pair.index * self.pitch), paired)
        return scales

    def _zeros(self, count: int) -> list[list[Value]]:
        return [[self.f.constant(0, "i32", self.spec.lanes)] * self.registers] * count


def _with_magnitudes(so_far: list[Value], magnitudes: list[Value]) -> list[Value]:
    """`so_far` has the totals of the magnitudes, and then the largest."""
    return [*map(Value.__add__, so_far, magnitudes), *map(Value.max, so_far[len(magnitudes) :], magnitudes)]


def _as_pairs(first: Value, second: Value, factor: Value) -> Value:
    low, high = (x.intrinsic("fmuladd", factor, x.like(ROUNDER)).bits_as("i32") for x in (first, second))
    halves = [lane + 2 * low.lanes * (lane & 1) for lane in range(2 * low.lanes)]
    return low.bits_as("i16").shuffle(halves, (high << 16).bits_as("i16")).bits_as("i32")
