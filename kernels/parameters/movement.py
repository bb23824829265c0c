"""Ops that only move or repeat values, at fixed positions or at positions that a tensor gives."""

from typing import NamedTuple

from ...schema import Array, Shape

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
