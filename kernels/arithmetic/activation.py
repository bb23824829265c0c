"""Fused activations, as the range that an output is clamped to."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...schema import Array, Quantization
from ..tensor import Tensor
from .quantization import quantize


class Bounds(NamedTuple):
    """In the output's own units: quantized steps for a quantized tensor."""

    low: float
    high: float


UNBOUNDED = Bounds(-math.inf, math.inf)
_REAL_BOUNDS = {
    "RELU": Bounds(0, math.inf),
    "RELU6": Bounds(0, 6),
    "RELU_N1_TO_1": Bounds(-1, 1),
    "RELU_0_TO_1": Bounds(0, 1),
}


def real_bounds(activation: str) -> Bounds:
    return _REAL_BOUNDS.get(activation, UNBOUNDED)


def type_bounds(tensor: Tensor) -> Bounds:
    """The range of an integer tensor's type."""
    limits = np.iinfo(tensor.dtype)
    return Bounds(int(limits.min), int(limits.max))


def quantized_bounds(activation: str, output: Tensor) -> Bounds:
    """The activation's range in the output's steps, inside the range of its type."""
    return _in_steps(real_bounds(activation), output.scale, output.zero_point, output.type)


@lru_cache(maxsize=1024)  # many layers share these
def _in_steps(bounds: Bounds, scale: float, zero_point: int, type_name: str) -> Bounds:
    quantization = Quantization(np.array([scale], np.float32), np.array([zero_point]))
    return Bounds(*quantize(bounds, quantization, type_name).tolist())


def store_clamped(values: Array, bounds: Bounds, out: Array) -> None:
    if bounds == UNBOUNDED:
        out[...] = values
    else:
        np.clip(values, bounds.low, bounds.high, out=out, casting="unsafe")
