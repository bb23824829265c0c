"""Ops that find, rank and accumulate values."""

import numpy as np

from ...schema import Array
from ..arithmetic.indexing import blank
from ..arithmetic.quantization import integer_range
from ..bases.elementwise import REALS, is_quantized, widened
from ..checks import (
    COMPLEX,
    FLOATS,
    INDICES,
    INTEGERS,
    known_int,
    require,
    require_rank,
    require_rank_at_least,
    require_same_type,
    require_type,
    resolve_axis,
)
from ..node import Kernel, Node
from ..parameters import DescribedKernel, ParameterizedKernel
from ..parameters.elementwise import BucketizeParameters
from ..parameters.reduce import ArgExtremeParameters, CumsumParameters, TopKParameters
from ..registry import builtin
from ..tensor import Tensor


@builtin("WHERE")
class Where(Kernel):
    """Lists the coordinates of the values that are true or not zero."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_rank_at_least(data, 1)
        require_type(node.output, INDICES, "the output")
        node.output.make_dynamic()

    def eval(self, node: Node) -> None:
        data = node.input(0)
        node.output.assign(np.argwhere(data.array != blank(data)))


@builtin("UNIQUE")
class Unique(Kernel):
    """Lists a vector's distinct values in order of first appearance, and where each input value is in that list."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        distinct, places = node.expect_outputs(2)
        require_rank(data, 1)
        require_same_type(data, distinct)
        require_type(places, INDICES, "the second output")
        distinct.make_dynamic()
        places.resize(data.shape)

    def eval(self, node: Node) -> None:
        data = node.input(0).array
        _, firsts, sorted_places = np.unique(data, return_index=True, return_inverse=True, equal_nan=False)
        ordered = np.sort(firsts)
        node.outputs[0].assign(data[ordered])
        node.outputs[1].array[...] = np.searchsorted(ordered, firsts)[sorted_places]


@builtin("BUCKETIZE")
class Bucketize(ParameterizedKernel[BucketizeParameters]):
    """Gives each value's bucket: the number of boundaries that are less than or equal to it."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_type(data, (*FLOATS, *INTEGERS))
        require_type(node.output, INDICES, "the output")
        boundaries: Array = np.array(node.options.boundaries, np.float64 if data.type == "float64" else np.float32)
        require((boundaries[:-1] <= boundaries[1:]).all(), "the boundaries should be in rising order")
        self.parameters = BucketizeParameters(boundaries)
        node.output.resize(data.shape)

    def eval(self, node: Node) -> None:
        values = node.input(0).array.astype(self.parameters.boundaries.dtype, copy=False)
        node.output.array[...] = np.searchsorted(self.parameters.boundaries, values, side="right")


@builtin("TOPK_V2")
class TopK(DescribedKernel):
    """Gives the k largest values along the last axis, and their indices; ties go to the lower index."""

    def prepare(self, node: Node) -> None:
        data, count = node.expect_inputs(2)
        values, indices = node.expect_outputs(2)
        require_type(data, (*FLOATS, *INTEGERS))
        require_rank_at_least(data, 1)
        require_same_type(data, values)
        require_type(indices, ("int16", *INDICES), "the second output")
        width = data.shape[-1]
        require(width - 1 <= integer_range(indices.type)[1], f"{indices.type} cannot index rows of {width} values")
        self.k = max(known_int(count, "k"), 0)
        require(self.k <= width, f"k is {self.k}, and each row has only {width} values")
        for output in node.outputs:
            output.resize((*data.shape[:-1], self.k))

    def describe(self, node: Node) -> TopKParameters:
        return TopKParameters(self.k)

    def eval(self, node: Node) -> None:
        data, (values, indices) = node.input(0), node.outputs
        if values.size:
            rows = data.array.reshape(-1, data.shape[-1])
            keys = ~rows if data.type in INTEGERS else -rows.astype(np.promote_types(rows.dtype, np.float32))
            order = _smallest(keys, self.k)
            values.array[...] = np.take_along_axis(rows, order, axis=1).reshape(values.shape)
            indices.array[...] = order.reshape(indices.shape)


def _smallest(keys: Array, k: int) -> Array:
    """The first indices of each row's stable sort order, with NaN last. Columns that no row needs are never sorted."""
    cutoffs = np.partition(keys, k - 1, axis=1)[:, k - 1 : k]
    columns = np.flatnonzero(~(keys > cutoffs).all(axis=0))
    return columns[np.argsort(keys[:, columns], axis=1, kind="stable")[:, :k]]


def _the_axis(axis: Tensor, data: Tensor) -> int:
    require_type(axis, INDICES, "the axis")
    require(axis.size == 1, f"the axis should be one number, and has shape {list(axis.shape)}")
    return resolve_axis(axis.known().item(), data.rank)


@builtin("ARG_MAX", "ARG_MIN")
class ArgExtreme(ParameterizedKernel[ArgExtremeParameters]):
    """The index of the first largest (ARG_MAX) or smallest (ARG_MIN) value along an axis. NaN is ignored."""

    def prepare(self, node: Node) -> None:
        data, position = node.expect_inputs(2)
        require_type(data, (*REALS, "bool"))
        require_type(node.output, INDICES, "the output")
        axis = _the_axis(position, data)
        self.parameters = ArgExtremeParameters(axis, finds_largest=node.op == "ARG_MAX")
        node.output.resize(data.shape[:axis] + data.shape[axis + 1 :])
        require(data.size or not node.output.size, f"axis {axis} is empty, so it has no largest or smallest value")

    @property
    def axes(self) -> tuple[int]:
        return (self.parameters.axis,)

    def eval(self, node: Node) -> None:
        if not node.output.size:
            return
        data, (axis, finds_largest) = widened(node.input(0).array), self.parameters
        if data.dtype.kind == "f" and np.isnan(data).any():
            extreme = (np.fmax if finds_largest else np.fmin).reduce(data, axis, keepdims=True)
            node.output.array[...] = (data == extreme).argmax(axis)
        else:
            node.output.array[...] = data.argmax(axis) if finds_largest else data.argmin(axis)


@builtin("CUMSUM")
class Cumsum(ParameterizedKernel[CumsumParameters]):
    """Running totals along an axis. `exclusive` leaves out each value itself, and `reverse` runs from the end."""

    def prepare(self, node: Node) -> None:
        data, axis = node.expect_inputs(2)
        require_type(data, REALS + COMPLEX)
        require_same_type(data, node.output)
        require(not is_quantized(data), "it has no quantized form; dequantize the input first")
        node.output.resize(data.shape)
        self.parameters = CumsumParameters(_the_axis(axis, data), node.options.exclusive, node.options.reverse)

    def eval(self, node: Node) -> None:
        axis, is_exclusive, is_reversed = self.parameters
        data, totals = (np.moveaxis(array, axis, 0) for array in (node.input(0).array, node.output.array))
        if is_reversed:
            data, totals = data[::-1], totals[::-1]
        if is_exclusive:
            totals[:1] = 0
            data, totals = data[:-1], totals[1:]
        totals[...] = np.cumsum(widened(data), 0)
