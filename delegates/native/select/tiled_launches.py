"""What all tiled kernels need in a launch: their blocks, epilogue and constants, and how threads divide them."""

import numpy as np

from ....kernels.arithmetic.fixed_point import Multiplier
from ...ir.constants import Constant, derived, of_values
from ...ir.listing import Bindings
from ...ir.memory import constant
from ...ir.operations import Computation, Scaling
from .. import packing
from ..launch import Launch, Operand, Split
from ..microkernels import tiles
from ..microkernels.dense import DenseSpec
from ..microkernels.tiles import Blocking, Epilogue, PixelOperand, TiledSpec
from ..packing import CONSTANT_REGISTERS, ScalingMethod
from ..targets import Target
from .tiling import tile_counts


def tiled_launch(
    operation: Computation,
    target: Target,
    spec: TiledSpec,
    bindings: Bindings,
    *,
    constants: Constant,
    weights: Operand,
    source: Operand,
    steps: int,
    weight_offset: int = 0,
) -> Launch:
    out, blocking = operation.out, spec.blocking
    batch, height, width, channels = out.shape
    views, split = [out, *bindings.views], None
    big, small = blocking.tile_sizes
    if source.border is None and batch == height == 1 and width > channels // 4:
        moves = [*(view.strides[2] for view in views), 0, 0, spec.source.step // source.buffer.item_size]
        big_moves, small_moves = ([size * move for move in moves] for size in (big, small))
        then = Split(tiles.SMALL_TILES, least=1, steps=small_moves)
        split = Split(tiles.BIG_TILES, least=1, steps=big_moves, then=then)
    elif isinstance(spec, DenseSpec):
        constants_step = blocking.block_size // target.lanes * spec.constants_step(target)
        moves = [blocking.block_size * view.strides[3] for view in views]
        moves += [constants_step, spec.weights_step // weights.buffer.item_size, 0]
        split = Split(tiles.BLOCKS, least=1, steps=moves, then=Split(tiles.HAS_TAIL, least=1, steps=moves))
    blocks = channels // blocking.block_size, int(blocking.tail_size > 0)
    return Launch(
        node=operation.node,
        spec=spec,
        sizes=[*tile_counts(width, (big, small)), *blocks, weight_offset, big],
        bindings=bindings,
        out=Operand.of_image(out),
        inputs=[*map(Operand.of_image, bindings.views), Operand.of_whole(constant(constants), height), weights, source],
        batch=batch,
        height=height,
        cycles=out.size / target.lanes * (steps / 2 + 2) + weights.buffer.nbytes / 16,
        split=split,
    )


def channel_constants(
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


def epilogue_of(operation: Computation, bindings: Bindings, scaling: ScalingMethod, is_paired: bool) -> Epilogue:
    formula = bindings.list_steps(operation.expr)
    operands = [
        PixelOperand(view.type, pixel_step=view.strides[2] * view.buffer.item_size, has_channels=view.strides[3] == 1)
        for view in (operation.out, *bindings.views)
    ]
    return Epilogue(tuple(operands), formula, scaling, is_paired)


def blocking_of(tile_sizes: tuple[int, int], channels: int, block: int, blocks_outside: bool = False) -> Blocking:
    return Blocking(tile_sizes, min(block, channels), channels % block if channels > block else 0, blocks_outside)
