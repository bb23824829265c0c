"""The constants of random convolutions and products, in each form that files have them."""

import math
from typing import NamedTuple

import numpy as np

from featherlite.kernels.arithmetic.quantization import integer_range
from support.traced_graphs import constant, dequantized, in_blocks, integers, need, quantization

ACTIVATIONS = ["NONE", "NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"]
SIGNED = ["int8", "int4", "int2"]


class Form(NamedTuple):
    type: str
    is_dequantized: bool = False  # or else the op takes them as they are stored
    block_size: int = 0
    has_zero_points: bool = False


def can_be_quantized(x):
    """As it arrives. A last bit of difference in it could move a whole step."""
    return x.type == "float32" and x.is_exact and all(np.isfinite(values).all() for values in x.rounds)


def _any_form(g, op, x, depth):
    type = g.pick(["int8", "int8", *SIGNED])
    if x.quantization:
        return Form("uint8" if x.type == "uint8" else type, has_zero_points=x.type == "uint8" or g.chance(0.1))
    if can_be_quantized(x) and g.chance(0.35):
        if op == "FULLY_CONNECTED" and g.chance(0.4):
            return Form(type, block_size=g.pick([n for n in range(1, depth + 1) if depth % n == 0][-4:]))
        return Form(type)
    return Form(g.pick(["float16", type]), is_dequantized=True) if g.chance(0.2) else Form("float32")


def random_steps(g, type, shape):
    """Values over the whole of the type, and their usual distance from its middle."""
    low, high = integer_range(type)
    return g.rng.integers(low, high, shape, endpoint=True), (high - low) / 3.5


def block_weights(g, form, shape, size):
    """A matrix whose values are about this size."""
    (steps, spread), blocks = random_steps(g, form.type, shape), (shape[0], shape[1] // form.block_size)
    scales = (g.rng.uniform(0.5, 1.5, blocks) * size / spread).astype(g.pick([np.float16, np.float32]))
    return in_blocks(steps, form.type, scales, g.rng.integers(-2, 3, blocks, np.int8) if form.has_zero_points else None)


def _weights(g, form, shape, units_axis, size, is_per_channel):
    if form.block_size:
        return block_weights(g, form, shape, size)
    if form.type.startswith("float"):
        stored = constant(g.rng.normal(0, size, shape), dtype=form.type)
    else:
        steps, spread = random_steps(g, form.type, shape)
        scales = g.rng.uniform(0.5, 1.5, shape[units_axis] if is_per_channel else 1) * size / spread
        offset = g.between(90, 160) if form.type == "uint8" else g.between(-9, 9) if form.type == "int8" else 0
        stored = constant(steps, quantization(scales, offset * form.has_zero_points, units_axis), type=form.type)
    return dequantized(stored) if form.is_dequantized else stored


def weighted(g, op, x, shape, units_axis, form=None, *, before=None, has_bias=True, **options):
    """Weights, bias and output scale are chosen to keep the result in range."""
    units, depth = shape[units_axis], math.prod(shape) // shape[units_axis]
    form = form or _any_form(g, op, x, depth)
    need(x.quantization or form.is_dequantized or form.type == "float32" or can_be_quantized(x))
    gain, like = 1 / (math.sqrt(depth) * x.spread), (x.type, None)
    is_per_channel = x.type != "uint8" and has_bias and g.chance(0.7)
    weights = _weights(g, form, shape, units_axis, 0.73 if x.quantization else gain, is_per_channel)
    bias = constant(g.rng.uniform(-1, 1, units), dtype=np.float32)
    if x.quantization:
        type = g.pick(["int64", "int64", "int32"]) if x.type == "int16" else "int32"
        values = g.values("int32", (units,)) if g.is_extreme else g.rng.uniform(-0.4, 0.4, units) / gain / weights.scale
        bias = integers(values) if type == "int32" else constant(values, dtype=np.int64)
        like = g.rescaled(x, 0.73 / gain / (8000 if x.type == "int16" else 40))
    reads = [x, weights] if before is None else [before, weights, x]
    if has_bias:
        options["fused_activation_function"] = g.pick(ACTIVATIONS)
        reads += [bias] * g.chance(0.85)
    return g.op(op, reads, like, exact=False, **options)
