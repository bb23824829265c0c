"""A filter's constants as the kernels read them: packed weights, and the bias and scaling as part of the formula."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ....kernels.arithmetic.fixed_point import Multiplier
from ....schema import Array
from ...ir.expr import RANGES, Expr, apply, clamp, load, minimum, result, rewrite
from ...ir.integers import high_mul
from ...ir.memory import constant
from ...ir.operations import Convolve, Filter, MatMul, Scaling

_ROWS: WeakKeyDictionary[Filter, Array] = WeakKeyDictionary()  # the same array each time, so it is uploaded once


class Packed(NamedTuple):
    """Weights less their zero point, as [blocks, taps and inputs, `block` outputs]. The last block may overlap."""

    filter: Filter
    block: int

    @property
    def type(self) -> str:
        return "float32" if self.filter.weights.dtype.kind == "f" else "int8" if self.filter.fits_int8 else "int16"

    def values(self) -> Array:
        weights = self.filter.weights.reshape(len(self.filter.weights), -1)
        starts = np.minimum(np.arange(0, len(weights), self.block), len(weights) - self.block)
        blocks = weights[starts[:, None] + np.arange(self.block)]
        if self.filter.weight_zero_point:
            blocks = blocks.astype(np.int16) - self.filter.weight_zero_point
        return np.ascontiguousarray(blocks.transpose(0, 2, 1), self.type)


def from_sums(operation: Convolve | MatMul) -> Expr:
    """The operation's formula, with a `result` that is only the sum of the products."""
    shape = operation.out.shape
    sums = result("float32" if is_float(operation) else "int32")
    if isinstance(operation, MatMul):
        scaling = operation.scaling
    else:
        scaling, bias = operation.filter.scaling, operation.filter.bias
        sums = sums if bias is None else sums + load(constant(bias).broadcast(shape))
    if scaling is not None:
        table = constant(_rows_of(operation, scaling))
        rows = [load(table.sliced(0, row, 1).broadcast(shape)) for row in range(3)]
        scaled = _multiplied(sums, *rows) if isinstance(scaling, Multiplier) else apply("float64_product", sums, *rows)
        sums = clamp(scaled, *RANGES["int16"])
    return rewrite(operation.expr, lambda part: sums if part.op == "result" else part)


def is_float(operation: Convolve | MatMul) -> bool:
    return (operation.source if isinstance(operation, Convolve) else operation.left).type == "float32"


def _multiplied(x: Expr, mantissa: Expr, left: Expr, right: Expr) -> Expr:
    """As `Multiplier.apply`, with shifts that differ by channel."""
    product, rounds = high_mul(x << left, mantissa), minimum(right, 1)
    return (((product + ((product >> 31) & -rounds)) >> (right - rounds)) + rounds) >> rounds


def _rows_of(operation: Convolve | MatMul, scaling: Scaling) -> Array:
    if isinstance(operation, MatMul):
        return _rows(scaling, operation.out.shape[3])
    if operation.filter not in _ROWS:
        _ROWS[operation.filter] = _rows(scaling, operation.out.shape[3])
    return _ROWS[operation.filter]


def _rows(scaling: Scaling, channels: int) -> Array:
    """Three int32 numbers for each channel."""
    if isinstance(scaling, Multiplier):
        exponent = scaling.exponent
        rows = [np.where(exponent < 32, scaling.mantissa, 0), np.clip(exponent, 0, 31), np.maximum(-exponent, 0)]
    else:
        fraction, exponent = np.frexp(np.asarray(scaling))
        mantissa = np.ldexp(fraction, 53).astype(np.int64)
        rows = [mantissa >> 21, mantissa << 11, exponent]
    return np.stack([np.broadcast_to(np.reshape(row, -1), channels).astype(np.int32) for row in rows])
