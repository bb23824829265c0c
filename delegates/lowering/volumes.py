"""Float CONV_3D and its transpose, as 2-D convolutions: the planes that an output plane sees become its channels."""

import itertools
import math
from functools import partial

from ...kernels import Node
from ...kernels.arithmetic.linear import FloatArithmetic
from ...kernels.arithmetic.window import WindowAxis
from ...kernels.parameters.weighted import ConvolutionParameters
from ...schema import Array
from ..ir.expr import literal, load
from ..ir.memory import View, temporary
from .builder import Builder
from .convolution import transposed_phase
from .movement import pad
from .pooling import has_modest_padding
from .rules import rule
from .weighted import Source, convolve, has_constant_filter

_MOST_TAPS = 16  # along an axis. The input is copied once for each tap in depth.
_MOST_PHASES = 64


def _accepts(node: Node, parameters: ConvolutionParameters) -> bool:
    if len(parameters.window) != 3:
        return False
    is_small = all(axis.taps <= _MOST_TAPS for axis in parameters.window) and has_modest_padding(parameters.window)
    return is_small and isinstance(parameters.arithmetic, FloatArithmetic) and has_constant_filter(parameters)


def _stacked_planes(builder: Builder, data: View, deep: WindowAxis) -> Source:
    """As [batch * output planes, height, width, taps * channels]."""
    batch, _, height, width, channels = data.shape
    before = max(deep.before, 0)
    if before or deep.after:
        padded = temporary(data.type, (batch, before + deep.size + deep.after, height, width, channels))
        pad(builder, data, padded, (0, before, 0, 0, 0), literal(0, data.type))
        data = padded
    item, plane, row, pixel, channel = data.strides
    planes = data.restrided(
        (batch, deep.outputs, height, width, deep.taps, channels),
        (item, plane * deep.stride, row, pixel, plane * deep.dilation, channel),
        plane * (before - deep.before),
    )
    return Source(builder.reshaped(planes, (batch * deep.outputs, height, width, deep.taps * channels)))


def _stacked_weights(weights: Array) -> Array:
    """From [depth, height, width, channels, outputs] to a filter for stacked planes."""
    _, height, width, _, outputs = weights.shape
    return weights.transpose(4, 1, 2, 0, 3).reshape(outputs, height, width, -1)


@rule(ConvolutionParameters, lambda node, parameters: parameters.kind == "dense" and _accepts(node, parameters))
def _lower_conv_3d(builder: Builder, node: Node, parameters: ConvolutionParameters) -> None:
    (deep, down, across), (batch, planes, *image) = parameters.window, node.output.shape
    source = _stacked_planes(builder, builder.view(parameters.data), deep)
    builder.output(
        node.output,
        (batch * planes, *image),
        lambda out: convolve(builder, parameters, out, source, (down, across), _stacked_weights),
    )


def _accepts_transposed(node: Node, parameters: ConvolutionParameters) -> bool:
    if parameters.kind != "transposed":
        return False
    has_every_phase = all(axis.dilation == 1 and axis.stride <= axis.taps for axis in parameters.window)
    return (
        _accepts(node, parameters)
        and has_every_phase
        and math.prod(a.stride for a in parameters.window) <= _MOST_PHASES
    )


@rule(ConvolutionParameters, _accepts_transposed)
def _lower_transposed_conv_3d(builder: Builder, node: Node, parameters: ConvolutionParameters) -> None:
    (layers, rows, columns), out = parameters.window, builder.destination(node.output)
    phases = [[transposed_phase(axis, k) for k in range(min(axis.stride, axis.size))] for axis in parameters.window]

    def taps_from(first: tuple[int, ...], weights: Array) -> Array:
        met = weights[tuple(slice(tap, None, axis.stride) for tap, axis in zip(first, parameters.window, strict=True))]
        return _stacked_weights(met[::-1, ::-1, ::-1].swapaxes(3, 4))

    for z, (front, deep) in enumerate(phases[0]):
        source = _stacked_planes(builder, builder.view(parameters.data), deep)
        planes = out.sliced(1, z, deep.outputs, layers.stride)
        images = temporary(out.type, (source.values.shape[0], *out.shape[2:]))
        for (y, (top, down)), (x, (left, across)) in itertools.product(*map(enumerate, phases[1:])):
            pixels = images.sliced(1, y, down.outputs, rows.stride).sliced(2, x, across.outputs, columns.stride)
            first = front, top, left
            convolve(builder, parameters, pixels, source, (down, across), partial(taps_from, first), part=first)
        builder.write(planes, load(builder.reshaped(images, planes.shape)))
