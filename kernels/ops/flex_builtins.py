"""Flex ops that only rename a builtin. Each runs that builtin's kernel on a node made for it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...schema import BUILTIN_OPS, Array, Operator, encode_flexbuffer, make_options
from ...schema.model.node_def import decode_node_def
from ..arithmetic.products import Derived
from ..checks import require_rank
from ..errors import KernelError
from ..flex_names import ALIASES
from ..node import Node
from ..parameters import DescribedKernel
from ..parameters.twins import Rearranged, TwinParameters
from ..registry import STOCK, custom
from ..tensor import Tensor

_STATEFUL = (
    *("RandomUniform", "RandomStandardNormal", "Multinomial"),
    *("ReadVariableOp", "AssignVariableOp", "LookupTableImportV2", "LookupTableFindV2"),
)


class _Weights:
    """Weights in TensorFlow's layout, as a tensor in the builtin's."""

    def __init__(self, source: Tensor, rearrange: Callable[[Array], Array]) -> None:
        require_rank(source, 4, "the filter")
        layout = rearrange(np.empty(source.shape, np.uint8))
        self.tensor = Tensor(source.index, replace(source.spec, shape=layout.shape, data=None, sparsity=None))
        self.tensor.is_constant = source.is_constant
        self.description = Rearranged(self.tensor, source, layout.strides)
        self._rearrange = rearrange
        self._values: Derived[Array] = Derived(source)

    def refresh(self) -> None:
        self.tensor.array = self._values.get(lambda values: np.ascontiguousarray(self._rearrange(values)))


@custom(*(f"Flex{name}" for name in ALIASES if name not in _STATEFUL))
class Renamed(DescribedKernel):
    """A TensorFlow op that runs as the builtin with the same meaning."""

    def prepare(self, node: Node) -> None:
        alias = ALIASES[node.op.removeprefix("Flex")]
        options = alias.options(decode_node_def(node.spec.custom_options), node)
        if isinstance(alias.inputs, slice):
            inputs = list(node.expect_inputs(len(node.slots))[alias.inputs])
        else:
            inputs = [node.input(slot) for slot in alias.inputs]
        self.weights = _Weights(node.input(1), alias.weights) if alias.weights else None
        if self.weights:
            inputs[1] = self.weights.tensor
        tensors = [*inputs, *node.outputs]
        slots = tuple(range(len(tensors)))
        spec = Operator(alias.builtin, slots[: len(inputs)], slots[len(inputs) :])
        if alias.builtin in BUILTIN_OPS:
            try:
                spec = replace(spec, options=make_options(alias.builtin, **options))
            except ValueError as error:  # an attribute's text is none of its choices
                raise KernelError(f"its {error}") from None
        else:
            spec = replace(spec, is_custom=True, custom_options=encode_flexbuffer(options))
        self.inner = Node(node.index, spec, tensors, STOCK[spec.op, spec.is_custom](), node.context, node.subgraph)
        self.inner.kernel.prepare(self.inner)

    def describe(self, node: Node) -> TwinParameters | None:
        return None if self.stateful else TwinParameters(self.inner, self.weights.description if self.weights else None)

    def eval(self, node: Node) -> None:
        if self.weights:
            self.weights.refresh()
        self.inner.kernel.eval(self.inner)


@custom(*(f"Flex{name}" for name in _STATEFUL))
class RenamedStateful(Renamed):
    """A TensorFlow op with state or randomness that runs as the builtin with the same meaning."""

    stateful = True
