"""The forms of FULLY_CONNECTED with a `block_shape` or a `quant_spec`. Only the NumPy kernel supports them."""

import math

import numpy as np

from ...schema import Array, ModelError, decode_flexbuffer
from ...system.records import record
from ..checks import FLOATS, number_option, require, require_quantized, require_same_type, require_type
from ..errors import KernelError
from ..node import Node
from ..tensor import Tensor
from .blocks import BlockGrid
from .fixed_point import round_half_away
from .linear import HybridArithmetic
from .products import quantize_rows, unit_chunks
from .quantization import Bounds, quantized_bounds, real_bounds, store_clamped

_WEIGHT_OFFSETS = {"cint2_fp32_int4_e8m0_drq": 0.5, "int2_fp32_int4_e8m0_drq": 0.0}  # by the name of the spec
_INPUTS_IN_A_BLOCK = 32


def _grid_sums(grid: BlockGrid, steps: Array, weights: Array) -> Array:
    """[rows, depth] whole numbers times the real [units, depth] weights, in float64."""
    steps, sums, every_unit = steps.astype(np.float64), np.empty((len(steps), len(weights))), np.arange(len(weights))
    for units in unit_chunks(weights):
        sums[:, units] = steps @ grid.real(weights, every_unit[units], np.float64).T
    return sums


@record
class HybridGridProduct:
    """Float rows, quantized as they arrive, times weights with a `block_shape`."""

    grid: BlockGrid
    asymmetric: bool
    bounds: Bounds

    def store(self, rows: Array, weights: Array, bias: Array | None, out: Array) -> None:
        steps, scales = quantize_rows(rows.astype(np.float32, copy=False), self.asymmetric)
        real = _grid_sums(self.grid, steps, weights) * scales
        if bias is not None:
            real += bias.astype(np.float64)
        store_clamped(real.astype(np.float32), self.bounds, out)


@record
class IntegerGridProduct:
    """int8 rows times weights with a `block_shape`. The sums have no one scale, so they are real numbers."""

    grid: BlockGrid
    input_scale: float
    input_zero_point: int
    bias_scales: Array | None  # float64: [units], or [1] for all
    output_scale: float
    output_zero_point: int
    bounds: Bounds

    def store(self, rows: Array, weights: Array, bias: Array | None, out: Array) -> None:
        real = _grid_sums(self.grid, rows.astype(np.int64) - self.input_zero_point, weights) * self.input_scale
        if bias is not None:
            real += bias * self.bias_scales
        steps = round_half_away(np.clip(np.nan_to_num(real / self.output_scale), -(2.0**40), 2.0**40))
        store_clamped(steps + self.output_zero_point, self.bounds, out)


@record
class QuantSpec:
    """What the option `quant_spec` says. It names arithmetic that replaces the op's own."""

    weight_offset: float  # added to each weight
    largest_step: np.float32  # what a block's largest magnitude may become; past 7, it can be clipped

    @classmethod
    def of(cls, node: Node) -> "QuantSpec":
        try:
            spec = decode_flexbuffer(node.options.quant_spec)
        except ModelError:
            raise KernelError("its quant_spec is not a FlexBuffer map") from None
        name, data, weights = spec.get("spec", ""), node.input(0), node.input(1)
        if not isinstance(name, str) or name not in _WEIGHT_OFFSETS:
            raise KernelError(
                f"its quant_spec is {name!r:.80}, and only {' and '.join(_WEIGHT_OFFSETS)} are known. "
                "Convert the model with another quantization, or register a kernel of your own."
            )
        dilation = number_option(spec, "act_dilation")
        require(0 <= dilation < math.inf, f"act_dilation is {dilation}, and should be finite and not negative")
        require_type(data, ("float32",), f"with {name}, the input")
        require_type(weights, ("int2",), f"with {name}, the weights' type")
        require(not weights.spec.block_quantization, f"with {name}, the weights cannot have blocks")
        require(
            weights.shape[1] % _INPUTS_IN_A_BLOCK == 0,
            f"with {name}, rows of {weights.shape[1]} values should divide into blocks of {_INPUTS_IN_A_BLOCK}",
        )
        return cls(_WEIGHT_OFFSETS[name], 7 + np.float32(dilation))


@record
class FourBitInputProduct:
    """int2 weights, times float rows that become int4 in blocks of 32, each with a power of two for its scale."""

    spec: QuantSpec
    scaling: HybridArithmetic

    def store(self, rows: Array, weights: Array, bias: Array | None, out: Array) -> None:
        blocks = rows.reshape(len(rows), -1 if rows.size else 0, _INPUTS_IN_A_BLOCK)
        least_scales = np.abs(blocks).max(axis=-1, keepdims=True) / self.spec.largest_step
        # The logarithm is rounded to float32, so a scale just above a power of two can come down to it.
        exponents = np.ceil(np.log2(least_scales, dtype=np.float64).astype(np.float32))
        scales = np.where(least_scales > 0, np.exp2(exponents, dtype=np.float64), 1)
        values = (np.clip(np.rint(blocks / scales), -8, 7) * scales).reshape(rows.shape)  # ties go to even
        sums = np.empty(out.shape, np.float32)
        for units in unit_chunks(weights):
            sums[:, units] = values @ (weights[units] + self.spec.weight_offset).T
        self.scaling.store(sums, np.ones(1, np.float32), bias, out)


BlockProduct = HybridGridProduct | IntegerGridProduct | FourBitInputProduct


def grid_product(node: Node, grid: BlockGrid, activation: str) -> BlockProduct:
    data, weights, bias, output = node.input(0), node.input(1), node.optional(2), node.output
    require_type(data, ("float32", "float16", "int8"), "with a block_shape, the input")
    require_same_type(data, output)
    require(activation not in ("TANH", "SIGN_BIT"), f"{activation} cannot be fused with a block_shape")
    if data.type in FLOATS:
        if bias:
            require_type(bias, FLOATS, "the bias")
        # XNNPACK leaves these to the reference kernel, so they follow the file under every rounding.
        return HybridGridProduct(grid, node.options.asymmetric_quantize_inputs, real_bounds(activation))
    require_quantized(data, output)
    return IntegerGridProduct(
        grid=grid,
        input_scale=data.scale,
        input_zero_point=data.zero_point,
        bias_scales=_bias_scales(bias, units=weights.shape[0]) if bias else None,
        output_scale=output.scale,
        output_zero_point=output.zero_point,
        bounds=quantized_bounds(activation, output),
    )


def _bias_scales(bias: Tensor, units: int) -> Array:
    require_type(bias, ("int32",), "the bias")
    quantization = bias.quantization
    if quantization is None or quantization.scales.size not in (1, units) or quantization.zero_points.any():
        raise KernelError("with a block_shape, the bias needs one scale or one for each channel, and zero points of 0")
    return quantization.scales.astype(np.float64)
