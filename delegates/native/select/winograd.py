"""Decides where Winograd's method beats a direct convolution, and builds its launch."""

from ....kernels.memory import ALIGNMENT
from ...ir.expr import RANGES
from ...ir.flat import Bindings
from ...ir.memory import ITEM_SIZE, Constant, View, constant, derived, power_of_two_at_most
from ...ir.operations import Convolve
from ...weights.filters import packed_form
from .. import packing
from ..launch import Border, Launch, Operand, Split
from ..microkernels.tiles import Source, method_for
from ..microkernels.winograd import WinogradSpec
from ..microkernels.winograd.small_images import SmallImageSpec
from ..microkernels.winograd.stages import (
    POSITIONS,
    SUMS_IN_A_TILE,
    PixelsSpec,
    ProductsSpec,
    Sizes,
    factor_type,
    padded_tiles,
)
from ..microkernels.winograd.transforms import FLOAT_POINTS, INPUTS, LARGEST_EXACT_SUM, OUTPUTS, TAPS
from ..packing import LANE_BYTES
from ..targets import Target
from .tiled import bias_of
from .tiling import blocking_of, channel_constants, epilogue_of

_FEWEST_CHANNELS = 8  # of the source
_MOST_STEPS = 32  # in a chunk
_TILES_IN_A_BAND = 24  # enough to repay transforming the weights; more would push the pixels out of the L2 cache
_FEW_TILES = 4  # in an image
_LEAST_GAIN = 1.15  # over the direct kernel; less would not pay for the guard, or for rows that leave the cache
_MARGIN_FOR_VNNI = 1.2  # there the transforms compete with the products for the same two ports

# These costs were measured on Zen 3. The unit is a multiply-add of one register, which is called a step.
_STEP_OF_A_LONE_REGISTER = 1.5  # a block of one register has too few sums to keep the multipliers busy
_TO_END_A_CHUNK = 3  # for each register of sums
_TO_TRANSFORM_WEIGHTS = 2.5  # for each register that results
_TO_TRANSFORM_PIXELS = 5  # for each register that results
_TO_TRANSFORM_SUMS = 4.5  # for each register that goes in


def suits_winograd(operation: Convolve, target: Target) -> bool:
    """Whether the kernel can run this convolution, and should be faster than the direct one."""
    source, filter = operation.source, operation.filter
    is_special = operation.is_depthwise or filter.block_scales or filter.staggered_pixels or packed_form(filter.weights)
    has_window = all((axis.taps, axis.stride, axis.dilation) == (TAPS, 1, 1) for axis in operation.window)
    if is_special or not (has_window and source.type != "int16" and source.shape[3] >= _FEWEST_CHANNELS):
        return False
    is_float, (_, height, width, channels) = source.type == "float32", operation.out.shape
    if is_float and 2 * channels <= target.lanes:  # the direct kernels for so few outputs leave no lanes empty
        return False
    if not (is_float or _has_byte_zero_points(operation)):
        return False
    # The method multiplies int16. VNNI does that at half the speed of bytes, so it can still pay. AMX and NEON's dot
    # products are at least four times as fast on bytes, which is all that the method could save.
    has_bytes = not is_float and target.byte_input_type is not None
    if has_bytes and (target.amx or target.architecture == "aarch64"):
        return False
    layer = _Layer(operation, target)
    steps = TAPS * TAPS * source.shape[3] / (LANE_BYTES if has_bytes else layer.per_step)
    cost = layer.cost() * _LEAST_GAIN * (_MARGIN_FOR_VNNI if has_bytes else 1)
    return cost < height * width * -(-channels // target.lanes) * steps


def winograd_launch(operation: Convolve, target: Target) -> Launch:
    return _Layer(operation, target).launch()


class _Layer:
    """Divides a convolution's pixels into tiles and bands, its inputs into chunks, and its outputs into blocks."""

    def __init__(self, operation: Convolve, target: Target) -> None:
        self.operation, self.target, self.factor_type = operation, target, factor_type(operation.source.type)
        (self.batch, height, width, channels), depth = operation.out.shape, operation.source.shape[3]
        self.lines, self.tiles = -(-height // OUTPUTS), -(-width // OUTPUTS)
        self.band = min(-(-_TILES_IN_A_BAND // self.tiles), self.batch * self.lines)

        most = 4 if target.architecture == "aarch64" else 2  # with six tiles, they leave room for the factors
        self.registers = min(most, 1 << (-(-channels // target.lanes) - 1).bit_length())
        self.blocks = -(-channels // (self.registers * target.lanes))

        self.per_step, exact_depth = LANE_BYTES // ITEM_SIZE[self.factor_type], _exact_depth(operation)
        self.vector = min(target.lanes * self.per_step, power_of_two_at_most(depth))
        # With few tiles, the time goes into moving weights. Floats are then faster if the stored ones fit L1 as well.
        is_short = self.factor_type == "float32" and self.lines * self.tiles <= _FEW_TILES
        most_steps = _MOST_STEPS // 2 if is_short else _MOST_STEPS
        sizes = range(self.vector, min(most_steps * self.per_step, exact_depth) + 1, self.vector)
        self.chunk = min(sizes, key=lambda size: -(-depth // size) * (size // self.per_step + _TO_END_A_CHUNK))
        self.chunks, self.exact_chunks = -(-depth // self.chunk), exact_depth // self.chunk
        self.steps = self.chunks * self.chunk // self.per_step

    def cost(self) -> float:
        """An estimate for one image, in steps. The batch decides nothing that could change the bits of a float."""
        bands, registers = -(-self.lines // self.band), self.blocks * self.registers
        tiles = padded_tiles(-(-self.lines * self.tiles // bands))
        steps = self.steps * (_STEP_OF_A_LONE_REGISTER if self.registers == 1 else 1)
        each_sum = steps + self.chunks * _TO_END_A_CHUNK + -(-self.chunks // self.exact_chunks) * _TO_TRANSFORM_SUMS
        each_register = tiles * each_sum + self.steps * _TO_TRANSFORM_WEIGHTS
        return bands * POSITIONS * registers * each_register + self._cost_of_pixels()

    def _cost_of_pixels(self) -> int:
        return self.lines * self.tiles * POSITIONS * self.chunks * self.chunk // self.vector * _TO_TRANSFORM_PIXELS

    def launch(self) -> Launch:
        operation, target, bindings = self.operation, self.target, Bindings()
        source, filter, block = operation.source, operation.filter, self.registers * target.lanes
        method = method_for(filter.scaling, filter.is_rectified)
        weights = self._weights(is_paired=method != "none")
        is_small = self.batch == 1 and all(OUTPUTS < size < 2 * OUTPUTS for size in operation.out.shape[1:3])
        products = SmallImageSpec if is_small and self.factor_type == "float32" else ProductsSpec
        spec = WinogradSpec(
            source=Source(source.type, rows=INPUTS, step=0),
            blocking=blocking_of((OUTPUTS, 0), operation.out.shape[3], block),
            epilogue=epilogue_of(operation, bindings, method, is_paired=method != "none"),
            weights_step=0,  # this and the source's step are among the sizes
            pixels=PixelsSpec(source.type, self.vector, self.chunk),
            products=products(self.factor_type, weights.type, self.chunk // self.per_step, self.registers),
        )
        constants = channel_constants(
            bias_of(operation), filter.scaling, spec, target, self.blocks * self.registers, self.registers
        )
        views, fixed = [operation.out, *bindings.views], [constant(constants), constant(weights)]
        out, *others = map(_in_tiles, views)
        # The kernel pads each row itself, so it needs only whole rows of padding.
        top, border = operation.window[0].before, Border(left=0, right=0, fill=operation.zero_point)
        windows = _in_tiles(source)._replace(taps=range(-top, INPUTS - top), border=border)
        moves = [*(block * view.strides[3] for view in views), *(view.size // self.blocks for view in fixed), 0]
        blocks, tail = (Split(Sizes._fields.index(name), least=1, steps=moves) for name in ("blocks", "has_tail"))
        sizes = self._sizes(spec, weights)
        launch = Launch(
            node=operation.node,
            spec=spec,
            callees=(spec.pixels, spec.products),
            sizes=list(sizes),
            bindings=bindings,
            out=out,
            inputs=[*others, *(Operand.of_whole(view, self.lines) for view in fixed), windows],
            batch=self.batch,
            height=self.lines,
            cycles=self.batch * self.cost() / 2 + operation.out.size / target.lanes * 2,
            rows_at_once=self.band,
            split=blocks._replace(then=tail, repeated_cycles=self.batch * self._cost_of_pixels() / 2),
        )
        return launch.with_workspace(sizes.pixels_start + self.chunks * POSITIONS * sizes.position_bytes)

    def _weights(self, is_paired: bool) -> Constant:
        filter, is_float = self.operation.filter, self.factor_type == "float32"
        return derived(
            packing.winograd_weights,
            "int8" if filter.fits_int8 and not is_float else self.factor_type,
            (self.blocks, self.steps, TAPS * TAPS, self.registers, self.target.lanes, self.per_step),
            filter.weights.as_constant(),
            vector=self.vector,
            is_paired=is_paired,
            zero_point=filter.weight_zero_point,
            point=FLOAT_POINTS[0] if is_float else 1,
        )

    def _sizes(self, spec: WinogradSpec, weights: Constant) -> Sizes[int]:
        operation, source, across = self.operation, self.operation.source, self.operation.window[1]
        tiles, block_bytes = padded_tiles(self.band * self.tiles), self.registers * self.target.bits // 8
        return Sizes(
            blocks=operation.out.shape[3] // spec.blocking.block_size,
            has_tail=int(spec.blocking.tail_size > 0),
            band=self.band,
            width=across.outputs,
            tiles=self.tiles,
            source_width=across.size,
            before=across.before,
            zero_point=operation.zero_point,
            pixel_bytes=source.strides[2] * source.buffer.item_size,
            channels=source.shape[3],
            chunks=self.chunks,
            exact_chunks=self.exact_chunks,
            weights_bytes=weights.nbytes // self.blocks,
            # An odd number of cache lines spreads the positions over the cache's sets.
            position_bytes=(-(-tiles * spec.products.chunk_bytes // ALIGNMENT) | 1) * ALIGNMENT,
            outputs_start=tiles * SUMS_IN_A_TILE * block_bytes,
            pixels_start=tiles * (SUMS_IN_A_TILE + OUTPUTS * OUTPUTS) * block_bytes,
        )


def _has_byte_zero_points(operation: Convolve) -> bool:
    """A file may give a zero point that its type cannot hold. Transformed values could then overflow int16."""
    pairs = (operation.source, operation.zero_point), (operation.filter.weights, operation.filter.weight_zero_point)
    return all(RANGES[view.type][0] <= zero_point <= RANGES[view.type][1] for view, zero_point in pairs)


def _exact_depth(operation: Convolve) -> int:
    """How many input channels one sum may cover, whatever the values. Floats have no limit."""
    source, filter = operation.source, operation.filter
    if source.type == "float32":
        return source.shape[3] + _MOST_STEPS
    weight = max(abs(end - filter.weight_zero_point) for end in RANGES[filter.weights.type])
    return LARGEST_EXACT_SUM // (TAPS * TAPS * max(map(abs, RANGES[source.type])) * weight)


def _in_tiles(view: View) -> Operand:
    return Operand.of_image(view)._replace(stride=OUTPUTS, taps=range(OUTPUTS))
