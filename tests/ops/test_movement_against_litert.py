"""Each function draws one valid use of an op, which must give LiteRT's answer."""

import numpy as np
import pytest

from support.op_cases import Case, check_against_litert, const, quantized, some_axis, some_ints, some_shape, some_values


def reshape(rng):
    shape = some_shape(rng)
    return Case("RESHAPE", some_values(rng, shape), some_ints(rng, [-1, *rng.permutation(shape)[1:]]))


def transpose(rng):
    shape = some_shape(rng, most_rank=6)
    return Case("TRANSPOSE", some_values(rng, shape), some_ints(rng, rng.permutation(len(shape))))


def reverse(rng):
    shape = some_shape(rng)
    first, last = np.sort(rng.integers(0, len(shape), 2))
    return Case("REVERSE_V2", some_values(rng, shape), some_ints(rng, np.arange(first, last + 1)))


def box(rng):
    shape = np.array(some_shape(rng, most_rank=5))
    begin = rng.integers(0, shape)
    size = rng.integers(-1, shape - begin + 1)
    return Case("SLICE", some_values(rng, shape), some_ints(rng, begin), some_ints(rng, size))


def strided_slice(rng):
    shape = some_shape(rng)
    count = int(rng.integers(1, len(shape) + 1))
    masks = {name: int(rng.integers(1 << count)) for name in ("begin_mask", "end_mask", "new_axis_mask")}
    masks["ellipsis_mask"] = int(rng.integers(2)) << int(rng.integers(count))
    masks["shrink_axis_mask"] = int(rng.integers(1 << count)) & int(rng.integers(1 << count))
    begin, end, steps = rng.integers(-6, 7, count), rng.integers(-6, 7, count), rng.choice([-2, -1, 1, 1, 3], count)
    shrunk = (masks["shrink_axis_mask"] >> np.arange(count) & 1) == 1
    begin[shrunk], steps[shrunk] = rng.integers(-1, 1), 1
    bounds = (some_ints(rng, values) for values in (begin, end, steps))
    return Case("STRIDED_SLICE", some_values(rng, shape), *bounds, **masks)


def split_v(rng):
    shape = some_shape(rng)
    axis = some_axis(rng, len(shape))
    sizes = [-1, int(rng.integers(shape[axis] + 1))]
    return Case("SPLIT_V", some_values(rng, shape), some_ints(rng, sizes), some_ints(rng, axis), out=2, num_splits=2)


def tile(rng):
    shape = some_shape(rng)
    return Case("TILE", some_values(rng, shape), some_ints(rng, rng.integers(1, 4, len(shape))))


def block_shuffle(rng):
    block = int(rng.integers(1, 4))
    shape = np.array(some_shape(rng, 4)) * [1, block, block, block**2]
    return Case(str(rng.choice(["DEPTH_TO_SPACE", "SPACE_TO_DEPTH"])), some_values(rng, shape), block_size=block)


def rescaling_concatenation(rng):
    scales, zero_points = rng.integers(1, 99, 3) / 1000, rng.integers(0, 256, 3)
    every_value = np.arange(256, dtype=np.uint8).reshape(4, 8, 8)
    parts = (quantized(every_value, *parameters) for parameters in zip(scales, zero_points, strict=True))
    return Case("CONCATENATION", *parts, axis=some_axis(rng, 3))


def pack(rng):
    data = some_values(rng, [3, *some_shape(rng, 0)])
    return Case("PACK", *data, values_count=3, axis=some_axis(rng, data.ndim))


def pad(rng):
    shape = some_shape(rng, most_rank=5)
    data = quantized(some_values(rng, shape, ["int8", "uint8"]), 0.03, int(rng.integers(128)))
    return Case("PAD", data, some_ints(rng, rng.integers(0, 3, (len(shape), 2))))


def mirror_pad(rng):
    shape, is_symmetric = np.array(some_shape(rng)), rng.integers(2)
    margins = some_ints(rng, rng.integers(0, shape[:, None] + is_symmetric, (len(shape), 2)))
    return Case("MIRROR_PAD", some_values(rng, shape), margins, mode="SYMMETRIC" if is_symmetric else "REFLECT")


def space_to_batch(rng):
    shape = np.array(some_shape(rng, 3))
    blocks, before = rng.integers(1, 4, len(shape) - 2), rng.integers(0, 3, len(shape) - 2)
    margins = np.stack([before, -(shape[1:-1] + before) % blocks], axis=1)
    data = quantized(some_values(rng, shape, ["int8", "uint8"]), 0.03, int(rng.integers(128)))
    return Case("SPACE_TO_BATCH_ND", data, some_ints(rng, blocks), const(margins))


def batch_to_space(rng):
    shape = np.array(some_shape(rng, 3)) + 2
    blocks = rng.integers(1, 4, len(shape) - 2)
    shape[0] *= blocks.prod()
    return Case(
        "BATCH_TO_SPACE_ND", some_values(rng, shape), const(blocks), const(rng.integers(0, 2, (len(blocks), 2)))
    )


def reverse_sequence(rng):
    shape = some_shape(rng, 2)
    batch, sequence = rng.permutation(len(shape))[:2].tolist()
    lengths = rng.integers(0, shape[sequence] + 1, shape[batch])
    data = some_values(rng, shape, ["float32", "uint8", "int16"])
    return Case("REVERSE_SEQUENCE", data, lengths, batch_dim=batch, seq_dim=sequence)


DRAWS = [
    *(reshape, transpose, reverse, box, strided_slice, split_v, tile, block_shuffle, rescaling_concatenation),
    *(pack, pad, mirror_pad, space_to_batch, batch_to_space, reverse_sequence),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_matches_litert(draw):
    check_against_litert(draw)
