"""Chooses the kernel for a convolution or a matrix product."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...ir.expr import walk
from ...ir.listing import Bindings
from ...ir.memory import ITEM_SIZE, View
from ...ir.operations import Convolve, Filter, Map, MatMul, Operation, Reduce
from ..codegen import scaling, tiles
from ..codegen.dense import LANE, DenseSpec, NarrowSpec
from ..codegen.depthwise import DepthwiseSpec, tap_pairs
from ..codegen.tiles import PixelOperand, TiledSpec
from ..targets import Target
from .stage import Access, Border, Split, Stage
from .tiling import dense_tiling, tile_counts, tile_sizes
from .weights import Packed, aligned, pack_dense, pack_depthwise, pack_narrow

_LONGEST_ENDING = 12  # a formula is repeated for every register of a tile, so a longer one runs as its own Map
_COSTLY = ("call", "table", "check", "high_mul", "div", "sqrt")
_CACHED_WEIGHTS = 20 * 1024
_DISTANT_WEIGHTS = 256 * 1024  # these are too many to have stayed in the nearer caches
_DEPTHWISE_PRODUCTS = 256  # unrolled in one tile


def absorbs(operation: Operation, tail: Map) -> bool:
    """Whether an operation should end in this Map."""
    parts = list(walk(tail.expr))
    if isinstance(operation, Reduce):
        return not any(part.op in _COSTLY for part in parts) or len(tail.out.shape) - 1 not in _reduced_axes(operation)
    loads = [part for part in parts if part.op == "load"]
    if any(part.args or part.value.strides[3] not in (0, 1) for part in loads) or tail.out.strides[3] not in (0, 1):
        return False
    return sum(bool(part.args) for part in parts) <= _LONGEST_ENDING and not any(part.op in _COSTLY for part in parts)


def _reduced_axes(operation: Reduce) -> list[int]:
    return [axis for axis, size in enumerate(operation.shape) if size != operation.out.shape[axis]]


class TiledStages:
    """Makes stages for one target. Packed weights are kept for as long as their filter lives."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._packed: WeakKeyDictionary[Filter, tuple[tuple[Any, ...], Packed]] = WeakKeyDictionary()

    def convolution(self, operation: Convolve, shapes_vary: bool) -> Stage:
        target, source, filter, (down, across) = self._target, operation.source, operation.filter, operation.window
        item, pixel, channels = source.buffer.item_size, source.strides[2] or source.shape[3], operation.out.shape[3]
        width = None if shapes_vary and operation.out.shape[2] > 1 else operation.out.shape[2]
        method = scaling.method_for(filter.scaling, filter.is_rectified)
        bindings, fields = _ending(operation)
        fields |= {
            "scaling": method,
            "source_type": source.type,
            "source_rows": down.taps,
            "source_step": across.stride * pixel * item,
        }
        tap_step, is_float = across.dilation * pixel * item, source.type == "float32"
        runs = 1 if tap_step == source.shape[3] * item else across.taps
        run_length = source.shape[3] * across.taps // runs
        steps = down.taps * runs * -(-run_length * item // LANE)
        run_fields: dict[str, Any] = {"runs": runs, "run_length": run_length, "run_step": tap_step if runs > 1 else 0}
        kernel: TiledSpec
        if operation.is_depthwise:
            steps = down.taps * across.taps if is_float else len(tap_pairs(down.taps, across.taps))
            per_block = 1 if is_float else 2
            # Float sums are many, to hide their latency. Integer ones have little to hide, and much code each.
            most = min(target.registers // 2 if is_float else 4, max(_DEPTHWISE_PRODUCTS // (steps * per_block**2), 2))
            kernel = DepthwiseSpec(
                **fields,
                **_blocks(channels, per_block * target.lanes),
                is_paired=not is_float,
                tile_sizes=tile_sizes(width, most),
                blocks_outside=False,
                weights_step=steps * per_block * target.bits // 8,
                taps_across=across.taps,
                tap_step=tap_step,
            )
            packed = self._pack(pack_depthwise, filter, source.type, method)
        elif is_float and 4 * channels <= target.lanes + 4 and run_length >= target.lanes:
            sizes = tile_sizes(width, min((target.registers - 2 - channels) // channels, 8))
            fields |= {"is_paired": False, "tile_sizes": sizes, "blocks_outside": False, "weights_step": 0}
            kernel = NarrowSpec(**fields, **run_fields, **_blocks(channels, channels))
            packed = self._pack(pack_narrow, filter, runs)
        else:
            sizes, block = dense_tiling(target, width, -(-channels // target.lanes), steps, is_float)
            as_bytes = source.type == "int16" and filter.fits_int8 and sizes[0] <= 2 and width == sizes[0]
            packed = self._pack(pack_dense, filter, source.type, operation.zero_point, method, runs, block, as_bytes)
            kernel = DenseSpec(
                **fields,
                **run_fields,
                **_blocks(channels, block * target.lanes),
                is_paired=method != "none",
                tile_sizes=sizes,
                blocks_outside=packed.weights.size > _CACHED_WEIGHTS,
                weights_step=steps * block * target.bits // (16 if as_bytes else 8),
                has_byte_weights=as_bytes,
                prefetches=packed.weights.size > _DISTANT_WEIGHTS and down.outputs * across.outputs > sizes[0],
                depth_step=None,
                unroll=_unroll(sizes[0] * block),
            )
        weights = Access.of_whole(packed.weights, down.outputs)
        return self._stage(operation, kernel, bindings, packed.constants, weights, _windows(operation, pixel), steps)

    def product(self, operation: MatMul) -> Stage:
        target, left, right = self._target, operation.left, operation.right
        _, _, width, channels = operation.out.shape
        item, method = left.buffer.item_size, scaling.method_for(operation.scaling, is_rectified=False)
        steps, registers = -(-left.shape[3] * item // LANE), -(-channels // target.lanes)
        sizes, block = dense_tiling(target, width, registers, steps, left.type == "float32")
        bindings, fields = _ending(operation)
        kernel = DenseSpec(
            **fields,
            **_blocks(channels, block * target.lanes),
            scaling=method,
            is_paired=False,
            tile_sizes=sizes,
            blocks_outside=steps * channels * LANE > _CACHED_WEIGHTS,
            source_type=left.type,
            source_rows=1,
            source_step=left.strides[2] * item,
            weights_step=block * target.bits // 8,
            runs=1,
            run_length=left.shape[3],
            run_step=0,
            depth_step=right.strides[2] * item,
            unroll=_unroll(sizes[0] * block),
        )
        lanes = np.zeros((registers, target.lanes), np.intp)
        constants = aligned(scaling.channel_constants(method, np.zeros(1, np.int32), operation.scaling, lanes))
        return self._stage(operation, kernel, bindings, constants, Access.of_image(right), Access.of_image(left), steps)

    def _pack(self, pack: Callable[..., Packed], filter: Filter, *layout: Any) -> Packed:
        kept = self._packed.get(filter)
        if kept is None or kept[0] != (pack, *layout):
            kept = self._packed[filter] = (pack, *layout), pack(filter, self._target, *layout)
        return kept[1]

    def _stage(
        self,
        operation: Operation,
        kernel: TiledSpec,
        bindings: Bindings,
        constants: View,
        weights: Access,
        source: Access,
        steps: int,
    ) -> Stage:
        out, views = operation.out, [operation.out, *bindings.views]
        batch, height, width, channels = out.shape
        blocks = channels // kernel.block_size or 1
        sizes = [*tile_counts(width, kernel.tile_sizes), blocks, int(kernel.tail_size > 0)]
        accesses = [*map(Access.of_image, views), Access.of_whole(constants, height), weights, source]
        cycles = out.size / self._target.lanes * (steps / 2 + 2) + weights.buffer.nbytes / 16
        stage = Stage(operation.node, kernel, sizes, bindings, accesses, batch, height, cycles)
        item = source.buffer.item_size
        if source.border is None and width > channels // 4:
            steps_by = [kernel.tile_sizes[0] * view.strides[2] for view in views]
            moves = [*steps_by, 0, 0, kernel.tile_sizes[0] * kernel.source_step // item]
            stage.split = Split(tiles.BIG_TILES, 1, moves, tiles.SMALL_TILES)
        elif source.border is None and isinstance(kernel, DenseSpec):
            constants_step = kernel.block_size // self._target.lanes * kernel.constants_step(self._target)
            moves = [kernel.block_size * view.strides[3] for view in views]
            moves += [constants_step, kernel.weights_step // weights.buffer.item_size, 0]
            stage.split = Split(tiles.BLOCKS, 1, moves, tiles.HAS_TAIL)
        return stage


def _ending(operation: Operation) -> tuple[Bindings, dict[str, Any]]:
    """The fields of a TiledSpec that come from the formula and the output."""
    bindings = Bindings()
    formula = bindings.list_steps(operation.expr)
    operands = [
        PixelOperand(view.type, view.strides[2] * ITEM_SIZE[view.type], view.strides[3] == 1)
        for view in (operation.out, *bindings.views)
    ]
    return bindings, {"operands": tuple(operands), "formula": formula}


def _blocks(channels: int, block: int) -> dict[str, Any]:
    return {"block_size": min(block, channels), "tail_size": channels % block if channels > block else 0}


def _unroll(sums: int) -> int:
    return 1 if sums >= 8 else 2 if sums >= 4 else 4


def _windows(operation: Convolve, pixel: int) -> Access:
    down, across = operation.window
    is_padded = any(axis.is_padded for axis in operation.window)
    border = Border(max(across.before, 0) * pixel, across.after * pixel, operation.zero_point) if is_padded else None
    taps = range(-down.before, down.extent - down.before, down.dilation)
    return Access.of_image(operation.source)._replace(
        stride=down.stride, taps=taps, border=border, shift=-across.before * pixel
    )
