"""Ops that normalize along the last axis."""

from typing import NamedTuple

from ...schema import Array
from ..arithmetic.fixed_point import Multiplier

LOGIT_BITS = 26  # fraction bits of an 8-bit input's distance from its row's maximum, once scaled
SUM_BITS = 19  # fraction bits of a row's sum of exponentials


class DistanceTables(NamedTuple):
    """For 8-bit inputs, by the number of steps below the row's maximum."""

    multiplier: Multiplier  # from steps to logits
    logits: Array  # with LOGIT_BITS; junk from `reach` on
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
