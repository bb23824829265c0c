"""Ops that make a tensor from a few numbers, or write the diagonals of matrices."""

import math

import numpy as np

from ...schema import Array
from ..arithmetic.indexing import blank
from ..checks import (
    FLOATS,
    INDICES,
    INTEGERS,
    known_int,
    known_ints,
    require,
    require_rank_at_least,
    require_same_quantization,
    require_same_type,
    require_shape,
    require_single,
    require_type,
    resolve_axis,
)
from ..node import Kernel, Node
from ..parameters import ParameterizedKernel
from ..parameters.movement import DiagonalParameters, FillParameters, OneHotParameters
from ..registry import builtin


@builtin("FILL")
class Fill(ParameterizedKernel[FillParameters]):
    """Makes a tensor of a given shape that holds one value everywhere."""

    def prepare(self, node: Node) -> None:
        sizes, value = node.expect_inputs(2)
        require_same_type(value, node.output)
        require_single(value, "the value")
        if value.type in ("int8", "int16"):
            require_same_quantization(value, node.output)
        self.parameters = FillParameters(known_ints(sizes, "the shape"))
        node.output.resize(self.parameters.shape)

    def eval(self, node: Node) -> None:
        node.output.array[...] = node.input(1).array.reshape(())


@builtin("ZEROS_LIKE")
class ZerosLike(Kernel):
    """Makes a tensor of zeros, with the shape and type of its input."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_type(data, (*FLOATS, *INDICES, "uint32", "uint64", "bool", "string"))
        require_same_type(data, node.output)
        node.output.resize(data.shape)

    def eval(self, node: Node) -> None:
        node.output.array[...] = blank(node.output)


@builtin("RANGE")
class Range(Kernel):
    """Counts from a start to a limit in equal steps. The limit itself is not included."""

    def prepare(self, node: Node) -> None:
        require_same_type(node.output, *node.expect_inputs(3))
        require_type(node.output, (*INTEGERS, *FLOATS), "the output")
        for tensor, role in zip(node.inputs, ("the start", "the limit", "the step"), strict=True):
            require_single(tensor, role)
        start, limit, step = (tensor.known().flat[0] for tensor in node.inputs)
        problem = f"cannot count from {start} to {limit} in steps of {step}"
        require((start <= limit and step > 0) or (start >= limit and step < 0), problem)
        if node.output.type in INTEGERS:
            node.output.resize([-((int(start) - int(limit)) // int(step))])
            return
        steps = float((limit - start) / step)
        require(math.isfinite(steps), problem)
        node.output.resize([math.ceil(steps)])

    def eval(self, node: Node) -> None:
        output = node.output.array
        output[:] = node.input(2).array.reshape(())
        output[:1] = node.input(0).array.reshape(())
        np.cumsum(output, dtype=output.dtype, out=output)  # LiteRT adds step by step, so rounding errors pile up


@builtin("ONE_HOT")
class OneHot(ParameterizedKernel[OneHotParameters]):
    """Turns each index into a vector with one value at that index and another elsewhere."""

    def prepare(self, node: Node) -> None:
        indices, depth, on, off = node.expect_inputs(4)
        require_type(indices, INTEGERS, "the index tensor")
        require_same_type(on, off, node.output)
        require_single(on, "the on value")
        require_single(off, "the off value")
        axis = resolve_axis(node.options.axis, indices.rank + 1)
        self.parameters = OneHotParameters(axis)
        node.output.resize((*indices.shape[:axis], known_int(depth, "the depth"), *indices.shape[axis:]))

    def eval(self, node: Node) -> None:
        indices, _, on, off = (tensor.array for tensor in node.inputs)
        output, axis = node.output.array, self.parameters.axis
        if output.size:
            positions = np.arange(output.shape[axis]).reshape(-1, *[1] * (indices.ndim - axis))
            output[...] = np.where(np.expand_dims(indices, axis) == positions, on.reshape(()), off.reshape(()))


def _set_diagonals(matrices: Array, diagonals: Array) -> None:
    places = np.arange(diagonals.shape[-1])
    matrices[..., places, places] = diagonals


@builtin("MATRIX_DIAG")
class MatrixDiag(ParameterizedKernel[DiagonalParameters]):
    """Turns each vector along the last axis into a diagonal matrix."""

    def prepare(self, node: Node) -> None:
        (diagonals,) = node.expect_inputs(1)
        require_same_type(diagonals, node.output)
        require_rank_at_least(diagonals, 1)
        self.parameters = DiagonalParameters(has_matrices=False)
        node.output.resize((*diagonals.shape, diagonals.shape[-1]))

    def eval(self, node: Node) -> None:
        node.output.array[...] = blank(node.output)
        _set_diagonals(node.output.array, node.input(0).array)


@builtin("MATRIX_SET_DIAG")
class MatrixSetDiag(ParameterizedKernel[DiagonalParameters]):
    """Replaces the main diagonal of each matrix."""

    def prepare(self, node: Node) -> None:
        matrices, diagonals = node.expect_inputs(2)
        require_same_type(matrices, diagonals, node.output)
        require_rank_at_least(matrices, 2)
        require_shape(diagonals, (*matrices.shape[:-2], min(matrices.shape[-2:])), "the diagonal")
        self.parameters = DiagonalParameters(has_matrices=True)
        node.output.resize(matrices.shape)

    def eval(self, node: Node) -> None:
        node.output.array[...] = node.input(0).array
        _set_diagonals(node.output.array, node.input(1).array)
