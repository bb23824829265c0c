"""The layers of random graphs that compute. Each takes the graph and a tensor, and returns a tensor."""

import math

import numpy as np

from support.oracle import random_values
from support.random_models.weights import ACTIVATIONS, weighted
from support.traced_graphs import constant, integers, need, quantization, variable

_EXACT_CURVES = ["RELU", "RELU6", "RELU_N1_TO_1", "ABS", "NEG", "SQUARE"]


def window(g):
    stride = g.pick([1, 1, 1, 2])
    strides = (stride, stride) if g.chance(0.8) else (g.between(1, 4), g.between(1, 4))
    taps = g.pick([(1, 1), (3, 3), (3, 3), (g.between(1, 5), g.between(1, 5)), (g.between(1, 7), g.between(1, 3))])
    return taps, {"stride_h": strides[0], "stride_w": strides[1], "padding": g.pick(["SAME", "SAME", "VALID"])}


def dilation(g):
    return {name: g.pick([1, 1, 1, 1, 1, 2, 3]) for name in ("dilation_h_factor", "dilation_w_factor")}


def convolution(g, x, form=None):
    need(x.rank == 4)
    (taps, options), channels = window(g), x.shape[3]
    taps = tuple(count if size > 1 or g.chance(0.3) else 1 for count, size in zip(taps, x.shape[1:3], strict=True))
    groups = g.pick([n for n in range(1, 6) if channels % n == 0]) if g.chance(0.25) else 1
    shape = (-(-g.channels() // groups) * groups, *taps, channels // groups)
    return weighted(g, "CONV_2D", x, shape, 0, form, **options, **dilation(g))


def plain_convolution(g, x):
    """The commonest kind, which has an algorithm of its own."""
    need(x.rank == 4)
    options = {"stride_h": 1, "stride_w": g.pick([1, 1, 2]), "padding": g.pick(["SAME", "SAME", "VALID"])}
    shape = (g.pick([x.shape[3], g.between(16, 40)]), 3, g.pick([3, 3, 4, 5]), x.shape[3])
    return weighted(g, "CONV_2D", x, shape, 0, **options)


def depthwise(g, x, form=None):
    need(x.rank == 4)
    (taps, options), multiplier = window(g), g.pick([1, 1, 1, 1, 2, 3])
    options |= dilation(g) | {"depth_multiplier": multiplier}
    return weighted(g, "DEPTHWISE_CONV_2D", x, (1, *taps, x.shape[3] * multiplier), 3, form, **options)


def transposed_convolution(g, x, form=None):
    need(x.rank == 4)
    (taps, options), units = window(g), g.channels()
    strides, sizes = (options["stride_h"], options["stride_w"]), []
    for size, count, stride in zip(x.shape[1:3], taps, strides, strict=True):
        sizes.append((size - 1) * stride + (1 if options["padding"] == "SAME" else count) + g.between(0, stride - 1))
    wanted = integers([x.shape[0], *sizes, units])
    return weighted(g, "TRANSPOSE_CONV", x, (units, *taps, x.shape[3]), 0, form, before=wanted, **options)


def fully_connected(g, x):
    need(x.rank)
    keeps = g.chance(0.6)
    depth = x.shape[-1] if keeps else math.prod(x.shape[g.between(0, x.rank - 1) :])
    need(depth < 5000)
    units = g.pick([g.channels(), g.between(1, 300)])
    options = {"keep_num_dims": keeps, "asymmetric_quantize_inputs": g.chance(0.5)}
    return weighted(g, "FULLY_CONNECTED", x, (units, depth), 0, **options)


def computed_weights(g, x):
    need(x.rank and x.type in ("float32", "int8", "uint8"))
    units, scales = g.channels(), g.rescaled(x)[1]
    weights = g.input([g.values(x.type, (units, x.shape[-1])) for _ in x.rounds], scales)
    bias = g.operand("int32" if scales else x.type, [(units,)] * g.round_count, None) if g.chance(0.7) else None
    like = g.rescaled(x, weights.scale * math.sqrt(x.shape[-1]) * x.spread * 2 if scales else 1)
    options = {"keep_num_dims": g.chance(0.5), "fused_activation_function": g.pick(ACTIVATIONS)}
    return g.op("FULLY_CONNECTED", [x, weights, bias], like, exact=False, **options)


def computed_filter(g, x):
    need(x.rank == 4 and x.type == "float32")
    taps, options = window(g)
    shape = (g.channels(), *taps, x.shape[3])
    need(max(r.size for r in x.rounds) * math.prod(taps) < 10**6)
    size = math.prod(shape[1:]) ** -0.5 / x.spread
    reads = [x, g.computed(shape, -size, size), g.computed(shape[:1])]
    return g.op("CONV_2D", reads, x, exact=False, **options, **dilation(g))


def top_k(g, x):
    need(x.rank and x.is_exact)
    k = integers(g.between(1, min(x.shape[-1], g.pick([3, 300]))))
    return g.pick(g.op("TOPK_V2", [x, k], [x, (g.pick(["int32", "int64"]), None)]))


def matmul(g, x):
    need(x.rank >= 2)
    adj_x, adj_y, units = g.chance(0.3), g.chance(0.4), g.channels()
    depth = x.shape[-2 if adj_x else -1]
    if g.chance(0.25):
        shape = (units, depth) if adj_y else (depth, units)
        return weighted(g, "BATCH_MATMUL", x, shape, int(not adj_y), has_bias=False, adj_x=adj_x, adj_y=adj_y)
    if x.type == "float32" and x.is_exact and x.rank > 2 and x.shape[-3] <= 8 and g.chance(0.2):
        shape = (x.shape[-3], *(depth, units)[:: -1 if adj_y else 1])
        need(max(math.prod(r.shape[:-2]) for r in x.rounds) <= 64)
        stack = constant(g.values("int8", shape), quantization(0.01 / math.sqrt(depth) / x.spread))
        return g.op("BATCH_MATMUL", [x, stack], x, exact=False, adj_x=adj_x, adj_y=adj_y)
    if g.chance(0.3):
        other, adj_y = g.recent(lambda t: (t.type, t.shape) == (x.type, x.shape)) or x, not adj_x
    else:
        shapes = [(*r.shape[:-2], *(r.shape[-2 if adj_x else -1], units)[:: -1 if adj_y else 1]) for r in x.rounds]
        other = g.operand(x.type, _thinned(g, shapes, keep=2), g.rescaled(x)[1])
    factor = other.scale * math.sqrt(depth) * x.spread * 2 if x.quantization else 1
    return g.op("BATCH_MATMUL", [x, other], g.rescaled(x, factor), exact=False, adj_x=adj_x, adj_y=adj_y)


def _thinned(g, shapes, keep=0):
    """Shapes that broadcast to these. The last `keep` axes stay."""
    free = len(shapes[0]) - keep
    ones, start = {k for k in range(free) if g.chance(0.4)}, g.pick([0, g.between(0, free)])
    return [tuple(1 if k in ones else n for k, n in enumerate(shape))[start:] for shape in shapes]


def _partner(g, x):
    found = g.recent(lambda t: t is not x and (t.type, t.rank) == (x.type, x.rank) and t.shape[-1:] == x.shape[-1:])
    if found and g.chance(0.7):
        return found
    return x if g.chance(0.1) else g.operand(x.type, _thinned(g, [r.shape for r in x.rounds]), g.rescaled(x)[1])


def binary(g, x):
    op = g.pick(["ADD"] * 4 + ["SUB", "MUL", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU"])
    other = _partner(g, x)
    options = {"fused_activation_function": g.pick(ACTIVATIONS)} if len(op) == 3 else {}
    if op in ("ADD", "SUB"):
        options["pot_scale_int16"] = False
    factor = 60 * other.scale if other.quantization and op in ("MUL", "SQUARED_DIFFERENCE") else 1.5
    like = x if op in ("MAXIMUM", "MINIMUM") else g.rescaled(x, factor)
    return g.op(op, [x, other][:: g.pick([1, 1, -1])], like, **options)


def rare_binary(g, x):
    op = g.pick(["DIV", "FLOOR_DIV", "FLOOR_MOD", "ADD_N", "BITWISE_XOR", "LOGICAL_AND", "LOGICAL_OR"])
    others = [_partner(g, x) for _ in range(g.between(1, 4) if op == "ADD_N" else 1)]
    if x.type == "float32" and op.startswith("FLOOR"):  # a last bit of difference would change the result by a step
        need(x.is_exact and others[0].is_exact)
    return g.op(op, [x, *others], x)


def raw_binary(g, x):
    """The ops that take no notice of scales."""
    stablehlo = [f"STABLEHLO_{name}" for name in ("ADD", "MULTIPLY", "MAXIMUM", "AND", "SHIFT_LEFT")]
    op, other = g.pick([*stablehlo, "RIGHT_SHIFT", "POW", "ATAN2"]), _partner(g, x)
    is_curve = op in ("POW", "ATAN2")
    need(not is_curve or (x.is_exact and other.is_exact))
    return g.op(op, [x, other], x, exact=not is_curve)


def root(g, x):
    need(x.quantization)
    return g.op(g.pick(["SQRT", "RSQRT", "LOG"]), [g.op("ABS", [x], g.rescaled(x))], g.rescaled(x))


def scan(g, x):
    need(x.rank)
    axis = g.between(0, x.rank - 1)
    if g.chance(0.6):
        return g.op("CUMSUM", [x, integers(axis)], x, exclusive=g.chance(0.4), reverse=g.chance(0.4))
    op = g.pick(["REDUCE_ANY", "REDUCE_ALL"]) if x.type == "bool" else "REDUCE_PROD"
    # Products of many floats end among the denormals, which native code may flush.
    need(x.type != "float32" or max(r.shape[axis] for r in x.rounds) <= 5)
    return g.op(op, [x, integers([axis])], g.rescaled(x), keep_dims=g.chance(0.5))


def residual(g, x):
    other = g.recent(lambda t: t is not x and (t.type, t.shape) == (x.type, x.shape))
    need(other)
    return g.op("ADD", [other, x], g.rescaled(x, 1.5), fused_activation_function=g.pick(ACTIVATIONS))


def _unit_range(x, is_signed):
    """The quantization that ops with a fixed range must have."""
    if x.type not in ("int8", "uint8"):
        return x.type, x.quantization and quantization(2**-15)
    return x.type, quantization(2.0 ** (is_signed - 8), np.iinfo(x.type).min + 128 * is_signed)


def curve(g, x):
    op = g.pick([*_EXACT_CURVES, "LOGISTIC", "LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "GELU", "ELU", "EXP"])
    options = {"LEAKY_RELU": {"alpha": 0.2}, "GELU": {"approximate": g.chance(0.5)}}.get(op, {})
    like = _unit_range(x, op == "TANH") if op in ("LOGISTIC", "TANH") else g.rescaled(x)
    y = g.op(op, [x], like, exact=op in _EXACT_CURVES, **options)
    return g.op("MUL", [x, y], g.rescaled(x)) if op == "LOGISTIC" and g.chance(0.5) else y


def conversion(g, x):
    if x.quantization and g.chance(0.6):
        return g.op("DEQUANTIZE", [x], ("float32", None))
    if x.quantization or (x.type == "float32" and g.chance(0.7)):
        type = g.pick(["int8", "int8", "uint8", "int16"])
        real = x.spread * (x.scale if x.quantization else 1)
        return g.op("QUANTIZE", [x], (type, g.scales(type, real / (8000 if type == "int16" else 50))))
    need(x.is_exact)
    if x.type == "float32" and g.chance(0.5):
        return g.op(g.pick(["FLOOR", "CEIL", "ROUND", "SIGN"]), [x], x)
    return g.op("CAST", [x], (g.pick(["float32", "float32", "int32", "int64", "bool"]), None))


def choice(g, x):
    other = _partner(g, x)
    condition = g.op(g.pick(["LESS", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"]), [x, other], ("bool", None))
    return g.op("SELECT_V2", [condition, x, other], x)


def pool(g, x):
    (taps, options), op = window(g), g.pick(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
    need(x.rank == 4)
    height, width = x.shape[1:3] if g.chance(0.1) else g.pick([taps, (2, 2)])
    options |= {"filter_height": height, "filter_width": width, "fused_activation_function": g.pick(ACTIVATIONS)}
    return g.op(op, [x], x, exact=op == "MAX_POOL_2D", **options)


def resize(g, x):
    need(x.rank == 4)
    size = integers([g.pick([2 * n, g.between(1, 2 * n)]) for n in x.shape[1:3]])
    op, mode = g.pick(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]), g.between(0, 2)
    return g.op(op, [x, size], x, exact="NEAR" in op, align_corners=mode == 1, half_pixel_centers=mode == 2)


def reduction(g, x):
    need(x.rank)
    op = g.pick(["MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "ARG_MAX", "ARG_MIN"])
    if op.startswith("ARG"):
        type = g.pick(["int32", "int64"])
        return g.op(op, [x, integers([g.between(0, x.rank - 1)])], (type, None), output_type=type)
    axes = integers([k for k in range(x.rank) if g.chance(0.4)] or [-1])
    like = x if op.startswith("REDUCE") or g.chance(0.3) else g.rescaled(x, 4 if op == "SUM" else 0.5)
    return g.op(op, [x, axes], like, exact=op.startswith("REDUCE"), keep_dims=g.chance(0.6))


def softmax(g, x):
    return g.op("SOFTMAX", [x], _unit_range(x, False), exact=False, beta=g.pick([1.0, 1.0, 0.5]))


def normalization(g, x):
    op = g.pick(["L2_NORMALIZATION", "LOG_SOFTMAX", "LOCAL_RESPONSE_NORMALIZATION", "POW"])
    if x.type in ("int8", "uint8"):
        if g.chance(0.5):
            return g.op("L2_NORMALIZATION", [x], _unit_range(x, True))
        return g.op("LOG_SOFTMAX", [x], (x.type, quantization(1 / 16, np.iinfo(x.type).max)))
    need(x.type == "float32" and (x.is_exact or op != "L2_NORMALIZATION"))  # which magnifies errors near zero
    options = {"radius": g.between(0, 5), "bias": 1.0, "alpha": 0.1, "beta": 0.75} if op.startswith("LOCAL") else {}
    return g.op(op, [x, constant(np.float32(g.between(0, 3)))][: 1 + (op == "POW")], x, exact=False, **options)


def volume_convolution(g, x):
    need(x.type == "float32" and x.rank >= 4)
    if x.rank == 4:
        x = g.op("EXPAND_DIMS", [x, integers(g.between(0, 3))], x)
    (taps, options), units = window(g), g.channels()
    shape = (g.between(1, 3), *taps, x.shape[-1], units)
    weights = constant(g.rng.normal(0, (math.prod(shape) / units) ** -0.5 / x.spread, shape), dtype=np.float32)
    options |= dilation(g) | {"stride_d": g.between(1, 2), "dilation_d_factor": g.between(1, 2)}
    return g.op("CONV_3D", [x, weights], x, exact=False, **options)


def lstm(g, x):
    need(x.type == "float32" and x.rank >= 3 and not g.shapes_vary)
    if x.rank > 3:
        x = g.op("RESHAPE", [x, integers([x.shape[0], -1, x.shape[-1]])], x)
    time_major, cells, projected = g.chance(0.5), g.channels(), g.channels() * g.chance(0.3)
    (steps, batch), depth, outputs = x.shape[:2][:: 1 if time_major else -1], x.shape[2], projected or cells
    need(steps < 20)
    gates, peephole = [g.chance(0.7), True, True, True], g.chance(0.3)

    def weights(is_there, *shape):
        return constant(random_values(g.rng, "float32", shape) / (2 * shape[-1] ** 0.5)) if is_there else None

    reads = [x, *(weights(gate, cells, size) for size in (depth, outputs) for gate in gates)]
    reads += [weights(gate, cells) for gate in (peephole and gates[0], peephole, peephole, *gates)]
    reads += [weights(projected, outputs, cells), weights(projected, outputs)]
    reads += [variable([batch, outputs]), variable([batch, cells])]
    options = {"time_major": time_major, "fused_activation_function": "TANH", "cell_clip": g.pick([0.0, 0.8])}
    return g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", reads, x, exact=False, **options)


TRUNK = {convolution: 7, plain_convolution: 4, depthwise: 7, residual: 6, pool: 3, binary: 2, curve: 2}
TRUNK |= dict.fromkeys([transposed_convolution, resize, conversion, softmax, reduction], 1)
LAYERS = {convolution: 5, depthwise: 4, fully_connected: 3, matmul: 3, binary: 6, curve: 5, conversion: 4}
LAYERS |= dict.fromkeys([transposed_convolution, pool, resize, softmax, residual, lstm], 2) | {reduction: 4, choice: 1}
LAYERS |= {plain_convolution: 1, rare_binary: 2, normalization: 3, volume_convolution: 2, computed_weights: 2, top_k: 2}
LAYERS |= {raw_binary: 2, root: 1, scan: 3, computed_filter: 1}
