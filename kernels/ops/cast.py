"""CAST and BITCAST, which change a tensor's type."""

import numpy as np

from ...schema import Array
from ...schema.types import PACKED_BITS
from ..arithmetic.quantization import integer_range
from ..bases.elementwise import REALS, Elementwise
from ..checks import COMPLEX, require, require_type
from ..node import Node
from ..parameters import ParameterizedKernel, Parameters
from ..parameters.elementwise import BitcastParameters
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


@builtin("BITCAST")
class Bitcast(ParameterizedKernel[BitcastParameters]):
    """Reads a tensor's bytes as another type. A narrower type adds a last axis, and a wider type removes one."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        for tensor in (data, node.output):
            require(not tensor.dtype.hasobject and tensor.type not in PACKED_BITS, f"cannot bitcast {tensor.type}")
        old, new = data.dtype.itemsize, node.output.dtype.itemsize
        self.parameters = BitcastParameters(8 * old, 8 * new)
        if old >= new:
            node.output.resize(data.shape if old == new else (*data.shape, old // new))
            return
        require(
            data.shape[-1:] == (new // old,), f"to become {node.output.type}, {data} needs a last axis of {new // old}"
        )
        node.output.resize(data.shape[:-1])

    def eval(self, node: Node) -> None:
        node.output.array.reshape(-1).view(np.uint8)[...] = node.input(0).array.reshape(-1).view(np.uint8)
