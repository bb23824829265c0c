"""A launch: a kernel, with the memory that each row of its output writes and reads."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ...kernels import NodePath
from ..ir.listing import Bindings
from ..ir.memory import Buffer, View
from .emit.emitter import Spec


class Border(NamedTuple):
    """The padding that a window needs around the rows it reads. All sizes count elements."""

    left: int
    right: int
    fill: float


class Operand(NamedTuple):
    """For each tap, row y of image n has `span` values at offset + n*batch_step + (y*stride + tap)*row_step.

    Each tap is one of the kernel's slots. It reads padding where y*stride + tap is outside range(height).
    """

    buffer: Buffer
    offset: int
    batch_step: int
    row_step: int
    span: int | None  # None if it may reach anywhere
    height: int
    stride: int = 1
    taps: range = range(1)
    border: Border | None = None
    shift: int = 0  # from the start of a row to where its first window starts

    @classmethod
    def of_image(cls, view: View) -> "Operand":
        """For a view of [batch, height, width, channels]."""
        (_, height, width, channels), (batch_step, row_step, across, inner) = view.shape, view.strides
        span = (width - 1) * across + (channels - 1) * inner + 1 if min(across, inner) >= 0 else None
        return cls(view.buffer, view.offset, batch_step, row_step, span, height)

    @classmethod
    def of_whole(cls, view: View, height: int = 1) -> "Operand":
        """For memory that every row uses alike."""
        return cls(view.buffer, view.offset, batch_step=0, row_step=0, span=None, height=height)

    @property
    def needs_border(self) -> bool:
        return self.border is not None and self.border.left + self.border.right > 0


class Split(NamedTuple):
    """How threads can share a launch other than by its rows: by dividing one of its kernel's counts."""

    size: int  # which of the sizes
    least: int  # the smallest count that a piece may have
    steps: list[int]  # how far each operand moves for each unit of the count, in elements
    then: "Split | None" = None  # a count of smaller units, which the kernel does after those

    def with_fixed_operand(self) -> "Split":
        return self._replace(steps=[*self.steps, 0], then=self.then and self.then.with_fixed_operand())


@dataclass(eq=False, slots=True, kw_only=True)
class Launch:
    node: NodePath
    spec: Spec
    sizes: list[int]  # the kernel's run-time integers; its spec says what each means
    bindings: Bindings
    out: Operand
    inputs: list[Operand]
    batch: int = 1
    height: int = 1
    cycles: float = 0  # a rough estimate, for all rows
    split: Split | None = None
    workspace: Buffer | None = None  # one of the inputs, of which each task gets its own

    @property
    def operands(self) -> list[Operand]:
        """In the order of the kernel's slots."""
        return [self.out, *self.inputs]

    @property
    def rows(self) -> int:
        return self.batch * self.height

    @property
    def units(self) -> int:
        """How many there are of what `split` divides."""
        assert self.split is not None
        return sum(self.sizes[part.size] for part in (self.split, self.split.then) if part)

    def with_workspace(self, size: int) -> "Launch":
        """With one of this many bytes, if any, as its last input."""
        if not size:
            return self
        workspace = Buffer("uint8", (size,))
        inputs = [*self.inputs, Operand.of_whole(workspace.view(), self.height)]
        return replace(self, inputs=inputs, workspace=workspace, split=self.split and self.split.with_fixed_operand())

    def piece(self, start: int, stop: int) -> "Launch":
        """The launch that does this stretch of the units, with the same bits. Kernels count on having some work."""
        assert self.split is not None and start < stop
        sizes, operands = self.sizes.copy(), self.operands
        for part in filter(None, (self.split, self.split.then)):
            count = self.sizes[part.size]
            first, last = (min(max(end, 0), count) for end in (start, stop))
            sizes[part.size], start, stop = last - first, start - count, stop - count
            moves = zip(operands, part.steps, strict=True)
            operands = [operand._replace(offset=operand.offset + first * step) for operand, step in moves]
        return replace(self, sizes=sizes, out=operands[0], inputs=operands[1:])
