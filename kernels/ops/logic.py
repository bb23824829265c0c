"""Comparisons, boolean logic, and choosing between two tensors."""

import math
from typing import ClassVar

import numpy as np

from ...schema import Array
from ..arithmetic.fixed_point import Multiplier
from ..arithmetic.indexing import map_in_chunks
from ..arithmetic.quantization import InputScaling
from ..bases.elementwise import REALS, Elementwise, Function, Types
from ..checks import COMPLEX, EIGHT_BIT, QUANTIZED, require, require_same_type, require_type
from ..node import Node
from ..parameters import ParameterizedKernel
from ..parameters.elementwise import Rule, SelectParameters
from ..registry import builtin


def check_comparison(node: Node, types: Types) -> None:
    require_same_type(*node.expect_inputs(2))
    require_type(node.input(0), types)
    require_type(node.output, ["bool"], "the output")


class Comparison(Function):
    """As in LiteRT, quantized values are compared as real numbers rounded to 1/256, but `<` on int16 is raw."""

    arity = 2
    types: ClassVar[Types] = REALS
    quantized_types: ClassVar[Types] = EIGHT_BIT

    def check_types(self, node: Node) -> None:
        check_comparison(node, self.types)

    def quantized_rule(self, node: Node) -> Rule:
        largest = max(tensor.scale for tensor in node.inputs)
        unit = 2 * largest if largest >= 1 else 1  # a multiplier of 1 or more could overflow
        first, second = (InputScaling(x.zero_point, 8, Multiplier.of(x.scale / unit)) for x in node.inputs)
        compare = self.function
        return lambda a, b: compare(first(a), second(b))


class Logical(Function):
    arity = 2
    types = ("bool",)


class Equality(Comparison):
    types = (*REALS, *COMPLEX, "bool", "string")
    quantized_types = QUANTIZED


def _check_choice(node: Node) -> None:
    condition, if_true, if_false = node.expect_inputs(3)
    require_type(condition, ["bool"], "the condition")
    require_same_type(if_true, if_false, node.output)


def _keeps_declared_shape(node: Node) -> bool:
    """Converters mix scalars with one-element tensors here, and LiteRT then trusts the file for the output's rank."""
    return all(tensor.size == 1 for tensor in node.inputs) and math.prod(node.output.spec.shape) == 1


@builtin("SELECT_V2", "STABLEHLO_SELECT")
class SelectV2(Elementwise):
    """Takes the second input where the first is true, and the third elsewhere, with broadcasting."""

    kind = "select"

    def prepare(self, node: Node) -> None:
        super().prepare(node)
        if _keeps_declared_shape(node):
            node.output.resize(node.output.spec.shape)

    def check_types(self, node: Node) -> None:
        _check_choice(node)

    def formula(self, *arrays: Array) -> Array:
        condition, if_true, if_false = arrays
        return np.where(condition, if_true, if_false)


@builtin("SELECT")
class Select(ParameterizedKernel[SelectParameters]):
    """Like SELECT_V2, for inputs of one shape. The condition may also be a scalar, or have one value for each row."""

    def prepare(self, node: Node) -> None:
        condition, if_true, if_false = node.expect_inputs(3)
        _check_choice(node)
        self.parameters = SelectParameters(condition.shape + (1,) * (if_true.rank - condition.rank))
        if _keeps_declared_shape(node):
            node.output.resize(node.output.spec.shape)
            return
        require(if_true.shape == if_false.shape, f"the choices should have one shape, and are {if_true} and {if_false}")
        fits = condition.shape in ((), if_true.shape[:1], if_true.shape)
        require(fits, f"the condition ({condition}) should be a scalar, or match {if_true} or its first axis")
        node.output.resize(if_true.shape)

    def eval(self, node: Node) -> None:
        condition, if_true, if_false = (tensor.array for tensor in node.inputs)
        condition = condition.reshape(self.parameters.condition_shape)
        map_in_chunks(np.where, condition, if_true, if_false, out=node.output.array)


Equality.define("EQUAL", np.equal, "a == b, with broadcasting.", kind="equal")
Equality.define("NOT_EQUAL", np.not_equal, "a != b, with broadcasting.", kind="not_equal")
Comparison.define("LESS", np.less, "a < b, with broadcasting.", kind="less")
Comparison.define("LESS_EQUAL", np.less_equal, "a <= b, with broadcasting.", kind="less_equal")
Comparison.define("GREATER", np.greater, "a > b, with broadcasting.", kind="greater")
Comparison.define("GREATER_EQUAL", np.greater_equal, "a >= b, with broadcasting.", kind="greater_equal")
Logical.define("LOGICAL_NOT", np.logical_not, "Swaps true and false.", kind="logical_not", arity=1)
Logical.define("LOGICAL_AND", np.logical_and, "True where both inputs are true, with broadcasting.", kind="logical_and")
Logical.define("LOGICAL_OR", np.logical_or, "True where either input is true, with broadcasting.", kind="logical_or")
