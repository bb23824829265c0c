"""The TensorFlow ops of training that have no builtin: gradients of activations and broadcasts, and losses."""

from collections.abc import Callable
from itertools import zip_longest

import numpy as np

from ...schema import Array
from ...schema.model.node_def import decode_node_def
from ..arithmetic.indexing import in_range
from ..bases.elementwise import Elementwise, broadcast_shape, widened
from ..bases.flex_windows import require_channels_last
from ..checks import (
    FLOATS,
    INDICES,
    known_ints,
    number_option,
    require,
    require_rank,
    require_rank_at_least,
    require_same_type,
    require_type,
)
from ..node import Kernel, Node
from ..registry import custom

# The arguments are in each op's own order: x is the activation's input, y its output, and dy the gradient of that.
_ACTIVATION_GRADIENTS: dict[str, Callable[[Array, Array], Array]] = {
    "FlexReluGrad": lambda dy, x: dy * (x > 0),
    "FlexRelu6Grad": lambda dy, x: dy * ((x > 0) & (x < 6)),
    "FlexEluGrad": lambda dy, y: np.where(y < 0, dy * (y + 1), dy),
    "FlexSoftplusGrad": lambda dy, x: dy / (1 + np.exp(-x)),
    "FlexSigmoidGrad": lambda y, dy: dy * y * (1 - y),
    "FlexTanhGrad": lambda y, dy: dy * (1 - y * y),
    "FlexSqrtGrad": lambda y, dy: dy / (2 * y),
    "FlexRsqrtGrad": lambda y, dy: dy * y**3 / -2,
}


@custom(*_ACTIVATION_GRADIENTS)
class ActivationGradient(Elementwise):
    """Backpropagates a gradient through the function that the op's name gives."""

    arity = 2

    def configure(self, node: Node) -> None:
        self.gradient = _ACTIVATION_GRADIENTS[node.op]

    def formula(self, *arrays: Array) -> Array:
        return self.gradient(*arrays)


@custom("FlexLeakyReluGrad")
class LeakyReluGradient(Elementwise):
    """Backpropagates a gradient through a leaky ReLU."""

    arity = 2

    def configure(self, node: Node) -> None:
        self.alpha = number_option(decode_node_def(node.spec.custom_options), "alpha", 0.2)

    def formula(self, *arrays: Array) -> Array:
        dy, x = arrays
        return np.where(x > 0, dy, dy * self.alpha)


@custom("FlexBiasAddGrad")
class BiasGradient(Kernel):
    """Sums a gradient over all axes but the channels."""

    def prepare(self, node: Node) -> None:
        (gradient,) = node.expect_inputs(1)
        require_channels_last(decode_node_def(node.spec.custom_options))
        require_type(gradient, FLOATS)
        require_same_type(gradient, node.output)
        require_rank_at_least(gradient, 1)
        node.output.resize(gradient.shape[-1:])

    def eval(self, node: Node) -> None:
        gradient = node.input(0).array
        node.output.array[...] = gradient.sum(axis=tuple(range(gradient.ndim - 1)), dtype=np.float64)


@custom("FlexBroadcastGradientArgs")
class BroadcastAxes(Kernel):
    """For each of two shapes that broadcast, the axes of the result over which its gradient is summed."""

    def prepare(self, node: Node) -> None:
        require_same_type(*node.expect_inputs(2), *node.expect_outputs(2))
        require_type(node.input(0), INDICES, "a shape")
        first, second = (known_ints(tensor, "a shape") for tensor in node.inputs)
        pairs = list(zip_longest(first[::-1], second[::-1], fillvalue=1))[::-1]
        problem = f"the shapes {list(first)} and {list(second)} do not broadcast"
        require(all(a == b or 1 in (a, b) for a, b in pairs), problem)
        is_same = all(a == b for a, b in pairs) and len(first) == len(second)
        for side, output in enumerate(node.outputs):
            output.make_constant([axis for axis, pair in enumerate(pairs) if pair[side] == 1 and not is_same])


@custom("FlexSoftmaxCrossEntropyWithLogits")
class CrossEntropy(Kernel):
    """Each row's cross-entropy between softmax(logits) and target probabilities, and the logits' gradient."""

    def prepare(self, node: Node) -> None:
        logits, targets = node.expect_inputs(2)
        require_same_type(logits, targets)
        self.resize_outputs(node, broadcast_shape(node.inputs))

    def resize_outputs(self, node: Node, shape: tuple[int, ...]) -> None:
        losses, gradient = node.expect_outputs(2)
        require_type(node.input(0), FLOATS, "the logit tensor")
        require_same_type(node.input(0), losses, gradient)
        require(len(shape) == 2 and shape[1], f"the logits have shape {list(shape)}, and should be [batch, classes]")
        losses.resize(shape[:1])
        gradient.resize(shape)

    def eval(self, node: Node) -> None:
        (logits, targets), (losses, gradient) = (widened(tensor.array) for tensor in node.inputs), node.outputs
        log_shares = _log_softmax(np.broadcast_to(logits, gradient.shape))
        losses.array[...] = -(targets * log_shares).sum(axis=1)
        gradient.array[...] = np.exp(log_shares) - targets


@custom("FlexSparseSoftmaxCrossEntropyWithLogits")
class SparseCrossEntropy(CrossEntropy):
    """Each row's cross-entropy between the softmax of logits and one class number, and its gradient for the logits."""

    def prepare(self, node: Node) -> None:
        logits, labels = node.expect_inputs(2)
        require_rank(logits, 2, "the logit tensor")
        require_type(labels, INDICES, "the label tensor")
        problem = f"the labels are {labels}, and should be one class number for each of {logits.shape[0]} rows"
        require(labels.shape == logits.shape[:1], problem)
        self.resize_outputs(node, logits.shape)

    def eval(self, node: Node) -> None:
        (logits, labels), (losses, gradient) = node.inputs, node.outputs
        chosen = np.arange(labels.size), in_range(labels.array, logits.shape[1], "label")
        log_shares = _log_softmax(widened(logits.array))
        shares = np.exp(log_shares)
        shares[chosen] -= 1
        losses.array[...], gradient.array[...] = -log_shares[chosen], shares


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
