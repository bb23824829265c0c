"""How many of a quantized output's values were clamped, as opposed to lying at an end of the range by right.

The stored values cannot tell these apart. So the node runs once more, in float32 on the same inputs.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...interpreter import quantization_of, run_dynamic
from ...kernels import Node, Tensor
from ...kernels.arithmetic.quantization import integer_range, quantized_steps
from ...kernels.registry import is_stock
from ...models.session import real_values
from ...schema import Array, TensorSpec

_BOUNDED = ("SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION")  # their own range is the quantized one


class Clamped(NamedTuple):
    """Shares of a tensor's values."""

    low: float
    high: float


def clamped_input(tensor: Tensor, real: Array | None) -> Clamped | None:
    """For an input that was quantized from the numbers `real`."""
    if real is None or not real.size or not (quantization := quantization_of(tensor)):
        return None
    steps, (lowest, highest) = quantized_steps(real, quantization), integer_range(tensor.type)
    # One step over is no loss: a range of -1 to 1 commonly ends just short of 1.
    return Clamped(float(np.mean(steps < lowest - 1)), float(np.mean(steps > highest + 1)))


def clamped_output(node: Node, output: Tensor) -> Clamped | None:
    """For a node that has just run. None if the output is not quantized, or the op has no float form to tell by."""
    if not (quantization_of(output) and output.scale > 0):
        return None
    lowest, highest = integer_range(output.type)
    is_low, is_high = output.array == lowest, output.array == highest
    if node.op in _BOUNDED or not (is_low.any() or is_high.any()):
        return Clamped(0, 0)
    exact = _in_float(node, output)
    if exact is None:
        return None
    steps = exact.astype(np.float64) / output.scale + output.zero_point
    low, high = (float(mask.mean()) for mask in (is_low & (steps < lowest - 0.5), is_high & (steps > highest + 0.5)))
    # Older converters drop a ReLU or ReLU6, and leave its work to the output's range.
    is_relu = output.zero_point == lowest and node.options.get("fused_activation_function") == "NONE"
    is_relu6 = is_relu and abs(output.scale * (highest - lowest) - 6) < output.scale
    return Clamped(0 if is_relu else low, 0 if is_relu6 else high)


def _in_float(node: Node, output: Tensor) -> Array | None:
    has_state = node.kernel.stateful or any(tensor.spec.is_variable for tensor in node.inputs)
    if has_state or not is_stock(node.spec, type(node.kernel)):
        return None
    if node.op == "QUANTIZE":
        return real_values(node.input(0), node.input(0).array)
    tensors = [_unquantized(index, tensor) for index, tensor in enumerate((*node.inputs, *node.outputs))]
    positions = iter(range(len(tensors)))
    inputs = tuple(-1 if tensor is None else next(positions) for tensor in node.slots)
    spec = replace(node.spec, inputs=inputs, outputs=tuple(positions), intermediates=())
    twin = Node(node.index, spec, tensors, type(node.kernel)(), node.context, node.subgraph)
    try:
        for ours, theirs in zip(twin.inputs, node.inputs, strict=True):
            ours.make_constant(real_values(theirs, theirs.array))
        with np.errstate(all="ignore"):
            run_dynamic(twin, needs_values=True)
    except (ValueError, RuntimeError):
        return None
    exact = twin.outputs[node.outputs.index(output)].array
    return exact if exact.shape == output.shape else None


def _unquantized(index: int, tensor: Tensor) -> Tensor:
    return Tensor(index, TensorSpec(tensor.name, "float32" if quantization_of(tensor) else tensor.type, tensor.shape))
