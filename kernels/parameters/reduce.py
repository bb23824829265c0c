"""Reductions."""

from typing import NamedTuple

import numpy as np

from ...schema import Array
from ...system.records import record
from ..arithmetic.fixed_point import INT32_MAX, round_half_away
from ..arithmetic.rescaling import OutputScaling


@record
class QuantizedTotal:
    """The output is `output(sum of the raw values - input_zero_point * count)`."""

    input_zero_point: int
    count: int
    output: OutputScaling

    def __call__(self, raw_total: Array) -> Array:
        total = np.asarray(raw_total - self.input_zero_point * self.count)
        multiplier = self.output.multiplier
        overflows = np.abs(total) > INT32_MAX >> max(int(multiplier.exponent), 0)
        if not overflows.any():
            return self.output(total)
        # LiteRT's int32 wraps around here. We give the right answer.
        steps = round_half_away(total * multiplier.real)
        return np.where(overflows, self.output.finish(steps), self.output(total))


class SumParameters(NamedTuple):
    axes: tuple[int, ...]  # sorted and distinct
    terms: int  # in each sum
    is_mean: bool
    quantized: QuantizedTotal | None  # it includes a mean's division


class ExtremeParameters(NamedTuple):
    """NaN is passed over."""

    axes: tuple[int, ...]  # sorted and distinct
    finds_largest: bool
    initial: float  # where the search starts, unless it covers every axis


class ArgExtremeParameters(NamedTuple):
    axis: int
    finds_largest: bool
