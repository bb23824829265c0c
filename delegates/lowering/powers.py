"""POW, with one constant exponent."""

import math

from ...kernels import Node
from ...kernels.parameters.elementwise import PowerParameters
from ..ir.expr import Expr, call, literal, load, parameter, select, sqrt
from .builder import Builder
from .rules import rule

_LARGEST_EXPONENT = 16  # each factor adds its rounding error


def power(x: Expr, exponent: float) -> Expr:
    """As C's pow, for a finite exponent."""
    if exponent == int(exponent):
        return _whole_power(x if exponent >= 0 else 1.0 / x, abs(int(exponent)))
    base = select(x.equals(-math.inf), -x, x)  # the one negative number that has such powers
    if abs(exponent) == 0.5:
        root = abs(sqrt(base))
        return root if exponent > 0 else 1.0 / root
    return call("exp", call("log", base) * parameter(exponent, x.type))


def _whole_power(x: Expr, exponent: int) -> Expr:
    if exponent < 2:
        return x if exponent else literal(1, x.type)
    even = _whole_power(x * x, exponent // 2)
    return even * x if exponent % 2 else even


def is_modest(exponent: float) -> bool:
    return abs(exponent) <= _LARGEST_EXPONENT


def _accepts(node: Node, parameters: PowerParameters) -> bool:
    exponent = parameters.exponent
    return exponent is not None and is_modest(exponent) and (node.output.type == "float32" or exponent >= 0)


@rule(PowerParameters, _accepts)
def _lower_power(builder: Builder, node: Node, parameters: PowerParameters) -> None:
    assert parameters.exponent is not None
    base = load(builder.view(node.input(0)).broadcast(node.output.shape))
    builder.write(builder.destination(node.output), power(base, parameters.exponent))
