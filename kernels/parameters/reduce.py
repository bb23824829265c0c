"""Ops that work along whole axes: they reduce them, normalize them, or pick their best values."""

from typing import NamedTuple

import numpy as np

from ...schema import Array
from ...system.records import record
from ..arithmetic.fixed_point import INT32_MAX, round_half_away, wrap32
from ..arithmetic.quantization import OutputScaling
from .elementwise import Rule

SUM_BITS = 19  # fraction bits of a row's sum of exponentials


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


@record
class QuantizedFactors:
    """A product of quantized values. Every step rounds, so the order matters."""

    input_zero_point: int
    output: OutputScaling  # its multiplier is one factor's share of the rescaling

    def first(self, raw: Array) -> Array:
        return raw - self.input_zero_point

    def times(self, product: Array, raw: Array) -> Array:
        return wrap32(self.output.multiplier.apply_wide(product * self.first(raw)))

    def finish(self, product: Array) -> Array:
        return self.output.finish(wrap32(self.output.multiplier.apply_wide(product)))


class SumParameters(NamedTuple):
    axes: tuple[int, ...]  # sorted and distinct
    terms: int  # in each sum
    is_mean: bool
    quantized: QuantizedTotal | None  # it includes a mean's division


class ExtremeParameters(NamedTuple):
    """The largest or smallest value along some axes. NaN is ignored."""

    axes: tuple[int, ...]  # sorted and distinct
    finds_largest: bool
    initial: float  # where the search starts, unless it covers every axis


class ProductParameters(NamedTuple):
    """The values along some axes are multiplied one after another, in C order."""

    axes: tuple[int, ...]  # sorted and distinct
    quantized: QuantizedFactors | None


class CumsumParameters(NamedTuple):
    """Floats are added one after another, so each total is rounded before the next is made from it."""

    axis: int
    is_exclusive: bool
    is_reversed: bool


class ArgExtremeParameters(NamedTuple):
    axis: int
    finds_largest: bool


class SoftmaxParameters(NamedTuple):
    beta: float
    quantized: Rule | None = None  # on whole rows
    exponentials: Array | None = None  # 8-bit input: by distance from the row's maximum, with 31 fraction bits


class LogSoftmaxParameters(NamedTuple):
    quantized: Rule | None = None  # on whole rows


class L2NormalizationParameters(NamedTuple):
    quantized: Rule | None = None  # on whole rows
    smallest_norm: float = 1e-6  # of floats


class LocalResponseParameters(NamedTuple):
    radius: int
    bias: float
    alpha: float
    beta: float


class TopKParameters(NamedTuple):
    k: int


class DetectionParameters(NamedTuple):
    """An SSD detector's last step, where each box that is kept has one class."""

    classes: int  # the number of scores to use, counted from the end of each row
    is_per_class: bool  # whether a box competes once in each class, or just once with its best score
    max_detections: int
    least_score: float
    most_overlap: float
    scales: Array  # [4, 1]: what the offsets of y, x, height and width are divided by
    anchors: Array  # float32 [4, anchors], in the same order; no size is negative
