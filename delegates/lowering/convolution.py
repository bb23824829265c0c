"""Ordinary, depthwise and transposed convolutions.

A 3-D convolution becomes a 2-D one, whose channels are the input planes that each output plane reads.
"""

import itertools
import math
from dataclasses import replace

from ...kernels import Node
from ...kernels.arithmetic.linear import FloatArithmetic
from ...kernels.arithmetic.window import WindowAxis
from ...kernels.parameters.weighted import ConvolutionParameters
from ..ir.expr import literal, load, parameter
from ..ir.memory import View, scratch
from .builder import Builder, broadcast
from .matmul import has_computed_filter, multiply_by_computed_filter
from .movement import pad
from .pooling import has_small_padding
from .rules import rule
from .weighted import (
    Source,
    Window,
    convolve,
    dense_source_of,
    has_constant_filter,
    pointwise,
    source_of,
    weights_of,
    with_padding,
)

_MOST_PARTS = 64  # groups, or phases of a transposed convolution: each is an operation
_MOST_ROWS = 256
_MOST_ROW_READS = 2**21
_MOST_DEPTHWISE_TAPS = 128  # they are unrolled
_MOST_PATCH_VALUES = 2**23  # in the copy of every window that a computed filter needs
_MOST_3D_TAPS = 16  # along an axis. The input is copied once for each tap in depth.


def _accepts(node: Node, parameters: ConvolutionParameters) -> bool:
    is_small = len(parameters.window) == 2 and _reads_few_rows(parameters.data.shape[0], *parameters.window)
    return is_small and has_constant_filter(parameters) and has_small_padding(parameters.window)


def _reads_few_rows(batch: int, down: WindowAxis, across: WindowAxis) -> bool:
    """Limits the row addresses that a back end must store. An image one pixel wide counts as a single row."""
    is_column = across.size == across.outputs == across.taps == 1
    return down.taps <= _MOST_ROWS and batch * (1 if is_column else down.outputs * down.taps) <= _MOST_ROW_READS


def _data_and_window(builder: Builder, parameters: ConvolutionParameters) -> tuple[View, Window]:
    """Folds a preceding PAD into the window. The zeros do not change how a hybrid op quantizes its input."""
    data, (down, across) = builder.view(parameters.data), parameters.window
    if padded := builder.padded.get(parameters.data):
        data = padded.source
        down = replace(down, size=data.shape[1], before=down.before + padded.before[0])
        across = replace(across, size=data.shape[2], before=across.before + padded.before[1])
    return data, (down, across)


def _is_depthwise(node: Node, parameters: ConvolutionParameters) -> bool:
    """Some converters write a depthwise convolution as a group for each channel."""
    return parameters.groups > 1 and parameters.weights.shape[3] == 1 and _accepts_depthwise(node, parameters)


def _accepts_grouped(node: Node, parameters: ConvolutionParameters) -> bool:
    if parameters.kind != "dense":
        return False
    return (_accepts(node, parameters) and parameters.groups <= _MOST_PARTS) or _is_depthwise(node, parameters)


@rule(ConvolutionParameters, _accepts_grouped)
def _lower_conv_2d(builder: Builder, node: Node, parameters: ConvolutionParameters) -> None:
    weights = weights_of(builder, parameters)
    if _is_depthwise(node, parameters):
        return _by_channel(builder, node, parameters, weights)
    _by_group(builder, node, parameters, weights, groups=parameters.groups)


def _accepts_computed_filter(node: Node, parameters: ConvolutionParameters) -> bool:
    is_plain = parameters.kind == "dense" and parameters.groups == 1 and len(parameters.window) == 2
    if not (is_plain and parameters.data.type == "float32" and has_computed_filter(parameters)):
        return False
    patch_values = node.output.size * parameters.weights.size // parameters.units**2
    return has_small_padding(parameters.window) and patch_values <= _MOST_PATCH_VALUES


@rule(ConvolutionParameters, _accepts_computed_filter)
def _lower_with_computed_filter(builder: Builder, node: Node, parameters: ConvolutionParameters) -> None:
    """A filter that is not constant cannot be packed, so each window is copied into a row of a matrix product."""
    data, (down, across) = builder.view(parameters.data), parameters.window
    batch, _, _, channels = data.shape
    padded = scratch(data.type, (batch, *(axis.before + axis.size + axis.after for axis in (down, across)), channels))
    pad(builder, data, padded, (0, down.before, across.before, 0), literal(0, data.type))
    image, row, pixel, channel = padded.strides
    windows = padded.restrided(
        (batch, down.outputs, across.outputs, down.taps, across.taps, channels),
        (image, row * down.stride, pixel * across.stride, row * down.dilation, pixel * across.dilation, channel),
    )
    patches = builder.reshaped(windows, (math.prod(windows.shape[:3]), math.prod(windows.shape[3:])))
    multiply_by_computed_filter(builder, node, parameters, patches)


def _by_group(builder: Builder, node: Node, parameters: ConvolutionParameters, weights: View, groups: int) -> None:
    data, window = _data_and_window(builder, parameters)
    source, window = with_padding(builder, dense_source_of(builder, parameters, data, scale_axes=(1, 2, 3)), window)
    inputs, outputs = weights.shape[3], parameters.units // groups

    def fill(out: View) -> None:
        for group in range(groups):
            own = source._replace(values=source.values.sliced(3, group * inputs, inputs))
            channels = out.sliced(3, group * outputs, outputs)
            convolve(builder, parameters, channels, own, window, weights, first_unit=group * outputs)

    builder.output(node.output, node.output.shape, fill)


def _accepts_depthwise(node: Node, parameters: ConvolutionParameters) -> bool:
    return _accepts(node, parameters) and (_has_few_taps(parameters) or parameters.data.shape[3] <= _MOST_PARTS)


def _has_few_taps(parameters: ConvolutionParameters) -> bool:
    return math.prod(axis.taps for axis in parameters.window) <= _MOST_DEPTHWISE_TAPS


@rule(
    ConvolutionParameters,
    lambda node, parameters: parameters.kind == "depthwise" and _accepts_depthwise(node, parameters),
)
def _lower_depthwise_conv_2d(builder: Builder, node: Node, parameters: ConvolutionParameters) -> None:
    _by_channel(builder, node, parameters, weights_of(builder, parameters).transposed((3, 1, 2, 0)))


def _by_channel(builder: Builder, node: Node, parameters: ConvolutionParameters, weights: View) -> None:
    channels = parameters.data.shape[3]
    if channels == 1 or not _has_few_taps(parameters):  # then each channel has an ordinary convolution
        return _by_group(builder, node, parameters, weights, groups=channels)
    data, window = _data_and_window(builder, parameters)
    shape, (down, across) = node.output.shape, window
    is_along_tokens = down.taps == down.outputs == across.dilation == 1 and not across.is_padded
    if builder.is_repeatable and data.shape[:2] == (1, 1) and is_along_tokens:
        # A dynamic-range op would quantize a whole prompt at once. Each token gets a scale of its own, as in decoding.
        step, shape = data.strides[2], (across.outputs, 1, 1, shape[3])
        data = data.restrided((across.outputs, 1, across.taps, channels), (across.stride * step, 0, *data.strides[2:]))
        window = down, replace(across, size=across.taps, outputs=1)
    source = source_of(builder, parameters, data, scale_axes=(1, 2, 3))
    values = source.values
    if (multiplier := parameters.units // channels) > 1:
        repeated = values.with_axis(4).broadcast((*values.shape, multiplier))
        source = source._replace(values=builder.reshaped(repeated, (*values.shape[:3], parameters.units)))

    def fill(out: View) -> None:
        convolve(builder, parameters, out, source, window, weights, is_depthwise=True)

    builder.output(node.output, shape, fill)


def _accepts_transposed(node: Node, parameters: ConvolutionParameters) -> bool:
    if parameters.kind != "transposed":
        return False
    has_few_phases = math.prod(axis.stride for axis in parameters.window) <= _MOST_PARTS
    return _accepts(node, parameters) and has_few_phases and all(axis.dilation == 1 for axis in parameters.window)


def transposed_phase(axis: WindowAxis, phase: int) -> tuple[int, WindowAxis]:
    """A phase is every stride-th output, from `phase` on. It is an ordinary convolution with every stride-th tap.

    Returns the first of those taps, and their window on the input.
    """
    shift, first_tap = divmod(phase + axis.before, axis.stride)
    taps, outputs = len(range(first_tap, axis.taps, axis.stride)), len(range(phase, axis.size, axis.stride))
    return first_tap, WindowAxis(
        size=axis.outputs, taps=taps, stride=1, dilation=1, before=taps - 1 - shift, outputs=outputs
    )


def taps_of_phase(weights: View, axis: int, first_tap: int, stride: int) -> View:
    """Every stride-th tap along one axis, from the last back to `first_tap`."""
    taps = range(first_tap, weights.shape[axis], stride)
    return weights.sliced(axis, taps[-1], len(taps), -stride)


def _gap_pixel(builder: Builder, node: Node, parameters: ConvolutionParameters, weights: View) -> View:
    """The value of outputs that no tap contributes to, which is the result for an input of zeros."""
    data, tap = parameters.data, weights.sliced(1, 0, 1).sliced(2, 0, 1)
    zero = literal(0, "float32") if data.type == "float32" else parameter(data.zero_point)
    source = source_of(
        builder, parameters, builder.compute(zero, (1, 1, 1, data.shape[3]), data.type), scale_axes=(1, 2, 3)
    )
    pixel = scratch(node.output.type, (1, 1, 1, parameters.units))
    convolve(builder, parameters, pixel, source, pointwise(pixel), tap)
    return pixel


@rule(ConvolutionParameters, _accepts_transposed)
def _lower_transposed_conv_2d(builder: Builder, node: Node, parameters: ConvolutionParameters) -> None:
    source = source_of(builder, parameters, builder.view(parameters.data), scale_axes=(1, 2, 3))
    rows, columns = parameters.window
    weights = weights_of(builder, parameters)

    has_gaps = any(axis.stride > axis.taps for axis in parameters.window)
    gap = _gap_pixel(builder, node, parameters, weights) if has_gaps else None

    def fill(out: View) -> None:
        for y, x in itertools.product(*(range(min(axis.stride, axis.size)) for axis in parameters.window)):
            (top, down), (left, across) = transposed_phase(rows, y), transposed_phase(columns, x)
            pixels = out.sliced(1, y, down.outputs, rows.stride).sliced(2, x, across.outputs, columns.stride)
            if gap and not (down.taps and across.taps):
                builder.write(pixels, broadcast(gap, pixels.shape))
                continue
            met = taps_of_phase(taps_of_phase(weights, 1, top, rows.stride), 2, left, columns.stride)
            convolve(builder, parameters, pixels, source, (down, across), met)

    builder.output(node.output, node.output.shape, fill)


def _accepts_3d(node: Node, parameters: ConvolutionParameters) -> bool:
    if len(parameters.window) != 3:
        return False
    is_small = all(axis.taps <= _MOST_3D_TAPS for axis in parameters.window) and has_small_padding(parameters.window)
    return is_small and isinstance(parameters.arithmetic, FloatArithmetic) and has_constant_filter(parameters)


def _stacked_planes(builder: Builder, data: View, deep: WindowAxis) -> Source:
    """Returns the input as [batch * output planes, height, width, taps * channels]."""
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


@rule(ConvolutionParameters, lambda node, parameters: parameters.kind == "dense" and _accepts_3d(node, parameters))
def _lower_conv_3d(builder: Builder, node: Node, parameters: ConvolutionParameters) -> None:
    (deep, down, across), (batch, planes, *image) = parameters.window, node.output.shape
    source = _stacked_planes(builder, builder.view(parameters.data), deep)
    weights = _stacked_weights(builder, weights_of(builder, parameters))
    builder.output(
        node.output,
        (batch * planes, *image),
        lambda out: convolve(builder, parameters, out, source, (down, across), weights),
    )


def _accepts_transposed_3d(node: Node, parameters: ConvolutionParameters) -> bool:
    if parameters.kind != "transposed":
        return False
    has_every_phase = all(axis.dilation == 1 and axis.stride <= axis.taps for axis in parameters.window)
    return (
        _accepts_3d(node, parameters)
        and has_every_phase
        and math.prod(a.stride for a in parameters.window) <= _MOST_PARTS
    )


@rule(ConvolutionParameters, _accepts_transposed_3d)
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
