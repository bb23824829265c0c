"""Chooses how many pixels and channels a kernel keeps in registers, from a model of the CPU's limits."""

from functools import lru_cache
from typing import NamedTuple

from ...ir.constants import ITEM_SIZE
from ..targets import Target

_FIRST_CACHE = 24 * 1024  # what weights may take of the fastest cache
_MOST_PIXELS = 14
_MOST_PIXELS_IN_LONG_TURNS = 8  # where a load of weights serves four steps or more; a larger tile would spill
_MOST_SUMS = 28
_SPARE_FOR_MATRICES = 7  # registers
_FEW_STEPS, _MOST_SUMS_IF_FEW = 16, 16  # then the code is mostly scaling, which a larger tile only repeats


class Tiling(NamedTuple):
    pixels: tuple[int, int]  # the sizes of big and small tiles
    registers: int  # of channels in a block


def tile_sizes(width: int | None, most: int) -> tuple[int, int]:
    """As few tiles as can be, of sizes that differ by one. For a width that varies, single pixels finish the row."""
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
    most_pixels = _MOST_PIXELS_IN_LONG_TURNS if shape.temporaries and ITEM_SIZE[shape.type] > 1 else _MOST_PIXELS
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
    """Those that the source and the weights leave."""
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
