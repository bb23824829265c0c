"""The elementwise StableHLO ops that differ from the builtins: they use raw values, and have no activation."""

from typing import ClassVar

import numpy as np

from ...schema import Array
from ..arithmetic.binary import truncating_divide
from ..bases.elementwise import REALS, Elementwise, Function, Types
from ..checks import COMPLEX, INTEGERS, require
from ..node import Node
from ..registry import builtin
from .binary_math import Division
from .logic import check_comparison

_BITS = (*INTEGERS, "bool")
_DIRECTIONS: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "GE": np.greater_equal,
    "GT": np.greater,
    "LE": np.less_equal,
    "LT": np.less,
}


class Binary(Function):
    arity = 2
    types: ClassVar[Types] = (*REALS, *COMPLEX, "bool")


@builtin("STABLEHLO_ADD")
class Add(Binary):
    """Adds two tensors."""

    function = np.add


@builtin("STABLEHLO_SUBTRACT")
class Subtract(Binary):
    """Subtracts the second tensor from the first."""

    function = np.subtract
    types = REALS + COMPLEX


@builtin("STABLEHLO_MULTIPLY")
class Multiply(Binary):
    """Multiplies two tensors."""

    function = np.multiply


@builtin("STABLEHLO_DIVIDE")
class Divide(Division):
    """Divides the first tensor by the second. Integers round toward zero, and a zero integer divisor is an error."""

    function = staticmethod(truncating_divide)


@builtin("STABLEHLO_REMAINDER")
class Remainder(Division):
    """The remainder of a division that rounds toward zero. It has the dividend's sign."""

    function = np.fmod


@builtin("STABLEHLO_MAXIMUM")
class Maximum(Binary):
    """The larger of two values."""

    function = np.maximum


@builtin("STABLEHLO_MINIMUM")
class Minimum(Binary):
    """The smaller of two values."""

    function = np.minimum


@builtin("STABLEHLO_AND")
class And(Binary):
    """The bitwise and of integers, or the logical and of booleans."""

    function = np.bitwise_and
    types = _BITS


@builtin("STABLEHLO_OR")
class Or(Binary):
    """The bitwise or of integers, or the logical or of booleans."""

    function = np.bitwise_or
    types = _BITS


@builtin("STABLEHLO_SHIFT_LEFT")
class ShiftLeft(Binary):
    """Shifts bits to the left. A count outside the type's width gives 0."""

    function = np.left_shift
    types = INTEGERS


@builtin("STABLEHLO_CLAMP")
class Clamp(Elementwise):
    """Clamps the second input to the range from the first input to the third."""

    arity = 3
    types = REALS

    def formula(self, *arrays: Array) -> Array:
        low, values, high = arrays
        return np.asarray(np.minimum(np.maximum(values, low), high))


@builtin("STABLEHLO_COMPARE")
class Compare(Elementwise):
    """Compares two tensors in the way that `comparison_direction` names."""

    def check_types(self, node: Node) -> None:
        check_comparison(node, (*REALS, "bool"))

    def configure(self, node: Node) -> None:
        require(not node.options.compare_type.endswith("TOTAL_ORDER"), "the total order of floats is not supported")
        self.function = _DIRECTIONS[node.options.comparison_direction.rpartition("_")[2]]

    def formula(self, *arrays: Array) -> Array:
        return np.asarray(self.function(*arrays))
