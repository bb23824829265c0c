"""Convolutions and matrix products."""

import math
from typing import Literal

import numpy as np

from ...schema import Array, Shape
from ...system.records import record
from ..arithmetic.linear import Arithmetic
from ..arithmetic.window import Window
from ..checks import FLOATS
from ..tensor import Tensor

ConvolutionKind = Literal["dense", "depthwise", "transposed"]


def weight_values(data: Tensor, stored: Array) -> Array:
    """Returns the weights with their true type. Old hybrid models store int8 weights under the type uint8."""
    return stored.view(np.int8) if data.type in FLOATS and stored.dtype == np.uint8 else stored


def bias_values(bias: Tensor | None) -> Array | None:
    return bias.array.reshape(-1) if bias else None


def right_matrices(weights: Array, adj_y: bool) -> Array:
    """The right side of a BATCH_MATMUL as a [..., units, depth] view. A lone matrix loses its leading axes."""
    matrices = weights if adj_y else weights.mT
    return matrices.reshape(matrices.shape[-2:]) if math.prod(weights.shape[:-2]) == 1 else matrices


@record
class WeightedParameters:
    """Every output is a sum of inputs times weights, plus a bias, then clamped."""

    data: Tensor
    weights: Tensor
    bias: Tensor | None  # one value for each unit
    units: int
    arithmetic: Arithmetic


@record
class ConvolutionParameters(WeightedParameters):
    """The data is [batch, *spatial, channels]. The layout of the weights depends on the kind:

    | kind | two spatial axes | three |
    |---|---|---|
    | dense | [units, *taps, channels / groups] | [*taps, channels, units] |
    | depthwise | [1, *taps, units] | |
    | transposed | [units, *taps, channels] | [*taps, units, channels] |
    """

    kind: ConvolutionKind
    window: Window  # If transposed, this is the forward convolution's window, so `size` and `outputs` trade places.
    groups: int  # of a dense convolution; otherwise 1


@record
class FullyConnectedParameters(WeightedParameters):
    """The weights are [units, depth]."""

    rows: int
    depth: int
    is_shuffled: bool  # then the weights are stored in tiles, and there is a second output


@record
class BatchMatMulParameters(WeightedParameters):
    """`data` is the left side and `weights` the right, whether or not it is constant."""

    batch: Shape
    rows: int
    depth: int
    adj_x: bool
    adj_y: bool
