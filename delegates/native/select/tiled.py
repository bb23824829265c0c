"""Chooses the microkernel for a convolution or a matrix product, and the layout of its constants."""

from collections.abc import Iterable

import numpy as np

from ....kernels.arithmetic.fixed_point import Multiplier
from ...ir.constants import Constant, derived, of_values
from ...ir.listing import Bindings
from ...ir.memory import Buffer, constant
from ...ir.operations import Computation, Convolve, MatMul, Scaling
from ...weights.filters import weight_sums_of
from ...weights.makers import converted, filled
from .. import packing
from ..launch import Border, Launch, Operand, Split
from ..microkernels import tiles
from ..microkernels.amx_dense import AMX_BLOCK, AMX_TILE_SIZES, AmxSpec
from ..microkernels.dense import BlockwiseSpec, DenseSpec, NarrowSpec, Runs
from ..microkernels.depthwise import DepthwiseSpec
from ..microkernels.prefetch import Fetch
from ..microkernels.scaling import method_for
from ..microkernels.storage import Storage
from ..microkernels.tiles import Blocking, Epilogue, PixelOperand, Source, TiledSpec
from ..packing import CONSTANT_REGISTERS, LANE_BYTES, ScalingMethod
from ..targets import Target
from .amx import has_pixels_for_amx, suits_amx
from .depthwise_groups import in_pixel_groups
from .storage import is_large_matrix, packed_weights, scale_type, storage_for, weight_offset
from .tiling import DenseShape, dense_tiling, tile_counts, tile_sizes

_CACHED_WEIGHTS = 20 * 1024
_DISTANT_WEIGHTS = 256 * 1024  # these are too many to have stayed in the nearer caches
_FEW_WEIGHTS = 2 * 2**20  # bytes, in a whole function
_USUAL_WIDTH = 120
_DEPTHWISE_PRODUCTS = 256  # unrolled in one tile
_REGISTERS_ABREAST = 4
_AMX_SPEED = 4  # over that of vector code, in practice
_LONG_ROW = 64 * 1024  # bytes


def has_few_weights(operations: Iterable[Computation]) -> bool:
    """Whether they stay in cache from one run to the next, so that fetching them ahead would only cost time."""
    weights = {each.filter.weights for each in operations if isinstance(each, Convolve)}
    return sum(view.size * view.buffer.item_size for view in weights) <= _FEW_WEIGHTS


def convolution_launch(operation: Convolve, target: Target, shapes_vary: bool, weights_stay_cached: bool) -> Launch:
    if operation.is_depthwise:
        grouped, pixels = (operation, 1) if shapes_vary else in_pixel_groups(operation, target)
        return _Convolution(grouped, target, shapes_vary, pixels).depthwise()
    convolution = _Convolution(operation, target, shapes_vary)
    has_few_channels = 4 * convolution.channels <= target.lanes + 4 and convolution.runs.length >= target.lanes
    return convolution.narrow() if convolution.is_float and has_few_channels else convolution.dense(weights_stay_cached)


class _Convolution:
    def __init__(self, operation: Convolve, target: Target, shapes_vary: bool, pixels_in_group: int = 1) -> None:
        source, (down, across), filter = operation.source, operation.window, operation.filter
        self.operation, self.target, self.weights = operation, target, filter.weights.as_constant()
        _, _, width, self.channels = operation.out.shape
        self.width = None if shapes_vary and width > 1 else width
        self.is_float, self.method = source.type == "float32", method_for(filter.scaling, filter.is_rectified)
        self.pixel, item = source.strides[2] or source.shape[3], source.buffer.item_size
        self.source = Source(source.type, rows=down.taps, step=pixels_in_group * across.stride * self.pixel * item)
        self.tap_step = across.dilation * self.pixel * item
        runs = 1 if self.tap_step == source.shape[3] * item else across.taps
        self.runs = Runs(runs, length=source.shape[3] * across.taps // runs, step=self.tap_step if runs > 1 else 0)
        self.dense_steps = down.taps * runs * -(-self.runs.length * item // LANE_BYTES)
        self.bindings = Bindings()

    def depthwise(self) -> Launch:
        target, (down, across) = self.target, self.operation.window
        steps = down.taps * across.taps if self.is_float else len(packing.tap_pairs(down.taps, across.taps))
        block = 1 if self.is_float else 2
        # Float sums are many, to hide their latency. Integer ones have little to hide, and much code each.
        most = min(target.registers // 2 if self.is_float else 4, max(_DEPTHWISE_PRODUCTS // (steps * block**2), 2))
        # Narrow blocks reuse more of what they load. Wide ones read memory in order, which a long row needs more.
        is_streamed = across.taps == 1 or self.operation.source.shape[2] * self.pixel * LANE_BYTES >= _LONG_ROW
        abreast = min(_REGISTERS_ABREAST, -(-self.channels // target.lanes)) if self.is_float and is_streamed else 1
        most = max(most // abreast, 1)
        spec = DepthwiseSpec(
            source=self.source,
            blocking=_blocking(tile_sizes(self.width, most), self.channels, abreast * block * target.lanes),
            epilogue=_epilogue(self.operation, self.bindings, self.method, is_paired=not self.is_float),
            weights_step=abreast * steps * block * target.bits // 8,
            taps_across=across.taps,
            tap_step=self.tap_step,
        )
        blocks, zero_point = -(-self.channels // (block * target.lanes)), self.operation.filter.weight_zero_point
        shape = blocks, steps, block, target.lanes, block
        weights = derived(packing.depthwise_weights, self.source.type, shape, self.weights, zero_point=zero_point)
        return self._launch(spec, weights, steps, registers=blocks * block, block=block)

    def narrow(self) -> Launch:
        channels, lanes, runs = self.channels, self.target.lanes, self.runs
        most = min((self.target.registers - 2 - channels) // channels, 8)
        spec = NarrowSpec(
            source=self.source,
            blocking=_blocking(tile_sizes(self.width, most), channels, channels),
            epilogue=_epilogue(self.operation, self.bindings, self.method, is_paired=False),
            weights_step=0,
            runs=runs,
        )
        shape = self.source.rows * runs.count_per_row * -(-runs.length // lanes), channels, lanes
        weights = derived(packing.narrow_weights, "float32", shape, self.weights, runs=runs.count_per_row)
        return self._launch(spec, weights, self.dense_steps, registers=1, block=1)

    def dense(self, weights_stay_cached: bool) -> Launch:
        operation, target, filter, steps = self.operation, self.target, self.operation.filter, self.dense_steps
        registers, is_paired = -(-self.channels // target.lanes), self.method != "none"
        is_matrix = is_large_matrix(operation) and not weights_stay_cached
        storage = storage_for(operation, target)
        offset = weight_offset(filter, storage)
        shape = DenseShape(
            registers,
            steps,
            self.source.type,
            storage.temporaries,
            is_blockwise=bool(filter.block_scales),
            sums_inputs=bool(offset),
        )
        is_suited = suits_amx(operation, target, self.runs, steps)
        uses_amx = is_suited and (self.width is None or has_pixels_for_amx(operation))
        amx_block = min(AMX_BLOCK, registers)
        if uses_amx:
            sizes, block = AMX_TILE_SIZES, amx_block
        elif is_matrix:  # it gets one layout for any number of rows, such as a prompt's and a single token's
            block = amx_block if is_suited else dense_tiling(target, _USUAL_WIDTH, shape).registers
            sizes, block = dense_tiling(target, self.width, shape, block)
        else:
            sizes, block = dense_tiling(target, self.width, shape)
        weights = packed_weights(filter, storage, target, self.runs.count_per_row, steps, block, is_paired)
        pixels = operation.out.size // self.channels
        fetch: Fetch = "never"
        if pixels > sizes[0] and weights.nbytes > _DISTANT_WEIGHTS:
            fetch = "next block"
        elif pixels <= sizes[0] and not weights_stay_cached and (is_matrix or weights.nbytes > _DISTANT_WEIGHTS):
            fetch = "ahead"
        spec = (AmxSpec if uses_amx else DenseSpec)(
            source=self.source,
            blocking=_blocking(sizes, self.channels, block * target.lanes, weights.nbytes > _CACHED_WEIGHTS),
            epilogue=_epilogue(operation, self.bindings, self.method, is_paired),
            weights_step=weights.nbytes // registers * block,
            runs=self.runs,
            storage=storage,
            depth_step=None,
            fetch=fetch,
            has_weight_offset=bool(offset),
        )
        if scales := filter.block_scales:
            block_size = self.runs.length // scales.shape[1]
            spec = BlockwiseSpec(**vars(spec), block_size=block_size, scale_type=scale_type(scales, target))
        launch = self._launch(spec, weights, steps // _AMX_SPEED if uses_amx else steps, registers, block)
        launch.sizes[tiles.WEIGHT_OFFSET] = offset
        return launch

    def _launch(self, spec: TiledSpec, weights: Constant, steps: int, registers: int, block: int) -> Launch:
        operation = self.operation
        constants = _constants(self._bias(), operation.filter.scaling, spec, self.target, registers, block)
        whole = Operand.of_whole(constant(weights), height=operation.out.shape[1])
        return _tiled_launch(
            operation,
            self.target,
            spec,
            self.bindings,
            constants=constants,
            weights=whole,
            source=self._windows(),
            steps=steps,
        )

    def _bias(self) -> Constant:
        filter, shape = self.operation.filter, (self.channels,)
        type, given = "float32" if self.is_float or filter.block_scales else "int32", filter.bias
        bias = derived(filled, type, shape, value=0) if given is None else given.as_constant()
        if bias.type != type:
            bias = derived(converted, type, shape, bias)
        if zero_point := self.operation.zero_point:
            excess = filter.weight_zero_point * (filter.weights.size // self.channels)
            sums = weight_sums_of(filter)
            bias = derived(packing.bias_less_zero_point, type, shape, bias, sums, zero_point=zero_point, excess=excess)
        return bias

    def _windows(self) -> Operand:
        (down, across), pixel = self.operation.window, self.pixel
        border = Border(left=max(across.before, 0) * pixel, right=across.after * pixel, fill=self.operation.zero_point)
        return Operand.of_image(self.operation.source)._replace(
            stride=down.stride,
            taps=range(-down.before, down.extent - down.before, down.dilation),
            border=border if down.is_padded or across.is_padded else None,
            shift=-across.before * pixel,
        )


def product_launch(operation: MatMul, target: Target) -> Launch:
    left, right, (_, _, width, channels) = operation.left, operation.right, operation.out.shape
    item, bindings = left.buffer.item_size, Bindings()
    steps, registers = -(-left.shape[3] * item // LANE_BYTES), -(-channels // target.lanes)
    sizes, block = dense_tiling(target, width, DenseShape(registers, steps, left.type))
    spec = DenseSpec(
        source=Source(left.type, rows=1, step=left.strides[2] * item),
        blocking=_blocking(sizes, channels, block * target.lanes, steps * channels * LANE_BYTES > _CACHED_WEIGHTS),
        epilogue=_epilogue(operation, bindings, method_for(operation.scaling, is_rectified=False), is_paired=False),
        weights_step=block * target.bits // 8,
        runs=Runs(count_per_row=1, length=left.shape[3], step=0),
        storage=Storage(left.type, left.type),
        depth_step=right.strides[2] * item,
    )
    constants = _constants(derived(filled, "int32", (1,), value=0), operation.scaling, spec, target, registers, block)
    weights, source = Operand.of_image(right), Operand.of_image(left)
    return _tiled_launch(
        operation, target, spec, bindings, constants=constants, weights=weights, source=source, steps=steps
    )


def _tiled_launch(
    operation: Computation,
    target: Target,
    spec: TiledSpec,
    bindings: Bindings,
    *,
    constants: Constant,
    weights: Operand,
    source: Operand,
    steps: int,
) -> Launch:
    out, blocking = operation.out, spec.blocking
    batch, height, width, channels = out.shape
    views, split, sizes, workspaces = [out, *bindings.views], None, blocking.tile_sizes, []
    if isinstance(spec, AmxSpec):
        sizes = tile_sizes(width, most=sizes[0])
        workspaces = [Buffer("uint8", (spec.workspace_bytes,))] if spec.workspace_bytes else []
    unmoved = [0] * len(workspaces)
    if source.border is None and batch == height == 1 and width > channels // 4:
        moves = [*(view.strides[2] for view in views), 0, 0, spec.source.step // source.buffer.item_size, *unmoved]
        big, small = ([tile * move for move in moves] for tile in sizes)
        split = Split(tiles.BIG_TILES, least=1, steps=big, then=Split(tiles.SMALL_TILES, least=1, steps=small))
    elif isinstance(spec, DenseSpec):
        constants_step = blocking.block_size // target.lanes * spec.constants_step(target)
        moves = [blocking.block_size * view.strides[3] for view in views]
        moves += [constants_step, spec.weights_step // weights.buffer.item_size, 0, *unmoved]
        split = Split(tiles.BLOCKS, least=1, steps=moves, then=Split(tiles.HAS_TAIL, least=1, steps=moves))
    return Launch(
        node=operation.node,
        spec=spec,
        sizes=[*tile_counts(width, sizes), channels // blocking.block_size, int(blocking.tail_size > 0), 0, sizes[0]],
        bindings=bindings,
        out=Operand.of_image(out),
        inputs=[
            *map(Operand.of_image, bindings.views),
            Operand.of_whole(constant(constants), height),
            weights,
            source,
            *(Operand.of_whole(each.view(), height) for each in workspaces),
        ],
        batch=batch,
        height=height,
        cycles=out.size / target.lanes * (steps / 2 + 2) + weights.buffer.nbytes / 16,
        split=split,
        workspace=next(iter(workspaces), None),
    )


def _constants(
    bias: Constant, scaling: Scaling, spec: TiledSpec, target: Target, registers: int, block: int
) -> Constant:
    if isinstance(scaling, Multiplier):
        factors = [of_values(scaling.mantissa.astype(np.int32)), of_values(scaling.exponent.astype(np.int16))]
    else:
        factors = [] if scaling is None else [of_values(scaling.astype(np.float64))]
    method, is_paired = spec.epilogue.scaling, spec.epilogue.is_paired
    return derived(
        packing.channel_constants,
        "uint8",
        (registers, CONSTANT_REGISTERS[method] * target.bits // 8),
        bias,
        *factors,
        method=method,
        lanes=target.lanes,
        block=block if is_paired else 1,
        is_paired=is_paired,
    )


def _epilogue(operation: Computation, bindings: Bindings, scaling: ScalingMethod, is_paired: bool) -> Epilogue:
    formula = bindings.list_steps(operation.expr)
    operands = [
        PixelOperand(view.type, pixel_step=view.strides[2] * view.buffer.item_size, has_channels=view.strides[3] == 1)
        for view in (operation.out, *bindings.views)
    ]
    return Epilogue(tuple(operands), formula, scaling, is_paired)


def _blocking(tile_sizes: tuple[int, int], channels: int, block: int, blocks_outside: bool = False) -> Blocking:
    return Blocking(tile_sizes, min(block, channels), channels % block if channels > block else 0, blocks_outside)
