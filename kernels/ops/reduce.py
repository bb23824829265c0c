"""Reductions over any axes: SUM, MEAN and the REDUCE_ ops."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ...schema import Array
from ..arithmetic.binary import truncating_divide
from ..arithmetic.fixed_point import Multiplier
from ..arithmetic.quantization import OutputScaling, type_bounds
from ..bases.elementwise import REALS, is_quantized, widened
from ..checks import COMPLEX, INDICES, INTEGERS, require, require_same_type, require_type, resolve_axis
from ..node import Kernel, Node
from ..parameters import DescribedKernel
from ..parameters.reduce import ExtremeParameters, ProductParameters, QuantizedFactors, QuantizedTotal, SumParameters
from ..registry import builtin


class Reduction(Kernel):
    """Combines the `count` values along `axes`, which are sorted and distinct."""

    types: ClassVar[tuple[str, ...]] = (*REALS, *COMPLEX, "bool")

    def prepare(self, node: Node) -> None:
        data, axes = node.expect_inputs(2)
        require_type(data, self.types)
        require_type(axes, INDICES, "the list of axes")
        require_same_type(data, node.output)
        self.is_quantized = is_quantized(data, node.output)
        listed = axes.known().flat if data.rank else ()  # a scalar is its own reduction, whatever the axes
        self.axes = tuple(sorted({resolve_axis(axis, data.rank) for axis in listed}))
        self.count = math.prod(data.shape[axis] for axis in self.axes)
        if node.options.keep_dims:
            node.output.resize(1 if axis in self.axes else size for axis, size in enumerate(data.shape))
        else:
            node.output.resize(size for axis, size in enumerate(data.shape) if axis not in self.axes)

    def reduce(self, data: Array) -> Any:
        raise NotImplementedError

    def eval(self, node: Node) -> None:
        result = np.asarray(self.reduce(widened(node.input(0).array)))
        node.output.array[...] = result.astype(node.output.dtype).reshape(node.output.shape)  # integers wrap


@builtin("SUM")
class Sum(Reduction, DescribedKernel):
    """Adds the values along the listed axes."""

    is_mean: ClassVar[bool] = False

    def prepare(self, node: Node) -> None:
        super().prepare(node)
        self.quantized = self.quantized_rule(node) if self.is_quantized else None

    def quantized_rule(self, node: Node) -> QuantizedTotal:
        data, output = node.input(0), node.output
        return QuantizedTotal(data.zero_point, self.count, OutputScaling.of(data.scale / output.scale, output))

    def reduce(self, data: Array) -> Any:
        return self.quantized(data.sum(self.axes, np.int64)) if self.quantized else data.sum(self.axes)

    def describe(self, node: Node) -> SumParameters:
        return SumParameters(self.axes, self.count, self.is_mean, self.quantized)


@builtin("MEAN")
class Mean(Sum):
    """Averages the values along the listed axes. Plain integers round toward zero."""

    types = REALS + COMPLEX
    is_mean = True

    def quantized_rule(self, node: Node) -> QuantizedTotal:
        """The division goes into the multiplier, whose mantissa moves up first so that it keeps its bits."""
        total, count = super().quantized_rule(node), max(self.count, 1)
        mantissa, exponent = total.output.multiplier.mantissa, total.output.multiplier.exponent
        bits = min(count.bit_length() - 1, 32, 31 + int(exponent))
        multiplier = Multiplier(np.asarray((mantissa << bits) // count), np.asarray(exponent - bits))
        return replace(total, output=replace(total.output, multiplier=multiplier))

    def reduce(self, data: Array) -> Any:
        total = np.asarray(super().reduce(data))
        return total if self.quantized else truncating_divide(total, np.array(self.count, total.dtype))


@builtin("REDUCE_PROD")
class Product(Reduction, DescribedKernel):
    """Multiplies the values along the listed axes."""

    def prepare(self, node: Node) -> None:
        super().prepare(node)
        data, output = node.input(0), node.output
        self.quantized: QuantizedFactors | None = None
        if self.is_quantized:  # each factor takes an equal share of the rescaling, so that no partial product overflows
            share = data.scale / output.scale ** (1 / self.count) if self.count else 1 / output.scale
            self.quantized = QuantizedFactors(data.zero_point, OutputScaling.of(share, output))
            require(self.quantized.output.multiplier.exponent < 15, "the output's scale is too small for the input's")

    def reduce(self, data: Array) -> Any:
        if self.quantized is None:
            return data.prod(self.axes)
        kept = [size for axis, size in enumerate(data.shape) if axis not in self.axes]
        factors = np.moveaxis(data, self.axes, range(len(self.axes))).reshape(self.count, *kept).astype(np.int64)
        product = self.quantized.first(factors[0]) if self.count else np.ones(kept, np.int64)
        for factor in factors[1:] if data.size else ():
            product = self.quantized.times(product, factor)
        return self.quantized.finish(product)

    def describe(self, node: Node) -> ProductParameters:
        return ProductParameters(self.axes, self.quantized)


class Extreme(Reduction, DescribedKernel):
    """NaN is ignored. The search starts from `initial`, which is the type's lowest or highest finite value."""

    types: ClassVar[tuple[str, ...]] = (*REALS, "bool")
    initial: float
    pick: ClassVar[np.ufunc]
    initial_end: ClassVar[int]

    def prepare(self, node: Node) -> None:
        super().prepare(node)
        data, output = node.input(0), node.output
        is_same_scale = (data.scale, data.zero_point) == (output.scale, output.zero_point)
        require(is_same_scale or not self.is_quantized, "the input and output need the same scale and zero point")
        if data.type in INTEGERS:
            self.initial = type_bounds(data)[self.initial_end]
        elif data.type == "bool":
            self.initial = bool(self.initial_end)
        else:
            largest = float(np.nextafter(data.dtype.type(np.inf), data.dtype.type(0)))
            self.initial = (-largest, largest)[self.initial_end]

    def reduce(self, data: Array) -> Any:
        if data.size and len(self.axes) == data.ndim:  # here LiteRT starts from a value, so infinities survive
            return self.pick.reduce(data, None)
        return self.pick.reduce(data, self.axes, initial=self.initial)

    def describe(self, node: Node) -> ExtremeParameters:
        return ExtremeParameters(self.axes, self.pick is np.fmax, self.initial)


@builtin("REDUCE_MAX")
class ReduceMax(Extreme):
    """The largest value along the listed axes."""

    pick = np.fmax
    initial_end = 0


@builtin("REDUCE_MIN")
class ReduceMin(Extreme):
    """The smallest value along the listed axes."""

    pick = np.fmin
    initial_end = 1


@builtin("REDUCE_ANY")
class ReduceAny(ReduceMax):
    """Whether any value along the listed axes is true."""

    types = ("bool",)


@builtin("REDUCE_ALL")
class ReduceAll(ReduceMin):
    """Whether every value along the listed axes is true."""

    types = ("bool",)
