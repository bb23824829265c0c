"""A launch is one use of a kernel, with the memory that each row of its output writes and reads.

A row is a buffer's last two axes, which for an image are its width and channels.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...kernels import NodePath
from ..ir.flat import Bindings
from ..ir.memory import Buffer, View
from .microkernels.emitter import Spec


class Border(NamedTuple):
    """The padding that a window needs around the rows it reads. All sizes count elements."""

    left: int
    right: int
    fill: float


class Operand(NamedTuple):
    """Memory that a launch uses. For each tap, row y of image n has `span` values, which start at offset + n*batch_step
    + (y*stride + tap)*row_step.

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
        """An operand that is the same memory for every row."""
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
    repeated_cycles: float = 0  # the work that each piece does in full, however small it is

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
    rows_at_once: int = 1  # a call with fewer rows takes longer for each
    split: Split | None = None
    workspace: Buffer | None = None  # one of the inputs, of which each task gets its own
    callees: tuple[Spec, ...] = ()  # kernels that this one calls; their addresses follow its sizes

    @property
    def operands(self) -> list[Operand]:
        """In the order of the kernel's slots."""
        return [self.out, *self.inputs]

    @property
    def data(self) -> list[Buffer]:
        """The computed memory that it reads and writes, apart from its workspace."""
        return [each.buffer for each in self.operands if not each.buffer.constant and each.buffer is not self.workspace]

    @property
    def rows(self) -> int:
        return self.batch * self.height

    @property
    def units(self) -> int:
        """The number of units that `split` can divide."""
        assert self.split is not None
        return sum(self.sizes[part.size] for part in (self.split, self.split.then) if part)

    def with_workspace(self, size: int) -> "Launch":
        """Adds a workspace of `size` bytes as the last input, unless the size is zero."""
        if not size:
            return self
        workspace = Buffer("uint8", (size,))
        inputs = [*self.inputs, Operand.of_whole(workspace.view(), self.height)]
        return replace(self, inputs=inputs, workspace=workspace, split=self.split and self.split.with_fixed_operand())

    def piece(self, start: int, stop: int) -> "Launch":
        """The launch that computes only these units, with identical results. The range must not be empty."""
        assert self.split is not None and start < stop
        sizes, operands = self.sizes.copy(), self.operands
        for part in filter(None, (self.split, self.split.then)):
            count = self.sizes[part.size]
            first, last = (min(max(end, 0), count) for end in (start, stop))
            sizes[part.size], start, stop = last - first, start - count, stop - count
            moves = zip(operands, part.steps, strict=True)
            operands = [operand._replace(offset=operand.offset + first * step) for operand, step in moves]
        return replace(self, sizes=sizes, out=operands[0], inputs=operands[1:])


def row_length(buffer: Buffer) -> int:
    return math.prod(buffer.shape[-2:])


def row_count(buffer: Buffer) -> int:
    return math.prod(buffer.shape[:-2])


class RowMap(NamedTuple):
    """Which rows of a buffer an operand uses. It exists only if each tap stays in one row and the rows ascend."""

    first: int
    batch_step: int
    row_step: int
    operand: Operand
    launch_height: int

    def rows_at(self, launch_rows: list[int], tap: int) -> list[int]:
        """The buffer's row that each of these rows of the launch reads with this tap, or the nearest to its padding."""
        first, batch_step, row_step, operand, height = self
        stride, last, rows = operand.stride, operand.height - 1, []
        for row in launch_rows:
            y = row % height * stride + tap
            rows.append(first + row // height * batch_step + (0 if y < 0 else last if y > last else y) * row_step)
        return rows


def row_map(launch: Launch, operand: Operand) -> RowMap | None:
    length = row_length(operand.buffer)
    first, start = divmod(operand.offset, length)
    if (
        operand.span is None
        or start + operand.span > length
        or operand.batch_step % length
        or operand.row_step % length
    ):
        return None
    if operand.row_step < 0 or (launch.batch > 1 and operand.batch_step < (operand.height - 1) * operand.row_step):
        return None
    return RowMap(first, operand.batch_step // length, operand.row_step // length, operand, launch.height)


def writes_row_by_row(launch: Launch, rows: RowMap | None) -> bool:
    """Whether each row of the launch writes the same row of its buffer."""
    if rows is None or rows.first or row_count(rows.operand.buffer) != launch.rows:
        return False
    return (launch.height == 1 or rows.row_step == 1) and (launch.batch == 1 or rows.batch_step == launch.height)
