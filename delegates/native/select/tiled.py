"""Chooses the microkernel for a convolution or a matrix product, and the layout of its constants."""

import math
from collections.abc import Iterable
from dataclasses import replace

from ...ir.expr import walk, with_views
from ...ir.flat import Bindings
from ...ir.memory import Constant, View, constant, derived
from ...ir.operations import Computation, Convolve, MatMul
from ...passes.few_channels import repeated, repeated_filter
from ...weights.filters import weight_sums_of
from ...weights.functions import as_type, filled
from .. import packing
from ..launch import Border, Launch, Operand
from ..microkernels.amx_dense import AMX_BLOCK, AMX_PIXELS, AmxSpec, steps_per_instruction
from ..microkernels.dense import BlockwiseSpec, DenseSpec, NarrowSpec, Runs
from ..microkernels.depthwise import DepthwiseSpec
from ..microkernels.row_pairs import RowPairsSpec
from ..microkernels.tiles import Source, TiledSpec, method_for
from ..microkernels.weights import WeightFormat
from ..packing import LANE_BYTES
from ..targets import Target
from .storage import is_large_matrix, packed_weights, scale_type, storage_for, weight_offset
from .tiling import (
    DenseShape,
    Tiling,
    blocking_of,
    channel_constants,
    dense_tiling,
    epilogue_of,
    tile_sizes,
    tiled_launch,
)

_CACHED_WEIGHTS = 20 * 1024
_DISTANT_WEIGHTS = 256 * 1024  # larger weights do not stay in the L1 or L2 cache
_FEW_WEIGHTS = 2 * 2**20  # bytes, in a whole function
_USUAL_WIDTH = 120
_DEPTHWISE_PRODUCTS = 256  # unrolled in one tile
_REGISTERS_SIDE_BY_SIDE = 4
_AMX_SPEED = 4  # over that of vector code, in practice
_LONG_ROW = 64 * 1024  # bytes
_AMX_FEWEST_STEPS_AT_ONCE = 4  # an instruction takes as long for few steps as for many
_AMX_FEWEST_STEPS = 12  # in a sum; with fewer, storing and reloading the sums costs more than AMX saves
_AMX_FEWEST_PIXELS = 6  # in a row
_AMX_FEWEST_PRODUCTS = 2**19  # with fewer, configuring the registers costs more than AMX saves
_FEWEST_SHARED_STEPS = 40  # by a pair of output rows
_MOST_SUBTRACTED = 3 * 1024  # bytes for one pixel; a tile's differences lie on the stack
_MOST_GROUPED_CHANNELS = 512
_FEWEST_GROUPS = 2  # in a row


def has_few_weights(operations: Iterable[Computation]) -> bool:
    """Whether they stay in cache from one run to the next, so that fetching them ahead would only cost time."""
    weights = {each.filter.weights for each in operations if isinstance(each, Convolve)}
    return sum(view.size * view.buffer.item_size for view in weights) <= _FEW_WEIGHTS


def convolution_launch(operation: Convolve, target: Target, shapes_vary: bool, weights_stay_cached: bool) -> Launch:
    if operation.is_depthwise:
        grouped, pixels = (operation, 1) if shapes_vary else in_pixel_groups(operation, target)
        return _Convolution(grouped, target, shapes_vary, pixels).depthwise()
    convolution = _Convolution(operation, target, shapes_vary)
    # A width that varies always gets AMX, so that a new one needs no new code.
    if convolution.amx_block and (convolution.width is None or is_large_enough_for_amx(operation)):
        return convolution.with_amx()
    has_few_channels = 4 * convolution.channels <= target.lanes + 4 and convolution.runs.length >= target.lanes
    if convolution.is_float and has_few_channels:
        return convolution.narrow()
    if not shapes_vary and convolution.suits_row_pairs():
        return convolution.in_row_pairs(weights_stay_cached)
    return convolution.dense(weights_stay_cached)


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
        self.registers = -(-self.channels // target.lanes)
        suits_amx = may_get_amx(operation, target) and is_deep_enough_for_amx(self.runs, self.dense_steps)
        self.amx_block = min(AMX_BLOCK, self.registers) if suits_amx else None
        self.bindings = Bindings()

    def depthwise(self) -> Launch:
        target, (down, across) = self.target, self.operation.window
        steps = down.taps * across.taps if self.is_float else len(packing.tap_pairs(down.taps, across.taps))
        block = 1 if self.is_float else 2
        # Floats use many sums to hide latency. Integer sums have little latency, and each needs much code.
        most = min(target.registers // 2 if self.is_float else 4, max(_DEPTHWISE_PRODUCTS // (steps * block**2), 2))
        # Narrow blocks reuse more of what they load. Wide ones read memory in order, which a long row needs more.
        is_streamed = across.taps == 1 or self.operation.source.shape[2] * self.pixel * LANE_BYTES >= _LONG_ROW
        side_by_side = min(_REGISTERS_SIDE_BY_SIDE, self.registers) if self.is_float and is_streamed else 1
        most = max(most // side_by_side, 1)
        spec = DepthwiseSpec(
            source=self.source,
            blocking=blocking_of(tile_sizes(self.width, most), self.channels, side_by_side * block * target.lanes),
            epilogue=epilogue_of(self.operation, self.bindings, self.method, is_paired=not self.is_float),
            weights_step=side_by_side * steps * block * target.bits // 8,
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
            blocking=blocking_of(tile_sizes(self.width, most), channels, channels),
            epilogue=epilogue_of(self.operation, self.bindings, self.method, is_paired=False),
            weights_step=0,
            runs=runs,
        )
        shape = self.source.rows * runs.count_per_row * -(-runs.length // lanes), channels, lanes
        weights = derived(packing.narrow_weights, "float32", shape, self.weights, runs=runs.count_per_row)
        return self._launch(spec, weights, self.dense_steps, registers=1, block=1)

    def dense(self, weights_stay_cached: bool) -> Launch:
        target, filter, steps = self.target, self.operation.filter, self.dense_steps
        is_matrix = is_large_matrix(self.operation) and not weights_stay_cached
        storage = storage_for(self.operation, target)
        shape = DenseShape(
            self.registers,
            steps,
            self.source.type,
            storage.temporaries,
            is_blockwise=bool(filter.block_scales) and not storage.has_short_sums,
            sums_inputs=bool(weight_offset(filter, storage)),
        )
        block = None
        if is_matrix:  # it gets one layout for any number of rows, such as a prompt's and a single token's
            block = self.amx_block or dense_tiling(target, _USUAL_WIDTH, shape).registers
        tiling = dense_tiling(target, self.width, shape, block)
        spec, weights = self._dense_spec(storage, tiling)
        if self.is_float and self.operation.is_repeatable:
            spec = replace(spec, sums_in_order=True)
        is_one_tile = self.operation.out.size // self.channels <= tiling.pixels[0]
        if not is_one_tile and weights.nbytes > _DISTANT_WEIGHTS:
            spec = replace(spec, fetch="next block")
        elif is_one_tile and not weights_stay_cached and (is_matrix or weights.nbytes > _DISTANT_WEIGHTS):
            spec = replace(spec, fetch="ahead")
        if scales := filter.block_scales:
            block_size = self.runs.length // scales.shape[1]
            spec = BlockwiseSpec(**vars(spec), block_size=block_size, scale_type=scale_type(scales, target))
        return self._launch(spec, weights, steps, self.registers, tiling.registers)

    def suits_row_pairs(self) -> bool:
        """The products that it saves must repay its subtractions, and writing a whole image instead of a ring."""
        operation, down, filter = self.operation, self.operation.window[0], self.operation.filter
        is_plain = self.is_float and not (operation.is_repeatable or filter.staggered_pixels or filter.block_scales)
        if not (is_plain and down.taps > down.stride and down.dilation == self.runs.count_per_row == 1):
            return False
        pairs = len(packing.paired_rows(down.taps, down.stride)[0])
        is_deep = pairs * self.runs.length >= _FEWEST_SHARED_STEPS and self.runs.length >= self.target.lanes
        is_short = pairs * max(self.source.step, self.runs.length * LANE_BYTES) <= _MOST_SUBTRACTED
        has_floats = storage_for(operation, self.target).type == "float32"
        return is_deep and is_short and has_floats and down.outputs > 1 and self.registers > 1

    def in_row_pairs(self, weights_stay_cached: bool) -> Launch:
        operation, (down, across), (outputs, _, *rest) = self.operation, self.operation.window, self.weights.shape
        rows = down.taps + len(packing.paired_rows(down.taps, down.stride)[0])
        weights = derived(packing.row_pair_weights, "float32", (outputs, rows, *rest), self.weights, stride=down.stride)
        filter = replace(operation.filter, weights=constant(weights))
        taller = replace(operation, filter=filter, window=(replace(down, taps=rows), across))
        launch = _Convolution(taller, self.target, shapes_vary=False).dense(weights_stay_cached)
        *images, constants, packed, _ = launch.operands
        out, *others = (image._replace(stride=2, taps=range(2)) for image in images)
        taps = range(-down.before, down.taps + down.stride - down.before)
        return replace(
            launch,
            spec=RowPairsSpec(**vars(launch.spec), taps=down.taps, stride=down.stride),
            out=out,
            inputs=[*others, constants, packed, self._windows()._replace(stride=2 * down.stride, taps=taps)],
            height=-(-down.outputs // 2),
            cycles=launch.cycles * (3 * down.taps - rows) / (2 * rows),
        )

    def with_amx(self) -> Launch:
        assert self.amx_block is not None
        tiling = Tiling(tile_sizes(self.operation.out.shape[2], most=AMX_PIXELS), self.amx_block)
        spec, weights = self._dense_spec(storage_for(self.operation, self.target), tiling)
        launch = self._launch(spec, weights, self.dense_steps // _AMX_SPEED, self.registers, tiling.registers)
        kernel = AmxSpec.like(spec, fetches=weights.nbytes > _DISTANT_WEIGHTS)
        return replace(launch, spec=kernel).with_workspace(kernel.workspace_bytes)

    def _dense_spec(self, storage: WeightFormat, tiling: Tiling) -> tuple[DenseSpec, Constant]:
        """Returns the spec, and the recipe for its packed weights."""
        target, filter, is_paired = self.target, self.operation.filter, self.method != "none"
        (sizes, block), runs = tiling, self.runs.count_per_row
        weights = packed_weights(filter, storage, target, runs, self.dense_steps, block, is_paired)
        spec = DenseSpec(
            source=self.source,
            blocking=blocking_of(sizes, self.channels, block * target.lanes, weights.nbytes > _CACHED_WEIGHTS),
            epilogue=epilogue_of(self.operation, self.bindings, self.method, is_paired),
            weights_step=weights.nbytes // self.registers * block,
            runs=self.runs,
            storage=storage,
            depth_step=None,
            has_weight_offset=bool(weight_offset(filter, storage)),
            has_gaps=bool(filter.staggered_pixels),
            edge_steps=self._edge_steps(storage),
        )
        return spec, weights

    def _edge_steps(self, storage: WeightFormat) -> int:
        """For two pixels that fill one register: the steps that only the first has, before those that both have."""
        operation, across = self.operation, self.operation.window[1]
        is_pair = operation.filter.staggered_pixels == 2 and self.channels == self.target.lanes
        is_plain = self.runs.count_per_row == 1 and storage.type == "float32" and across.taps > across.stride
        return across.stride // 2 * operation.source.shape[3] if is_pair and is_plain else 0

    def _launch(self, spec: TiledSpec, weights: Constant, steps: int, registers: int, block: int) -> Launch:
        operation = self.operation
        constants = channel_constants(bias_of(operation), operation.filter.scaling, spec, self.target, registers, block)
        whole = Operand.of_whole(constant(weights), height=operation.out.shape[1])
        return tiled_launch(
            operation,
            self.target,
            spec,
            self.bindings,
            constants=constants,
            weights=whole,
            source=self._windows(),
            steps=steps,
            weight_offset=weight_offset(operation.filter, spec.storage) if isinstance(spec, DenseSpec) else 0,
        )

    def _windows(self) -> Operand:
        (down, across), pixel = self.operation.window, self.pixel
        border = Border(left=max(across.before, 0) * pixel, right=across.after * pixel, fill=self.operation.zero_point)
        return Operand.of_image(self.operation.source)._replace(
            stride=down.stride,
            taps=range(-down.before, down.extent - down.before, down.dilation),
            border=border if down.is_padded or across.is_padded else None,
            shift=-across.before * pixel,
        )


def bias_of(operation: Convolve) -> Constant:
    """What each channel's sum starts from. It makes up for the source's zero point, which kernels do not subtract."""
    filter, shape = operation.filter, operation.out.shape[3:]
    type, given = "float32" if operation.source.type == "float32" or filter.block_scales else "int32", filter.bias
    bias = derived(filled, type, shape, value=0) if given is None else as_type(given.as_constant(), type)
    if zero_point := operation.zero_point:
        excess = filter.weight_zero_point * (filter.weights.size // shape[0])
        sums = weight_sums_of(filter)
        bias = derived(packing.bias_less_zero_point, type, shape, bias, sums, zero_point=zero_point, excess=excess)
    return bias


def product_launch(operation: MatMul, target: Target) -> Launch:
    left, right, (_, _, width, channels) = operation.left, operation.right, operation.out.shape
    item, bindings = left.buffer.item_size, Bindings()
    steps, registers = -(-left.shape[3] * item // LANE_BYTES), -(-channels // target.lanes)
    sizes, block = dense_tiling(target, width, DenseShape(registers, steps, left.type))
    spec = DenseSpec(
        source=Source(left.type, rows=1, step=left.strides[2] * item),
        blocking=blocking_of(sizes, channels, block * target.lanes, steps * channels * LANE_BYTES > _CACHED_WEIGHTS),
        epilogue=epilogue_of(operation, bindings, method_for(operation.scaling, is_rectified=False), is_paired=False),
        weights_step=block * target.bits // 8,
        runs=Runs(count_per_row=1, length=left.shape[3], step=0),
        storage=WeightFormat(left.type, left.type),
        depth_step=right.strides[2] * item,
        sums_in_order=operation.is_repeatable and left.type == "float32",
    )
    constants = channel_constants(
        derived(filled, "int32", (1,), value=0), operation.scaling, spec, target, registers, block
    )
    weights, source = Operand.of_image(right), Operand.of_image(left)
    return tiled_launch(
        operation, target, spec, bindings, constants=constants, weights=weights, source=source, steps=steps
    )


def may_get_amx(operation: Convolve, target: Target) -> bool:
    """Judges by types only. Blockwise sums are excluded, as they would leave AMX for scaling every few instructions."""
    is_dense = not operation.is_depthwise and not operation.filter.block_scales
    return bool(target.amx) and is_dense and operation.source.type == "uint8"


def is_deep_enough_for_amx(runs: Runs, steps: int) -> bool:
    return steps >= _AMX_FEWEST_STEPS and steps_per_instruction(runs) >= _AMX_FEWEST_STEPS_AT_ONCE


def is_large_enough_for_amx(operation: Convolve) -> bool:
    *_, width, channels = operation.out.shape
    products = operation.out.size // channels * operation.filter.weights.size
    return width >= _AMX_FEWEST_PIXELS and products >= _AMX_FEWEST_PRODUCTS


def in_pixel_groups(operation: Convolve, target: Target) -> tuple[Convolve, int]:
    """Fills a depthwise kernel's registers by treating neighbouring pixels as more channels.

    Returns the operation with its output, filter and formula regrouped, and the number of pixels in a group.
    """
    (*leading, width, channels), source = operation.out.shape, operation.source
    lanes = target.lanes * (1 if source.type == "float32" else 2)
    choices = [
        pixels
        for pixels in range(1, lanes // math.gcd(lanes, channels) + 1)
        if width % pixels == 0 and pixels * channels <= _MOST_GROUPED_CHANNELS and width >= pixels * _FEWEST_GROUPS
    ]
    pixels = min(choices, key=lambda pixels: -(-pixels * channels // lanes) / pixels, default=1)
    if pixels == 1 or operation.window[1].stride != 1 or source.strides[2] != channels:
        return operation, 1
    shape = (*leading, width // pixels, pixels * channels)

    def grouped(view: View) -> View | None:
        if view.buffer.constant and view.strides == (0, 0, 0, 1):
            return repeated(view.restrided((channels,), (1,)), pixels).broadcast(shape)
        return view.reshaped(shape)

    views = {
        view: grouped(view) for view in (operation.out, *(p.value for p in walk(operation.expr) if p.op == "load"))
    }
    found = {view: new for view, new in views.items() if new is not None}
    if len(found) < len(views):
        return operation, 1
    formula, filter = with_views(operation.expr, found.__getitem__), repeated_filter(operation.filter, pixels)
    return replace(operation, out=found[operation.out], expr=formula, filter=filter), pixels
