"""STABLEHLO_PAD, and the two ops that reduce windows, of which StableHLO's pads first."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...schema import Array, Shape
from ..arithmetic.combiners import combiner_named, combiner_of
from ..arithmetic.window import WindowAxis
from ..callee import definition_of
from ..checks import known_ints, require, require_rank_in_limit, require_same_type, require_single
from ..node import Node
from ..parameters import DescribedKernel
from ..parameters.movement import ReduceWindowParameters, SpreadParameters
from ..registry import builtin

_MOST_GROWTH = 2**10  # of a padded copy, over the tensors themselves


def _for_each_axis(values: Sequence[int], rank: int, role: str, default: int) -> Sequence[int]:
    require(len(values) in (0, rank), f"{role} has {len(values)} values, for {rank} axes")
    return values or [default] * rank


class _Spread:
    """Along each axis, value i goes to low + i * step, in a result that `high` extends. Negative margins crop."""

    def __init__(self, shape: Shape, lows: Sequence[int], highs: Sequence[int], steps: Sequence[int]) -> None:
        require(min(steps, default=1) >= 1, "it cannot put a negative number of cells between values")
        sizes, sources, targets = [], [], []
        for length, low, high, step in zip(shape, lows, highs, steps, strict=True):
            size = max(low + max((length - 1) * step + 1, 0) + high, 0)
            first = max(-(low // step), 0)
            count = max(min(-((low - size) // step), length) - first, 0)
            start = low + first * step
            sizes.append(size)
            sources.append(slice(first, first + count))
            targets.append(slice(start, start + count * step, step))
        self.shape, self.source, self.target = tuple(sizes), tuple(sources), tuple(targets)

    def write(self, values: Array, fill: Array, out: Array) -> Array:
        out[...] = fill.reshape(())
        out[self.target] = values[self.source]
        return out


@builtin("STABLEHLO_PAD")
class Pad(DescribedKernel):
    """Pads the edges of a tensor and the gaps between its values. Negative padding crops."""

    def prepare(self, node: Node) -> None:
        data, fill = node.expect_inputs(2)
        require_same_type(data, fill, node.output)
        require_single(fill, "the padding value")
        names = "edge_padding_low", "edge_padding_high", "interior_padding"
        lows, highs, gaps = (_for_each_axis(node.options[name], data.rank, name, 0) for name in names)
        self.spread = _Spread(data.shape, lows, highs, [gap + 1 for gap in gaps])
        node.output.resize(self.spread.shape)

    def eval(self, node: Node) -> None:
        self.spread.write(node.inputs[0].array, node.inputs[1].array, node.output.array)

    def describe(self, node: Node) -> SpreadParameters:
        return SpreadParameters(self.spread.source, self.spread.target)


class _WindowReduction(DescribedKernel):
    combine: np.ufunc
    spread: _Spread

    @staticmethod
    def check(node: Node) -> None:
        data, initial = node.inputs[:2]
        require_same_type(data, initial, node.output)
        require_rank_in_limit(data)
        require_single(initial, "the initial value")

    def lay_out(self, node: Node, shape: Shape, *windows: Sequence[int]) -> None:
        """`windows` are the sizes, strides and dilations."""
        require(all(len(values) == len(shape) for values in windows), f"its windows need {len(shape)} axes")
        self.axes = [
            WindowAxis.of(n, taps, step, gap, "VALID") for n, taps, step, gap in zip(shape, *windows, strict=True)
        ]
        node.output.resize(axis.outputs for axis in self.axes)

    def reduce(self, data: Array, initial: Array, out: Array) -> None:
        views = sliding_window_view(data, tuple(axis.extent for axis in self.axes))
        steps = [axis.stride for axis in self.axes] + [axis.dilation for axis in self.axes]
        views = views[tuple(slice(None, None, step) for step in steps)]
        kind = bool if self.combine in (np.logical_and, np.logical_or) else out.dtype
        reduced = self.combine.reduce(views, tuple(range(data.ndim, views.ndim)), kind)
        out[...] = self.combine(reduced, initial.reshape(()))

    def describe(self, node: Node) -> ReduceWindowParameters:
        spread = SpreadParameters(self.spread.source, self.spread.target)
        return ReduceWindowParameters(spread, self.spread.shape, tuple(self.axes), self.combine)


@builtin("REDUCE_WINDOW")
class ReduceWindow(_WindowReduction):
    """Reduces each window of a tensor to its sum, product, minimum, maximum, "all" or "any"."""

    def prepare(self, node: Node) -> None:
        data, _, *windows = node.expect_inputs(5)
        self.check(node)
        self.combine = combiner_named(node.options.reduce_function)
        self.spread = _Spread(data.shape, lows=[0] * data.rank, highs=[0] * data.rank, steps=[1] * data.rank)
        self.lay_out(node, data.shape, *(known_ints(tensor, "a description of the windows") for tensor in windows))

    def eval(self, node: Node) -> None:
        if node.output.size:
            self.reduce(node.inputs[0].array, node.inputs[1].array, node.output.array)


@builtin("STABLEHLO_REDUCE_WINDOW")
class PaddedReduceWindow(_WindowReduction):
    """Dilates and pads a tensor with the initial value, then reduces each window with its body's op."""

    def prepare(self, node: Node) -> None:
        data, options = node.expect_inputs(2)[0], node.options
        self.check(node)
        self.combine = combiner_of(definition_of(node, options.body_subgraph_index))
        names = "base_dilations", "window_strides", "window_dilations"
        steps, strides, dilations = (_for_each_axis(options[name], data.rank, name, 1) for name in names)
        margins = options.padding or (0, 0) * data.rank
        require(len(margins) == 2 * data.rank, f"padding has {len(margins)} values, and needs two for each axis")
        self.spread = _Spread(data.shape, margins[::2], margins[1::2], steps)
        self.lay_out(node, self.spread.shape, options.window_dimensions, strides, dilations)
        is_modest = math.prod(self.spread.shape) <= _MOST_GROWTH * (data.size + node.output.size + _MOST_GROWTH)
        require(is_modest, f"it pads {data} to {list(self.spread.shape)}, far more than its tensors hold")

    def eval(self, node: Node) -> None:
        data, initial = node.inputs
        if node.output.size:
            padded = self.spread.write(data.array, initial.array, np.empty(self.spread.shape, data.dtype))
            self.reduce(padded, initial.array, node.output.array)
