"""The kinds of operation that nodes are lowered to.

Each writes every element of `out` with the value of its formula `expr`, whose loads have the shape of `out`. An
integer value must fit the type of `out`. No operation reads what it writes, and each element of a temporary is
written once, before it is read, so operations are free to move as long as they follow what they read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from ...kernels import Node
from ...kernels.arithmetic.fixed_point import Multiplier
from ...kernels.arithmetic.window import WindowAxis
from ...schema import Array, Shape
from .expr import Expr, walk
from .memory import View

Scaling = Multiplier | Array | None
"""What turns int32 sums into `result`, with one entry or one for each channel.

A Multiplier is applied, and float64 factors are multiplied and rounded half away from zero; both then saturate to
int16. None leaves the sums as they are.
"""


@dataclass(eq=False, slots=True)
class Operation:
    node: Node  # whose time this counts as
    out: View
    expr: Expr

    def sources(self) -> Iterator[View]:
        """Every view it reads."""
        return (part.value for part in walk(self.expr) if part.op == "load")


@dataclass(eq=False, slots=True)
class Map(Operation):
    """Only the formula."""


@dataclass(eq=False, slots=True)
class Reduce(Operation):
    """`result` combines `term` over the axes where `out` has size 1 and `shape` does not. NaN is never a min or max."""

    combine: Literal["add", "min", "max"]
    shape: Shape  # of the loads in `term`
    term: Expr

    def sources(self) -> Iterator[View]:
        return (part.value for root in (self.term, self.expr) for part in walk(root) if part.op == "load")


@dataclass(frozen=True, eq=False)
class Filter:
    """The constants of a convolution. One object serves a node for every input size, so it can key a cache."""

    weights: Array  # [outputs, height, width, inputs]; float32, or an 8-bit type
    bias: Array | None = None  # float32 or int32
    weight_zero_point: int = 0
    scaling: Scaling = None
    is_rectified: bool = False  # the formula treats all results below zero as zero, so they need not be exact

    @cached_property
    def transposed(self) -> "Filter":
        return replace(self, weights=self.weights.swapaxes(1, 2))

    @property
    def fits_int8(self) -> bool:
        """Whether the weights are int8 once their zero point is taken off."""
        return self.weights.dtype.name == "int8" and self.weight_zero_point == 0


@dataclass(eq=False, slots=True)
class Convolve(Operation):
    """`result` is the scaled bias + sum((source - zero_point) * (weights - weight_zero_point)), over a window.

    Views are [batch, height, width, channels], and the channels of `out` are adjacent. Taps outside the source add
    nothing. If depthwise, the filter has one input, and each channel sees only itself.
    """

    source: View
    window: tuple[WindowAxis, WindowAxis]
    filter: Filter
    zero_point: int = 0
    is_depthwise: bool = False

    def sources(self) -> Iterator[View]:
        yield self.source
        yield from Operation.sources(self)


@dataclass(eq=False, slots=True)
class MatMul(Operation):
    """`result` is the scaled product of [a, b, rows, depth] and [a, b, depth, columns], less their zero points."""

    left: View
    right: View
    zero_points: tuple[int, int] = (0, 0)
    scaling: Scaling = None

    def sources(self) -> Iterator[View]:
        yield from (self.left, self.right)
        yield from Operation.sources(self)
