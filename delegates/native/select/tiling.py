"""Chooses how many pixels and channels a kernel keeps in registers, from a model of the CPU's limits."""

from functools import lru_cache
from typing import NamedTuple

from ..targets import Target

_FIRST_CACHE = 24 * 1024  # what weights may take of the fastest cache
_MOST_PIXELS = 14
_MOST_SUMS = 28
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
    spare = 1 + (0 if is_float else target.dot_temporaries(shape.type)) + bool(shape.temporaries) + shape.sums_inputs
    most_sums = _MOST_SUMS if shape.steps > _FEW_STEPS or is_float else _MOST_SUMS_IF_FEW
    blocks = range(
        1,
        min(shape.registers, target.registers // (2 + shape.temporaries + shape.is_blockwise) - bool(shape.temporaries))
        + 1,
    )
    candidates = []
    for block in [only_block] if only_block else blocks:
        room = min(target.registers - spare - block * (1 + shape.temporaries), most_sums) // (1 + shape.is_blockwise)
        most = max(min(room // (block + shape.sums_inputs), _MOST_PIXELS), 1)
        for limit in range(max(most // 2, 1), most + 1):
            tiling = Tiling(tile_sizes(width, limit), block)
            candidates.append((_row_cycles(target, tiling, width or 64, shape), -limit, tiling))
    return min(candidates)[2]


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
            step = max(
                (sums + block * temporaries) / 2,  # two multipliers
                4 if is_fused else 1,  # each sum waits for its last step
                (sums * (1 if is_fused else 2) + loads + 3) / 5,  # instructions issued
                weight_bytes / 20 if weight_bytes * steps > _FIRST_CACHE or pixels == width else 0,
            )
            unpaired = 0 if is_float else pixels * (block % 2)
            total += tile_count * block_count * (steps * (step + loads / 8) + 12 + unpaired)
    return total * (1 + 0.01 * len(tiles) * len(blocks))  # each variant is more code to compile and to fetch
