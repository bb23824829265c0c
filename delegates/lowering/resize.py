"""RESIZE_NEAREST_NEIGHBOR and RESIZE_BILINEAR, in the same order of steps as their kernels."""

from functools import reduce

import numpy as np

from ...kernels import Node
from ...kernels.parameters.images import FIXED_BITS, BilinearParameters, Blend, NearestNeighborParameters
from ...schema import Array, Shape
from ..ir.expr import Expr, clamp, load
from ..ir.integers import rounding_shift
from ..ir.memory import View
from .builder import Builder, along
from .movement import rearrange
from .rules import VALUE_TYPES, rule

_FORMS = {"float32": "float", "int8": "fixed", "uint8": "rounded"}


def _taken(image: View, shape: Shape, indices: dict[int, Array]) -> Expr:
    """Loads the image at these positions along some axes."""
    offsets = (along((picks * image.strides[axis]).astype(np.int32), axis, shape) for axis, picks in indices.items())
    strides = [0 if axis in indices else stride for axis, stride in enumerate(image.strides)]
    return load(image.restrided(shape, strides), reduce(Expr.__add__, offsets))


def _sides(image: View, axis: int, blend: Blend, one: int = 1) -> tuple[Shape, Expr, Expr]:
    """The shape once this axis is resized, and the weighted low and high neighbours."""
    shape = (*image.shape[:axis], len(blend.low), *image.shape[axis + 1 :])
    fraction = along(blend.fraction.astype(np.float32 if one == 1 else np.int32), axis, shape)
    low, high = (_taken(image, shape, {axis: picks}).to(fraction.type) for picks in (blend.low, blend.high))
    return shape, low * (one - fraction), high * fraction


@rule(NearestNeighborParameters, lambda node, _: node.output.type in VALUE_TYPES)
def _lower_nearest_neighbor(builder: Builder, node: Node, parameters: NearestNeighborParameters) -> None:
    indices = {1: parameters.rows.nearest, 2: parameters.columns.nearest}
    sizes = node.input(0).shape
    moved = {axis: picks for axis, picks in indices.items() if not np.array_equal(picks, np.arange(sizes[axis]))}

    def move(image: View, out: View) -> None:
        builder.write(out, _taken(image, out.shape, moved) if moved else load(image))

    rearrange(builder, node, move)


@rule(BilinearParameters, lambda node, parameters: _FORMS.get(node.output.type) == parameters.form)
def _lower_bilinear(builder: Builder, node: Node, parameters: BilinearParameters) -> None:
    image, out = builder.view(node.input(0)), builder.destination(node.output)
    if parameters.form == "rounded":
        shape, *lines = _sides(image, 1, parameters.rows.blend)
        upper, lower = (_sides(builder.compute(line, shape), 2, parameters.columns.blend) for line in lines)
        return builder.write(out, clamp((upper[1] + lower[1] + upper[2] + lower[2] + 0.5).to("int32"), 0, 255))
    is_fixed = parameters.form == "fixed"
    rows, columns = (axis.fixed_blend if is_fixed else axis.blend for axis in (parameters.rows, parameters.columns))
    one = 1 << FIXED_BITS if is_fixed else 1
    shape, left, right = _sides(image, 2, columns, one)
    _, above, below = _sides(builder.compute(left + right, shape), 1, rows, one)
    builder.write(out, clamp(rounding_shift(above + below, 2 * FIXED_BITS), -128, 127) if is_fixed else above + below)
