"""Constants, as recipes. A recipe is small, compares by value, and can be stored; `weights/` turns it into memory."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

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


class Constant(NamedTuple):
    """The array that `maker` makes from `inputs` and `arguments`, which are plain numbers, text, bytes and tuples.

    Four makers copy nothing: "file", "tensor", "literal" and "view". Any other is a function marked with `@maker`.
    """

    maker: str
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
    """These very values, which travel with the plan."""
    return Constant("literal", TYPE_NAMES[values.dtype], values.shape, (), (("data", values.tobytes()),))


def derived(maker: Callable[..., None], type: str, shape: Shape, *inputs: Constant, **arguments: Hashable) -> Constant:
    return Constant(maker.__name__, type, shape, inputs, tuple(arguments.items()))


def largest_literal(constant: Constant) -> int:
    """In bytes, among all that the recipe is made from."""
    return constant.nbytes if constant.maker == "literal" else max(map(largest_literal, constant.inputs), default=0)
