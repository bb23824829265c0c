"""CAST."""

import numpy as np

from ...schema import Array
from ...schema.types import PACKED_BITS
from ..arithmetic.quantization import integer_range
from ..bases.elementwise import REALS, Elementwise
from ..checks import COMPLEX, require_type
from ..node import Node
from ..parameters import Parameters
from ..parameters.spectra import ComplexPartParameters
from ..registry import builtin

_TYPES = (*REALS, *COMPLEX, "bool", *PACKED_BITS, "float8_e4m3fn", "float8_e5m2")


@builtin("CAST", "STABLEHLO_CONVERT")
class Cast(Elementwise):
    """Converts raw values to the output's type. Floats become integers by truncating and saturating."""

    kind = "cast"

    def check_types(self, node: Node) -> None:
        require_type(node.expect_inputs(1)[0], _TYPES)
        require_type(node.output, _TYPES, "the output")

    def configure(self, node: Node) -> None:
        self.output_type = node.output.type

    def describe(self, node: Node) -> Parameters:
        takes_real_part = (node.input(0).type, self.output_type) == ("complex64", "float32")
        return ComplexPartParameters("real") if takes_real_part else self.common_parameters()

    def formula(self, *arrays: Array) -> Array:
        (values,) = arrays
        if values.dtype.kind == "c" and self.output_type not in COMPLEX:
            values = values.real
        if self.dtype.kind in "iu" and (values.dtype.kind == "f" or self.output_type in PACKED_BITS):
            return self._saturated(values.astype(np.float64))
        if self.dtype.itemsize < 4 and "float" in self.output_type:
            values = values.astype(np.float32)  # LiteRT rounds twice on the way to a narrow float
        return values.astype(self.dtype)

    def _saturated(self, values: Array) -> Array:
        """NaN becomes the highest value, as in LiteRT."""
        lowest, highest = integer_range(self.output_type)
        fits = values < float(highest)  # float(highest) is too high for 64 bits, so this cannot be a clip
        return np.where(fits, np.maximum(values, lowest).astype(self.dtype), self.dtype.type(highest))
