"""The layers of random graphs that only move values, most of which become views."""

import math

import numpy as np

from support.traced_graphs import constant, integers, need


def _axis(g, x):
    need(x.rank)
    return g.pick([x.rank - 1, g.between(0, x.rank - 1)])


def _scales(tensor):
    return tensor.quantization and (tensor.scale, tensor.zero_point)


def concatenation(g, x):
    axis = _axis(g, x)

    def fits(other):
        is_alike = (other.type, other.rank) == (x.type, x.rank) and (x.type == "uint8" or _scales(other) == _scales(x))
        return is_alike and all(k == axis or other.shape[k] == x.shape[k] for k in range(x.rank))

    parts = [x, *(g.recent(fits) for _ in range(g.between(0, 2)))]
    if g.chance(0.7):
        parts.append(_sibling(g, x, axis))
    g.rng.shuffle(parts)
    if g.chance(0.15) and x.rank < 5:
        return g.op("PACK", parts, x, axis=g.between(0, x.rank), values_count=len(parts))
    return g.op("CONCATENATION", parts, x, axis=axis)


def repeat(g, x):
    return g.op("CONCATENATION", [x] * g.between(2, 3), x, axis=_axis(g, x))


def _sibling(g, x, axis):
    """Something else with x's scale, and its shape apart from this axis."""
    if x.rank == 4 and axis == 3 and x.type in ("float32", "int8") and g.chance(0.6):
        shape, options = (g.channels(), g.pick([1, 3]), g.pick([1, 3]), x.shape[3]), {"stride_h": 1, "stride_w": 1}
        if x.quantization:
            weights = constant(g.rng.integers(-20, 21, shape, np.int8), g.scales("int16", 0.01))
        else:
            weights = constant(g.rng.normal(0, math.prod(shape[1:]) ** -0.5, shape), dtype=np.float32)
        return g.op("CONV_2D", [x, weights], x, exact=False, padding="SAME", **options)
    if g.chance(0.5):
        return g.op("RELU", [x], x)
    size = g.between(1, 9)
    return g.operand(x.type, [(*r.shape[:axis], size, *r.shape[axis + 1 :]) for r in x.rounds], x.quantization)


def split(g, x):
    axis = _axis(g, x)
    size = x.shape[axis]
    need(size > 1)
    if size <= 4 and g.chance(0.4):
        return g.pick(g.op("UNPACK", [x], x, count=size, num=size, axis=axis))
    sizes = integers([g.between(1, size - 1), -1])
    return g.pick(g.op("SPLIT_V", [x, sizes, integers(axis)], x, count=2, num_splits=2))


def strided_slice(g, x):
    need(x.rank)
    steps = [g.pick([1, 1, 1, 1, 2, 3, -1, -2]) for _ in x.shape]
    whole = sum(g.chance(0.6) << k for k in range(x.rank))
    ends = [
        (g.between(0, n // 3), g.between(n - n // 3, n))[:: np.sign(step)]
        for n, step in zip(x.shape, steps, strict=True)
    ]
    reads = [x, *map(integers, (*zip(*ends, strict=True), steps))]
    return g.op("STRIDED_SLICE", reads, x, begin_mask=whole, end_mask=whole)


def transpose(g, x):
    need(x.rank > 1)
    return g.op("TRANSPOSE", [x, integers(g.rng.permutation(x.rank))], x)


def reshape(g, x):
    need(x.rank)
    left, shape = math.prod(x.shape[g.between(0, x.rank - 1) :]), []
    for _ in range(g.pick([0, 1, 2, 3, 3, 3])):
        shape.append(g.pick([n for n in range(1, 71) if left % n == 0]))
        left //= shape[-1]
    return g.op("RESHAPE", [x, integers([-1, *shape[::-1]] if len(shape) < 3 else [1, -1, *shape[1::-1]])], x)


def rearrangement(g, x):
    op = g.pick(["DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "REVERSE_V2", "TILE", "BROADCAST_TO"])
    if "DEPTH" in op:
        return g.op(op, [x], x, block_size=g.between(2, 3))
    if op == "REVERSE_V2":
        return g.op(op, [x, integers([_axis(g, x)])], x)
    sizes = [g.pick([1, 1, 2, 3]) if op == "TILE" or n == 1 else n for n in x.shape]
    return g.op(op, [x, integers(sizes)], x)


def pad(g, x):
    need(x.rank)
    spatial = x.rank == 4 and g.chance(0.75)
    margins = [[g.between(0, 3) * (k in (1, 2) if spatial else g.chance(0.5)) for _ in "ab"] for k in range(x.rank)]
    if g.chance(0.2):
        return g.op("MIRROR_PAD", [x, integers(margins)], x, mode=g.pick(["REFLECT", "SYMMETRIC"]))
    if g.chance(0.2):
        return g.op("PADV2", [x, integers(margins), g.operand(x.type, [()] * g.round_count, x.quantization)], x)
    return g.op("PAD", [x, integers(margins)], x)


def block_batching(g, x):
    need(x.rank in (3, 4))
    blocks, starts = ([g.between(low, 3) for _ in x.shape[2:]] for low in (1, 0))
    if x.shape[0] % math.prod(blocks) == 0:
        return g.op("BATCH_TO_SPACE_ND", [x, integers(blocks), integers([[n, n // 2] for n in starts])], x)
    margins = [[n, -(n + size) % block] for n, size, block in zip(starts, x.shape[1:], blocks, strict=False)]
    return g.op("SPACE_TO_BATCH_ND", [x, integers(blocks), integers(margins)], x)


def update(g, x):
    need(x.rank)
    patch = g.operand(x.type, [tuple(g.between(1, n) for n in x.shape)] * g.round_count, x.quantization)
    starts = g.input([g.rng.integers(-3, 20, x.rank, np.int32) for _ in x.rounds])
    return g.op("DYNAMIC_UPDATE_SLICE", [x, patch, starts], x)


def gather(g, x):
    axis, dtype = _axis(g, x), g.pick([np.int32, np.int64])
    shape = [g.between(1, 9) for _ in range(g.between(0, 2))]

    def indices(limits, shape):
        rounds = [g.rng.integers(0, limits(r.shape), shape, dtype) for r in x.rounds]
        return g.input(rounds) if g.chance(0.6) else constant(np.minimum.reduce(rounds))

    if g.chance(0.15):
        return g.op("EMBEDDING_LOOKUP", [indices(lambda sizes: sizes[0], shape[:1] or [1]), x], x)
    if g.chance(0.3):
        return g.op("GATHER_ND", [x, indices(lambda sizes: sizes[: axis + 1], [*shape, axis + 1])], x)
    batch = g.between(0, axis) * g.chance(0.3)
    picks = indices(lambda sizes: sizes[axis], [*x.shape[:batch], *shape])
    return g.op("GATHER", [x, picks], x, axis=axis, batch_dims=batch)


def scatter(g, x):
    need(x.rank and not g.shapes_vary)
    leading, rows, dtype = x.shape[: g.between(1, x.rank)], g.between(1, 9), g.pick([np.int32, np.int64])
    need(math.prod(leading) < 3000)

    def indices(low, limits, shape):
        return g.input([g.rng.integers(low, limits, shape, dtype) for _ in x.rounds])

    if g.chance(0.5):
        op = "UNSORTED_SEGMENT_" + g.pick(["SUM", "MAX", "MIN"] + ["PROD"] * (x.type != "float32"))
        return g.op(op, [x, indices(-1, rows, leading), integers(rows)], x)
    sizes = [rows, g.between(1, 4)][: g.between(1, 2)]
    picks = indices(0, sizes, (*leading, len(sizes)))
    if x.rank == 1:
        default = g.operand(x.type, [()] * g.round_count, x.quantization)
        return g.op("SPARSE_TO_DENSE", [picks, integers(sizes), x, default], x)
    return g.op("SCATTER_ND", [picks, x, integers([*sizes, *x.shape[len(leading) :]])], x)


def spread(g, x):
    need(x.rank)
    fill = g.operand(x.type, [()] * g.round_count, x.quantization)
    if g.chance(0.3):
        return g.op("MATRIX_DIAG", [x], x)
    lows, highs, gaps = ([g.between(low, 2) * g.chance(0.5) for _ in x.shape] for low in (-2, -2, 0))
    return g.op("STABLEHLO_PAD", [x, fill], x, edge_padding_low=lows, edge_padding_high=highs, interior_padding=gaps)


def window_gather(g, x):
    axis, count = _axis(g, x), g.between(1, 5)
    starts = g.input([g.rng.integers(-3, 20, (count, 1), np.int32) for _ in x.rounds])
    axes = {"offset_dims": list(range(1, x.rank + 1)), "start_index_map": [axis], "index_vector_dim": 1}
    return g.op("STABLEHLO_GATHER", [x, starts], x, slice_sizes=[g.between(1, n) for n in x.shape], **axes)


def bits(g, x):
    need(x.is_exact and not x.quantization)
    if g.chance(0.4):
        return g.op("BUCKETIZE", [x], ("int32", None), boundaries=sorted(g.rng.normal(0, x.spread, g.between(0, 9))))
    narrow = g.op(g.pick(["BITCAST", "CAST"]), [x], (g.pick(["int8", "uint8", "int16"]), None))
    narrow.is_inner = True  # other layers expect such types to have a scale
    return g.op("CAST", [narrow], ("int32", None))


TRUNK = {pad: 3, concatenation: 3, split: 2, strided_slice: 2, reshape: 1, rearrangement: 1, block_batching: 1}
LAYERS = {concatenation: 5, split: 3, strided_slice: 4, transpose: 4, reshape: 4, rearrangement: 2, pad: 3, gather: 2}
LAYERS |= {block_batching: 2, update: 1, repeat: 1, scatter: 3, spread: 1, window_gather: 1, bits: 1}
