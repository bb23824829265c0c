"""Buffers, and strided views on them. Reshapes, slices and transposes are only new views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...kernels import Tensor
from ...schema import Array, Shape

ITEM_SIZE = {"bool": 1, "int8": 1, "uint8": 1, "int16": 2, "int32": 4, "int64": 8, "float32": 4, "float64": 8}


@dataclass(eq=False, slots=True)
class Buffer:
    """Dense memory: a tensor's own, constant values, or else a temporary that the delegate places."""

    type: str
    shape: Shape
    tensor: Tensor | None = None
    values: Array | None = None
    is_temporary: bool = field(init=False)
    item_size: int = field(init=False)
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.is_temporary = self.tensor is None and self.values is None
        self.item_size = ITEM_SIZE[self.type]
        self.nbytes = math.prod(self.shape) * self.item_size

    def view(self) -> "View":
        return View(self, 0, self.shape, dense_strides(self.shape))


@lru_cache(maxsize=1024)
def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step if size > 1 else 0)
        step *= size
    return tuple(strides[::-1])


def temporary(type: str, shape: Shape) -> "View":
    return Buffer(type, shape).view()


def constant(values: Array) -> "View":
    array = np.asarray(values, order="C")
    return Buffer(_TYPE_NAMES[array.dtype], array.shape, values=array).view()


_TYPE_NAMES = {np.dtype(name): name for name in ITEM_SIZE}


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
        return self.offset == 0 and self.is_dense and self.size == math.prod(self.buffer.shape)

    @property
    def has_whole_rows(self) -> bool:
        """Whether it is whole, and its last two axes are its buffer's own."""
        return self.is_whole and self.buffer.shape[-2:] == self.shape[-2:]

    def restrided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "View":
        """Another view on the buffer, starting `offset` elements after this one."""
        steps = tuple([stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)])
        return View(self.buffer, self.offset + offset, tuple(shape), steps)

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
