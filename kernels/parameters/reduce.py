"""Ops that work along whole axes: they reduce them, normalize them, or pick their best values."""

from typing import NamedTuple

import numpy as np

from ...schema import Array
from ...system.records import record
from ..arithmetic.fixed_point import INT32_MAX, Multiplier, round_half_away
from ..arithmetic.quantization import OutputScaling

LOGIT_BITS = 26  # fraction bits of an 8-bit input's distance from its row's maximum, once scaled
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


class ArgExtremeParameters(NamedTuple):
    axis: int
    finds_largest: bool


class DistanceTables(NamedTuple):
    """Tables for 8-bit inputs, indexed by how many steps a value is below its row's maximum."""

    multiplier: Multiplier  # from steps to logits
    logits: Array  # with LOGIT_BITS fraction bits; meaningless from index `reach` on
    exponentials: Array  # with 31 fraction bits; 0 from `reach` on
    reach: int


class SoftmaxParameters(NamedTuple):
    beta: float
    exponentials: Array | None = None  # 8-bit input: by distance from the row's maximum, with 31 fraction bits
    multiplier: Multiplier | None = None  # int16 input, as are the next two: from steps to the domain of `exp_table`
    exp_table: Array | None = None
    reciprocal_table: Array | None = None


class LogSoftmaxParameters(NamedTuple):
    """Floats need neither field."""

    tables: DistanceTables | None = None
    to_steps: Multiplier | None = None  # from logits back to the input's steps


class L2NormalizationParameters(NamedTuple):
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
