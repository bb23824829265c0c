"""Another graph of the model, as a function that a kernel calls."""

from collections.abc import Callable, Sequence, Set
from operator import is_
from typing import Any

import numpy as np

from .. import schema
from ..schema import Array, Shape
from .checks import require
from .node import InlinedGraph, Node
from .tensor import Tensor


def definition_of(node: Node, index: int) -> schema.Subgraph:
    """A subgraph as the file has it, for ops that read it instead of running it."""
    return node.context.subgraph(index).spec


def reachable_from(node: Node, index: int) -> set[int]:
    """This subgraph, and all that it may call."""
    seen, waiting = {index}, [index]
    while waiting:
        operators = definition_of(node, waiting.pop()).operators
        found = {called for operator in operators for called in schema.called_subgraphs(operator)} - seen
        seen |= found
        waiting += found
    return seen


class Callee:
    """A subgraph whose inputs have been checked against `arguments`. Inputs that it never reads are not copied."""

    def __init__(self, node: Node, index: int, arguments: Sequence[Tensor]) -> None:
        self.index, self._graph, self._arguments = index, node.context.subgraph(index), arguments
        self._inlined: list[InlinedGraph | None] = []
        self._inputs, self.outputs = self._graph.inputs, self._graph.outputs
        count = len(self._inputs)
        require(count == len(arguments), f"subgraph {index} takes {count} inputs, and is given {len(arguments)}")
        spec = self._graph.spec
        read = {*spec.outputs, *(k for operator in spec.operators for k in operator.inputs)}
        self._used = [(slot, tensor) for slot, tensor in enumerate(self._inputs) if tensor.index in read]
        self._copies: list[tuple[Any, Any]] = []
        self._copied: list[Array] = []  # the arrays that those are views on
        for slot, tensor in self._used:
            given = arguments[slot].type
            require(tensor.type == given, f"input {slot} of subgraph {index} is {tensor.type}, and is given {given}")
        for tensor in self._inputs:
            if tensor.is_constant:  # the argument takes the place of the stored value
                tensor.is_constant, tensor.is_known, tensor.origin = False, False, None
                tensor.own_memory()

    def require_results(self, types: Sequence[str]) -> None:
        found = [tensor.type for tensor in self.outputs]
        require(found == list(types), f"subgraph {self.index} returns {found}, and should return {list(types)}")

    def inherit_quantization(self, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        """An input or output of the graph that has no quantization takes the caller's."""
        for inner, outer in zip([*self._inputs, *self.outputs], [*arguments, *results], strict=True):
            inner.quantization = inner.quantization or outer.quantization

    def passed_through(self) -> dict[int, int]:
        """For each result that is the very memory of an input, that input's position."""
        slots = {tensor: slot for slot, tensor in self._used}
        return {position: slots[tensor] for position, tensor in enumerate(self.outputs) if tensor in slots}

    def result_shapes(self, shapes: Sequence[Shape]) -> list[Shape] | None:
        """Prepares the graph for arguments of these shapes. None means that the results' shapes depend on data."""
        fitted = [tensor.shape for tensor in self._inputs]
        for slot, _ in self._used:
            fitted[slot] = shapes[slot]
        return self._graph.output_shapes(fitted)

    def used_positions(self) -> list[int]:
        return [slot for slot, _ in self._used]

    def inlined(self, changing: Set[int] = frozenset()) -> InlinedGraph | None:
        """The graph, prepared for this call alone. Arguments at the positions in `changing` are never constants."""
        if not self._inlined:
            self._inlined.append(self._graph.inlined(self._arguments, changing))
        return self._inlined[0]

    def call(self, values: Sequence[Array]) -> list[Array]:
        """The results are the graph's own memory, good until its next call. Call `result_shapes` once first."""
        given: list[Array | None] = [None] * len(self._inputs)
        for slot, _ in self._used:
            given[slot] = values[slot]
        return self._graph.call(given)

    def call_again(self, values: Sequence[Array]) -> list[Array]:
        """A cheaper `call`, for a loop that has made one already."""
        for slot, tensor in self._used:
            value, memory = values[slot], tensor.array
            if value is not memory:
                if value.shape != memory.shape:
                    return self.call(values)
                memory[...] = value
        self._graph.invoke()
        return [tensor.array for tensor in self.outputs]

    def bound_to(self, values: Sequence[Array]) -> Callable[[], None]:
        """The cheapest call, on whatever these arrays then hold. It is good until the graph is resized."""
        memories, given = [tensor.array for _, tensor in self._used], [values[slot] for slot, _ in self._used]
        if not (self._copied and all(map(is_, self._copied, memories + given))):  # making views takes microseconds
            pairs = zip(memories, given, strict=True)
            self._copies = [(_flat(memory), _flat(value)) for memory, value in pairs if value is not memory]
            self._copied = memories + given
        copies, invoke = self._copies, self._graph.invoke

        def call() -> None:
            for memory, value in copies:
                memory[:] = value
            invoke()

        return call


def _flat(array: Array) -> Any:
    """A view to copy through. For a few bytes, a memoryview is quicker than NumPy."""
    flat = array.reshape(-1)
    return flat if array.dtype.hasobject else flat.view(np.uint8).data
