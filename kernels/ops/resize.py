"""RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR. Quantized values are resized raw."""

import numpy as np

from ...schema import Array
from ..arithmetic.fixed_point import rounding_shift
from ..checks import FLOATS, INDICES, QUANTIZED, require, require_rank, require_same_type, require_type
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.images import (
    FIXED_BITS,
    BilinearForm,
    BilinearParameters,
    Blend,
    NearestNeighborParameters,
    ResizeAxis,
)
from ..registry import builtin

_ONE = 1 << FIXED_BITS


def _prepare_axes(node: Node) -> tuple[ResizeAxis, ResizeAxis]:
    """Checks the node and resizes its output. Returns the rows and the columns."""
    data, size = node.expect_inputs(2)
    require_rank(data, 4)
    require_same_type(data, node.output)
    require_type(size, INDICES, "the size")
    require(size.shape == (2,), f"the size has shape {list(size.shape)}, and should be a height and a width")
    batch, height, width, channels = data.shape
    require(height and width, f"an image of {height} x {width} has nothing to resize")
    new_height, new_width = size.known().tolist()
    require(min(new_height, new_width) > 0, f"the size is {new_height} x {new_width}, and should be positive")
    options = node.options.align_corners, node.options.half_pixel_centers
    node.output.resize((batch, new_height, new_width, channels))
    return ResizeAxis(height, new_height, *options), ResizeAxis(width, new_width, *options)


@builtin("RESIZE_NEAREST_NEIGHBOR")
class ResizeNearestNeighbor(ParameterizedKernel[NearestNeighborParameters]):
    """Resizes images by copying the nearest pixel."""

    def prepare(self, node: Node) -> None:
        self.parameters = NearestNeighborParameters(*_prepare_axes(node))

    def eval(self, node: Node) -> None:
        if node.output.size:
            rows = np.take(node.input(0).array, self.parameters.rows.nearest, axis=1)
            np.take(rows, self.parameters.columns.nearest, axis=2, out=node.output.array, mode="clip")


@builtin("RESIZE_BILINEAR")
class ResizeBilinear(ParameterizedKernel[BilinearParameters]):
    """Resizes images by blending the four nearest pixels."""

    def prepare(self, node: Node) -> None:
        data = node.input(0)
        require_type(data, FLOATS + QUANTIZED)
        require(
            not (node.options.align_corners and node.options.half_pixel_centers),
            "align_corners and half_pixel_centers are both set, but only one may be",
        )
        form: BilinearForm
        if data.type == "uint8":
            form = "truncated" if node.rounding == "legacy" else "rounded"
        else:
            form = "float" if data.type in FLOATS else "fixed"
        self.parameters = BilinearParameters(*_prepare_axes(node), form)

    def eval(self, node: Node) -> None:
        data, out = node.input(0).array, node.output.array
        if not out.size:
            return
        rows, columns, form = self.parameters
        if form == "fixed":
            total = _blended(data.astype(np.int64), rows.fixed_blend, columns.fixed_blend, _ONE)
            out[...] = rounding_shift(total, 2 * FIXED_BITS)
            return
        values = data.astype(np.float64 if data.dtype == np.float64 else np.float32, copy=False)
        blend = {"float": _blended, "rounded": _rounded, "truncated": _truncated}[form]
        out[...] = blend(values, rows.blend, columns.blend)


def _sides(blend: Blend, axis: int, one: int = 1) -> list[tuple[Array, Array]]:
    """The indices of the low and the high side, each with weights that broadcast along this axis of an image."""
    fraction = blend.fraction.reshape(-1, *[1] * (3 - axis))
    return [(blend.low, one - fraction), (blend.high, fraction)]


def _blended(image: Array, rows: Blend, columns: Blend, one: int = 1) -> Array:
    for axis, blend in ((2, columns), (1, rows)):
        low, high = (np.take(image, indices, axis) * weights for indices, weights in _sides(blend, axis, one))
        image = np.add(low, high, out=low)
    return image


def _rounded(image: Array, rows: Blend, columns: Blend) -> Array:
    """Follows LiteRT's order of float32 operations, which decides how values near a half are rounded."""
    lines = [np.take(image, indices, 1) * weights for indices, weights in _sides(rows, 1)]
    terms = (np.take(line, indices, 2) * weights for indices, weights in _sides(columns, 2) for line in lines)
    return np.asarray(sum(terms) + 0.5)


def _truncated(image: Array, rows: Blend, columns: Blend) -> Array:
    """TensorFlow Lite's order in 2017, when it multiplied the weights first and did not round."""
    terms = (image[:, y][:, :, x] * (down * across) for y, down in _sides(rows, 1) for x, across in _sides(columns, 2))
    return np.asarray(sum(terms))
