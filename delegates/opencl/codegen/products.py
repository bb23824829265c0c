"""Kernels for dense and depthwise convolutions, and for matrix products."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ....kernels.arithmetic.window import WindowAxis
from ...ir.memory import constant
from ...ir.operations import Convolve, MatMul
from ...rendering.formula import Formula
from ...rendering.indexing import Axis, axes_of, merged
from ...rendering.statements import STORED
from .filters import epilogue_of, is_float, packed_weights
from .indexing import Indexer
from .tiles import Sums, choose_tile, tiled
from .values import Value, vector_at
from .writer import Writer

_WIDEST_TILED_WINDOW = 7  # a depthwise row is unrolled, for every pixel of the tile


def write_dense(writer: Writer, operation: Convolve) -> None:
    epilogue, source, out = Formula(epilogue_of(operation)), operation.source, operation.out
    is_pointwise = all(axis.taps == 1 and not axis.before and not axis.after for axis in operation.window)
    views = [out, *epilogue.views]
    if is_pointwise:  # rows can then be joined, which fills the tiles
        steps = (1, *(axis.stride for axis in operation.window), 0)
        pixels = source.restrided(out.shape, [a * b for a, b in zip(source.strides, steps, strict=True)])
        *leading, channels = axes_of(out.shape, [*views, pixels])
        axes = [*merged(leading), channels]
    else:
        axes = axes_of(out.shape, views)
    tile = choose_tile(writer, axes, most_pixels=8, most_vectors=2)
    with tiled(writer, axes, tile, is_float(operation), depth=source.shape[3]) as sums:
        weights = _Weights(writer, operation, sums)
        if is_pointwise:
            indexers = (Indexer(writer, sums.indices(pixel)) for pixel in range(tile.pixels))
            pointer = writer.pointer(source.buffer)
            rows = [_row(writer, operation, f"{pointer} + ({indexer.position(pixels)})") for indexer in indexers]
            _sum_depth(writer, operation, sums, rows, weights, tap="0")
        else:
            across = operation.window[1]
            with _window_rows(writer, operation, sums) as (y, row_at):
                taps, stride, dilation = map(writer.size, (across.taps, across.stride, across.dilation))
                with writer.loop(taps) as x:
                    rows = [row_at(f"{pixel} * {stride} + {x} * {dilation}") for pixel in range(tile.pixels)]
                    _sum_depth(writer, operation, sums, rows, weights, tap=f"{y} * {taps} + {x}")
        sums.finish(epilogue, out)


def write_depthwise(writer: Writer, operation: Convolve) -> None:
    """Each pixel of the source is loaded once for all the outputs in the tile that see it."""
    epilogue, across, out = Formula(epilogue_of(operation)), operation.window[1], operation.out
    axes = axes_of(out.shape, [out, *epilogue.views])
    tile = choose_tile(writer, axes, most_pixels=4 if across.taps <= _WIDEST_TILED_WINDOW else 1, most_vectors=1)
    uses: dict[int, list[tuple[int, int]]] = {}
    for pixel in range(tile.pixels):
        for x in range(across.taps):
            uses.setdefault(pixel * across.stride + x * across.dilation, []).append((pixel, x))
    with tiled(writer, axes, tile, is_float(operation)) as sums:
        weights, zero_point = _Weights(writer, operation, sums), writer.number(operation.zero_point)
        channel, type = sums.point.starts[-1], STORED[operation.source.type]
        with _window_rows(writer, operation, sums) as (y, row_at):
            taps = [weights.at(f"{y} * {across.taps} + {x}")[0] for x in range(across.taps)]
            for column in sorted(uses):
                value = sums.operand(vector_at(row_at(str(column)), channel, type, tile.lanes), zero_point)
                for pixel, x in uses[column]:
                    sums.add(pixel, 0, value, taps[x])
        sums.finish(epilogue, out)


def write_matmul(writer: Writer, operation: MatMul) -> None:
    epilogue, out, depth = Formula(epilogue_of(operation)), operation.out, operation.left.shape[3]
    # Each factor as it is at the first step of the depth, spread over the output.
    left = operation.left.sliced(3, 0, 1).broadcast(out.shape)
    right = operation.right.sliced(2, 0, 1).broadcast(out.shape)
    axes = axes_of(out.shape, [out, *epilogue.views, left, right])
    left_depth = Axis(depth, {left: operation.left.strides[3]})
    right_depth = Axis(depth, {right: operation.right.strides[2]})
    tile = choose_tile(writer, axes, most_pixels=8, most_vectors=2)
    with tiled(writer, axes, tile, is_float(operation), depth=depth) as sums:
        left_zero, right_zero = map(writer.number, operation.zero_points)
        with _shared_loop(writer, sums, writer.size(depth)) as k:
            indexers = [Indexer(writer, {right_depth: k} | sums.indices(0, v), tile.lanes) for v in range(tile.vectors)]
            columns = [sums.operand(indexer.load(right), right_zero) for indexer in indexers]
            for pixel in range(tile.pixels):
                value = sums.operand(Indexer(writer, {left_depth: k} | sums.indices(pixel)).load(left), left_zero)
                for vector, column in enumerate(columns):
                    sums.add(pixel, vector, value, column)
        sums.finish(epilogue, out)


class _Weights:
    """On a CPU a tile's weights lie together. Elsewhere all outputs do, whatever the tile, so that reads coalesce."""

    def __init__(self, writer: Writer, operation: Convolve, sums: Sums) -> None:
        outputs, *inner = operation.filter.weights.shape
        self._sums, tile, point = sums, sums.tile, sums.point
        if writer.traits.is_cpu:
            packed, self._stride = packed_weights(operation.filter, block=tile.channels), str(tile.channels)
            start = f"(size_t){point.steps[-1]} * {writer.size(math.prod(inner) * tile.channels)}"
        else:
            packed, self._stride = packed_weights(operation.filter, block=outputs), writer.size(outputs)
            start = point.starts[-1]
        self._type = STORED[packed.type]
        self._pointer = writer.let(f"{writer.pointer(packed)} + {start}", f"__global const {self._type}*").code

    def at(self, step: str) -> list[Value]:
        lanes, vectors = self._sums.tile.lanes, self._sums.tile.vectors
        indices = (f"(size_t)({step}) * {self._stride} + {vector * lanes}" for vector in range(vectors))
        return [self._sums.operand(vector_at(self._pointer, index, self._type, lanes)) for index in indices]


def _row(writer: Writer, operation: Convolve, address: str) -> str:
    """A pointer to the channels of one pixel of the source."""
    return writer.let(address, f"__global const {STORED[operation.source.type]}*").code


@contextmanager
def _window_rows(writer: Writer, operation: Convolve, sums: Sums) -> Iterator[tuple[str, Callable[[str], str]]]:
    """Loops down the window. Yields the tap, and a function from a column of the tile's window to its pixel.

    Outside the source that is a pixel of zero points, so the loops within need no tests.
    """
    source, (down, across) = operation.source, operation.window
    batch, top, left, _ = sums.point.starts
    top, left = (_first_input(writer, axis, start) for axis, start in ((down, top), (across, left)))
    image = f"{writer.number(source.offset)} + {batch} * {writer.size(source.strides[0])}"
    height, width, row_step, pixel_step = map(writer.size, (*source.shape[1:3], *source.strides[1:3]))
    blank = writer.pointer(constant(np.full(source.shape[3], operation.zero_point, source.type)).buffer)
    with writer.loop(writer.size(down.taps)) as tap:
        y = writer.let(f"{top} + {tap} * {writer.size(down.dilation)}")

        def row_at(column: str) -> str:
            x = writer.let(f"{left} + {column}")
            inside = f"{writer.pointer(source.buffer)} + ({image} + {y} * {row_step} + {x} * {pixel_step})"
            return _row(
                writer, operation, f"((uint){y} < (uint){height} & (uint){x} < (uint){width}) ? {inside} : {blank}"
            )

        yield tap, row_at


def _first_input(writer: Writer, axis: WindowAxis, output: str) -> str:
    return writer.let(f"{output} * {writer.size(axis.stride)} - {writer.size(axis.before)}").code


def _sum_depth(
    writer: Writer, operation: Convolve, sums: Sums, rows: Sequence[str], weights: _Weights, tap: str
) -> None:
    """A GPU reads four inputs of each pixel at once, where the depth allows."""
    size, type = operation.source.shape[3], STORED[operation.source.type]
    step = 4 if size % 4 == 0 and not writer.traits.is_cpu else 1
    steps, zero_point = writer.size(size // step), writer.number(operation.zero_point)
    with _shared_loop(writer, sums, steps) as k:
        inputs = [vector_at(row, f"{k} * {step}", type, step) for row in rows]
        inputs = [writer.let(each) for each in inputs] if step > 1 else inputs
        for lane in range(step):
            vectors = weights.at(f"(({tap}) * {steps} + {k}) * {step} + {lane}")
            for pixel, each in enumerate(inputs):
                value = sums.operand(Value(each.lane(lane), type), zero_point)
                for vector, factors in enumerate(vectors):
                    sums.add(pixel, vector, value, factors)


@contextmanager
def _shared_loop(writer: Writer, sums: Sums, steps: str) -> Iterator[str]:
    with writer.loop(steps, sums.point.team.member, sums.point.team.size) as step:
        yield step
