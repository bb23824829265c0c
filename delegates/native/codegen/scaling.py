"""From int32 sums to output steps, channel by channel: the constants, and the code that reads them."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from ....kernels.arithmetic.fixed_point import Multiplier
from ....schema import Array
from ...ir.operations import Scaling
from ..llvm import Value
from ..targets.base import Pair, Target, odd_lanes

Method = Literal["none", "rectified", "shrinking", "any", "float64"]
"""With a right shift s >= 1, both of a Multiplier's roundings fit in one step ("shrinking"):

    (x * m + 2^30 + 2^(s + 30) - (2^31 if x < 0 else 0)) >> (31 + s)

Under a ReLU the last term cannot matter ("rectified"). Any other Multiplier is applied as it is defined.
"""

REGISTERS: dict[Method, int] = {"none": 1, "rectified": 6, "shrinking": 6, "any": 5, "float64": 3}
"""How many registers of constants one register of sums needs, its bias included."""

_JUST_UNDER_HALF = float(np.nextafter(0.5, 0))


def method_for(scaling: Scaling, is_rectified: bool) -> Method:
    if not isinstance(scaling, Multiplier):
        return "none" if scaling is None else "float64"
    if ((scaling.exponent >= 0) & (scaling.mantissa != 0)).any():
        return "any"
    return "rectified" if is_rectified else "shrinking"


def channel_constants(method: Method, bias: Array, scaling: Scaling, channels: Array) -> Array:
    """The bytes for each register of sums. `channels` is [registers, lanes], and names the channel in each lane."""

    def lanes_of(values: Array) -> Array:
        return np.asarray(np.broadcast_to(np.reshape(values, -1), bias.shape)[channels])

    parts = [bias[channels]]
    if isinstance(scaling, Multiplier):
        mantissa, exponent = lanes_of(scaling.mantissa), lanes_of(scaling.exponent)
        if method == "any":
            shifts = np.clip(exponent, 0, 31), np.maximum(-exponent - 1, 0), exponent < 0
            parts += [values.astype(np.int32) for values in (mantissa, *shifts)]
        else:
            shift = np.maximum(-exponent, 1)
            addend = 2**30 + (1 << (shift + 30))
            parts += [
                mantissa[:, ::2],
                mantissa[:, 1::2],
                addend[:, ::2],
                addend[:, 1::2],
                (shift - 1).astype(np.int32),
            ]
    elif scaling is not None:
        parts.append(lanes_of(scaling).astype(np.float64))
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts], axis=1)


def scaler(target: Target, method: Method, constants: Value) -> Callable[[Value], Value]:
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
