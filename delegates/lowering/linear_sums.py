"""An 8-bit ADD or SUB as two multiplies and a shift, where that gives the kernel's bits for every pair of inputs.

The kernel rounds three times, which costs far more. Rounding once is nearly always the same, and small changes to the
three constants can usually mend the few pairs for which it is not.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from ...kernels.arithmetic.binary import QuantizedSum
from ...kernels.arithmetic.fixed_point import INT32_MAX, Multiplier
from ..ir.expr import RANGES, Expr, parameter
from ..ir.integers import centred, quantized

_CHANGES = sorted(product(range(-2, 3), repeat=2), key=lambda pair: math.hypot(*pair))  # to the two factors
_MOST_EFFECT = 2 * 2 * 255  # of such a change on a total
_MOST_SHIFT = 30


@dataclass(frozen=True)
class LinearSum:
    """(a * first + b * second + addend) >> shift, for inputs less their zero points."""

    arithmetic: QuantizedSum
    first: int
    second: int
    addend: int
    shift: int

    def __call__(self, a: Expr, b: Expr) -> Expr:
        arithmetic = self.arithmetic
        first = centred(a, arithmetic.first.zero_point) * parameter(self.first)
        second = centred(b, arithmetic.second.zero_point) * parameter(self.second)
        steps = (first + second + parameter(self.addend)) >> parameter(self.shift)
        return quantized(steps, arithmetic.output.zero_point, arithmetic.output.bounds)


def linear_sum(arithmetic: QuantizedSum, type: str) -> LinearSum | None:
    low, high = RANGES[type]
    raw = np.arange(low, high + 1)
    a, b = raw[:, None] - arithmetic.first.zero_point, raw - arithmetic.second.zero_point
    to_output = _real(arithmetic.output.multiplier)
    factors = [
        _real(each.multiplier) * 2**each.left_shift * to_output for each in (arithmetic.first, arithmetic.second)
    ]
    largest = factors[0] * abs(a).max() + factors[1] * abs(b).max() + 1
    shift = min(math.floor(math.log2((INT32_MAX - _MOST_EFFECT) / largest)), _MOST_SHIFT)
    if shift < 0:
        return None
    first, second = round(factors[0] * 2**shift), arithmetic.sign * round(factors[1] * 2**shift)

    # Each pair needs `least <= addend < least + 2**shift`. One whose answer is at a bound needs only half of that.
    wanted = arithmetic(raw[:, None], raw)
    least = ((wanted - arithmetic.output.zero_point).astype(np.int64) << shift) - (a * first + b * second)
    from_below, from_above = wanted > arithmetic.output.bounds.low, wanted < arithmetic.output.bounds.high
    if not (from_below.any() and from_above.any()):
        return None
    highest = np.nonzero(from_below & (least >= least.max(where=from_below, initial=least.min()) - 2 * _MOST_EFFECT))
    lowest = np.nonzero(from_above & (least <= least.min(where=from_above, initial=least.max()) + 2 * _MOST_EFFECT))
    for up_first, up_second in _CHANGES:
        floors, ceilings = (least[at] - a[at[0], 0] * up_first - b[at[1]] * up_second for at in (highest, lowest))
        addend = int(floors.max())
        if addend < ceilings.min() + 2**shift and 0 <= addend <= 2**shift:
            return LinearSum(arithmetic, first + up_first, second + up_second, addend, shift)
    return None


def _real(multiplier: Multiplier) -> float:
    return math.ldexp(multiplier.mantissa.item(), multiplier.exponent.item() - 31)
