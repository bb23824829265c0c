"""RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR. Quantized values are resized raw."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ...schema import Array
from ..arithmetic.fixed_point import round_half_away, rounding_shift
from ..checks import require, require_rank, require_same_type, require_type
from ..node import Kernel, Node
from ..registry import builtin
from ..types import FLOATS, INDICES, QUANTIZED

FIXED_BITS = 10  # fraction bits of a position, for int8 and int16
_ONE = 1 << FIXED_BITS


class Blend(NamedTuple):
    """Output i is input[low[i]] * (1 - fraction[i]) + input[high[i]] * fraction[i]."""

    low: Array
    high: Array
    fraction: Array  # may lie outside [0, 1] at an edge, where low is high


@dataclass(frozen=True)
class ResizeAxis:
    """Where each output of one axis lies in the input. The arrays are made when first read."""

    size: int  # of the input
    outputs: int
    align_corners: bool
    half_pixel_centers: bool

    @property
    def _spans(self) -> tuple[int, int]:
        ends = int(self.align_corners and self.outputs > 1)
        return self.size - ends, self.outputs - ends

    @property
    def _positions(self) -> Array:
        source, target = map(np.float32, self._spans)
        centres = np.arange(self.outputs, dtype=np.float32) + np.float32(0.5 * self.half_pixel_centers)
        return np.asarray(centres * (source / target))

    def _inside(self, indices: Array) -> Array:
        return np.asarray(np.clip(indices.astype(np.int64), 0, self.size - 1))

    @cached_property
    def nearest(self) -> Array:
        return self._inside(round_half_away(self._positions) if self.align_corners else np.floor(self._positions))

    @cached_property
    def blend(self) -> Blend:
        """With float32 fractions."""
        positions = self._positions - np.float32(0.5 * self.half_pixel_centers)
        low = self._inside(np.floor(positions))
        return Blend(low, self._inside(np.ceil(positions)), positions - low.astype(np.float32))

    @cached_property
    def fixed_blend(self) -> Blend:
        """With integer fractions of FIXED_BITS."""
        source, target = self._spans
        step = (_ONE * source + target // 2) // target
        positions = np.arange(self.outputs, dtype=np.int64) * step + (step // 2 - _ONE // 2) * self.half_pixel_centers
        low = self._inside(positions // _ONE)
        return Blend(low, self._inside(-(-positions // _ONE)), positions - _ONE * low)


class Resize(Kernel):
    rows: ResizeAxis
    columns: ResizeAxis

    def prepare(self, node: Node) -> None:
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
        self.rows, self.columns = ResizeAxis(height, new_height, *options), ResizeAxis(width, new_width, *options)
        node.output.resize((batch, new_height, new_width, channels))


@builtin("RESIZE_NEAREST_NEIGHBOR")
class ResizeNearestNeighbor(Resize):
    """Resizes images by copying the nearest pixel."""

    def eval(self, node: Node) -> None:
        if node.output.size:
            rows = np.take(node.input(0).array, self.rows.nearest, axis=1)
            np.take(rows, self.columns.nearest, axis=2, out=node.output.array, mode="clip")


@builtin("RESIZE_BILINEAR")
class ResizeBilinear(Resize):
    """Resizes images by blending the four nearest pixels."""

    form: Literal["float", "fixed", "rounded", "truncated"]  # the last two are uint8's, in float32

    def prepare(self, node: Node) -> None:
        data = node.input(0)
        require_type(data, FLOATS + QUANTIZED)
        require(
            not (node.options.align_corners and node.options.half_pixel_centers),
            "align_corners and half_pixel_centers are both set, and exclude each other",
        )
        if data.type == "uint8":
            self.form = "truncated" if node.rounding == "legacy" else "rounded"
        else:
            self.form = "float" if data.type in FLOATS else "fixed"
        super().prepare(node)

    def eval(self, node: Node) -> None:
        data, out = node.input(0).array, node.output.array
        if not out.size:
            return
        if self.form == "fixed":
            total = _blended(data.astype(np.int64), self.rows.fixed_blend, self.columns.fixed_blend, _ONE)
            out[...] = rounding_shift(total, 2 * FIXED_BITS)
            return
        values = data.astype(np.float64 if data.dtype == np.float64 else np.float32, copy=False)
        blend = {"float": _blended, "rounded": _rounded, "truncated": _truncated}[self.form]
        out[...] = blend(values, self.rows.blend, self.columns.blend)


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
    """LiteRT's order of float32 steps, which decides the values that lie at a half."""
    lines = [np.take(image, indices, 1) * weights for indices, weights in _sides(rows, 1)]
    terms = (np.take(line, indices, 2) * weights for indices, weights in _sides(columns, 2) for line in lines)
    return np.asarray(sum(terms) + 0.5)


def _truncated(image: Array, rows: Blend, columns: Blend) -> Array:
    """TensorFlow Lite's order in 2017, when it multiplied the weights first and did not round."""
    terms = (image[:, y][:, :, x] * (down * across) for y, down in _sides(rows, 1) for x, across in _sides(columns, 2))
    return np.asarray(sum(terms))
