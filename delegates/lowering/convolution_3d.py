"""Float CONV_3D and its transpose, as 2-D convolutions: the planes that an output plane sees become its channels."""

import itertools
import math

from ...kernels import Node
from ...kernels.arithmetic.linear import FloatArithmetic
from ...kernels.arithmetic.window import WindowAxis
from ...kernels.parameters.weighted import ConvolutionParameters
from ..ir.expr import literal, load
from ..ir.memory import View, scratch
from .builder import Builder
from .convolution import taps_of_phase, transposed_phase
from .hybrid import Source
from .movement import pad
from .pooling import has_modest_padding
from .rules import rule
from .weighted import convolve, has_constant_filter, weights_of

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
        padded = scratch(data.type, (batch, before + deep.size + deep.after, height, width, channels))
        pad(builder, data, padded, (0, before, 0, 0, 0), literal(0, data.type))
        data = padded
    item, plane, row, pixel, channel = data.strides
    planes = data.restrided(
        (batch, deep.outputs, height, width, deep.taps, channels),
        (item, plane * deep.stride, row, pixel, plane * deep.dilation, channel),
        plane * (before - deep.before),
    )
    return Source(builder.reshaped(planes, (batch * deep.outputs, height, width, deep.taps * channels)))


def _stacked_weights(builder: Builder, weights: View) -> View:
    """From [depth, height, width, channels, outputs] to a filter for stacked planes."""
    depth, height, width, channels, outputs = weights.shape
    return builder.reshaped(weights.transposed((4, 1, 2, 0, 3)), (outputs, height, width, depth * channels))


@rule(ConvolutionParameters, lambda node, parameters: parameters.kind == "dense" and _accepts(node, parameters))
def _lower_conv_3d(builder: Builder, node: Node, parameters: ConvolutionParameters) -> None:
    (deep, down, across), (batch, planes, *image) = parameters.window, node.output.shape
    source = _stacked_planes(builder, builder.view(parameters.data), deep)
    weights = _stacked_weights(builder, weights_of(builder, parameters))
    builder.output(
        node.output,
        (batch * planes, *image),
        lambda out: convolve(builder, parameters, out, source, (down, across), weights),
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

    weights = weights_of(builder, parameters).transposed((0, 1, 2, 4, 3))
    for z, (front, deep) in enumerate(phases[0]):
        source = _stacked_planes(builder, builder.view(parameters.data), deep)
        planes = out.sliced(1, z, deep.outputs, layers.stride)
        images = scratch(out.type, (source.values.shape[0], *out.shape[2:]))
        for (y, (top, down)), (x, (left, across)) in itertools.product(*map(enumerate, phases[1:])):
            pixels = images.sliced(1, y, down.outputs, rows.stride).sliced(2, x, across.outputs, columns.stride)
            met = weights
            for axis, first_tap in enumerate((front, top, left)):
                met = taps_of_phase(met, axis, first_tap, parameters.window[axis].stride)
            convolve(builder, parameters, pixels, source, (down, across), _stacked_weights(builder, met))
        builder.write(planes, load(builder.reshaped(images, planes.shape)))
