"""Decides which nodes with constant inputs are computed once, during allocate."""

import sys

from ..kernels import Node, Tensor
from ..kernels.registry import is_stock
from ..schema import Model
from ..schema.limits import ALWAYS_UNPACKED

_GROWTH = 40  # int2 weights to float32, and then through a transpose
_ALWAYS_FOLDED = 256  # bytes; later nodes need such shapes and axes in prepare
_BYTES_FOR_A_COPY = 2**16


def folds_lazily(node: Node) -> bool:
    """Widened weights are only worked out if NumPy needs them. A back end packs them straight from the file."""
    is_widening = node.op == "DEQUANTIZE" and not node.spec.is_custom and node.output.type == "float32"
    return is_widening and not node.input(0).spec.block_quantization


class Folding:
    """Folded values never share memory, so they get an allowance. Past it, nodes run at each invoke, in the arena."""

    def __init__(self, allowance: int, counts_lazy_folds: bool) -> None:
        self._bytes_left, self._counts_lazy_folds = allowance, counts_lazy_folds
        self._held: dict[Tensor, int] = {}
        self.has_refused = False

    @classmethod
    def for_model(cls, model: Model, unpacked_bytes: int) -> "Folding":
        stored = (tensor.data for graph in model.subgraphs for tensor in graph.tensors if tensor.data is not None)
        in_file = (
            sum({id(data): data.size for data in stored}.values()) if model.content is None else len(model.content)
        )
        return cls(ALWAYS_UNPACKED + _GROWTH * in_file + 2 * unpacked_bytes, counts_lazy_folds=True)

    @classmethod
    def for_copy(cls) -> "Folding":
        """There may be a copy of a graph for each of very many calls, and none of them ever runs on NumPy."""
        return cls(_BYTES_FOR_A_COPY, counts_lazy_folds=False)

    @classmethod
    def unlimited(cls) -> "Folding":
        return cls(sys.maxsize, counts_lazy_folds=False)

    def allows(self, node: Node) -> bool:
        if not all(tensor.is_constant for tensor in node.inputs):
            return False
        if node.kernel.stateful or not is_stock(node.spec, node.kernel):
            return False
        size = sum(0 if t.is_dynamic else t.nbytes - self._held.get(t, 0) for t in node.outputs)
        is_small = all(not t.is_dynamic and t.nbytes <= _ALWAYS_FOLDED for t in node.outputs)
        fits = is_small or size <= self._bytes_left or (folds_lazily(node) and not self._counts_lazy_folds)
        self.has_refused |= not fits
        return fits

    def record(self, tensor: Tensor) -> None:
        if self._counts_lazy_folds or not tensor.made_from:
            self._bytes_left += self._held.get(tensor, 0) - tensor.nbytes
            self._held[tensor] = tensor.nbytes
