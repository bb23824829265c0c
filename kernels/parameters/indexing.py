"""Ops that read or write at positions given by a tensor."""

from typing import NamedTuple

from ...schema import Array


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
    room: tuple[int, ...]  # the last place where the update can start, along each axis


class OneHotParameters(NamedTuple):
    axis: int
