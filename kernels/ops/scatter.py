"""Ops that write or combine values at positions given by another tensor."""

import math
from typing import ClassVar

import numpy as np

from ..arithmetic.indexing import blank, flat_positions, in_range, part_of
from ..arithmetic.quantization import integer_range
from ..checks import (
    INTEGERS,
    known_int,
    known_ints,
    require,
    require_rank_at_least,
    require_same_type,
    require_shape,
    require_single,
    require_type,
)
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.movement import (
    ScatterNdParameters,
    SegmentParameters,
    SparseToDenseParameters,
    SpreadParameters,
    UpdateSliceParameters,
)
from ..registry import builtin
from ..tensor import Tensor

_TYPES = ("float32", "float16", "float64", *INTEGERS)


@builtin("SCATTER_ND")
class ScatterNd(ParameterizedKernel[ScatterNdParameters]):
    """Adds values or slices into a tensor of zeros, at their coordinates along the leading axes."""

    def prepare(self, node: Node) -> None:
        indices, updates, sizes = node.expect_inputs(3)
        require_type(indices, INTEGERS, "the index tensor")
        require_rank_at_least(indices, 1, "the index tensor")
        require_same_type(updates, node.output)
        shape, depth = known_ints(sizes, "the shape"), indices.shape[-1]
        require(depth <= len(shape), f"each index has {depth} coordinates, and the shape is {list(shape)}")
        require_shape(updates, indices.shape[:-1] + shape[depth:], "the update tensor")
        self.parameters = ScatterNdParameters(depth)
        node.output.resize(shape)

    def eval(self, node: Node) -> None:
        output, depth = node.output, self.parameters.depth
        leading = output.shape[:depth]
        rows = output.array.reshape(math.prod(leading), *output.shape[depth:])
        rows[...] = blank(output)
        np.add.at(rows, flat_positions(node.input(0).array, leading), node.input(1).array)


@builtin("SPARSE_TO_DENSE")
class SparseToDense(ParameterizedKernel[SparseToDenseParameters]):
    """Makes a tensor that holds given values at given coordinates, and a default elsewhere."""

    def prepare(self, node: Node) -> None:
        indices, sizes, values, default = node.expect_inputs(4)
        require_type(indices, INTEGERS, "the index tensor")
        require_same_type(values, default, node.output)
        require_single(default, "the default")
        require(indices.rank <= 2, f"the indices are {indices}, and should have rank 2 or less")
        count, depth = indices.shape if indices.rank == 2 else (indices.size, 1)
        require_shape(sizes, (depth,), "the list of sizes")
        if values.rank:
            require_shape(values, (count,), "the value tensor")
        self.parameters = SparseToDenseParameters(count)
        node.output.resize(known_ints(sizes, "the list of sizes"))

    def eval(self, node: Node) -> None:
        indices, _, values, default = (tensor.array for tensor in node.inputs)
        output = node.output
        output.array[...] = default.reshape(())
        output.array.reshape(-1)[flat_positions(indices.reshape(self.parameters.points, output.rank), output.shape)] = (
            values
        )


@builtin("DYNAMIC_UPDATE_SLICE")
class DynamicUpdateSlice(ParameterizedKernel[UpdateSliceParameters]):
    """Overwrites a slice of a tensor. A slice that would reach past the edge is moved so that it fits."""

    def prepare(self, node: Node) -> None:
        data, update, corner = node.expect_inputs(3)
        require_same_type(data, update, node.output)
        require_type(corner, INTEGERS, "the start")
        require_shape(corner, (data.rank,), "the start")
        room = tuple(whole - part for whole, part in zip(data.shape, update.shape, strict=False))
        require(update.rank == data.rank and min(room, default=0) >= 0, f"{update} does not fit in {data}")
        self.parameters = UpdateSliceParameters(room)
        node.output.resize(data.shape)

    def eval(self, node: Node) -> None:
        data, update, corner = (tensor.array for tensor in node.inputs)
        starts = [min(max(start, 0), room) for start, room in zip(corner.tolist(), self.parameters.room, strict=True)]
        box = tuple(slice(start, start + size) for start, size in zip(starts, update.shape, strict=True))
        node.output.array[...] = data
        part_of(node.output.array, box)[...] = update


@builtin("DILATE")
class Dilate(ParameterizedKernel[SpreadParameters]):
    """Spreads a tensor's values apart along each axis, and fills the gaps with a given value."""

    def prepare(self, node: Node) -> None:
        data, factors, filler = node.expect_inputs(3)
        require_same_type(data, filler, node.output)
        require_single(filler, "the padding value")
        require_shape(factors, (data.rank,), "the list of dilations")
        steps = known_ints(factors, "the list of dilations")
        require(min(steps, default=1) > 0, f"the dilations {list(steps)} should be positive")
        self.parameters = SpreadParameters((), tuple(slice(None, None, step) for step in steps))
        node.output.resize(max((size - 1) * step + 1, 0) for size, step in zip(data.shape, steps, strict=True))

    def eval(self, node: Node) -> None:
        node.output.array[...] = node.input(2).array.reshape(())
        part_of(node.output.array, self.parameters.target)[...] = node.input(0).array


class Segments(ParameterizedKernel[SegmentParameters]):
    """Combines the rows of each segment in order. An empty segment gets the initial value. Negative ids are skipped."""

    combine: ClassVar[np.ufunc]

    def start(self, output: Tensor) -> float:
        return float(self.combine.identity)

    def prepare(self, node: Node) -> None:
        data, ids = node.input(0), node.input(1)
        require_type(data, _TYPES)
        require_same_type(data, node.output)
        require_type(ids, INTEGERS, "the id tensor")
        require_shape(ids, data.shape[: ids.rank], "the id tensor")
        self.parameters = SegmentParameters(self.combine, self.start(node.output))
        node.output.resize((self.count(node), *data.shape[ids.rank :]))

    def count(self, node: Node) -> int:
        return known_int(node.expect_inputs(3)[2], "the number of segments")

    def eval(self, node: Node) -> None:
        data, ids, output = node.input(0).array, node.input(1).array, node.output
        used = ids >= 0
        output.array[...] = self.parameters.initial
        self.combine.at(output.array, in_range(ids[used], output.shape[0], "segment"), data[used])


def _finite_range(tensor: Tensor) -> tuple[float, float]:
    if tensor.type in INTEGERS:
        return integer_range(tensor.type)
    largest = float(np.finfo(tensor.dtype).max)
    return -largest, largest


@builtin("UNSORTED_SEGMENT_SUM")
class UnsortedSegmentSum(Segments):
    """Adds up the rows that share an id."""

    combine = np.add


@builtin("UNSORTED_SEGMENT_PROD")
class UnsortedSegmentProd(Segments):
    """Multiplies the rows that share an id."""

    combine = np.multiply


@builtin("UNSORTED_SEGMENT_MAX")
class UnsortedSegmentMax(Segments):
    """Takes the largest values among the rows that share an id."""

    combine = np.fmax

    def start(self, output: Tensor) -> float:
        return _finite_range(output)[0]


@builtin("UNSORTED_SEGMENT_MIN")
class UnsortedSegmentMin(Segments):
    """Takes the smallest values among the rows that share an id."""

    combine = np.fmin

    def start(self, output: Tensor) -> float:
        return _finite_range(output)[1]


@builtin("SEGMENT_SUM")
class SegmentSum(Segments):
    """Adds up each run of rows that share an id; the ids count up from 0."""

    combine = np.add

    def count(self, node: Node) -> int:
        data, id_tensor = node.expect_inputs(2)
        require_rank_at_least(data, 1)
        ids = known_ints(id_tensor, "the id tensor")
        rises = np.diff(ids)
        require(
            ids[:1] in ((), (0,)) and ((rises == 0) | (rises == 1)).all(),
            "the ids should start at 0 and rise by 0 or 1",
        )
        return ids[-1] + 1 if ids else 0
