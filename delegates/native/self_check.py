"""Runs a few small ops both ways, which between them use every instruction that a target supplies."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...kernels import Node, Rounding, Subgraph, Tensor
from ...kernels.registry import STOCK
from ...kernels.tensor import aligned_bytes
from ...schema import Array, Operator, Quantization, Shape, TensorSpec, make_options
from ..protocol import Delegate

_CHANNELS = 51  # at every vector width: a pair of registers, a single one, and part of another
_IMAGE = (1, 3, 2, _CHANNELS)
_WINDOW: dict[str, Any] = {"stride_w": 1, "stride_h": 1, "padding": "SAME"}


class _NoGraph:
    rounding: Rounding = "litert"

    @property
    def resources(self) -> dict[Hashable, Any]:
        return {}

    def subgraph(self, index: int) -> Subgraph:
        raise KeyError(index)


def first_wrong_op(delegate: Delegate) -> str | None:
    return next((node.op for node in _nodes(np.random.default_rng(0)) if not _agrees(delegate, node)), None)


def _nodes(rng: "np.random.Generator") -> Iterator[Node]:
    def tensor(shape: Shape, scale: float = 0, zero_point: int = 0, is_constant: bool = False) -> Tensor:
        """Random int8 values, or floats if there is no scale."""
        values = rng.integers(-128, 128, shape, np.int8) if scale else rng.uniform(-1, 1, shape).astype(np.float32)
        quantization = Quantization(np.array([scale], np.float32), np.array([zero_point])) if scale else None
        made = Tensor(0, TensorSpec("", values.dtype.name, shape, quantization=quantization))
        made.array, made.is_constant = values, is_constant
        return made

    weights = partial(tensor, is_constant=True)
    image, dense, depthwise = tensor(_IMAGE, 0.05, -7), (_CHANNELS, 3, 3, _CHANNELS), (1, 3, 3, _CHANNELS)
    rectified = _WINDOW | {"fused_activation_function": "RELU"}
    yield _node("CONV_2D", [image, weights(dense, 0.01)], tensor((), 0.7, 3), **_WINDOW)
    yield _node("DEPTHWISE_CONV_2D", [image, weights(depthwise, 0.01)], tensor((), 0.1, -90), **rectified)
    yield _node("ADD", [image, tensor(_IMAGE, 0.03, 11)], tensor((), 0.07, 5))
    yield _node("TANH", [image], tensor((), 1 / 128))
    yield _node("CONV_2D", [tensor(_IMAGE), weights(dense)], tensor(()), **_WINDOW)


def _node(op: str, inputs: list[Tensor], output: Tensor, **options: Any) -> Node:
    operator = Operator(op, tuple(range(len(inputs))), (len(inputs),), make_options(op, **options))
    node = Node(0, operator, [*inputs, output], STOCK[op, False](), _NoGraph())
    node.kernel.prepare(node)
    output.own_memory()
    return node


def _agrees(delegate: Delegate, node: Node) -> bool:
    program = delegate.compile([node], {node.output}, shapes_vary=False)
    program.bind([aligned_bytes(block.size) for block in program.scratch])()
    generated: Array = node.output.array.copy()
    node.kernel.eval(node)
    return bool(np.allclose(generated, node.output.array, rtol=0, atol=1e-3))
