"""Another graph of the model, as a function that a kernel calls."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from .. import schema
from ..schema import Array, Model, Operator, Shape
from .checks import require
from .node import InlinedGraph, Node
from .tensor import Tensor

_CALLING_OPS = {"IF": 1, "STABLEHLO_CASE": 1, "STABLEHLO_COMPOSITE": 0, "WHILE": None, "STABLEHLO_WHILE": None}
"""For ops that pass their quantization on to the called graph: the position of the first input that is an argument."""


def definition_of(node: Node, index: int) -> schema.Subgraph:
    """A subgraph as the file has it, for ops that read it instead of running it."""
    return node.context.subgraph(index).spec


def as_called(model: Model) -> list[schema.Subgraph]:
    """Returns the model's subgraphs, each adjusted to how it is called.

    An argument replaces any value that the file stores for that input. An input or output that has no quantization
    takes it from the first IF, STABLEHLO_CASE or STABLEHLO_COMPOSITE that calls the subgraph.
    """
    graphs = list(model.subgraphs)
    calls = {k: [op for op in graph.operators if op.op in _CALLING_OPS] for k, graph in enumerate(graphs)}
    callers: dict[int, list[int]] = {k: [] for k in calls}
    for k, operators in calls.items():
        for callee in (callee for operator in operators for callee in schema.called_subgraphs(operator)):
            callers[callee].append(k)
    for k in TopologicalSorter(callers).static_order():
        for operator in calls[k]:
            for callee in schema.called_subgraphs(operator):
                graphs[callee] = _as_called_by(graphs[callee], operator, graphs[k])
    return graphs


def _as_called_by(graph: schema.Subgraph, operator: Operator, caller: schema.Subgraph) -> schema.Subgraph:
    specs = graph.tensors
    stored = (k for k in graph.inputs if k >= 0 and specs[k].data is not None and not specs[k].is_variable)
    changed = {k: replace(specs[k], data=None) for k in stored}
    if (first := _CALLING_OPS[operator.op]) is not None:
        pairs = (
            *zip(graph.inputs, operator.inputs[first:], strict=False),
            *zip(graph.outputs, operator.outputs, strict=False),
        )
        for inner, outer in pairs:
            if min(inner, outer) >= 0 and (quantization := caller.tensors[outer].quantization):
                spec = changed.get(inner, specs[inner])
                changed |= {} if spec.quantization else {inner: replace(spec, quantization=quantization)}
    return replace(graph, tensors=tuple(changed.get(k, spec) for k, spec in enumerate(specs))) if changed else graph


class Callee:
    """A subgraph whose inputs have been checked against `arguments`. Inputs that it never reads are not copied."""

    def __init__(self, node: Node, index: int, arguments: Sequence[Tensor]) -> None:
        self.index, self._graph, self._arguments = index, node.context.subgraph(index), arguments
        self._inlined: list[InlinedGraph | None] = []
        inputs, spec = self._graph.inputs, self._graph.spec
        count = len(inputs)
        require(count == len(arguments), f"subgraph {index} takes {count} inputs, and is given {len(arguments)}")
        read = {*spec.outputs, *(k for operator in spec.operators for k in operator.inputs)}
        self.used_positions = [slot for slot, tensor in enumerate(inputs) if tensor.index in read]
        for slot in self.used_positions:
            wanted, given = inputs[slot].type, arguments[slot].type
            require(wanted == given, f"input {slot} of subgraph {index} is {wanted}, and is given {given}")

    def require_results(self, types: Sequence[str]) -> None:
        found = [tensor.type for tensor in self._graph.outputs]
        require(found == list(types), f"subgraph {self.index} returns {found}, and should return {list(types)}")

    def passed_through(self) -> dict[int, int]:
        """Maps each result that is simply one of the inputs to the position of that input."""
        inputs = self._graph.inputs
        slots = {inputs[slot].index: slot for slot in self.used_positions}
        return {k: slots[tensor.index] for k, tensor in enumerate(self._graph.outputs) if tensor.index in slots}

    def result_shapes(self, shapes: Sequence[Shape]) -> list[Shape] | None:
        """Prepares the graph for arguments of these shapes. None means that the results' shapes depend on data."""
        fitted = [tensor.shape for tensor in self._graph.inputs]
        for slot in self.used_positions:
            fitted[slot] = shapes[slot]
        return self._graph.output_shapes(fitted)

    def inlined(self, changing: Set[int] = frozenset()) -> InlinedGraph | None:
        """The graph, prepared for this call alone. Arguments at the positions in `changing` are never constants."""
        if not self._inlined:
            self._inlined.append(self._graph.inlined(self._arguments, changing))
        return self._inlined[0]

    def call(self, values: Sequence[Array]) -> list[Array]:
        """Runs the graph. The results are the graph's own memory, and are valid until its next call."""
        given: list[Array | None] = [None] * len(values)
        for slot in self.used_positions:
            given[slot] = values[slot]
        return self._graph.call(given)

    def call_again(self, values: Sequence[Array]) -> list[Array]:
        """A faster `call`, for a loop that has already called the graph once."""
        inputs = self._graph.inputs
        for slot in self.used_positions:
            value, memory = values[slot], inputs[slot].array
            if value is not memory:
                if value.shape != memory.shape:
                    return self.call(values)
                memory[...] = value
        self._graph.invoke()
        return [tensor.array for tensor in self._graph.outputs]

    def bound_to(self, values: Sequence[Array]) -> Callable[[], None]:
        """Returns a function that runs the graph on these arrays' current contents. A resize invalidates it."""
        inputs, invoke = self._graph.inputs, self._graph.invoke
        pairs = ((inputs[slot].array, values[slot]) for slot in self.used_positions)
        copies = [(_flat(memory), _flat(value)) for memory, value in pairs if value is not memory]

        def call() -> None:
            for memory, value in copies:
                memory[:] = value
            invoke()

        return call


def _flat(array: Array) -> Any:
    """A view to copy through. For a few bytes, a memoryview is quicker than NumPy."""
    flat = array.reshape(-1)
    return flat if array.dtype.hasobject else flat.view(np.uint8).data
