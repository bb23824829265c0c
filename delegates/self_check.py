"""Runs a few small ops on a back end and on NumPy, to catch a CPU, compiler or driver that computes wrongly.

Together, the ops use every instruction that a native target supplies. On OpenCL they also use division, the
exponential, and the local memory through which a work group shares a long sum.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import accumulate, count
from typing import Any

import numpy as np

from ..kernels import Node, NodePath, Rounding, Subgraph, Tensor
from ..kernels.memory import ALIGNMENT, aligned_bytes
from ..kernels.registry import STOCK
from ..kernels.variables import Variables
from ..schema import Array, Limits, Model, Operator, Quantization, Shape, TensorSpec, make_options
from .ir.memory import Place
from .protocol import Backend, Block, Partition, Planner
from .weights import Weights

_CHANNELS = 52  # at every vector width: a pair of registers, a single one, and part of another
_IMAGE = (1, 3, 3, _CHANNELS)
_WINDOW: dict[str, Any] = {"stride_w": 1, "stride_h": 1, "padding": "SAME"}


class _SingleNode:
    """Runs one node that belongs to no graph, by standing in for the interpreter."""

    rounding: Rounding = "litert"

    def __init__(self, op: str, inputs: list[Tensor], output: Tensor, **options: Any) -> None:
        self.model, self.variables = Model(subgraphs=()), Variables()
        self.resources: dict[Hashable, Any] = {}
        self._tensors = {tensor.index: tensor for tensor in (*inputs, output)}
        operator = Operator(op, tuple(range(len(inputs))), (len(inputs),), make_options(op, **options))
        self.node = Node(0, operator, [*inputs, output], STOCK[op, False](), self)
        self.node.kernel.prepare(self.node)
        output.own_memory()

    def subgraph(self, index: int) -> Subgraph:
        raise KeyError(index)

    def array_at(self, place: Place) -> Array:
        return self._tensors[int(place[-1])].array

    def error_at(self, node: NodePath, message: str) -> Exception:
        return RuntimeError(message)

    def agrees(self, backend: Backend) -> bool:
        node, weights = self.node, Weights(self.model, Limits(), lambda _, index: self._tensors[index].array)
        program = backend.compile(Partition([node], {node.output}), weights, key=None)
        program.bind(aligned_bytes(program.scratch_bytes), self).runner()()
        generated = node.output.array.copy()
        node.kernel.eval(node)
        return bool(np.allclose(generated, node.output.array, rtol=0, atol=1e-3))


def first_wrong_op(make_backend: Callable[[Planner], Backend]) -> str | None:
    backend = make_backend(_side_by_side)
    return next((lone.node.op for lone in _nodes(np.random.default_rng(0)) if not lone.agrees(backend)), None)


def _side_by_side(blocks: Sequence[Block]) -> tuple[list[int], int]:
    *offsets, total = accumulate((block.size + -block.size % ALIGNMENT for block in blocks), initial=0)
    return offsets, total


def _nodes(rng: "np.random.Generator") -> Iterator[_SingleNode]:
    numbers = count()

    def tensor(shape: Shape, scale: float = 0, zero_point: int = 0, is_constant: bool = False) -> Tensor:
        """Random int8 values; or uint8 if the zero point is past those, and floats if there is no scale."""
        steps = rng.integers(0, 256, shape, np.uint8).view(np.uint8 if zero_point > 127 else np.int8)
        values = steps if scale else rng.uniform(-1, 1, shape).astype(np.float32)
        quantization = Quantization(np.array([scale], np.float32), np.array([zero_point])) if scale else None
        made = Tensor(next(numbers), TensorSpec("", values.dtype.name, shape, quantization=quantization))
        made.array, made.is_constant = values, is_constant
        return made

    weights = partial(tensor, is_constant=True)
    image, dense, depthwise = tensor(_IMAGE, 0.05, -7), (_CHANNELS, 3, 3, _CHANNELS), (1, 3, 3, _CHANNELS)
    rectified = _WINDOW | {"fused_activation_function": "RELU"}
    yield _SingleNode("CONV_2D", [image, weights(dense, 0.01)], tensor((), 0.7, 3), **_WINDOW)
    yield _SingleNode(
        "CONV_2D", [tensor(_IMAGE, 0.05, 140), weights(dense, 0.01, 131)], tensor((), 0.7, 129), **_WINDOW
    )
    yield _SingleNode("DEPTHWISE_CONV_2D", [image, weights(depthwise, 0.01)], tensor((), 0.1, -90), **rectified)
    yield _SingleNode("ADD", [image, tensor(_IMAGE, 0.03, 11)], tensor((), 0.07, 5))
    yield _SingleNode("TANH", [image], tensor((), 1 / 128))
    yield _SingleNode("CONV_2D", [tensor(_IMAGE), weights(dense)], tensor(()), **_WINDOW)
    yield _SingleNode("FULLY_CONNECTED", [tensor((1, 2048), 0.05, -7), weights((3, 2048), 0.01)], tensor((), 2, 3))
    yield _SingleNode("QUANTIZE", [tensor(_IMAGE)], tensor((), 0.009, 3))
    yield _SingleNode("SOFTMAX", [tensor((2, _CHANNELS))], tensor(()), beta=4.0)
