"""Chooses how many pixels and channels a tiled kernel keeps in registers, and builds its launch."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ....kernels.arithmetic.fixed_point import Multiplier
from ...ir.flat import Bindings
from ...ir.memory import ITEM_SIZE, Constant, constant, derived, of_values
from ...ir.operations import Computation, Scaling
from .. import packing
from ..launch import Launch, Operand, Split
from ..microkernels import tiles
from ..microkernels.dense import DenseSpec
from ..microkernels.tiles import Blocking, Epilogue, PixelOperand, TiledSpec
from ..packing import CONSTANT_REGISTERS, ScalingMethod
from ..targets import Target

_FIRST_CACHE = 24 * 1024  # what weights may take of the fastest cache
_MOST_PIXELS = 14
_MOST_PIXELS_WHEN_UNPACKING = 8  # where a load of weights serves four steps or more; a larger tile would spill
_MOST_SUMS = 28
_SPARE_FOR_MATRICES = 7  # registers
_FEW_STEPS, _MOST_SUMS_IF_FEW = 16, 16  # then the code is mostly scaling, which a larger tile only repeats


class Tiling(NamedTuple):
    pixels: tuple[int, int]  # the sizes of big and small tiles
    registers: int  # of channels in a block


def tile_sizes(width: int | None, most: int) -> tuple[int, int]:
    """The sizes of the fewest tiles that differ by one pixel. If the width varies, single pixels finish the row."""
    if width is None:
        return most, int(most > 1)
    big = -(-width // -(-width // most))
    return big, 0 if width % big == 0 else big - 1


def tile_counts(width: int, sizes: tuple[int, int]) -> tuple[int, int]:
    big, small = sizes
    if small <= 1:
        return divmod(width, big)
    count = -(-width // big)
    return width - count * small, count * big - width


class DenseShape(NamedTuple):
    registers: int  # that hold all the channels of one pixel
    steps: int  # multiply-adds in each sum
    type: str  # of the source
    temporaries: int = 0  # registers for each register of weights, to widen them
    is_blockwise: bool = False  # then each sum has an integer register and a float one
    sums_inputs: bool = False  # then each pixel has one sum more


@lru_cache(maxsize=4096)
def dense_tiling(target: Target, width: int | None, shape: DenseShape, only_block: int | None = None) -> Tiling:
    is_float = shape.type == "float32"
    most_sums = _MOST_SUMS if shape.steps > _FEW_STEPS or is_float else _MOST_SUMS_IF_FEW
    most_pixels = _MOST_PIXELS_WHEN_UNPACKING if shape.temporaries and ITEM_SIZE[shape.type] > 1 else _MOST_PIXELS
    blocks = range(
        1,
        min(shape.registers, target.registers // (2 + shape.temporaries + shape.is_blockwise) - bool(shape.temporaries))
        + 1,
    )
    candidates = []
    for block in [only_block] if only_block else blocks:
        sums = block * (1 + shape.is_blockwise)  # for each pixel
        fitting = _registers_for_sums(target, shape, block) // (sums + shape.sums_inputs)
        most = max(min(fitting, most_sums // sums, most_pixels), 1)
        for limit in range(max(most // 2, 1), most + 1):
            tiling = Tiling(tile_sizes(width, limit), block)
            candidates.append((_row_cycles(target, tiling, width or 64, shape), -limit, tiling))
    return min(candidates)[2]


def _registers_for_sums(target: Target, shape: DenseShape, block: int) -> int:
    """The number of registers that are left after the source and the weights have theirs."""
    free = target.registers - 1 - shape.sums_inputs
    if target.multiplies_matrices(shape.type):  # two steps' weights are there at once, and several pixels' values
        return free - 2 * (block + shape.temporaries) - _SPARE_FOR_MATRICES
    free -= 0 if shape.type == "float32" else target.dot_temporaries(shape.type)
    return free - block * (1 + shape.temporaries) - (target.unpacking_registers(shape.type) if shape.temporaries else 0)


def _row_cycles(target: Target, tiling: Tiling, width: int, shape: DenseShape) -> float:
    registers, steps, type, temporaries, _, sums_inputs = shape
    tiles = [
        (size, count) for size, count in zip(tiling.pixels, tile_counts(width, tiling.pixels), strict=True) if size
    ]
    whole, tail = divmod(registers, tiling.registers)
    blocks = [(tiling.registers, whole), (tail, 1)][: 1 + bool(tail)]
    is_float = type == "float32"
    is_fused = is_float or not target.dot_temporaries(type)
    total = 0.0
    for pixels, tile_count in tiles:
        for block, block_count in blocks:
            sums, loads, weight_bytes = pixels * (block + sums_inputs), pixels + block, block * target.bits // 8
            if target.multiplies_matrices(type) and pixels > 1:  # two pixels share a product, but weights are shuffled
                sums = -(-pixels // 2) * (block + sums_inputs) + block + pixels // 4
            step = max(
                (sums + block * temporaries) / 2,  # two multipliers
                4 if is_fused else 1,  # each sum waits for its last step
                (sums * (1 if is_fused else 2) + loads + 3) / 5,  # instructions issued
                weight_bytes / 20 if weight_bytes * steps > _FIRST_CACHE or pixels == width else 0,
            )
            scaling = 0 if is_float else pixels * (block % 2) + 2 * block  # an unpaired register, and the constants
            total += tile_count * block_count * (steps * (step + loads / 8) + 12 + scaling)
    return total * (1 + 0.01 * len(tiles) * len(blocks))  # each variant is more code to compile and to fetch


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
    formula = bindings.flatten(operation.expr)
    operands = [
        PixelOperand(view.type, pixel_step=view.strides[2] * view.buffer.item_size, has_channels=view.strides[3] == 1)
        for view in (operation.out, *bindings.views)
    ]
    return Epilogue(tuple(operands), formula, scaling, is_paired)


def blocking_of(tile_sizes: tuple[int, int], channels: int, block: int, blocks_outside: bool = False) -> Blocking:
    return Blocking(tile_sizes, min(block, channels), channels % block if channels > block else 0, blocks_outside)
