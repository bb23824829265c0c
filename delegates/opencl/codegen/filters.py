"""A filter's constants as the kernels read them: packed weights, and the bias and scaling as part of the epilogue."""

import math

import numpy as np

from ....kernels.arithmetic.fixed_point import Multiplier
from ....schema import Array
from ...ir.expr import RANGES, Expr, apply, clamp, load, result, with_result
from ...ir.integers import mantissas_and_shifts, rescale_by
from ...ir.memory import Buffer, constant, derived
from ...ir.operations import Convolve, Filter, MatMul, Scaling
from ...weights.functions import recipe_function


def packed_weights(filter: Filter, block: int) -> Buffer:
    weights, zero_point = filter.weights.as_constant(), filter.weight_zero_point
    type = "float32" if weights.type.startswith("float") else "int8" if filter.fits_int8 else "int16"
    outputs, *inner = weights.shape
    shape = (-(-outputs // block), math.prod(inner), block)
    return constant(derived(output_blocks, type, shape, weights, zero_point=zero_point)).buffer


@recipe_function
def output_blocks(out: Array, weights: Array, *, zero_point: int) -> None:
    """Weights less their zero point, as [blocks, taps and inputs, outputs of a block]. The last block may overlap."""
    rows, block = weights.reshape(len(weights), -1), out.shape[2]
    out[:-1] = rows[: (len(out) - 1) * block].reshape(-1, block, rows.shape[1]).transpose(0, 2, 1)
    out[-1] = rows[-block:].T
    if zero_point:
        out -= zero_point


def epilogue_of(operation: Convolve | MatMul) -> Expr:
    """The operation's formula, with a `result` that is only the sum of the products."""
    shape = operation.out.shape
    sums = result("float32" if is_float(operation) else "int32")
    if isinstance(operation, MatMul):
        scaling = operation.scaling
    else:
        scaling, bias = operation.filter.scaling, operation.filter.bias
        sums = sums if bias is None else sums + load(bias.broadcast(shape))
    if scaling is not None:
        table = constant(_rows(scaling, channels=shape[3]))
        rows = [load(table.sliced(0, row, 1).broadcast(shape)) for row in range(3)]
        # "float64_product" is an op of this back end alone, as a device may lack float64. `indexing.py` writes it.
        scaled = rescale_by(sums, *rows) if isinstance(scaling, Multiplier) else apply("float64_product", sums, *rows)
        sums = clamp(scaled, *RANGES["int16"])
    return with_result(operation.expr, sums)


def is_float(operation: Convolve | MatMul) -> bool:
    return (operation.source if isinstance(operation, Convolve) else operation.left).type == "float32"


def _rows(scaling: Scaling, channels: int) -> Array:
    """Three int32 numbers for each channel."""
    if isinstance(scaling, Multiplier):
        rows = mantissas_and_shifts(scaling)
    else:
        fraction, exponent = np.frexp(np.asarray(scaling))
        mantissa = np.ldexp(fraction, 53).astype(np.int64)
        rows = [mantissa >> 21, mantissa << 11, exponent]
    return np.stack([np.broadcast_to(np.reshape(row, -1), channels).astype(np.int32) for row in rows])
