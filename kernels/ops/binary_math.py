"""Functions of two raw numbers, with no quantized rule and no activation, including the StableHLO ones."""

from typing import ClassVar

import numpy as np

from ...schema import Array
from ..arithmetic.binary import truncating_divide
from ..arithmetic.stand_ins import as_array
from ..bases.elementwise import REALS, Elementwise, Function, Types
from ..checks import COMPLEX, FLOATS, INTEGERS, require
from ..node import Node
from ..parameters.elementwise import PowerParameters
from ..registry import builtin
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


@builtin("RIGHT_SHIFT")
class RightShift(Elementwise):
    """Shifts bits to the right, keeping the sign. Counts are clamped to the type's width."""

    arity = 2
    types = INTEGERS
    has_shared_formula = True

    def formula(self, *arrays: Array) -> Array:
        values, counts = arrays
        return as_array(values >> np.clip(counts, 0, 8 * self.dtype.itemsize - 1))


Division.define(
    "FLOOR_MOD",
    np.mod,
    "The remainder of FLOOR_DIV, which has the divisor's sign. A zero integer divisor is an error.",
    kind="floor_mod",
)
Function.define(
    "ATAN2", np.arctan2, "The angle of the point (x, y) in radians, given y and then x.", arity=2, kind="atan2"
)
Function.define(
    "BITWISE_XOR",
    np.bitwise_xor,
    "The exclusive or of each bit, with broadcasting.",
    arity=2,
    types=(*INTEGERS, "bool"),
    has_shared_formula=True,
)


class Binary(Function):
    arity = 2
    types: ClassVar[Types] = (*REALS, *COMPLEX, "bool")
    has_shared_formula = True


@builtin("STABLEHLO_CLAMP")
class Clamp(Elementwise):
    """Clamps the second input to the range from the first input to the third."""

    arity = 3
    types = REALS
    has_shared_formula = True

    def formula(self, *arrays: Array) -> Array:
        low, values, high = arrays
        return as_array(np.minimum(np.maximum(values, low), high))


@builtin("STABLEHLO_COMPARE")
class Compare(Elementwise):
    """Compares two tensors in the way that `comparison_direction` names."""

    has_shared_formula = True

    def check_types(self, node: Node) -> None:
        check_comparison(node, (*REALS, "bool"))

    def configure(self, node: Node) -> None:
        require(not node.options.compare_type.endswith("TOTAL_ORDER"), "the total order of floats is not supported")
        self.function = _DIRECTIONS[node.options.comparison_direction.rpartition("_")[2]]

    def formula(self, *arrays: Array) -> Array:
        return as_array(self.function(*arrays))


Binary.define("STABLEHLO_ADD", np.add, "Adds two tensors.")
Binary.define("STABLEHLO_SUBTRACT", np.subtract, "Subtracts the second tensor from the first.", types=REALS + COMPLEX)
Binary.define("STABLEHLO_MULTIPLY", np.multiply, "Multiplies two tensors.")
Division.define(
    "STABLEHLO_DIVIDE",
    truncating_divide,
    "Divides the first tensor by the second. Integers round toward zero, and a zero integer divisor is an error.",
)
Division.define(
    "STABLEHLO_REMAINDER", np.fmod, "The remainder of a division that rounds toward zero. It has the dividend's sign."
)
Binary.define("STABLEHLO_MAXIMUM", np.maximum, "The larger of two values.")
Binary.define("STABLEHLO_MINIMUM", np.minimum, "The smaller of two values.")
Binary.define(
    "STABLEHLO_AND", np.bitwise_and, "The bitwise and of integers, or the logical and of booleans.", types=_BITS
)
Binary.define("STABLEHLO_OR", np.bitwise_or, "The bitwise or of integers, or the logical or of booleans.", types=_BITS)
Binary.define(
    "STABLEHLO_SHIFT_LEFT",
    np.left_shift,
    "Shifts bits to the left. A count outside the type's width gives 0.",
    types=INTEGERS,
)
