"""MediaPipe's MaxPoolingWithArgmax2D and MaxUnpooling2D, for windows that lie wholly inside the image."""

import itertools
import math

import numpy as np

from ...kernels import Node
from ...kernels.checks import STRAY_INDEX
from ...kernels.parameters.images import INDEX_NUDGE, ArgmaxPoolParameters, UnpoolParameters
from ..ir.expr import check, clamp, literal, load, parameter, select
from ..ir.memory import View, constant
from .builder import Builder
from .loads import spread
from .rules import rule

_MOST_TAPS = 16  # they are unrolled


def _accepts(node: Node, parameters: ArgmaxPoolParameters) -> bool:
    is_inside = not any(axis.before or axis.after for axis in parameters.window)
    return is_inside and math.prod(axis.taps for axis in parameters.window) <= _MOST_TAPS


@rule(ArgmaxPoolParameters, _accepts)
def _lower_max_pool_with_argmax(builder: Builder, node: Node, parameters: ArgmaxPoolParameters) -> None:
    source, (output, indices), (down, across) = builder.view(node.input(0)), node.outputs, parameters.window
    largest, choice = literal(-math.inf, source.type), literal(INDEX_NUDGE, indices.type)
    for position, (y, x) in enumerate(itertools.product(range(down.taps), range(across.taps))):
        tap = load(source.sliced(1, y, down.outputs, down.stride).sliced(2, x, across.outputs, across.stride))
        choice = select(tap > largest, literal(position + INDEX_NUDGE, indices.type), choice)
        largest = select(tap > largest, tap, largest)
    builder.write(builder.destination(output), clamp(largest, *parameters.bounds))
    builder.write(builder.destination(indices), choice)


@rule(UnpoolParameters, lambda _, parameters: all(axis.stride == axis.taps for axis in parameters.window))
def _lower_max_unpooling(builder: Builder, node: Node, parameters: UnpoolParameters) -> None:
    (data, indices), (down, across) = map(builder.view, node.inputs), parameters.window
    count, (batch, height, width, channels) = down.taps * across.taps, data.shape
    given = load(indices)
    is_valid = (given >= 0) & (given < parameter(count, given.type))
    failure = f"{STRAY_INDEX} for an axis of size {count}"
    choices = builder.compute(check(select(is_valid, given, 0).to("int32"), is_valid, failure), indices.shape)
    shape = (batch, height, down.taps, width, across.taps, channels)
    own = constant(np.arange(count, dtype=np.int32).reshape(down.taps, 1, across.taps, 1))

    def fill(out: View) -> None:
        choice, value = (spread(view.with_axis(2).with_axis(4), shape) for view in (choices, data))
        builder.write(out, select(choice.equals(spread(own, shape)), value, 0))

    builder.output(node.output, shape, fill)
