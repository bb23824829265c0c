"""Decides which nodes with constant inputs are computed once, during allocate."""

from ..kernels import Node, Tensor
from ..kernels.registry import is_stock
from ..schema import Model
from ..schema.limits import ALWAYS_UNPACKED

_GROWTH = 40  # int2 weights to float32, and then through a transpose
_ALWAYS_FOLDED = 256  # bytes; later nodes need such shapes and axes in prepare


class Folding:
    """Folded values never share memory, so they get an allowance. Past it, nodes run at each invoke, in the arena."""

    def __init__(self, model: Model, unpacked_bytes: int) -> None:
        stored = {id(t.data): t.data.size for graph in model.subgraphs for t in graph.tensors if t.data is not None}
        in_file = sum(stored.values()) if model.content is None else len(model.content)
        self._bytes_left = ALWAYS_UNPACKED + _GROWTH * in_file + 2 * unpacked_bytes
        self._held: dict[Tensor, int] = {}

    def allows(self, node: Node) -> bool:
        if not all(tensor.is_constant for tensor in node.inputs):
            return False
        if node.kernel.stateful or not is_stock(node.spec, node.kernel):
            return False
        sizes = (0 if t.is_dynamic else t.nbytes - self._held.get(t, 0) for t in node.outputs)
        return sum(sizes) <= self._bytes_left or all(
            not t.is_dynamic and t.nbytes <= _ALWAYS_FOLDED for t in node.outputs
        )

    def record(self, tensor: Tensor) -> None:
        self._bytes_left += self._held.get(tensor, 0) - tensor.nbytes
        self._held[tensor] = tensor.nbytes
