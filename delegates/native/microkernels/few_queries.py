"""Attention for a few queries, as when a language model decodes. Its time goes to reading the keys and values once.

Lanes run along whichever axis of the keys and values is contiguous. The keys come in blocks of one register. A last
block that would run past the end is moved back, and its repeated keys get a weight of zero. Their values are masked
too, because zero times infinity would be NaN. Keys and values of int8 become floats as they are loaded.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ...ir.memory import ITEM_SIZE
from ..llvm import Function, Value, across_lanes, lane_totals
from ..targets import Target
from .attention import FLOAT, LOWEST, AttentionSpec, Line, exponential
from .emitter import Emitter
from .weights import fetch


@dataclass(frozen=True)
class FewQueriesSpec(AttentionSpec):
    """The workspace holds the scores, and then their exponentials, as [block, query, lane]."""

    repeats_keys: bool  # whether the last block is moved back
    zero_points: tuple[int, int]  # of the keys, and of the values

    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        with self.each_line(emitter) as line:
            _Writer(self, emitter, line).write()
        return emitter.f


class _Block(NamedTuple):
    key: Value  # the first
    repeated: Value  # how many of its keys belong to the block before
    scores: Value  # their address
    carried: list[Value]  # to be changed in place


class _Writer:
    def __init__(self, spec: FewQueriesSpec, emitter: Emitter, line: Line) -> None:
        self.spec, self.emitter, self.f, self.line = spec, emitter, emitter.f, line
        self.lanes, self.rows, self.size = spec.lanes, range(spec.rows), spec.lanes * FLOAT
        self.zero = self.f.constant(0, "float", spec.lanes)
        self.key_size, self.value_size = ITEM_SIZE[spec.keys.type], ITEM_SIZE[spec.values.type]
        self.most_sums = emitter.target.registers // 2

    def write(self) -> None:
        highest = self._write_scores()
        with self._each_block([self.zero] * len(self.rows)) as block:
            for row in self.rows:
                shares = exponential(
                    self.emitter, block.scores.load("float", self.lanes, row * self.size), highest[row]
                )
                block.scores.store(shares, row * self.size)
                block.carried[row] += shares
        totals = [across_lanes(total, Value.__add__) for total in block.carried]
        reciprocals = [total.like(1).binary("fdiv", total) for total in totals]
        if self.spec.values.column_step == self.value_size:
            self._weigh_by_channel(reciprocals)
        else:
            self._weigh_by_key(reciprocals)

    def _write_scores(self) -> list[Value]:
        spec, scorer = self.spec, self.spec.scorer(self.emitter, is_by_query=False)
        with self._each_block([self.zero.like(LOWEST)] * len(self.rows)) as block:
            keys = self.line.keys.at(block.key * spec.keys.row_step)
            is_by_depth = spec.keys.column_step == self.key_size
            products = self._products_by_depth(keys) if is_by_depth else self._products_by_key(keys)
            is_new = self._is_new(block)
            for row, product in zip(self.rows, products, strict=True):
                scores = is_new.select(
                    spec.scored(scorer, self.line, product, row, block.key, is_by_query=False), -float("inf")
                )
                block.scores.store(scores, row * self.size)
                block.carried[row] = block.carried[row].max(scores)
        return [across_lanes(highest, Value.max).splat(self.lanes) for highest in block.carried]

    def _products_by_depth(self, keys: Value) -> list[Value]:
        """The block's keys stay in the fastest cache from one query to the next."""
        products = []
        for row in self.rows:
            with self.f.loop(self.spec.depth, [self.zero] * self.lanes, self.lanes) as depth:
                queries, part = self.line.queries.at(depth.index * FLOAT), keys.at(depth.index * self.key_size)
                query = queries.load("float", self.lanes, row * self.spec.queries.row_step)
                own = (self._keys(part, k * self.spec.keys.row_step) for k in range(self.lanes))
                depth.carried = [query.intrinsic("fmuladd", *pair) for pair in zip(own, depth.carried, strict=True)]
            products.append(lane_totals(depth.carried))
        return products

    def _products_by_key(self, keys: Value) -> list[Value]:
        with self.f.loop(self.spec.depth, [self.zero] * len(self.rows)) as depth:
            vector = self._keys(keys.at(depth.index * self.spec.keys.column_step))
            queries = self.line.queries.at(depth.index * FLOAT)
            factors = (
                queries.load("float", offset=row * self.spec.queries.row_step).splat(self.lanes) for row in self.rows
            )
            depth.carried = [vector.intrinsic("fmuladd", *pair) for pair in zip(factors, depth.carried, strict=True)]
        return depth.carried

    def _weigh_by_channel(self, reciprocals: list[Value]) -> None:
        spec, key_step = self.spec, self.spec.values.row_step
        registers = self._tile(spec.channels // self.lanes)
        with self.f.loop(spec.channels, step=registers * self.lanes) as tiles:
            with self._each_block([self.zero] * (len(self.rows) * registers)) as block:
                count = self.f.constant(self.lanes, "i64") - block.repeated if spec.repeats_keys else self.lanes
                with self.f.loop(count, block.carried) as keys:
                    lane = keys.index + block.repeated if spec.repeats_keys else keys.index
                    values = self.line.values.at(tiles.index * self.value_size).at((block.key + lane) * key_step)
                    vectors = [self._values(values, k * self.lanes * self.value_size) for k in range(registers)]
                    shares = block.scores.at(lane * FLOAT)
                    factors = [shares.load("float", offset=row * self.size).splat(self.lanes) for row in self.rows]
                    keys.carried = _with_products(keys.carried, factors, vectors)
                block.carried[:] = keys.carried
            for position, total in enumerate(block.carried):
                row, k = divmod(position, registers)
                self.line.out.at(tiles.index * FLOAT).store(
                    total * reciprocals[row].splat(self.lanes), row * spec.out.row_step + k * self.size
                )

    def _weigh_by_key(self, reciprocals: list[Value]) -> None:
        spec, channel_step = self.spec, self.spec.values.column_step
        count = self._tile(spec.channels)
        with self.f.loop(spec.channels, step=count) as tiles:
            with self._each_block([self.zero] * (len(self.rows) * count)) as block:
                values = self.line.values.at(tiles.index * channel_step).at(block.key * self.value_size)
                vectors = [self._values(values, k * channel_step) for k in range(count)]
                if spec.repeats_keys:
                    is_new = self._is_new(block)
                    vectors = [is_new.select(vector, 0) for vector in vectors]
                for k in range(count):  # each channel is a short run of memory, which the CPU would not prefetch
                    fetch(values.at((count + k) * channel_step))
                shares = [block.scores.load("float", self.lanes, row * self.size) for row in self.rows]
                block.carried[:] = _with_products(block.carried, shares, vectors)
            for position, total in enumerate(block.carried):
                row, k = divmod(position, count)
                mean = across_lanes(total, Value.__add__) * reciprocals[row]
                self.line.out.at(tiles.index * FLOAT).store(mean, row * spec.out.row_step + k * FLOAT)

    def _keys(self, address: Value, offset: int = 0) -> Value:
        return self._floats(address, offset, self.spec.keys.type, self.spec.zero_points[0])

    def _values(self, address: Value, offset: int) -> Value:
        return self._floats(address, offset, self.spec.values.type, self.spec.zero_points[1])

    def _floats(self, address: Value, offset: int, type: str, zero_point: int) -> Value:
        if type == "float32":
            return address.load("float", self.lanes, offset)
        return (address.load("i8", self.lanes, offset).resized("i32") - zero_point).as_float()

    def _is_new(self, block: _Block) -> Value:
        return self.f.counting(self.lanes).compare("sge", block.repeated.resized("i32").splat(self.lanes))

    def _tile(self, total: int) -> int:
        """As many sums for each query as fit in registers, and divide the total."""
        return max(size for size in range(1, min(self.most_sums // len(self.rows), 4) + 1) if total % size == 0)

    @contextmanager
    def _each_block(self, carried: list[Value]) -> Iterator[_Block]:
        """Blocks start at fixed positions, so a query's result does not depend on the masks of its neighbours."""
        start = self.line.first.binary("and", -self.lanes)
        with self.f.loop(self.line.stop - start, carried, self.lanes) as loop:
            key = (start + loop.index).min(self.emitter.size(0) - self.lanes)
            scores = self.line.workspace.at(loop.index * (len(self.rows) * FLOAT))
            loop.carried = list(loop.carried)
            yield _Block(key, start + loop.index - key, scores, loop.carried)


def _with_products(sums: list[Value], by_row: list[Value], by_column: list[Value]) -> list[Value]:
    pairs = ((a, b) for a in by_row for b in by_column)
    return [a.intrinsic("fmuladd", b, total) for (a, b), total in zip(pairs, sums, strict=True)]
