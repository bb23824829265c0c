"""POW, with one constant exponent."""

import math

from ...kernels import Node
from ...kernels.ops.binary_math import Pow
from ..ir.expr import Expr, call, literal, load, parameter, select
from .builder import Builder
from .rules import rule

_LARGEST_EXPONENT = 16  # each factor adds its rounding error


def power(x: Expr, exponent: float) -> Expr:
    """As C's pow, for a finite exponent."""
    if exponent == int(exponent):
        return _whole_power(x if exponent >= 0 else 1.0 / x, abs(int(exponent)))
    base = select(x.equals(-math.inf), -x, x)  # the one negative number that has such powers
    if abs(exponent) == 0.5:
        root = abs(Expr("sqrt", x.type, (base,)))
        return root if exponent > 0 else 1.0 / root
    return call("exp", call("log", base) * parameter(exponent, x.type))


def _whole_power(x: Expr, exponent: int) -> Expr:
    if exponent < 2:
        return x if exponent else literal(1, x.type)
    even = _whole_power(x * x, exponent // 2)
    return even * x if exponent % 2 else even


def is_modest(exponent: float) -> bool:
    return abs(exponent) <= _LARGEST_EXPONENT


def _accepts(node: Node, kernel: Pow) -> bool:
    exponent = node.input(1)
    if not (exponent.is_constant and exponent.size == 1 and exponent.type in ("float32", "int32")):
        return False
    return is_modest(exponent.array.item()) and (exponent.type == "float32" or exponent.array.item() >= 0)


@rule(Pow, _accepts)
def _(builder: Builder, node: Node, kernel: Pow) -> None:
    base = load(builder.view(node.input(0)).broadcast(node.output.shape))
    builder.write(builder.destination(node.output), power(base, node.input(1).array.item()))
