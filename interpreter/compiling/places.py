"""Tells a compiled program where the interpreter's memory is, and which error to raise when a check fails."""

from collections.abc import Hashable, Sequence, Set
from typing import Any

from ...delegates.ir.memory import Place
from ...kernels import KernelError, NodePath, Tensor
from ...kernels.budget import Budget
from ...kernels.checks import STRAY_INDEX
from ...kernels.errors import NodeError, UncheckedNodeError, blame
from ...kernels.memory import Storage
from ...kernels.registry import is_stock
from ...kernels.variables import VariableName
from ...schema import Array
from ..graph import Graph, has_state
from ..prepare import run_dynamic

_MOST_BYTES = 2**26  # of tensors that are worth computing again for a better message


class Places:
    """`tensors` are the graph's current tensors, and `state` has the indices of those that hold state."""

    def __init__(self, graph: Graph, graphs: Sequence[Graph], tensors: Sequence[Tensor], state: Set[int]) -> None:
        self._graph, self._graphs, self._state = graph, graphs, state
        self.tensors, self.variables = tensors, graph.context.variables

    def array_at(self, place: Place) -> Array:
        match place:
            case "tensor", self._graph.index, int(index):
                return self.tensors[index].array
            case "variable", str(type), int(size), *name:
                return self.variables.named(_variable_name(name)).pinned(type, size)
            case "header", *name:
                return self.variables.named(_variable_name(name)).header
            case "initialized", int(subgraph):
                return self.variables.is_initialized(subgraph)
        raise AssertionError(f"there is no place {place}")

    def error_at(self, node: NodePath, message: str) -> Exception:
        if message.startswith(STRAY_INDEX) and (named := self._error_on_numpy(node[0][1])):
            return named
        error: Exception = KernelError(self.variables.filled_in(message))
        for subgraph, index in reversed(node):
            error = blame(self._graphs[subgraph].node(index, self._graphs[subgraph].tensors), error)
        return error

    def _error_on_numpy(self, failed: int) -> NodeError | None:
        """Generated code says only that an index was out of range. The node's NumPy kernel names the index.

        None if the node's inputs cannot be computed again, cheaply and with no effect.
        """
        graph, operators = self._graph, self._graph.spec.operators
        slot: int | None = getattr(graph.node(failed, self.tensors).kernel, "index_slot", None)
        needed = set(operators[failed].inputs if slot is None else [operators[failed].inputs[slot]]) - {-1}
        nodes = [failed]
        for index in reversed(range(failed)):
            if any(k in needed and not self.tensors[k].is_constant for k in operators[index].outputs):
                nodes.insert(0, index)
                needed.update(k for k in operators[index].inputs if k >= 0)
        has_effects = not needed.isdisjoint(self._state) or has_state(self._graphs, graph.index, nodes)
        if has_effects or not all(is_stock(operators[index], graph.kernels[index]) for index in nodes):
            return None
        if sum(self.tensors[k].nbytes for k in needed) > _MOST_BYTES:
            return None
        tensors, storage = list(self.tensors), Storage(Budget(graph.context.budget.limits))
        for index in nodes:
            for k in operators[index].outputs:
                tensors[k] = tensors[k].with_shape(tensors[k].spec.shape, storage)
            try:
                run_dynamic(graph.node(index, tensors), needs_values=True)
            except NodeError as error:
                return error if index == failed and not isinstance(error, UncheckedNodeError) else None
        return None


def _variable_name(parts: Sequence[Any]) -> Hashable:
    return parts[0] if len(parts) == 1 else VariableName(*parts)
