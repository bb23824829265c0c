"""Ops that only move or repeat values, at fixed positions or at positions that a tensor gives."""

from typing import NamedTuple

import numpy as np

from ...schema import Array, Shape
from ..arithmetic.window import Window

Margins = tuple[tuple[int, int], ...]
"""The cells before and after, along each axis."""


class ReshapeParameters(NamedTuple):
    """The output has the same bytes as input 0."""

    shape: Shape


class StridedView(NamedTuple):
    """A view, measured in elements of a C-contiguous input. It lists the output's values in order, in any shape."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int


class ViewParameters(NamedTuple):
    """Slices, transposes, splits, tiles and the like."""

    data_slot: int
    views: tuple[StridedView, ...]  # one for each output


class JoinParameters(NamedTuple):
    """The inputs lie one after another along an axis of the output."""

    axis: int
    is_new_axis: bool  # whether the inputs lack that axis
    tables: tuple[Array | None, ...]  # for each input, None if it is copied, or else what each uint8 value becomes


class PadParameters(NamedTuple):
    paddings: Margins
    zero: bytes | int  # the padding value, where there is no third input
    interior: tuple[slice, ...]  # where the input lies in the output


class MirrorPadParameters(NamedTuple):
    paddings: Margins
    indices: tuple[Array, ...]  # for each axis, the input position behind each output position


class BlockBatchParameters(NamedTuple):
    """Relates a spatial tensor, with its margins, to one with a batch item for each position in a block."""

    to_batch: bool  # whether the input is the spatial one
    blocks: tuple[int, ...]
    margins: Margins
    zero: bytes | int = 0  # what a spatial input is padded with


class FillParameters(NamedTuple):
    """The output holds the one value of input 1 everywhere."""

    shape: Shape


class GatherParameters(NamedTuple):
    axis: int
    batch_dims: int


class GatherNdParameters(NamedTuple):
    depth: int  # coordinates in each index


class EmbeddingParameters(NamedTuple):
    scales: Array | None = None  # [rows, blocks in a row], if the rows are dequantized
    zero_points: Array | None = None  # likewise, unless there are none
    is_signed: bool = False  # whether a uint8 table really holds int8


class UpdateSliceParameters(NamedTuple):
    room: tuple[int, ...]  # the highest start position of the update, along each axis


class OneHotParameters(NamedTuple):
    axis: int


class ScatterNdParameters(NamedTuple):
    depth: int  # coordinates in each index


class SparseToDenseParameters(NamedTuple):
    points: int  # how many indices there are


class SegmentParameters(NamedTuple):
    """Each row is combined, in order, into the output row that its id names. Negative ids are skipped."""

    combine: np.ufunc
    initial: float


class DiagonalParameters(NamedTuple):
    """The last input holds the diagonals."""

    has_matrices: bool  # whether the other values come from input 0; otherwise they are zero


class SpreadParameters(NamedTuple):
    """`output[target] = input[source]`, and the last input's one value goes everywhere else."""

    source: tuple[slice, ...]
    target: tuple[slice, ...]


class ReduceWindowParameters(NamedTuple):
    """Input 0 is spread into a tensor of `padded_shape`. Each window's values, and then input 1, are combined."""

    spread: SpreadParameters
    padded_shape: Shape
    window: Window
    combine: np.ufunc


class IndexedWindows(NamedTuple):
    """Where each value of a packed tensor (a gather's output, a scatter's updates) lies in input 0, the operand.

    The packed tensor's other axes pick a vector of starts from input 1.
    """

    vector_axis: int  # of input 1; it may be one past the last
    start_axes: Shape  # for each start in a vector, its axis of the operand
    window_axes: dict[int, int]  # for each axis of the operand that windows keep, its axis of the packed tensor
    sizes: Shape  # of a window, along each axis of the operand


class GatherWindowsParameters(NamedTuple):
    """A window that would reach past the edge is moved so that it fits."""

    windows: IndexedWindows


class ScatterWindowsParameters(NamedTuple):
    """Values that fall outside the operand are dropped."""

    windows: IndexedWindows
    combine: np.ufunc | None  # None if an update replaces the old value
