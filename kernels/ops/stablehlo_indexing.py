"""STABLEHLO_GATHER and STABLEHLO_SCATTER: windows of a tensor, at starts that arrive as data."""

import math
from collections.abc import Sequence

import numpy as np

from ...schema import Array, Shape
from ..arithmetic.combiners import combiner_of
from ..callee import definition_of
from ..checks import INTEGERS, require, require_same_type, require_type
from ..node import Node
from ..parameters import DescribedKernel
from ..parameters.movement import GatherWindowsParameters, IndexedWindows, ScatterWindowsParameters
from ..registry import builtin
from ..tensor import Tensor


def _require_axes(axes: Sequence[int], rank: int, role: str) -> None:
    is_valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    require(is_valid, f"{role}, {list(axes)}, should be distinct and below {rank}")


class _Windows:
    """Where each value of the packed tensor (a gather's output, a scatter's updates) lies in the operand.

    Its `window_axes` run along the operand's axes, less the `dropped` ones. Its other axes pick a vector of starts,
    which `start_axes` assigns to axes of the operand.
    """

    def __init__(
        self, operand: Tensor, starts: Tensor, vector_axis: int, start_axes: Shape, window_axes: Shape, dropped: Shape
    ) -> None:
        require_type(starts, INTEGERS, "the tensor of indices")
        require(0 <= vector_axis <= starts.rank, f"index_vector_dim is {vector_axis}, for indices {starts}")
        self.starts, self.vector_axis, self.start_axes = starts, vector_axis, start_axes
        self.batch_shape = starts.shape[:vector_axis] + starts.shape[vector_axis + 1 :]
        self.window_axes, self.rank = sorted(window_axes), len(self.batch_shape) + len(window_axes)
        length = starts.shape[vector_axis] if vector_axis < starts.rank else 1
        require(length == len(start_axes), f"each index has {length} values, for the axes {list(start_axes)}")
        _require_axes(start_axes, operand.rank, "the indexed axes")
        _require_axes(dropped, operand.rank, "the axes that windows leave out")
        _require_axes(window_axes, self.rank, "the windows' axes")
        self.kept = [axis for axis in range(operand.rank) if axis not in dropped]
        require(len(self.kept) == len(window_axes), f"a window has {len(self.kept)} axes, not {len(window_axes)}")

    def packed_shape(self, sizes: Sequence[int]) -> Shape:
        """`sizes` has a window's length along each axis of the operand."""
        batch, window = iter(self.batch_shape), (sizes[axis] for axis in self.kept)
        return tuple(next(window if axis in self.window_axes else batch) for axis in range(self.rank))

    def described(self, sizes: Sequence[int]) -> IndexedWindows:
        window_axes = dict(zip(self.kept, self.window_axes, strict=True))
        return IndexedWindows(self.vector_axis, tuple(self.start_axes), window_axes, tuple(sizes))

    def coordinates(self, axis: int, size: int, lowest: int, highest: int) -> Array:
        """Positions along one axis of the operand, from starts clamped to this range. They broadcast to packed."""
        found = np.zeros([1] * self.rank, np.intp)
        if axis in self.start_axes:
            vectors = self.starts.array[..., None] if self.vector_axis == self.starts.rank else self.starts.array
            start = np.take(vectors, self.start_axes.index(axis), self.vector_axis).astype(np.float64)
            found = np.expand_dims(start.clip(lowest, highest).astype(np.intp), self.window_axes)
        if axis in self.kept:
            later_axes = self.rank - 1 - self.window_axes[self.kept.index(axis)]
            found = found + np.arange(size).reshape(size, *[1] * later_axes)
        return found


@builtin("STABLEHLO_GATHER")
class Gather(DescribedKernel):
    """Reads a window at each index. A window that would reach past the edge is moved so that it fits."""

    def prepare(self, node: Node) -> None:
        (operand, starts), options = node.expect_inputs(2), node.options
        require_same_type(operand, node.output)
        self.sizes, dropped = options.slice_sizes, options.collapsed_slice_dims
        self.windows = _Windows(
            operand, starts, options.index_vector_dim, options.start_index_map, options.offset_dims, dropped
        )
        fits = len(self.sizes) == operand.rank and all(
            (axis in dropped) <= self.sizes[axis] <= length for axis, length in enumerate(operand.shape)
        )
        require(fits, f"windows of {list(self.sizes)} do not fit the input, {operand}")
        node.output.resize(self.windows.packed_shape(self.sizes))

    def eval(self, node: Node) -> None:
        operand = node.inputs[0]
        spans = enumerate(zip(self.sizes, operand.shape, strict=True))
        index = tuple(self.windows.coordinates(axis, size, 0, length - size) for axis, (size, length) in spans)
        node.output.array[...] = operand.array[index]

    def describe(self, node: Node) -> GatherWindowsParameters:
        return GatherWindowsParameters(self.windows.described(self.sizes))


@builtin("STABLEHLO_SCATTER")
class Scatter(DescribedKernel):
    """Writes, or combines, a window of updates at each index. Values that fall outside are dropped."""

    def prepare(self, node: Node) -> None:
        (operand, starts, updates), options = node.expect_inputs(3), node.options
        require_same_type(operand, updates, node.output)
        window_axes, dropped = options.update_window_dims, options.inserted_window_dims
        self.windows = windows = _Windows(
            operand, starts, options.index_vector_dim, options.scatter_dims_to_operand_dims, window_axes, dropped
        )
        require(updates.rank == windows.rank, f"the updates are {updates}, and should have rank {windows.rank}")
        lengths = {axis: updates.shape[packed] for axis, packed in zip(windows.kept, windows.window_axes, strict=True)}
        self.sizes = [lengths.get(axis, 1) for axis in range(operand.rank)]
        wanted = windows.packed_shape(self.sizes)
        require(updates.shape == wanted, f"the updates are {updates}, and the indices require {list(wanted)}")
        body = definition_of(node, options.update_computation_subgraph_index)
        self.combine = combiner_of(body) if body.operators else None
        node.output.resize(operand.shape)

    def eval(self, node: Node) -> None:
        operand, _, updates = node.inputs
        positions, inside = np.zeros(updates.shape, np.intp), np.ones(updates.shape, bool)
        for axis, (size, length) in enumerate(zip(self.sizes, operand.shape, strict=True)):
            along = self.windows.coordinates(axis, size, -size, length)
            positions += along * math.prod(operand.shape[axis + 1 :])
            inside &= (along >= 0) & (along < length)
        out = node.output.array.reshape(-1)
        out[:] = operand.array.reshape(-1)
        if self.combine is None:
            out[positions[inside]] = updates.array[inside]
        else:
            self.combine.at(out, positions[inside], updates.array[inside])

    def describe(self, node: Node) -> ScatterWindowsParameters:
        return ScatterWindowsParameters(self.windows.described(self.sizes), self.combine)
