"""Attention with lanes along the queries. Keys and values are read one number at a time, so they may lie in any order.

The keys come in chunks whose scores stay in the fastest cache. Each query keeps its highest score so far, the sum of
its exponentials and its weighted sum of values, and scales the last two down whenever the first rises.
"""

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
            _Writer(self, emitter, line).write()
        return emitter.f


class _Writer:
    def __init__(self, spec: ManyQueriesSpec, emitter: Emitter, line: Line) -> None:
        self.spec, self.emitter, self.f, self.line = spec, emitter, emitter.f, line
        self.registers, self.pitch = spec.rows // spec.lanes, spec.rows * FLOAT
        self.queries = line.workspace
        self.sums = self.queries.at(spec.depth * self.pitch)
        self.scores = self.sums.at((spec.channels + spec.tile) * self.pitch)  # a last tile may start before its chunk

    def write(self) -> None:
        spec, line, f = self.spec, self.line, self.f
        self._transpose(line.queries, spec.queries.row_step, spec.depth, self.queries, is_inward=True)
        with f.loop(spec.channels) as channel:
            self._store(self.sums.at(channel.index * self.pitch), self._filled(0))
        # Chunks start at fixed places, so a query's bits do not depend on what its neighbours see.
        start = line.first - line.first.binary("urem", spec.chunk)
        with f.loop(line.stop - start, [*self._filled(LOWEST), *self._filled(0)], spec.chunk) as chunks:
            before, totals = chunks.carried[: self.registers], chunks.carried[self.registers :]
            first = start + chunks.index
            count = (line.stop - first).min(spec.chunk)
            highest = self._write_scores(first, count, before)
            shrink = [exponential(self.emitter, *pair) for pair in zip(before, highest, strict=True)]
            totals = self._exponentiate(count, highest, list(map(Value.__mul__, totals, shrink)))
            self._add_values(first, count, shrink)
            chunks.carried = [*highest, *totals]
        reciprocals = [total.like(1).binary("fdiv", total) for total in chunks.carried[self.registers :]]
        with f.loop(spec.channels) as channel:
            sums = self.sums.at(channel.index * self.pitch)
            self._store(sums, list(map(Value.__mul__, self._load(sums), reciprocals)))
        self._transpose(line.out, spec.out.row_step, spec.channels, self.sums, is_inward=False)

    def _write_scores(self, first: Value, count: Value, highest: list[Value]) -> list[Value]:
        spec, scorer = self.spec, self.spec.scorer(self.emitter, is_by_query=True)
        with self.f.loop(count, highest, spec.tile) as tiles:
            key = (first + tiles.index).min(self.emitter.size(0) - spec.tile)
            keys = self.line.keys.at(key * spec.keys.row_step)
            self._fetch_tile(keys.at(spec.tile * spec.keys.row_step), spec.keys, spec.depth)
            self._fetch_tile(self.line.values.at(key * spec.values.row_step), spec.values, spec.channels)
            zeros = [self._filled(0)] * spec.tile
            products = self._add_products(
                zeros, self.queries, spec.depth, keys, spec.keys.row_step, spec.keys.column_step
            )
            for k, row in enumerate(products):
                scores = [
                    spec.scored(scorer, self.line, product, register * spec.lanes, key + k, is_by_query=True)
                    for register, product in enumerate(row)
                ]
                self._store(self.scores.at((key - first) * self.pitch).at(k * self.pitch), scores)
                tiles.carried = list(map(Value.max, tiles.carried, scores))
        return tiles.carried

    def _fetch_tile(self, rows: Value, matrix: Matrix, columns: int) -> None:
        """Prefetches a tile. The rows of different heads are interleaved, which defeats the CPU's prefetcher."""
        if matrix.column_step == FLOAT:
            with self.f.loop(self.spec.tile) as tile:
                fetch(rows.at(tile.index * matrix.row_step), min(columns * FLOAT, _MOST_FETCHED))

    def _exponentiate(self, count: Value, highest: list[Value], totals: list[Value]) -> list[Value]:
        with self.f.loop(count, totals) as keys:
            address = self.scores.at(keys.index * self.pitch)
            shares = [exponential(self.emitter, *pair) for pair in zip(self._load(address), highest, strict=True)]
            self._store(address, shares)
            keys.carried = list(map(Value.__add__, keys.carried, shares))
        return keys.carried

    def _add_values(self, first: Value, count: Value, shrink: list[Value]) -> None:
        spec, (_, key_step, channel_step) = self.spec, self.spec.values
        whole, values = spec.channels - spec.channels % spec.tile, self.line.values.at(first * key_step)

        def add_tile(channel: Value, size: int) -> None:
            addresses = [self.sums.at(channel * self.pitch).at(k * self.pitch) for k in range(size)]
            sums = [list(map(Value.__mul__, self._load(address), shrink)) for address in addresses]
            sums = self._add_products(
                sums, self.scores, count, values.at(channel * channel_step), channel_step, key_step
            )
            for address, row in zip(addresses, sums, strict=True):
                self._store(address, row)

        if whole:
            with self.f.loop(whole, step=spec.tile) as tiles:
                add_tile(tiles.index, spec.tile)
        if whole < spec.channels:
            add_tile(self.f.constant(whole, "i64"), spec.channels - whole)

    def _add_products(
        self, sums: list[list[Value]], vectors: Value, count: Value | int, factors: Value, sum_step: int, step: int
    ) -> list[list[Value]]:
        """To each of the sums, adds `count` rows of the workspace, each times a factor of that sum's own."""
        with self.f.loop(count, [total for row in sums for total in row]) as loop:
            row, own, totals = (
                self._load(vectors.at(loop.index * self.pitch)),
                factors.at(loop.index * step),
                iter(loop.carried),
            )
            loop.carried = [
                factor.intrinsic("fmuladd", vector, next(totals))
                for factor in (own.load("float", offset=k * sum_step).splat(self.spec.lanes) for k in range(len(sums)))
                for vector in row
            ]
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

    def _filled(self, number: float) -> list[Value]:
        return [self.f.constant(number, "float", self.spec.lanes)] * self.registers

    def _load(self, address: Value) -> list[Value]:
        return [address.load("float", self.spec.lanes, k * self.spec.lanes * FLOAT) for k in range(self.registers)]

    def _store(self, address: Value, vectors: list[Value]) -> None:
        for k, vector in enumerate(vectors):
            address.store(vector, k * self.spec.lanes * FLOAT)
