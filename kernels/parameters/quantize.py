"""QUANTIZE and DEQUANTIZE."""

from typing import NamedTuple

import numpy as np

from ...schema import Array, Quantization, dtype_of
from ..arithmetic.activation import Bounds
from ..arithmetic.fixed_point import Multiplier
from ..arithmetic.quantization import dequantize, quantize
from ..arithmetic.rescaling import OutputScaling


class QuantizeParameters(NamedTuple):
    output_type: str
    quantization: Quantization  # the output's
    bounds: Bounds
    multiplier: Multiplier | None  # for an integer input
    input_zero_point: int

    @property
    def rescaling(self) -> OutputScaling | None:
        """What becomes of an integer input less its zero point."""
        if self.multiplier is None:
            return None
        return OutputScaling(self.multiplier, int(self.quantization.zero_points[0]), self.bounds)

    def compute(self, values: Array) -> Array:
        if rescaling := self.rescaling:
            return rescaling(values.astype(np.int64) - self.input_zero_point).astype(dtype_of(self.output_type))
        return quantize(values, self.quantization, self.output_type)


class DequantizeParameters(NamedTuple):
    quantization: Quantization | None  # the input's, if it is an integer

    def compute(self, values: Array) -> Array:
        return dequantize(values, self.quantization) if self.quantization else values
