"""Buffers, and strided views on them. Reshapes, slices and transposes are only new views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from ...schema import Array, Shape
from .constants import ITEM_SIZE, Constant, of_values

Kind = Literal["input", "output", "state", "constant", "scratch"]
"""A function reads its inputs and constants, writes its outputs, and does both to state, which lasts between runs.

Scratch holds nothing before or after a run, so the back end places it where it likes.
"""

Place = tuple[str | int, ...]
"""Names memory that the interpreter owns.

("tensor", subgraph, index)        a tensor's memory
("variable", type, size, *name)    a resource variable's values, while they are of this type and size
("header", *name)                  the type and shape that the variable has now
("initialized", subgraph)          whether CALL_ONCE has run this subgraph
"""


@dataclass(eq=False, slots=True)
class Buffer:
    """Dense memory. Inputs, outputs and state have a `place`, and constants have a `constant`."""

    type: str
    shape: Shape
    kind: Kind = "scratch"
    place: Place = ()
    constant: Constant | None = None
    item_size: int = field(init=False)
    size: int = field(init=False)
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.item_size, self.size = ITEM_SIZE[self.type], math.prod(self.shape)
        self.nbytes = self.size * self.item_size

    def view(self) -> "View":
        return View(self, 0, self.shape, dense_strides(self.shape))


@lru_cache(maxsize=1024)
def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step if size > 1 else 0)
        step *= size
    return tuple(strides[::-1])


def scratch(type: str, shape: Shape) -> "View":
    return Buffer(type, shape).view()


def constant(values: Array | Constant) -> "View":
    recipe = values if isinstance(values, Constant) else of_values(np.asarray(values))
    return Buffer(recipe.type, recipe.shape, "constant", constant=recipe).view()


class View(NamedTuple):
    """Offset and strides count elements. An axis of size 1 has stride 0, so equal views compare equal."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @property
    def type(self) -> str:
        return self.buffer.type

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order."""
        return self.offset == 0 and self.is_dense and self.size == self.buffer.size

    @property
    def has_whole_rows(self) -> bool:
        """Whether it is whole, and its last two axes are its buffer's own."""
        return self.is_whole and self.buffer.shape[-2:] == self.shape[-2:]

    def as_constant(self) -> Constant:
        """The values that this view on a constant buffer shows."""
        whole = self.buffer.constant
        assert whole is not None
        if self.is_whole and self.shape == whole.shape:
            return whole
        return Constant("view", self.type, self.shape, (whole,), (("offset", self.offset), ("strides", self.strides)))

    def restrided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "View":
        """Another view on the buffer, starting `offset` elements after this one."""
        steps = tuple([stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)])
        return View(self.buffer, self.offset + offset, tuple(shape), steps)

    def picked(self, shape: Sequence[int], strides: Sequence[int], offset: int) -> "View | None":
        """What these strides would pick from a dense copy of this view. None if one of them crosses several axes."""
        if self.is_dense:
            return self.restrided(shape, strides, offset)
        start = [int(index) for index in np.unravel_index(offset, self.shape)]
        lowest, highest, steps, dense = start.copy(), start.copy(), [], dense_strides(self.shape)
        for size, stride in zip(shape, strides, strict=True):
            if size == 1 or stride == 0:
                steps.append(0)
                continue
            axis = next(k for k, unit in enumerate(dense) if 0 < unit <= abs(stride))
            step, rest = divmod(stride, dense[axis])
            (highest if step > 0 else lowest)[axis] += step * (size - 1)
            if rest or lowest[axis] < 0 or highest[axis] >= self.shape[axis]:
                return None
            steps.append(step * self.strides[axis])
        return self.restrided(shape, steps, sum(map(int.__mul__, start, self.strides)))

    def memory_order(self) -> tuple[int, ...] | None:
        """The order of axes, if it is another than their own, under which this view is all of its buffer."""
        if self.size != self.buffer.size or self.is_dense:
            return None
        moving = iter(sorted((k for k, size in enumerate(self.shape) if size > 1), key=lambda k: -self.strides[k]))
        order = tuple([next(moving) if size > 1 else k for k, size in enumerate(self.shape)])
        return order if self.transposed(order).is_whole else None

    def broadcast(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        return View(self.buffer, self.offset, shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self.restrided(shape, strides, start * self.strides[axis])

    def transposed(self, order: Sequence[int]) -> "View":
        return self.restrided([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def with_axis(self, axis: int) -> "View":
        """With a new axis of size 1 at this position."""
        shape, strides = self.shape, self.strides
        return View(self.buffer, self.offset, (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:]))

    def reshaped(self, shape: Shape) -> "View | None":
        """The same values in C order under another shape, or None if no strides can give that."""
        if shape == self.shape:
            return self
        runs: list[tuple[int, int]] = []  # the size and stride of each stretch of evenly spaced values
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride and size > 1:
                runs[-1] = runs[-1][0] * size, stride
            elif size > 1:
                runs.append((size, stride))
        strides, left, step = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return self.restrided(shape, strides[::-1])
