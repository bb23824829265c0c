"""REVERSE_V2."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ..checks import require, require_same_type, require_type, resolve_axis
from ..movement import Rearrangement
from ..node import Node
from ..registry import builtin
from ..types import INDICES

MAX_RANK = 8


@builtin("REVERSE_V2")
class Reverse(Rearrangement):
    """Flips a tensor along the axes that its second input lists."""

    def prepare(self, node: Node) -> None:
        data, axes = node.expect_inputs(2)
        require(data.rank <= MAX_RANK, f"the input has rank {data.rank}; the most is {MAX_RANK}")
        require_type(axes, INDICES, "the list of axes")
        require_same_type(data, node.output)
        node.output.resize(data.shape)
        self.axes = tuple(resolve_axis(axis, data.rank) for axis in axes.known().flat)
        require(len(set(self.axes)) == len(self.axes), f"the axes {list(self.axes)} name one axis twice")

    def views(self, data: Array) -> Sequence[Array]:
        return [np.flip(data, self.axes) if self.axes else data]
