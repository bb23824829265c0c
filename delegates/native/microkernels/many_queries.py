"""Attention with lanes along the queries. Keys and values are read one number at a time, so they may lie in any order.

The keys come in chunks whose scores stay in the fastest cache. Each query keeps its highest score so far, the sum of
its exponentials and its weighted sum of values, and scales the last two down whenever the first rises.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ...ir.memory import power_of_two_at_most
from ..llvm import Function, Value, transposed
from ..targets import Target
from .attention import FLOAT, LOWEST, AttentionSpec, Line, Matrix, exponential
from .emitter import Emitter
from .weights import fetch

_CHUNK = 72  # keys, roughly
_MOST_FETCHED = 512  # bytes of a row


@dataclass(frozen=True)
class ManyQueriesSpec(AttentionSpec):
    """The workspace holds, each with a column for each query: the queries, the weighted sums, and a chunk's scores."""

    tile: int  # how many keys, or channels of values, are in registers at once

    @property
    def chunk(self) -> int:
        return -(-_CHUNK // self.tile) * self.tile

    @property
    def workspace_bytes(self) -> int:
        return (self.depth + self.channels + self.tile + self.chunk) * self.rows * FLOAT

    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        with self.each_line(emitter) as line:
            Writer(self, emitter, line).write()
        return emitter.f


class Writer:
    def __init__(self, spec: ManyQueriesSpec, emitter: Emitter, line: Line) -> None:
        self.spec, self.emitter, self.f, self.line = spec, emitter, emitter.f, line
        self.registers, self.pitch = spec.rows // spec.lanes, spec.rows * FLOAT
        self.queries = line.workspace
        self.sums = self.queries.at(spec.depth * self.pitch)
        self.scores = self.sums.at((spec.channels + spec.tile) * self.pitch)  # a last tile may start before its chunk

    def write(self) -> None:
        spec, line, f = self.spec, self.line, self.f
        self.read_queries()
        with f.loop(spec.channels) as channel:
            self.store(self.sums.at(channel.index * self.pitch), self.filled(0))
        # Chunks start at fixed places, so a query's bits do not depend on what its neighbours see.
        start = line.first - line.first.binary("urem", spec.chunk)
        with f.loop(line.stop - start, [*self.filled(LOWEST), *self.filled(0)], spec.chunk) as chunks:
            before, totals = chunks.carried[: self.registers], chunks.carried[self.registers :]
            first = start + chunks.index
            count = (line.stop - first).min(spec.chunk)
            highest = self._write_scores(first, count, before)
            shrink = [exponential(self.emitter, *pair) for pair in zip(before, highest, strict=True)]
            totals = self.add_chunk(first, count, highest, list(map(Value.__mul__, totals, shrink)), shrink)
            chunks.carried = [*highest, *totals]
        reciprocals = [total.like(1).binary("fdiv", total) for total in chunks.carried[self.registers :]]
        with f.loop(spec.channels) as channel:
            sums = self.sums.at(channel.index * self.pitch)
            self.store(sums, list(map(Value.__mul__, self.load(sums), reciprocals)))
        self._transpose(line.out, spec.out.row_step, spec.channels, self.sums, is_inward=False)

    def read_queries(self) -> None:
        self._transpose(self.line.queries, self.spec.queries.row_step, self.spec.depth, self.queries, is_inward=True)

    def products_with_keys(self, keys: Value) -> list[list[Value]]:
        """For each of a tile's keys, which start at this address."""
        spec, zeros = self.spec, [self.filled(0)] * self.spec.tile
        return self.add_products(zeros, self.queries, spec.depth, keys, spec.keys.row_step, spec.keys.column_step)

    def _write_scores(self, first: Value, count: Value, highest: list[Value]) -> list[Value]:
        spec, scorer = self.spec, self.spec.scorer(self.emitter, is_by_query=True)
        with self.f.loop(count, highest, spec.tile) as tiles:
            key = (first + tiles.index).min(self.line.stop - spec.tile).max(0)  # the last tile is moved back
            keys = self.line.keys.at(key * spec.keys.row_step)
            self._fetch_tile(keys.at(spec.tile * spec.keys.row_step), spec.keys, spec.depth)
            self._fetch_tile(self.line.values.at(key * spec.values.row_step), spec.values, spec.channels)
            for k, row in enumerate(self.products_with_keys(keys)):
                scores = [
                    spec.scored(scorer, self.line, product, register * spec.lanes, key + k, is_by_query=True)
                    for register, product in enumerate(row)
                ]
                self.store(self.scores.at((key - first) * self.pitch).at(k * self.pitch), scores)
                tiles.carried = list(map(Value.max, tiles.carried, scores))
        return tiles.carried

    def _fetch_tile(self, rows: Value, matrix: Matrix, columns: int) -> None:
        """Prefetches a tile. The floats of different heads are interleaved, which defeats the CPU's prefetcher."""
        if matrix.type == "float32" and matrix.column_step == FLOAT:
            with self.f.loop(self.spec.tile) as tile:
                fetch(rows.at(tile.index * matrix.row_step), min(columns * FLOAT, _MOST_FETCHED))

    def add_chunk(
        self, first: Value, count: Value, highest: list[Value], totals: list[Value], shrink: list[Value]
    ) -> list[Value]:
        """Turns a chunk's scores into shares, and adds its weighted values to the sums. Returns the new totals."""
        with self.f.loop(count, totals) as keys:
            address = self.scores.at(keys.index * self.pitch)
            shares = [exponential(self.emitter, *pair) for pair in zip(self.load(address), highest, strict=True)]
            self.store(address, shares)
            keys.carried = list(map(Value.__add__, keys.carried, shares))
        _, key_step, channel_step = self.spec.values
        values = self.line.values.at(first * key_step)
        for channel, addresses in self.each_tile_of_sums():
            sums = [list(map(Value.__mul__, self.load(address), shrink)) for address in addresses]
            sums = self.add_products(
                sums, self.scores, count, values.at(channel * channel_step), channel_step, key_step
            )
            for address, row in zip(addresses, sums, strict=True):
                self.store(address, row)
        return keys.carried

    def each_tile_of_sums(self) -> Iterator[tuple[Value, list[Value]]]:
        """Yields a tile's first channel and the addresses of its sums: in a loop, and again for a smaller one."""
        channels, tile = self.spec.channels, self.spec.tile

        def tile_at(channel: Value, size: int) -> tuple[Value, list[Value]]:
            return channel, [self.sums.at(channel * self.pitch).at(k * self.pitch) for k in range(size)]

        if whole := channels - channels % tile:
            with self.f.loop(whole, step=tile) as tiles:
                yield tile_at(tiles.index, tile)
        if whole < channels:
            yield tile_at(self.f.constant(whole, "i64"), channels - whole)

    def add_products(
        self, sums: list[list[Value]], vectors: Value, count: Value | int, factors: Value, sum_step: int, step: int
    ) -> list[list[Value]]:
        """To each of the sums, adds `count` rows of the workspace, each times a factor of that sum's own.

        If the sums are integers, each lane of a row and each factor is a pair of int16.
        """
        kind, target = sums[0][0].kind, self.emitter.target
        with self.f.loop(count, [total for row in sums for total in row]) as loop:
            row, own = self.load(vectors.at(loop.index * self.pitch), kind), factors.at(loop.index * step)
            splats = (own.load(kind, offset=k * sum_step).splat(self.spec.lanes) for k in range(len(sums)))
            pairs = ((factor, vector) for factor in splats for vector in row)
            loop.carried = [target.dot(total, *pair) for total, pair in zip(loop.carried, pairs, strict=True)]
        return [loop.carried[start : start + self.registers] for start in range(0, len(loop.carried), self.registers)]

    def _transpose(self, matrix: Value, row_step: int, columns: int, turned: Value, is_inward: bool) -> None:
        """Between a matrix with a row for each query and the workspace, in squares. The last is moved back to fit."""
        size = min(self.spec.lanes, power_of_two_at_most(columns))
        with self.f.loop(self.spec.rows, step=size) as rows, self.f.loop(columns, step=size) as across:
            column = across.index.min(columns - size)
            outer = matrix.at(rows.index * row_step).at(column * FLOAT), row_step
            inner = turned.at(column * self.pitch).at(rows.index * FLOAT), self.pitch
            (source, source_step), (target, target_step) = (outer, inner) if is_inward else (inner, outer)
            for k, vector in enumerate(transposed([source.load("float", size, k * source_step) for k in range(size)])):
                target.store(vector, k * target_step)

    def filled(self, number: float) -> list[Value]:
        return [self.f.constant(number, "float", self.spec.lanes)] * self.registers

    def load(self, address: Value, kind: str = "float") -> list[Value]:
        return [address.load(kind, self.spec.lanes, k * self.spec.lanes * FLOAT) for k in range(self.registers)]

    def store(self, address: Value, vectors: list[Value]) -> None:
        for k, vector in enumerate(vectors):
            address.store(vector, k * self.spec.lanes * FLOAT)
