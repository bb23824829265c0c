"""RESIZE_NEAREST_NEIGHBOR and RESIZE_BILINEAR, in the same order of steps as their kernels."""

from functools import partial, reduce

import numpy as np

from ...kernels import Node
from ...kernels.arithmetic import fixed_point
from ...kernels.parameters.images import FIXED_BITS, BilinearParameters, Blend, NearestNeighborParameters
from ...schema import Array, Shape
from ..ir.expr import RANGES, Expr, clamp, load
from ..ir.integers import rounding_shift
from ..ir.memory import View
from .builder import Builder, along
from .movement import rearrange
from .rules import VALUE_TYPES, rule
from .tracing import Traced, traced, write_traced

_LARGEST_INT16_TOTAL = 2 ** (15 + 2 * FIXED_BITS)


def _taken(image: View, shape: Shape, indices: dict[int, Array]) -> Expr:
    """Loads the image at these positions along some axes."""
    offsets = (along((picks * image.strides[axis]).astype(np.int32), axis, shape) for axis, picks in indices.items())
    strides = [0 if axis in indices else stride for axis, stride in enumerate(image.strides)]
    return load(image.restrided(shape, strides), reduce(Expr.__add__, offsets))


def _weights(axis: int, blend: Blend, shape: Shape) -> list[tuple[Array, Expr]]:
    """The positions and weights of the low neighbours, and of the high ones."""
    is_fixed = blend.fraction.dtype.kind == "i"
    fraction = along(blend.fraction.astype(np.int32 if is_fixed else np.float32), axis, shape)
    return [(blend.low, (1 << FIXED_BITS if is_fixed else 1) - fraction), (blend.high, fraction)]


def _sides(image: View, axis: int, blend: Blend, type: str | None = None) -> tuple[Shape, Expr, Expr]:
    """The shape once this axis is resized, and the weighted low and high neighbours, computed in `type`."""
    shape = (*image.shape[:axis], len(blend.low), *image.shape[axis + 1 :])
    low, high = (
        _taken(image, shape, {axis: picks}).to(type or weight.type) * weight.to(type or weight.type)
        for picks, weight in _weights(axis, blend, shape)
    )
    return shape, low, high


@rule(NearestNeighborParameters, lambda node, _: node.output.type in VALUE_TYPES)
def _lower_nearest_neighbor(builder: Builder, node: Node, parameters: NearestNeighborParameters) -> None:
    indices = {1: parameters.rows.nearest, 2: parameters.columns.nearest}
    sizes = node.input(0).shape
    moved = {axis: picks for axis, picks in indices.items() if not np.array_equal(picks, np.arange(sizes[axis]))}

    def move(image: View, out: View) -> None:
        builder.write(out, _taken(image, out.shape, moved) if moved else load(image))

    rearrange(builder, node, move)


@rule(BilinearParameters, lambda node, _: node.output.type in VALUE_TYPES)
def _lower_bilinear(builder: Builder, node: Node, parameters: BilinearParameters) -> None:
    image, out = builder.view(node.input(0)), builder.destination(node.output)
    if parameters.form == "truncated":
        terms = (
            _taken(image, out.shape, {1: y, 2: x}).to("float32") * (down * across)
            for y, down in _weights(1, parameters.rows.blend, out.shape)
            for x, across in _weights(2, parameters.columns.blend, out.shape)
        )
        return builder.write(out, clamp(reduce(Expr.__add__, terms).to("int32"), 0, 255))
    if parameters.form == "rounded":
        shape, *lines = _sides(image, 1, parameters.rows.blend)
        upper, lower = (_sides(builder.compute(line, shape), 2, parameters.columns.blend) for line in lines)
        return builder.write(out, clamp((upper[1] + lower[1] + upper[2] + lower[2] + 0.5).to("int32"), 0, 255))
    if parameters.form == "float":
        shape, left, right = _sides(image, 2, parameters.columns.blend)
        _, above, below = _sides(builder.compute(left + right, shape), 1, parameters.rows.blend)
        return builder.write(out, above + below)
    shape, left, right = _sides(image, 2, parameters.columns.fixed_blend)
    type = "int32" if image.type == "int8" else "int64"
    _, above, below = _sides(builder.compute(left + right, shape), 1, parameters.rows.fixed_blend, type)
    if image.type == "int8":
        return builder.write(out, clamp(rounding_shift(above + below, 2 * FIXED_BITS), *RANGES["int8"]))
    total = Traced(builder, above + below, out.shape, range=(-_LARGEST_INT16_TOTAL, _LARGEST_INT16_TOTAL))
    write_traced(builder, out, traced(partial(fixed_point.rounding_shift, bits=2 * FIXED_BITS), total))
