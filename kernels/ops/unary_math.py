"""Functions of one number: roots, logarithms, trigonometry, rounding, and the parts of complex numbers."""

import numpy as np

from ...schema import Array
from ..arithmetic.error_function import erf
from ..arithmetic.quantization import OutputScaling, clamp, shifted, type_bounds
from ..arithmetic.transcendental import inverse_sqrt
from ..arithmetic.unary import Tabulated
from ..bases.elementwise import REALS, Elementwise, Function
from ..checks import COMPLEX, FLOATS, QUANTIZED, require, require_type
from ..node import Node
from ..parameters.elementwise import ElementwiseParameters, Rule
from ..parameters.spectra import ComplexPartName, ComplexPartParameters
from ..registry import builtin, custom

_RSQRT_FRACTION_BITS = 20


class Tabulable(Function):
    """A function whose quantized form is a lookup table."""

    quantized_types = QUANTIZED

    def quantized_rule(self, node: Node) -> Rule:
        return Tabulated(self.function, node.input(0), node.output)


@builtin("LOG", "STABLEHLO_LOG")
class Log(Tabulable):
    """The natural logarithm. A quantized input of zero or less gives the output's lowest value."""

    kind = "log"
    function = np.log

    def quantized_rule(self, node: Node) -> Rule:
        output = node.output
        lowest = (type_bounds(output).low - output.zero_point) * output.scale
        return Tabulated(lambda x: np.where(x <= 0, lowest, np.log(x)), node.input(0), output)


@builtin("ABS", "STABLEHLO_ABS")
class Abs(Function):
    """The absolute value."""

    kind = "abs"
    function = np.abs
    types = REALS
    quantized_types = QUANTIZED

    def quantized_rule(self, node: Node) -> Rule:
        data = node.input(0)
        output = OutputScaling.of(data.scale / node.output.scale, node.output)
        return lambda raw: output(np.abs(raw - data.zero_point))


class Root(Elementwise):
    """A root of a negative float is NaN. Integers cannot hold NaN, so a negative quantized input is an error."""

    quantized_types = QUANTIZED

    def configure(self, node: Node) -> None:
        self.zero = node.input(0).zero_point

    def check_values(self, *arrays: Array) -> None:
        is_defined = self.quantized is None or not (arrays[0] < self.zero).any()
        require(is_defined, "the quantized input holds a negative value, which has no square root")

    def describe(self, node: Node) -> ElementwiseParameters:
        return self.common_parameters()._replace(
            refuses_values=False, lowest_input=self.zero if self.quantized else None
        )


@builtin("SQRT")
class Sqrt(Root):
    """The square root. A negative quantized input is an error."""

    kind = "sqrt"

    def formula(self, *arrays: Array) -> Array:
        return np.asarray(np.sqrt(arrays[0]))

    def quantized_rule(self, node: Node) -> Rule:
        data, output = node.input(0), node.output

        def rule(raw: Array) -> Array:
            root = np.sqrt(np.maximum(raw - data.zero_point, 0).astype(np.float32) * data.scale)
            return clamp(np.trunc(root / output.scale) + output.zero_point, type_bounds(output))

        return rule


@builtin("RSQRT", "STABLEHLO_RSQRT")
class Rsqrt(Root):
    """1 / sqrt(x). A negative quantized input is an error, and zero gives the output's highest value."""

    kind = "rsqrt"

    def formula(self, *arrays: Array) -> Array:
        return np.asarray(1 / np.sqrt(arrays[0]))

    def quantized_rule(self, node: Node) -> Rule:
        data, output = node.input(0), node.output
        if data.type != "int16" or node.rounding == "micro":
            return self._by_newtons_method(node)
        highest = type_bounds(output).high * output.scale
        return Tabulated(lambda x: np.where(x <= 0, highest, 1 / np.sqrt(x.astype(np.float32))), data, output)

    def _by_newtons_method(self, node: Node) -> Rule:
        whole = OutputScaling.of(1 / (np.sqrt(node.input(0).scale) * node.output.scale), node.output)
        zero, to_output = self.zero, shifted(whole.multiplier, -_RSQRT_FRACTION_BITS)

        def rule(raw: Array) -> Array:
            fraction = shifted(inverse_sqrt(raw - zero), _RSQRT_FRACTION_BITS).apply(1)
            return np.where(raw == zero, whole.bounds.high, whole.finish(to_output.apply(fraction)))

        return rule


@custom("FlexErf")
class Erf(Function):
    """The Gauss error function."""

    function = staticmethod(erf)


_COMPLEX_PARTS: dict[str, ComplexPartName] = {"REAL": "real", "IMAG": "imaginary", "COMPLEX_ABS": "magnitude"}


@builtin(*_COMPLEX_PARTS)
class ComplexPart(Elementwise):
    """The real part, the imaginary part or the magnitude of complex numbers."""

    def check_types(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_type(data, COMPLEX)
        require_type(node.output, ["float32" if data.type == "complex64" else "float64"], "the output")

    def configure(self, node: Node) -> None:
        self.op = node.op

    def describe(self, node: Node) -> ComplexPartParameters:
        return ComplexPartParameters(_COMPLEX_PARTS[self.op])

    def formula(self, *arrays: Array) -> Array:
        (z,) = arrays
        if self.op == "COMPLEX_ABS":  # NumPy's complex64 magnitude can be a last bit off
            return np.asarray(np.abs(z.astype(np.complex128)))
        return np.asarray(z.real if self.op == "REAL" else z.imag)


Tabulable.define("SIN", np.sin, "The sine of an angle in radians.", kind="sin")
Tabulable.define("COS STABLEHLO_COSINE", np.cos, "The cosine of an angle in radians.", kind="cos")
Tabulable.define("EXP STABLEHLO_EXPONENTIAL", np.exp, "e to the power of each value.", kind="exp")
Tabulable.define("SQUARE", np.square, "Each value times itself.", kind="square", types=REALS + COMPLEX)
Function.define(
    "NEG STABLEHLO_NEGATE",
    np.negative,
    "Negates each value. As in LiteRT, the raw integers are negated, whatever their quantization.",
    kind="neg",
    types=REALS + COMPLEX,
)
Function.define("SIGN", np.sign, "-1, 0 or 1, by each value's sign.", kind="sign", types=(*FLOATS, "int32", "int64"))
Function.define("FLOOR STABLEHLO_FLOOR", np.floor, "Rounds down.", kind="floor")
Function.define("CEIL", np.ceil, "Rounds up.", kind="ceil")
Function.define("ROUND", np.rint, "Rounds to the nearest whole number, and halves to the even one.", kind="round")
Function.define("STABLEHLO_CBRT", np.cbrt, "The cube root.")
