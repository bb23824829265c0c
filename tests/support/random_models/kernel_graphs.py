"""Seeded random graphs, each made for one special kernel or pass, which it then expects to see at work.

A slower way gives right answers too, and sizes drawn blindly seldom meet such a kernel's conditions. Those are stated
here apart from the back end's own rules, so that a kernel that is no longer chosen fails.
"""

import math

import numpy as np

from featherlite.delegates.ir.memory import ITEM_SIZE
from featherlite.delegates.native.microkernels.amx_dense import AmxSpec
from featherlite.delegates.native.microkernels.dense import BlockwiseSpec, DenseSpec
from featherlite.delegates.native.microkernels.depthwise import DepthwiseSpec
from featherlite.delegates.native.microkernels.few_queries import FewQueriesSpec
from featherlite.delegates.native.microkernels.loops import LoopsSpec, TransposingSpec
from featherlite.delegates.native.microkernels.many_queries import ManyQueriesSpec
from featherlite.delegates.native.microkernels.row_pairs import RowPairsSpec
from featherlite.delegates.native.microkernels.winograd import WinogradSpec
from featherlite.delegates.native.microkernels.winograd.small_images import SmallImageSpec
from support.random_models import attention_layers, compute_layers, move_layers
from support.random_models.graphs import RandomGraph
from support.random_models.weights import SIGNED, Form, block_weights, random_steps, weighted
from support.traced_graphs import constant, integers, need, quantization

_LARGE_MATRIX = 2**16  # weights
_FEWEST_KEYS_TO_SKIP = 64
_FEWEST_AMX_PRODUCTS = 2**19


def _expect(g, name, kinds, holds=lambda kernel, target: True):
    g.expected[name] = lambda launch, target: isinstance(launch.spec, kinds) and holds(launch.spec, target)


def _expect_weights(g, type):
    _expect(g, f"{type} weights", DenseSpec, lambda kernel, _: kernel.storage.type == type)


def _start(g, type, shape):
    """If shapes vary, so do all axes but the last."""
    shapes = [tuple(shape)] * g.round_count
    if g.shapes_vary:
        shapes[1:3] = [(*(g.between(1, n + 2) for n in shape[:-1]), shape[-1]) for _ in range(2)]
    return g.input([g.values(type, each) for each in shapes], g.scales(type, 1e-4 if type == "int16" else 0.03))


def _rows(g, type, depth):
    count = g.pick([1, 1, 2, g.between(1, 20), g.between(1, 70)])
    return _start(g, type, [*g.pick([(), (), (1,), (2,)]), count, depth])


def _image(g, type, channels):
    return _start(g, type, [g.pick([1, 1, 2]), g.between(1, 9), g.between(1, 15), channels])


def _product(g, x, form, units=None):
    options = {"keep_num_dims": True, "asymmetric_quantize_inputs": g.chance(0.5)}
    return weighted(
        g, "FULLY_CONNECTED", x, (units or g.pick([g.channels(), g.between(1, 300)]), x.shape[-1]), 0, form, **options
    )


def dynamic_range(g):
    """Products that share an input, or convolutions that may follow a PAD."""
    form, channels = Form(g.pick(["int8", *SIGNED])), g.pick([g.channels(), g.between(1, 300)])

    def has_bytes(kernel, target):
        if isinstance(kernel, WinogradSpec):
            return True
        is_short = target.has_short_dots and kernel.storage.bits < 8
        return kernel.source.type == ("uint8" if is_short else target.byte_input_type or "int16")

    _expect(g, "byte products", DenseSpec | WinogradSpec, has_bytes)
    if g.chance(0.5):
        x = _rows(g, "float32", channels)
        shape, adj_y = (g.channels(), channels), g.chance(0.5)
        if g.chance(0.3):
            options = {"adj_y": adj_y, "asymmetric_quantize_inputs": g.chance(0.5), "has_bias": False}
            weighted(g, "BATCH_MATMUL", x, shape[:: 1 if adj_y else -1], int(not adj_y), form, **options)
        return [_product(g, x, form) for _ in range(g.between(1, 3))][-1]
    x = _image(g, "float32", g.between(6, 40))
    x = move_layers.pad(g, x) if g.chance(0.5) else x
    if g.chance(0.3):
        g.pick([compute_layers.depthwise, compute_layers.transposed_convolution])(g, x, form)
    return [compute_layers.convolution(g, x, form) for _ in range(g.between(1, 2))][-1]


def few_bits(g):
    form, type = Form(g.pick(["int4", "int2"])), g.pick(["float32", "int8", "int16"])
    depth = (8 if form.type == "int4" else 16) * g.pick([g.between(1, 5), g.between(1, 70)])
    _expect_weights(g, form.type)
    if g.chance(0.7):
        return _product(g, _rows(g, type, depth), form)
    shape, x = (g.between(17, 70), g.between(1, 3), g.between(1, 3), depth), _image(g, type, depth)
    need(x.shape[1] > 1 < x.shape[2] and not g.shapes_vary)  # a column is turned on its side, and its weights too
    return weighted(g, "CONV_2D", x, shape, 0, form, **compute_layers.window(g)[1], **compute_layers.dilation(g))


def blockwise(g):
    form = Form(g.pick(["int4", *SIGNED]), block_size=g.pick([32, 32, 16, 48, 64, 128, 256]))
    if g.chance(0.25):
        form = form._replace(block_size=g.pick([2, 4, 6, 8, 24, 32]), has_zero_points=g.chance(0.5))
    else:
        _expect(g, f"{form.type} blocks", BlockwiseSpec, lambda kernel, _: kernel.storage.type == form.type)
    x = _rows(g, "float32", form.block_size * g.between(1, 9))
    return _product(g, x, form, units=g.pick([None, None, _LARGE_MATRIX // x.shape[-1] + g.between(1, 70)]))


def weight_only(g):
    form, depth = Form(g.pick(["float16", *SIGNED]), is_dequantized=True), g.pick([16, 16, 1]) * g.between(8, 40)
    if form.type == "float16":
        _expect(g, "halves", DenseSpec, lambda kernel, level: (kernel.storage.type == "float16") == level.widens_halves)
    elif g.chance(0.15):
        form = form._replace(has_zero_points=True)
    else:
        _expect_weights(g, "int8" if depth % 16 and (form.type == "int2" or depth % 8) else form.type)
    units = g.pick([1, 1, 5]) * _LARGE_MATRIX // depth + g.between(1, 70)
    return _product(g, _rows(g, "float32", depth), form, units)


def embedding(g):
    type, rows, width = g.pick(["int4", *SIGNED]), g.between(1, 40), 16 * g.between(1, 4)
    if g.chance(0.5):
        form = Form(type, block_size=width, has_zero_points=g.chance(0.3))
        table = block_weights(g, form, (rows, width * g.between(1, 3)), size=1)
    else:
        steps, spread = random_steps(g, type, (rows, width + g.pick([0, 0, g.between(1, 9)])))
        table = constant(steps, quantization(g.rng.uniform(0.5, 1, g.pick([1, rows])) / spread), type=type)
    if type != "int8" and table.shape[1] % 16 == 0:
        g.expected["the table in place"] = lambda launch, _: any(
            each.buffer.constant
            and (each.buffer.constant.function, each.buffer.nbytes) == ("file", table.spec.data.size)
            for each in launch.inputs
        )
    count = g.between(1, 9)
    ids = g.input([g.rng.integers(0, rows, count, np.int32) for _ in range(g.round_count)])
    return g.op("EMBEDDING_LOOKUP", [ids, table], ("float32", None))


def _expect_attention(g, rows, keys, is_masked):
    def is_as_wanted(kernel, target):
        skips = kernel.visible_step is not None or not (is_masked and keys >= _FEWEST_KEYS_TO_SKIP)
        return skips and isinstance(kernel, ManyQueriesSpec) == (rows >= target.lanes)

    _expect(g, "attention", (ManyQueriesSpec, FewQueriesSpec), is_as_wanted)


def _attention_sizes(g, rows):
    """Keys, depth and channels. Few queries need those in whole vectors."""
    keys = g.pick([g.between(4, 70), g.between(64, 330), 72 * g.between(1, 3) + g.between(-1, 1)])
    if rows < 16:
        return keys, *(g.pick([4, 8, 16]) * g.between(1, 5) for _ in range(2))
    return g.pick([keys, keys, g.between(2, 13)]), g.channels(), g.channels()


def _attention(g, rows):
    (keys, depth, channels), is_masked = _attention_sizes(g, rows), g.chance(0.7)
    heads = [g.pick([1, g.between(1, 3)]) for _ in range(g.pick([0, 1, 2, 2]))]
    _expect_attention(g, rows, keys, is_masked)
    x = attention_layers.laid_out(g, (*heads, rows, depth))
    mixed = attention_layers.attention(g, x, keys, channels, is_masked)
    if mixed.rank == 4 and g.chance(0.5):
        return g.op("TRANSPOSE", [mixed, integers(g.pick([(0, 2, 1, 3), (0, 1, 3, 2)]))], mixed)
    return mixed


def many_queries(g):
    return _attention(g, g.pick([g.between(16, 40), g.between(16, 150)]))


def few_queries(g):
    return _attention(g, g.pick([1, g.between(1, 3), g.between(1, 15)]))


def attention_in_a_batch(g):
    """The products join the batch to the heads, and the mask tells them apart."""
    batch, heads, tokens, depth = g.between(2, 4), g.between(2, 6), g.between(16, 60), g.pick([8, 16, 24])

    def joined(order):
        turned = g.op("TRANSPOSE", [x := g.computed((batch, tokens, heads, depth)), integers(order)], x)
        return g.op("RESHAPE", [turned, integers([batch * heads, *turned.shape[2:]])], x)

    def mask(scores):
        apart = g.op("RESHAPE", [scores, integers([batch, heads, tokens, tokens])], scores)
        biased = g.op("ADD", [apart, g.computed(g.pick([(batch, 1, 1, tokens), (heads, tokens, tokens)]))], scores)
        return g.op("RESHAPE", [biased, integers(scores.shape)], scores)

    _expect(g, "attention", ManyQueriesSpec)
    operands = map(joined, [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)])
    return attention_layers.attend(g, *operands, mask, are_keys_turned=True)


def channel_statistics(g):
    """Means over each channel of an image that lies channels last, and is seen channels first."""
    x = _start(g, "float32", [g.between(1, 2), g.between(6, 9), g.between(6, 9), g.between(16, 70)])
    _expect(g, "lanes along the channels", LoopsSpec, lambda k, _: k.reduction and not k.reduction.across_lanes)
    return g.op(
        "MEAN", [g.op("TRANSPOSE", [x, integers([0, 3, 1, 2])], x), integers([2, 3])], x, exact=False, keep_dims=True
    )


def attention_in_a_loop(g):
    rows = g.pick([1, 2, g.between(1, 40)])
    keys, depth, _ = _attention_sizes(g, min(rows, 1))
    if scales_queries := g.chance(0.8):  # or else each turn's result overwrites its queries, which rules the kernel out
        _expect_attention(g, rows, keys, is_masked=True)
    return attention_layers.decoding_loop(g, g.between(1, 3), rows, keys, depth, scales_queries)


def _normalized(g, x):
    """By layer or by root mean square, in plain ops."""

    def mean(values):
        return g.op("MEAN", [values, integers([-1])], x, exact=False, keep_dims=True)

    x = g.op("SUB", [x, mean(x)], x) if g.chance(0.5) else x
    variance = g.op("ADD", [mean(g.op("MUL", [x, x], x)), constant(np.float32(0.1))], x)
    scaled = g.op("MUL", [x, g.op("RSQRT", [variance], x, exact=False)], x)
    return g.op("MUL", [scaled, constant(g.rng.uniform(0.5, 1, x.shape[-1]), dtype=np.float32)], x)


def long_list_of_rows(g):
    """A transformer's feed-forward layer."""
    count = g.between(32, 70) * g.between(2, 4)
    x = _start(g, "float32", (*g.pick([(), (1,), (1, 1)]), count, g.channels()))
    g.expected["lines"] = lambda launch, _: isinstance(launch.spec, DenseSpec) and launch.height > 1
    if g.chance(0.5):
        hidden = _product(g, x, Form(g.pick(SIGNED)), g.between(9, 100))
    else:
        hidden = _product(g, _normalized(g, x), Form("float32"), g.between(9, 100))
    y = _product(g, compute_layers.curve(g, hidden), Form("float32"), x.shape[-1])
    return _normalized(g, g.op("ADD", [x, y], x))


def long_epilogue(g):
    def is_as_wanted(kernel, target):
        return kernel.epilogue.is_costly == (form.type == "float32" or not target.amx)

    form = Form(g.pick(["float32", *SIGNED]))
    _expect(g, "a looped epilogue", DenseSpec, is_as_wanted)
    with g.pattern():
        y = _product(g, _rows(g, "float32", g.channels()), form, g.between(9, 300))
    op = g.pick(["GELU", "TANH", "LOGISTIC"])
    return g.op(op, [y], y, exact=False)


def transposing(g):
    type, sizes = g.pick(["float32", "float32", "int8", "uint8", "int16", "int32"]), [g.between(8, 70) for _ in "ab"]
    if g.chance(0.25):
        sizes[0] = g.between(2, 3)  # colours, which are interleaved
    x = _start(g, type, [*(g.between(1, 3) for _ in range(g.between(0, 2))), *sizes])
    _expect(g, "a transposing kernel", TransposingSpec)
    with g.pattern():
        x = g.op("DEQUANTIZE", [x], ("float32", None)) if x.quantization and g.chance(0.3) else x
        x = g.op("ADD", [x, _start(g, x.type, x.shape)], x) if x.type == "float32" and g.chance(0.3) else x
    return g.op("TRANSPOSE", [x, integers([*range(x.rank - 2), x.rank - 1, x.rank - 2])], x)


def transposed_views(g):
    """Slices, elementwise ops and repeats of a tensor that lies in another order, as exports from PyTorch have."""
    x = _start(
        g, g.pick(["float32", "float32", "int8"]), [g.pick([1, g.between(2, 6), g.between(2, 20)]) for _ in "abcd"]
    )
    order = g.rng.permutation(4)
    x = g.op("TRANSPOSE", [x, integers(order)], x)
    moves = [move_layers.strided_slice, move_layers.split, move_layers.repeat, move_layers.transpose]
    for _ in range(g.between(1, 5)):
        x = g.pick([*moves, compute_layers.binary, compute_layers.binary, compute_layers.curve])(g, x)
    return g.op("TRANSPOSE", [x, integers(np.argsort(order))], x) if x.rank == 4 else x


def sixteen_bits(g):
    """Past 511 terms, a sum may not fit 32 bits."""
    form, channels = Form(g.pick(["int8", *SIGNED])), g.pick([g.channels(), g.between(50, 200)])
    if g.chance(0.3):
        x = _product(g, _rows(g, "int16", g.pick([channels, g.between(505, 520), g.between(520, 3000)])), form)
    else:
        layers = [compute_layers.convolution, compute_layers.depthwise, compute_layers.transposed_convolution]
        x = g.pick([layers[0], *layers])(g, _image(g, "int16", channels), form)
    return compute_layers.softmax(g, x) if g.chance(0.4) else x


def unsigned_bytes(g):
    """The weights' zero point stays out of the byte products, so the inputs are summed too."""

    def is_as_wanted(kernel, target):
        return kernel.source.type == ("uint8" if target.has_byte_matrices else target.byte_input_type or "int16")

    form, channels = Form("uint8", has_zero_points=True), 4 * g.pick([g.between(1, 8), g.between(1, 70)])
    _expect(g, "byte products", DenseSpec, is_as_wanted)
    if g.chance(0.4):
        return _product(g, _rows(g, "uint8", channels), form)
    shape = (g.channels(), g.between(1, 3), g.between(1, 3), channels)
    return weighted(g, "CONV_2D", _image(g, "uint8", channels), shape, 0, form, **compute_layers.window(g)[1])


def _unstrided(g, op, x, shape, units_axis, **options):
    form = Form(g.pick(["float32", "float32", "float16"]) if x.type == "float32" else x.type)
    form = form._replace(is_dequantized=form.type == "float16", has_zero_points=form.type == "uint8")
    return weighted(g, op, x, shape, units_axis, form, padding="SAME", stride_w=1, **{"stride_h": 1} | options)


def _wide_image(g, type, channels):
    return _start(g, type, [g.pick([1, 1, 2]), g.between(1, 9), 8 * g.between(2, 5), channels])


def pixel_groups(g):
    """Two pixels' floats fit a register, and they are too many for the kernel whose lanes run along the window."""
    x, units = _wide_image(g, "float32", g.between(1, 12)), g.pick([4, 6, 7, 8])

    def is_grouped_where_it_fits(launch, target):
        fits = 2 * units <= target.lanes < 4 * units - 4
        return not fits or (isinstance(launch.spec, DenseSpec) and launch.spec.blocking.block_size == 2 * units)

    g.expected["groups of pixels"] = is_grouped_where_it_fits
    shape = (units, g.between(1, 3), g.between(3, 5), x.shape[3])
    return _unstrided(g, "CONV_2D", x, shape, 0, stride_h=g.between(1, 2))


def depthwise_pixel_groups(g):
    channels = g.pick([2, 3, 5, 6, 10, 18])
    x = _wide_image(g, g.pick(["float32", "float32", "int8", "uint8"]), channels)
    _expect(g, "groups of pixels", DepthwiseSpec, lambda k, _: k.source.step > channels * ITEM_SIZE[k.source.type])
    options = {"stride_h": g.between(1, 2), "depth_multiplier": 1, **compute_layers.dilation(g)}
    y = _unstrided(g, "DEPTHWISE_CONV_2D", x, (1, g.between(1, 5), g.between(2, 5), channels), 3, **options)
    return g.op("ADD", [y, x], y) if y.shape == x.shape and g.chance(0.4) else y


def winograd(g):
    """With pixels and channels enough at every level. Integers are direct where the CPU multiplies bytes far faster."""
    g.most_elements, type = 2**20, g.pick(["float32", "float32", "int8", "uint8"])
    x = _start(g, type, [g.pick([1, 1, 2]), g.between(16, 26), g.between(16, 30), g.between(50, 150)])
    form = Form(g.pick(["float32", "float16", "int8"]) if type == "float32" else type, has_zero_points=type == "uint8")
    is_float = form.type.startswith("float")
    g.expected["Winograd's method"] = lambda launch, level: (
        isinstance(launch.spec, WinogradSpec) or (not is_float and level.byte_input_type)
    )
    if g.chance(0.3):
        x = g.op("PAD", [x, integers([[0, 0], *([g.between(0, 2), g.between(0, 2)] for _ in "hw"), [0, 0]])], x)
    options = {"padding": g.pick(["SAME", "VALID"]) if len(g.steps) == 0 else "VALID", "stride_h": 1, "stride_w": 1}
    form, units = form._replace(is_dequantized=form.type == "float16"), g.pick([x.shape[3], g.between(50, 100)])
    y = weighted(g, "CONV_2D", x, (units, 3, 3, x.shape[3]), 0, form, **options)
    return g.op("ADD", [y, x], y) if y.shape == x.shape and g.chance(0.7) else y


def row_pairs(g):
    """Any window whose rows overlap from one output to the next, except that of the 3x3 method."""
    g.most_elements, stride = 2**20, g.between(1, 3)
    taps = g.between(stride + 1 + 2 * (stride == 1), 7), g.between(1, 4)
    depth = -(-40 // taps[1]) + g.between(0, 20)
    x = _start(g, "float32", [g.pick([1, 1, 2]), g.between(10, 21), g.between(8, 30), depth])
    _expect(g, "pairs of rows", RowPairsSpec)
    options = {"padding": g.pick(["SAME", "VALID"]), "stride_h": stride, "stride_w": g.between(1, 2)}
    y = weighted(g, "CONV_2D", x, (g.between(17, 70), *taps, depth), 0, Form("float32"), **options)
    return g.op("ADD", [y, g.computed(y.shape)], y) if g.chance(0.4) else y


def small_image(g):
    """Two rows of two tiles for Winograd's method, of which the last are cut."""
    g.most_elements = 2**20
    x = _start(g, "float32", [1, g.between(6, 7), 7, g.between(130, 200)])
    _expect(g, "the products for a small image", WinogradSpec, lambda k, _: isinstance(k.products, SmallImageSpec))
    return _unstrided(g, "CONV_2D", x, (64 * g.between(2, 3) - g.between(0, 9), 3, 3, x.shape[3]), 0)


def long_row(g):
    """A padded convolution of sound, with enough weights and data to be cut into bands."""
    g.most_elements, channels = 2**19, g.between(48, 72)
    x = _start(g, g.pick(["float32", "float32", "int8"]), [1, *g.pick([(1, 2200), (2200, 1)]), channels])
    taps = [3, 1][:: 1 if x.shape[1] > 1 else -1]
    g.expected["a row that can be cut"] = lambda launch, _: isinstance(launch.spec, DenseSpec) and launch.split
    form = Form("int8" if x.quantization else g.pick(["float32", "int8"]))
    options = {"padding": "SAME", "stride_h": 1, "stride_w": 1, **compute_layers.dilation(g)}
    return weighted(g, "CONV_2D", x, (g.between(64, 200), *taps, channels), 0, form, **options)


def deep_and_small(g):
    """Its weights outweigh its data, so threads divide its channels and not its rows."""
    g.most_elements = 2**20
    x = _start(
        g, g.pick(["float32", "int8"]), [g.pick([1, 1, 2]), g.between(1, 4), g.between(1, 6), g.between(130, 160)]
    )
    return _unstrided(g, "CONV_2D", x, (g.between(260, 400), 3, 3, x.shape[3]), 0, stride_h=g.between(1, 2))


def deep_byte_products(g):
    """With pixels enough for AMX, and runs that it can cut evenly."""
    g.most_elements, type = 2**20, g.pick(["int8", "uint8", "float32"])
    form = Form("uint8", has_zero_points=True) if type == "uint8" else Form(g.pick(["int8", *SIGNED]))
    _expect(g, "AMX if there is one", DenseSpec, lambda kernel, level: isinstance(kernel, AmxSpec) == bool(level.amx))
    if g.chance(0.4):
        rows, depth = g.between(6, 70), 16 * g.between(3, 60)
        units = _FEWEST_AMX_PRODUCTS // (rows * depth) + g.between(1, 400)
        return _product(g, _start(g, type, [rows, depth]), form, units)
    x = _start(g, type, [g.pick([1, 1, 2]), g.between(3, 9), g.between(12, 40), 16 * g.between(3, 6)])
    taps, stride = (g.between(1, 3), g.between(1, 3)), g.between(1, 2)
    units = _FEWEST_AMX_PRODUCTS * stride // (math.prod(x.shape) * math.prod(taps)) + g.between(1, 70)
    options = {"padding": "SAME", "stride_h": 1, "stride_w": stride, **compute_layers.dilation(g)}
    return weighted(g, "CONV_2D", x, (units, *taps, x.shape[3]), 0, form, **options)


_IMAGE_LAYERS = [pixel_groups, depthwise_pixel_groups, winograd, row_pairs, small_image]
SUBJECTS = [dynamic_range, few_bits, blockwise, weight_only, embedding, many_queries, few_queries, attention_in_a_loop]
SUBJECTS += [long_list_of_rows, long_epilogue, transposing, transposed_views, sixteen_bits, unsigned_bytes]
SUBJECTS += [attention_in_a_batch, channel_statistics, long_row, deep_and_small, deep_byte_products, *_IMAGE_LAYERS]
_NEEDING_STEADY_SHAPES = [many_queries, few_queries, attention_in_a_loop, attention_in_a_batch, long_list_of_rows]
_NEEDING_STEADY_SHAPES += [transposing, channel_statistics, long_row, *_IMAGE_LAYERS]


def random_kernel_graph(seed):
    """Seeds take the subjects in turn. A few layers of any kind may follow."""
    g, subject, result = RandomGraph(seed), SUBJECTS[seed % len(SUBJECTS)], None
    g.shapes_vary &= subject not in _NEEDING_STEADY_SHAPES
    g.is_extreme &= subject in (
        few_bits,
        transposing,
        transposed_views,
        sixteen_bits,
        unsigned_bytes,
        deep_byte_products,
        winograd,
    )
    g.is_trunk = False
    while result is None:
        with g.attempt():
            result = subject(g)
    g.grow(len(g.steps) + g.pick([0, 0, 1, 2]))
    return g.returning(*dict.fromkeys([result, *g.some_results()]))
