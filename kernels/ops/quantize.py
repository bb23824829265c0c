"""Ops that change how values are stored, and NumericVerify, which measures the error of quantizing them."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array, Quantization
from ..arithmetic.blocks import BlockGrid
from ..arithmetic.fixed_point import Multiplier, round_half_away
from ..arithmetic.indexing import CHUNK_VALUES, chunks, map_in_chunks
from ..arithmetic.quantization import Bounds, dequantize, integer_range
from ..arithmetic.tables import every_byte, lookup8
from ..bases.movement import Rearrangement
from ..checks import FLOATS, QUANTIZED, number_option, require, require_quantized, require_same_type, require_type
from ..errors import KernelError
from ..node import Kernel, Node
from ..parameters import ParameterizedKernel
from ..parameters.elementwise import DequantizeParameters, QuantizeParameters
from ..registry import builtin, custom
from ..tensor import Tensor

_INTEGERS = (*QUANTIZED, "int32", "uint16", "int4", "uint4", "int2")
_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")

_LEAST_TOLERANCE = 0.1  # in steps; LiteRT takes a smaller one to mean "only measure"


def _affine_quantization(tensor: Tensor, role: str) -> Quantization:
    """One scale, or one for each index of an axis of the tensor's present shape."""
    quantization = tensor.quantization
    if quantization is None:
        raise KernelError(f"{role} is {tensor.type}, and needs one scale, or one for each channel")
    count, axis = quantization.scales.size, quantization.axis
    require(
        count == 1 or (0 <= axis < tensor.rank and tensor.shape[axis] == count),
        f"{role} has shape {list(tensor.shape)}, and {count} scales along axis {axis}",
    )
    return quantization


def _convert_in_chunks(parameters: QuantizeParameters | DequantizeParameters, values: Array, out: Array) -> None:
    whole = parameters.quantization
    if whole is None or whole.scales.size == 1:
        map_in_chunks(parameters.compute, values, out=out)
        return
    for chunk in chunks(out.shape, CHUNK_VALUES):
        channels = chunk[whole.axis] if whole.axis < len(chunk) else slice(None)
        own = Quantization(whole.scales[channels], whole.zero_points[channels], whole.axis)
        out[chunk] = parameters._replace(quantization=own).compute(values[chunk])


@builtin("QUANTIZE")
class Quantize(ParameterizedKernel[QuantizeParameters]):
    """Turns floats into quantized integers, or moves integers to another scale and type."""

    def prepare(self, node: Node) -> None:
        (data,), output = node.expect_inputs(1), node.output
        require_type(data, FLOATS + _INTEGERS)
        require_type(output, _INTEGERS, "the output")
        output.resize(data.shape)
        quantization = _affine_quantization(output, "the output")
        bounds = Bounds(*integer_range(output.type))
        if data.type in FLOATS:
            require((quantization.scales > 0).all(), "the output has a scale that is not positive")
            multiplier = None
        else:
            require_quantized(data, output)
            # From this ratio on, every value but zero saturates.
            multiplier = Multiplier.of(min(data.scale / output.scale, bounds.high - bounds.low + 1))
        self.parameters = QuantizeParameters(output.type, quantization, bounds, multiplier, data.zero_point)

    def eval(self, node: Node) -> None:
        data, output = node.input(0), node.output
        if data.dtype.itemsize == 1:  # A table of 256 results is cheaper than computing each value.
            lookup8(self.parameters.compute(every_byte(data.dtype)), data.array, output.array)
        else:
            _convert_in_chunks(self.parameters, data.array, output.array)


@builtin("DEQUANTIZE")
class Dequantize(ParameterizedKernel[DequantizeParameters]):
    """Turns quantized integers, float16 or float8 into float32."""

    grid: BlockGrid | None = None  # if set, eval uses this instead of `parameters`

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_type(data, (*_INTEGERS, "float16", "bfloat16", *_FLOAT8))
        require_type(node.output, FLOATS, "the output")
        self.grid = BlockGrid.of(node, data)
        require(
            self.grid or not data.spec.block_quantization,
            "the input has scales by block or along several axes, which needs a block_shape here, as in LiteRT",
        )
        is_affine = data.type in _INTEGERS and not self.grid
        self.parameters = DequantizeParameters(_affine_quantization(data, "the input") if is_affine else None)
        node.output.resize(data.shape)

    def describe(self, node: Node) -> DequantizeParameters | None:
        return None if self.grid else self.parameters

    def eval(self, node: Node) -> None:
        values, out = node.input(0).array, node.output.array
        if self.grid:
            self.grid.store_rows(values, np.arange(len(values)), out)
        else:
            _convert_in_chunks(self.parameters, values, out)


@builtin("FAKE_QUANT")
class FakeQuant(Kernel):
    """Rounds floats to the values that `num_bits` can hold between `min` and `max`, as in training."""

    step: np.float32
    bounds: Bounds  # `min` and `max`, shifted so that zero falls exactly on a step

    def prepare(self, node: Node) -> None:
        (data,), options = node.expect_inputs(1), node.options
        require_type(data, ("float32",))
        require_same_type(data, node.output)
        require(2 <= options.num_bits <= 16, f"num_bits is {options.num_bits}, and should be from 2 to 16")
        first, last = np.float32(options.narrow_range), np.float32(2**options.num_bits - 1)
        low, high = np.float32(options.min), np.float32(options.max)
        self.step = (high - low) / (last - first)
        require(0 < self.step < np.inf, f"min is {low:g} and max is {high:g}, so the range is empty")
        zero_point = round_half_away(np.clip(first - low / self.step, first, last))
        self.bounds = Bounds(float((first - zero_point) * self.step), float((last - zero_point) * self.step))
        node.output.resize(data.shape)

    def eval(self, node: Node) -> None:
        map_in_chunks(self._rounded, node.input(0).array, out=node.output.array)

    def _rounded(self, values: Array) -> Array:
        above = np.clip(values, *self.bounds) - self.bounds.low
        return round_half_away(above * (1 / self.step)) * self.step + self.bounds.low


@builtin("DENSIFY")
class Densify(Rearrangement):
    """Turns a sparse constant into an ordinary tensor."""

    def prepare(self, node: Node) -> None:
        (data,) = node.expect_inputs(1)
        require_same_type(data, node.output)
        node.output.resize(data.shape)

    def views(self, data: Array) -> Sequence[Array]:
        return [data]  # sparse constants are made dense when they are loaded


@custom("NumericVerify")
class NumericVerify(Kernel):
    """Gives a quantized tensor's error against its float original, and can fail if that is over a tolerance."""

    def prepare(self, node: Node) -> None:
        data, original = node.expect_inputs(2)
        require_type(data, (*QUANTIZED, "float16"))
        for tensor in (original, node.output):
            require_type(tensor, ["float32"], "the original or the output")
        require(data.size == original.size, f"it compares {data} with {original}")
        self.quantization = None if data.type == "float16" else data.quantization
        if data.type != "float16":
            require_quantized(data)
        steps = float(number_option(node.options, "tolerance", 0))
        is_strict = node.options.get("log_if_failed") and steps >= _LEAST_TOLERANCE
        self.limit = np.float32(steps) * np.float32(data.scale) if is_strict else None
        node.output.resize(data.shape)

    def eval(self, node: Node) -> None:
        (data, original), errors = node.inputs, node.output.array
        real = dequantize(data.array, self.quantization) if self.quantization else data.array
        errors[...] = real - original.array.reshape(data.shape)
        if self.limit is not None and not (largest := np.abs(errors).max(initial=0)) <= self.limit:  # NaN fails too
            raise KernelError(f"a value is {largest:g} from its original; the most is {self.limit:g}")
