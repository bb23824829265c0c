"""A model's nodes as TensorFlow Lite Micro sees them: with the shapes in the file, which it never recomputes."""

import math
from dataclasses import dataclass

from ...schema import Model, Operator, Options, TensorSpec, decode_flexbuffer, dtype_of
from ...system.caching import cached_property


@dataclass(frozen=True, eq=False)
class MicroNode:
    model: Model
    subgraph: int
    index: int
    operator: Operator

    @property
    def op(self) -> str:
        return self.operator.op

    @cached_property
    def options(self) -> Options:
        return decode_flexbuffer(self.operator.custom_options) if self.operator.is_custom else self.operator.options

    @cached_property
    def inputs(self) -> list[TensorSpec]:
        """The inputs, without optional ones that are absent."""
        return [self._tensor(k) for k in self.operator.inputs if k >= 0]

    @cached_property
    def outputs(self) -> list[TensorSpec]:
        return [self._tensor(k) for k in self.operator.outputs]

    def optional(self, slot: int) -> TensorSpec | None:
        inputs = self.operator.inputs
        return self._tensor(inputs[slot]) if slot < len(inputs) and inputs[slot] >= 0 else None

    def input(self, slot: int) -> TensorSpec:
        if (tensor := self.optional(slot)) is None:
            raise LookupError(slot)
        return tensor

    def _tensor(self, index: int) -> TensorSpec:
        return self.model.subgraphs[self.subgraph].tensors[index]


def nodes_of(model: Model) -> list[MicroNode]:
    """The nodes of every subgraph, since all are prepared, even those that are never called."""
    graphs = enumerate(model.subgraphs)
    return [MicroNode(model, g, k, operator) for g, graph in graphs for k, operator in enumerate(graph.operators)]


def elements(tensor: TensorSpec) -> int:
    return math.prod(tensor.shape)


def byte_size(tensor: TensorSpec) -> int:
    return elements(tensor) * (4 if tensor.type == "resource" else dtype_of(tensor.type).itemsize)


def is_constant(tensor: TensorSpec) -> bool:
    return tensor.data is not None and tensor.data.size > 0


def scale_count(tensor: TensorSpec) -> int:
    return tensor.quantization.scales.size if tensor.quantization else 0


def scale_and_zero_point(tensor: TensorSpec) -> tuple[float, int]:
    """The tensor's first scale and first zero point, or zeros if it is not quantized."""
    if not tensor.quantization or not scale_count(tensor):
        return 0.0, 0
    return float(tensor.quantization.scales[0]), int(tensor.quantization.zero_points[0])
