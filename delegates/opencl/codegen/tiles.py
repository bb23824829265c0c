"""Register tiles: a few pixels by a few vectors of channels, summed together and then passed through the epilogue."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...ir.memory import View
from ...rendering.formula import Formula
from ...rendering.indexing import Axis
from .grid import Point, Span, combine_team, grid, team_size
from .indexing import Indexer
from .values import Value, lanes_for
from .writer import Writer


class Tile(NamedTuple):
    pixels: int
    vectors: int
    lanes: int

    @property
    def channels(self) -> int:
        return self.vectors * self.lanes


def choose_tile(writer: Writer, axes: Sequence[Axis], most_pixels: int, most_vectors: int) -> Tile:
    """The last two axes are pixels and channels."""
    traits, (pixels, channels) = writer.traits, (axis.size for axis in axes[-2:])
    lanes = lanes_for(channels, traits.lanes)
    # With one vector each, neighbouring work items read neighbouring weights.
    vectors = min(most_vectors, channels // lanes) if traits.is_cpu else 1
    choices = [count for count in ((6, 4, 1) if traits.is_cpu else (8, 4, 2, 1)) if count <= min(pixels, most_pixels)]
    if not traits.is_cpu:
        points = math.prod(axis.size for axis in axes) // lanes
        choices = [count for count in choices if points // count >= traits.busy_items] or [1]
    # A tile loads its weights once, which costs about as much as one more pixel.
    return Tile(min(choices, key=lambda count: Span(pixels, count).points * (count + 1)), vectors, lanes)


class Sums:
    """The accumulators of one tile. Integers are unsigned, so that they wrap."""

    def __init__(self, writer: Writer, axes: Sequence[Axis], tile: Tile, point: Point, is_float: bool) -> None:
        self._writer, self._axes, self.tile, self.point = writer, axes, tile, point
        self._type = "float" if is_float else "uint"
        zero = Value("0", self._type).spread(tile.lanes)
        self._sums = [writer.let(zero) for _ in range(tile.pixels * tile.vectors)]

    def indices(self, pixel: int | str = 0, vector: int | str = 0) -> dict[Axis, str]:
        *outer, first_pixel, first_channel = self.point.starts
        inner = f"{first_pixel} + {pixel}", f"{first_channel} + {vector} * {self.tile.lanes}"
        return dict(zip(self._axes, (*outer, *inner), strict=True))

    def operand(self, stored: Value, zero_point: str = "0") -> Value:
        if self._type == "uint":
            stored = Value(f"{stored.to('int')} - {zero_point}", "int", stored.lanes).bits_as("uint")
        return self._writer.let(stored.spread(self.tile.lanes))

    def add(self, pixel: int, vector: int, a: Value, b: Value) -> None:
        total = self._sums[pixel * self.tile.vectors + vector]
        update = f"MULTIPLY_ADD({a}, {b}, {total})" if self._type == "float" else f"{a} * {b} + {total}"
        self._writer.line(f"{total} = {update};")

    def finish(self, epilogue: Formula, out: View) -> None:
        """On a CPU the loop stays rolled, which builds several times faster. Elsewhere it must stay in registers."""
        writer, count, vectors = self._writer, len(self._sums), self.tile.vectors
        combine_team(writer, self.point.team, self._sums[0], "({} + {})".format)
        writer.line(f"{self._sums[0].c_type} sums[] = {{{', '.join(map(str, self._sums))}}};")
        with writer.loop(str(count), unroll=1 if writer.traits.is_cpu else count) as k:
            indexer = Indexer(writer, self.indices(f"{k} / {vectors}", f"{k} % {vectors}"), self.tile.lanes)
            total = Value(f"sums[{k}]", self._type, self.tile.lanes)
            indexer.store(out, epilogue.at(indexer, total if self._type == "float" else total.bits_as("int")))


@contextmanager
def tiled(writer: Writer, axes: Sequence[Axis], tile: Tile, is_float: bool, depth: int = 1) -> Iterator[Sums]:
    """`depth` is the length of the loop that a team of work items may share."""
    spans = [Span(axis.size) for axis in axes[:-2]]
    spans += [Span(axes[-2].size, tile.pixels), Span(axes[-1].size, tile.channels)]
    team = team_size(writer, spans, depth) if tile.pixels * tile.vectors == 1 else 1
    with grid(writer, spans, team) as point:
        yield Sums(writer, axes, tile, point, is_float)
