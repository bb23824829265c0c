"""Writes the constants with which a shared kernel runs a convolution. `kernels/layer.h` describes them."""

from dataclasses import replace

import numpy as np

from ...kernels.arithmetic.window import WindowAxis
from ...schema import Array
from ..ir.memory import View
from ..ir.operations import Convolve
from .file import SourceFile
from .kernel_choice import is_dense_layer, kernel_for, packed_weights, pixels_at_once, weight_offset
from .layers import Layer
from .requantization import activation_of, requantization_of

_FINISH = """\
static void {}(const Layer *layer, const int32_t *sums, unsigned char *out,
    int32_t first, int32_t count, int32_t pixels) {{
  requantize(layer, sums, out, first, count, pixels, {}, {}, {});
}}"""


def write_convolution(file: SourceFile, layer: Layer, operation: Convolve, step: str) -> str:
    """Returns the statement that runs one step, whose number is in the variable `step`."""
    (name, comment), (kernel, needed) = file.name_for(operation.node), kernel_for(operation)
    file.kernel_files |= dict.fromkeys(needed)
    source, (down, across), out = operation.source, operation.window, operation.out
    weights, bias = file.values(operation.filter.weights), operation.filter.bias
    is_float = source.type == "float32"
    biases = np.zeros(out.shape[3], "float32" if is_float else "int32") if bias is None else file.values(bias)
    if is_dense_layer(operation):
        depth = source.size // layer.steps
        source, down = source.restrided((1, layer.steps, 1, depth), (0, depth, 0, 1)), replace(down, taps=layer.steps)
        biases = (biases - operation.zero_point * weights.sum(axis=(1, 2, 3), dtype=np.int64)).astype(np.int32)
    packed = file.array(f"{name}_weights", packed_weights(operation, weights, layer.steps), not is_float)
    workspace = layer.workspace and layer.workspace.with_axis(0).with_axis(2).sliced(3, 0, 1)
    bounds, finish = _finish(file, name, operation, biases)
    offsets = _sizes(file, -operation.zero_point, weight_offset(operation), *bounds)
    fields = {
        "source, out, workspace": ", ".join(_rows(file, view) for view in (source, out, workspace)),
        "down, across": f"{_axis(file, down)}, {_axis(file, across)}",
        "inputs, outputs, pixels": _sizes(file, source.shape[3], out.shape[3], pixels_at_once(operation)),
        "offsets of input, weights and output; low, high": offsets,
    }
    lines = [*(f"  {text},  // {about}" for about, text in fields.items()), f"  {packed},", f"  {finish}"]
    file.definitions.append("\n".join([comment, f"static const Layer {name} = {{", *lines, "};"]))
    if layer.steps == 1 and (rows := out.shape[0] * out.shape[1]) > 1:
        return f"for (int32_t row = 0; row < {rows}; row++) {kernel}(arena, &{name}, row);"
    return f"{kernel}(arena, &{name}, {step if layer.steps > 1 else 0});"


def _sizes(file: SourceFile, *sizes: int) -> str:
    file.largest_size = max(file.largest_size, *map(abs, sizes))
    return ", ".join(map(str, sizes))


def _rows(file: SourceFile, view: View | None) -> str:
    if view is None:
        return "{0, 0, 0, 0, 0}"
    table, start, step = file.rows(view, view.strides[1])
    image_step, _, pixel_step, _ = (stride * view.buffer.item_size for stride in view.strides)
    return f"{{{table or 0}, {start}, {_sizes(file, step, pixel_step)}, {image_step}}}"


def _axis(file: SourceFile, axis: WindowAxis) -> str:
    return f"{{{_sizes(file, axis.size, axis.outputs, axis.taps, axis.stride, axis.dilation, axis.before)}}}"


def _finish(file: SourceFile, name: str, operation: Convolve, biases: Array) -> tuple[tuple[int, int, int], str]:
    """The output's offset and bounds; and the fields from `biases` on."""
    activation = activation_of(operation.expr)
    assert activation
    if operation.source.type == "float32":
        with np.errstate(over="ignore"):
            biases = np.append(biases, activation[:2]).astype(np.float32)
        return (0, 0, 0), f"{file.array(f'{name}_biases', biases)}, 0, 0, 0"
    stored = file.array(f"{name}_biases", biases)
    if (numbers := requantization_of(operation.filter.scaling, activation)) is None:
        return (0, 0, 0), f"{stored}, store_sums, 0, 0"
    low, high = int(activation.low + activation.offset), int(activation.high + activation.offset)
    is_per_channel, is_all_of_int8 = len(numbers.shifts) > 1, (low, high) == (-128, 127)
    function = numbers.rounding.lower() + "_per_channel" * is_per_channel + "_clamped" * (not is_all_of_int8)
    definition = _FINISH.format(function, numbers.rounding, int(is_per_channel), int(is_all_of_int8))
    if definition not in file.definitions:
        file.definitions.append(definition)
    multipliers = file.array(f"{name}_multipliers", numbers.multipliers)
    shifts = file.array(f"{name}_shifts", numbers.shifts)
    return (activation.offset, low, high), f"{stored}, {function}, {multipliers}, {shifts}"
