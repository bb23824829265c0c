"""Functions of two numbers that have no quantized rule: extremes, powers, floor division, angles and bits."""

import numpy as np

from ...schema import Array
from ..bases.elementwise import REALS, Elementwise, Function
from ..checks import FLOATS, INTEGERS, require
from ..node import Node
from ..parameters.elementwise import PowerParameters
from ..registry import builtin


@builtin("MAXIMUM")
class Maximum(Elementwise):
    """The larger of two raw values, with broadcasting. If either is NaN, the result is the second value."""

    kind = "maximum"
    arity = 2
    types = REALS

    def formula(self, *arrays: Array) -> Array:
        a, b = arrays
        return np.where(a > b, a, b) if a.dtype.kind == "f" else np.asarray(np.maximum(a, b))


@builtin("MINIMUM")
class Minimum(Elementwise):
    """The smaller of two raw values, with broadcasting. If either is NaN, the result is the second value."""

    kind = "minimum"
    arity = 2
    types = REALS

    def formula(self, *arrays: Array) -> Array:
        a, b = arrays
        return np.where(a < b, a, b) if a.dtype.kind == "f" else np.asarray(np.minimum(a, b))


@builtin("POW", "STABLEHLO_POWER")
class Pow(Function):
    """The first tensor to the power of the second, with broadcasting. A negative integer exponent is an error."""

    arity = 2
    types = (*FLOATS, "int32", "int64")
    function = np.power

    def check_values(self, *arrays: Array) -> None:
        require(self.dtype.kind != "i" or not (arrays[1] < 0).any(), "an integer exponent is negative")

    def describe(self, node: Node) -> PowerParameters:
        exponent = node.input(1)
        is_one_number = exponent.is_constant and exponent.size == 1 and exponent.type in ("float32", "int32")
        return PowerParameters(exponent.array.item() if is_one_number else None)


@builtin("FLOOR_DIV")
class FloorDiv(Elementwise):
    """Divides and rounds down, with broadcasting. A zero divisor is an error."""

    kind = "floor_div"
    arity = 2
    types = REALS

    def check_values(self, *arrays: Array) -> None:
        require(arrays[1].all(), "the divisor holds a zero")

    def formula(self, *arrays: Array) -> Array:
        a, b = arrays
        return np.asarray(np.floor(np.divide(a, b, dtype=np.float64)) if a.dtype.kind == "f" else a // b)


class Division(Function):
    """Floats may be divided by zero, and integers may not."""

    arity = 2
    types = REALS

    def check_values(self, *arrays: Array) -> None:
        require(self.dtype.kind not in "iu" or arrays[1].all(), "the divisor holds a zero")


@builtin("FLOOR_MOD")
class FloorMod(Division):
    """The remainder of FLOOR_DIV, which has the divisor's sign. A zero integer divisor is an error."""

    kind = "floor_mod"
    function = np.mod


@builtin("ATAN2")
class Atan2(Function):
    """The angle of the point (x, y) in radians, given y and then x."""

    arity = 2
    function = np.arctan2


@builtin("BITWISE_XOR")
class BitwiseXor(Function):
    """The exclusive or of each bit, with broadcasting."""

    arity = 2
    types = (*INTEGERS, "bool")
    kind = "bitwise_xor"
    function = np.bitwise_xor


@builtin("RIGHT_SHIFT")
class RightShift(Elementwise):
    """Shifts bits to the right, keeping the sign. Counts are clamped to the type's width."""

    arity = 2
    types = INTEGERS

    def formula(self, *arrays: Array) -> Array:
        values, counts = arrays
        return np.asarray(values >> np.clip(counts, 0, 8 * values.itemsize - 1))
