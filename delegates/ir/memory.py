"""Constants, buffers, and strided views on buffers. A reshape, slice or transpose only makes a new view.

A constant is described by a recipe, which is small, hashable and storable. `weights/` turns recipes into memory.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from ...schema import Array, Shape

ITEM_SIZE = {
    "bool": 1,
    "int8": 1,
    "uint8": 1,
    "int16": 2,
    "uint16": 2,
    "int32": 4,
    "int64": 8,
    "float16": 2,
    "float32": 4,
    "float64": 8,
}
TYPE_NAMES = {np.dtype(name): name for name in ITEM_SIZE}  # far quicker than `dtype.name`
Kind = Literal["input", "output", "state", "constant", "scratch"]
"""A function reads inputs and constants, and writes outputs. It reads and writes state, which lasts between runs.

Scratch holds nothing before or after a run, so the back end places it where it likes.
"""

Place = tuple[str | int, ...]
"""Names memory that the interpreter owns.

("tensor", subgraph, index)        a tensor's memory
("variable", type, size, *name)    a resource variable's values, while they are of this type and size
("header", *name)                  the type and shape that the variable has now
("initialized", subgraph)          whether CALL_ONCE has run this subgraph
"""


class Constant(NamedTuple):
    """The array that `function` makes from `inputs` and `arguments`, which are plain numbers, text, bytes and tuples.

    The functions "file", "tensor", "literal" and "view" copy nothing. Others are marked with `@recipe_function`.
    """

    function: str
    type: str
    shape: Shape
    inputs: tuple["Constant", ...] = ()
    arguments: tuple[tuple[str, Any], ...] = ()

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEM_SIZE[self.type]


def in_file(type: str, shape: Shape, offset: int) -> Constant:
    """The bytes of the model's file from `offset` on."""
    return Constant("file", type, shape, (), (("offset", offset),))


def of_tensor(type: str, shape: Shape, subgraph: int, index: int, rounding: str) -> Constant:
    """A tensor that the interpreter works out from the file alone: a sparse one, or the output of a folded node."""
    return Constant("tensor", type, shape, (), (("subgraph", subgraph), ("index", index), ("rounding", rounding)))


def of_values(values: Array) -> Constant:
    """A constant whose values are stored in the plan itself."""
    return Constant("literal", TYPE_NAMES[values.dtype], values.shape, (), (("data", values.tobytes()),))


def derived(
    function: Callable[..., None], type: str, shape: Shape, *inputs: Constant, **arguments: Hashable
) -> Constant:
    return Constant(function.__name__, type, shape, inputs, tuple(arguments.items()))


def largest_literal(constant: Constant) -> int:
    """The size in bytes of the largest literal anywhere in the recipe."""
    return constant.nbytes if constant.function == "literal" else max(map(largest_literal, constant.inputs), default=0)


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
        """Whether the view is its whole buffer, and has the same last two axes as the buffer."""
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
        """The view that these strides give on a dense copy of this one. None if a stride crosses several axes."""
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
        """The transposition that makes this view its whole buffer. None if there is none, or if none is needed."""
        if self.size != self.buffer.size or self.is_dense:
            return None
        moving = iter(sorted((k for k, size in enumerate(self.shape) if size > 1), key=lambda k: -self.strides[k]))
        order = tuple([next(moving) if size > 1 else k for k, size in enumerate(self.shape)])
        return order if self.transposed(order).is_whole else None

    def broadcast(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        return View(self.buffer, self.offset, shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def without_repeats(self, axes: int | None = None) -> "View":
        """Undoes `broadcast`: a repeated axis gets a size of 1. With `axes`, only that many leading ones change."""
        leading = [size if stride else 1 for size, stride in zip(self.shape[:axes], self.strides, strict=False)]
        return self._replace(shape=(*leading, *self.shape[len(leading) :]))

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        if start == 0 and count == self.shape[axis] and step == 1:
            return self
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step if count > 1 else 0
        return View(self.buffer, self.offset + start * self.strides[axis], tuple(shape), tuple(strides))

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


def power_of_two_at_most(count: int) -> int:
    """Returns 1 if the count is less than 1."""
    return 1 << (max(count, 1).bit_length() - 1)
