"""The smooth activations: LOGISTIC, TANH, ELU and GELU."""

import math
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np

from ...schema import Array
from ..arithmetic.error_function import erfc
from ..arithmetic.quantization import power_of_two, require_symmetric
from ..arithmetic.sigmoids import input_scaling, logistic8, logistic16, tanh8, tanh16
from ..arithmetic.unary import Tabulated
from ..bases.elementwise import Elementwise
from ..checks import QUANTIZED, require
from ..node import Node
from ..parameters.elementwise import ElementwiseParameters, Rule
from ..registry import builtin

_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _as_in_c(function: Callable[[Array], Array], x: Array) -> Array:
    """One step of a table's formula, correctly rounded to float32 as C's functions are."""
    return function(x.astype(np.float64)).astype(np.float32)


class Sigmoid(Elementwise):
    """LOGISTIC or TANH. It uses a table for 8 bits, and fixed-point arithmetic for int16 and for microcontrollers."""

    quantized_types = QUANTIZED
    int16_form: ClassVar["staticmethod[[Array, int, int], Array]"]
    micro_int8_form: ClassVar["staticmethod[[Array, float], Array]"]
    exact_exponents: ClassVar[tuple[int, ...]]
    """An int16 input's scale that is close to one of these powers of two counts as that power."""

    @staticmethod
    def for_table(x: Array) -> Array:
        raise NotImplementedError

    def quantized_rule(self, node: Node) -> Rule:
        data, output = node.input(0), node.output
        int16_form, micro_int8_form = self.int16_form, self.micro_int8_form
        if data.type == "int16":
            require_symmetric(data, output)
            require(power_of_two(output.scale) == -15, f"the output's scale is {output.scale}, and should be 1/32768")
            exponent = power_of_two(data.scale)
            multiplier, shift = input_scaling(2.0**exponent if exponent in self.exact_exponents else data.scale)
            return lambda raw: int16_form(raw, multiplier, shift)
        if data.type == "int8" and node.rounding == "micro":
            return lambda raw: micro_int8_form(raw - data.zero_point, data.scale)
        return Tabulated(self.for_table, data, output)


@builtin("LOGISTIC", "STABLEHLO_LOGISTIC")
class Logistic(Sigmoid):
    """1 / (1 + exp(-x)), also known as the sigmoid."""

    kind = "logistic"
    int16_form = staticmethod(logistic16)
    micro_int8_form = staticmethod(logistic8)
    exact_exponents = (-12,)

    def formula(self, *arrays: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-arrays[0])))

    @staticmethod
    def for_table(x: Array) -> Array:
        return np.asarray(1 / (1 + _as_in_c(np.exp, -x)))


@builtin("TANH", "STABLEHLO_TANH")
class Tanh(Sigmoid):
    """The hyperbolic tangent."""

    kind = "tanh"
    int16_form = staticmethod(tanh16)
    micro_int8_form = staticmethod(tanh8)
    exact_exponents = (-12, -11)

    def formula(self, *arrays: Array) -> Array:
        return np.asarray(np.tanh(arrays[0]))

    @staticmethod
    def for_table(x: Array) -> Array:
        return np.asarray(np.tanh(x))


def _elu(x: Array) -> Array:
    return np.where(x < 0, np.expm1(x), x)


@builtin("ELU")
class Elu(Elementwise):
    """x where it is positive, and exp(x) - 1 elsewhere."""

    kind = "elu"
    quantized_types = QUANTIZED

    def formula(self, *arrays: Array) -> Array:
        return _elu(arrays[0])

    def quantized_rule(self, node: Node) -> Rule:
        return Tabulated(_elu, node.input(0), node.output)


def gelu(x: Array, approximate: bool) -> Array:
    if approximate:
        return np.asarray(0.5 * x * (1 + np.tanh(_GELU_SLOPE * (x + _GELU_CUBIC * (x * x * x)))))
    return _exact_gelu(x)


@builtin("GELU")
class Gelu(Elementwise):
    """x times the normal distribution's cumulative probability at x; with `approximate`, through tanh."""

    quantized_types = QUANTIZED

    def configure(self, node: Node) -> None:
        self.approximate: bool = node.options.approximate

    def formula(self, *arrays: Array) -> Array:
        x = arrays[0].astype(np.float16) if self.dtype == np.float16 else arrays[0]  # LiteRT rounds at every step
        return gelu(x, self.approximate)

    def quantized_rule(self, node: Node) -> Rule:
        return Tabulated(partial(_gelu_for_table, self.approximate), node.input(0), node.output)

    def describe(self, node: Node) -> ElementwiseParameters:
        return self.common_parameters()._replace(kind="approximate_gelu" if self.approximate else "gelu")


def _exact_gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * erfc(x * -math.sqrt(0.5)).astype(x.dtype))


def _gelu_for_table(approximate: bool, real: Array) -> Array:
    x = real.astype(np.float32)
    if approximate:  # LiteRT orders these steps differently from `Gelu.formula`, which can change a table entry by one.
        return np.asarray(0.5 * x * (1 + _as_in_c(np.tanh, _GELU_SLOPE * (x + _GELU_CUBIC * x * x * x))))
    return _exact_gelu(x)
