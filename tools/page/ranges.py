"""The range and histogram of a tensor's real values, and the share of them that quantization clipped.

A stored value at the end of its range may have been clipped, or may belong there. To tell which, the node runs once
more in float32, on the same inputs.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...interpreter import quantization_of, run_dynamic
from ...kernels import Node, Tensor
from ...kernels.arithmetic.quantization import integer_range, quantized_steps
from ...kernels.registry import is_stock
from ...models.session import real_values
from ...schema import Array, TensorSpec

_BOUNDED = ("SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION")  # their results always fit the quantized range
_BINS = 32


class Clipped(NamedTuple):
    """The shares of a tensor's values that were clipped at each end of its range."""

    low: float
    high: float


def clipped_input(tensor: Tensor, real: Array | None) -> Clipped | None:
    """How much of an input was clipped when it was quantized from the numbers `real`."""
    if real is None or not real.size or not (quantization := quantization_of(tensor)):
        return None
    steps, (lowest, highest) = quantized_steps(real, quantization), integer_range(tensor.type)
    # One step beyond the end does not count, because a range of -1 to 1 commonly ends just short of 1.
    return Clipped(float(np.mean(steps < lowest - 1)), float(np.mean(steps > highest + 1)))


def clipped_output(node: Node, output: Tensor) -> Clipped | None:
    """How much the node clipped in its last run. None if the output is not quantized, or the op has no float form."""
    if not (quantization_of(output) and output.scale > 0):
        return None
    lowest, highest = integer_range(output.type)
    is_low, is_high = output.array == lowest, output.array == highest
    if node.op in _BOUNDED or not (is_low.any() or is_high.any()):
        return Clipped(0, 0)
    exact = _output_in_float(node, output)
    if exact is None:
        return None
    steps = exact.astype(np.float64) / output.scale + output.zero_point
    low, high = (float(mask.mean()) for mask in (is_low & (steps < lowest - 0.5), is_high & (steps > highest + 0.5)))
    # Older converters drop a ReLU or ReLU6, and leave its work to the output's range.
    is_relu = output.zero_point == lowest and node.options.get("fused_activation_function") == "NONE"
    is_relu6 = is_relu and abs(output.scale * (highest - lowest) - 6) < output.scale
    return Clipped(0 if is_relu else low, 0 if is_relu6 else high)


def _output_in_float(node: Node, output: Tensor) -> Array | None:
    has_state = node.kernel.stateful or any(tensor.spec.is_variable for tensor in node.inputs)
    if has_state or not is_stock(node.spec, type(node.kernel)):
        return None
    if node.op == "QUANTIZE":
        return real_values(node.input(0), node.input(0).array)
    tensors = [_unquantized(index, tensor) for index, tensor in enumerate((*node.inputs, *node.outputs))]
    positions = iter(range(len(tensors)))
    inputs = tuple(-1 if tensor is None else next(positions) for tensor in node.slots)
    spec = replace(node.spec, inputs=inputs, outputs=tuple(positions), intermediates=())
    float_node = Node(node.index, spec, tensors, type(node.kernel)(), node.context, node.subgraph)
    try:
        for ours, theirs in zip(float_node.inputs, node.inputs, strict=True):
            ours.make_constant(real_values(theirs, theirs.array))
        with np.errstate(all="ignore"):
            run_dynamic(float_node, needs_values=True)
    except (ValueError, RuntimeError):
        return None
    exact = float_node.outputs[node.outputs.index(output)].array
    return exact if exact.shape == output.shape else None


def _unquantized(index: int, tensor: Tensor) -> Tensor:
    return Tensor(index, TensorSpec(tensor.name, "float32" if quantization_of(tensor) else tensor.type, tensor.shape))


class _Histogram(NamedTuple):
    low: float
    high: float
    counts: Array


class Ranges:
    """Collects a tensor's values over one run of its subgraph or several."""

    def __init__(self) -> None:
        self._histograms: list[_Histogram] = []
        self._clipped: list[Clipped | None] = []  # each share times its number of values
        self._size = self._not_finite = 0

    def add(self, tensor: Tensor, clipped: Clipped | None = None) -> None:
        """Adds the values that the tensor holds now."""
        if tensor.dtype.kind in "Oc" or not tensor.size or tensor.array.shape != tensor.shape:
            return
        real = real_values(tensor, tensor.array).astype(np.float64)
        finite = real[np.isfinite(real)]
        self._size, self._not_finite = self._size + real.size, self._not_finite + real.size - finite.size
        self._clipped.append(clipped and Clipped(clipped.low * real.size, clipped.high * real.size))
        if finite.size:
            low, high = float(finite.min()), float(finite.max())
            self._histograms.append(_Histogram(low, high, np.bincount(_bins(finite, low, high), minlength=_BINS)))

    def facts(self) -> dict[str, Any]:
        found: dict[str, Any] = {"notFinite": self._not_finite}
        if self._histograms:
            low, high = min(each.low for each in self._histograms), max(each.high for each in self._histograms)
            counts, centres = np.zeros(_BINS, int), (np.arange(_BINS) + 0.5) / _BINS
            for each in self._histograms:
                np.add.at(counts, _bins(each.low * (1 - centres) + each.high * centres, low, high), each.counts)
            found |= {"min": low, "max": high, "histogram": counts.tolist()}
        known = [each for each in self._clipped if each is not None]
        if known and len(known) == len(self._clipped):
            found |= {
                "clippedLow": sum(each.low for each in known) / self._size,
                "clippedHigh": sum(each.high for each in known) / self._size,
            }
        return found


def _bins(values: Array, low: float, high: float) -> Array:
    """The bin of each value. The numbers are halved first, so that subtracting them cannot overflow."""
    return np.asarray(((values / 2 - low / 2) / (high / 2 - low / 2 or 1) * _BINS).astype(int).clip(0, _BINS - 1))
