"""From int32 sums to output steps, channel by channel. `packing.py` lays out the constants."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ....kernels.arithmetic.fixed_point import Multiplier
from ...ir.operations import Scaling
from ..emit.llvm import Value
from ..packing import ScalingMethod
from ..targets.base import Pair, Target, odd_lanes

_JUST_UNDER_HALF = float(np.nextafter(0.5, 0))


def method_for(scaling: Scaling, is_rectified: bool) -> ScalingMethod:
    if not isinstance(scaling, Multiplier):
        return "none" if scaling is None else "float64"
    if ((scaling.exponent >= 0) & (scaling.mantissa != 0)).any():
        return "any"
    return "rectified" if is_rectified else "shrinking"


def scaler(target: Target, method: ScalingMethod, constants: Value) -> Callable[[Value], Value]:
    """Loads one register's constants, from its bias on, and returns what scales its sums."""

    def register(index: int, kind: str) -> Value:
        return constants.load(kind, target.lanes // (2 if kind == "i64" else 1), index * target.bits // 8)

    if method == "none":
        return lambda sums: sums
    if method == "float64":
        return partial(_in_float64, register(1, "double"))
    if method == "any":
        return partial(_as_defined, target, *(register(index, "i32") for index in range(1, 5)))
    factors, addends = (register(1, "i64"), register(2, "i64")), (register(3, "i64"), register(4, "i64"))
    return partial(_in_one_step, target, factors, addends, register(5, "i32"), method == "shrinking")


def _in_float64(factors: Value, sums: Value) -> Value:
    real = sums.convert("sitofp", "double") * factors
    nudged = real + real.like(_JUST_UNDER_HALF).intrinsic("copysign", real)
    return nudged.max(-(2**30)).min(2**30).convert("fptosi", "i32")


def _as_defined(
    target: Target, mantissa: Value, left: Value, right_less_one: Value, does_shift: Value, sums: Value
) -> Value:
    product = target.high_mul(sums << left, mantissa)
    away_from_zero = product - product.binary("lshr", 31).binary("and", does_shift)
    return ((away_from_zero >> right_less_one) + does_shift) >> does_shift


def _in_one_step(target: Target, factors: Pair, addends: Pair, shift: Value, is_signed: bool, sums: Value) -> Value:
    if is_signed:  # a sign bit, alone in the low half of 64, is 2^31
        even, odd = (half.bits_as("i64").binary("and", 2**31) for half in (sums, odd_lanes(sums)))
        addends = addends[0] - even, addends[1] - odd
    return target.high_half(sums, factors, addends) >> shift
