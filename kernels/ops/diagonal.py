"""Ops that write the diagonals of a batch of matrices."""

import numpy as np

from ...schema import Array
from ..arithmetic.indexing import blank
from ..checks import require_rank_at_least, require_same_type, require_shape
from ..node import Kernel, Node
from ..registry import builtin


def _set_diagonals(matrices: Array, diagonals: Array) -> None:
    places = np.arange(diagonals.shape[-1])
    matrices[..., places, places] = diagonals


@builtin("MATRIX_DIAG")
class MatrixDiag(Kernel):
    """Turns each vector along the last axis into a diagonal matrix."""

    def prepare(self, node: Node) -> None:
        (diagonals,) = node.expect_inputs(1)
        require_same_type(diagonals, node.output)
        require_rank_at_least(diagonals, 1)
        node.output.resize((*diagonals.shape, diagonals.shape[-1]))

    def eval(self, node: Node) -> None:
        node.output.array[...] = blank(node.output)
        _set_diagonals(node.output.array, node.input(0).array)


@builtin("MATRIX_SET_DIAG")
class MatrixSetDiag(Kernel):
    """Replaces the main diagonal of each matrix."""

    def prepare(self, node: Node) -> None:
        matrices, diagonals = node.expect_inputs(2)
        require_same_type(matrices, diagonals, node.output)
        require_rank_at_least(matrices, 2)
        require_shape(diagonals, (*matrices.shape[:-2], min(matrices.shape[-2:])), "the diagonal")
        node.output.resize(matrices.shape)

    def eval(self, node: Node) -> None:
        node.output.array[...] = node.input(0).array
        _set_diagonals(node.output.array, node.input(1).array)
