"""Preparing: from a graph and the shapes of its inputs to every tensor's shape and every node's parameters.

Each preparation makes its own tensors, nodes and kernels, and changes nothing that an earlier one made. So its result
can be kept and used again later.

A node whose inputs are all constant is computed here, once. That is called folding, and it removes most shape
arithmetic. Preparing stops at a dynamic node, whose output shapes depend on data. The nodes up to there are a segment,
and the next segment is prepared after that node has run. Most models are a single segment.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..kernels import KernelError, Node, Tensor, ValueUnknown
from ..kernels.errors import blame
from ..kernels.memory import Storage
from ..kernels.parameters import parameters_of
from ..kernels.parameters.elementwise import DequantizeParameters
from ..kernels.registry import is_stock
from ..schema.limits import ALWAYS_UNPACKED
from .evaluate import evaluate_into_storage
from .graph import Graph

_ALWAYS_FOLDED = 256  # bytes; later nodes need such shapes and axes in order to be prepared
_GROWTH = 40  # enough for int2 weights to become float32, and then to be transposed


class DynamicNode:
    """`needs_values` is true if `prepare` reads its inputs' values, and false if `eval` sets its output shapes."""

    def __init__(self, node: Node, needs_values: bool) -> None:
        self.node, self.needs_values = node, needs_values
        self._prepared_for: list[bytes] | None = None

    def run(self) -> None:
        """A stock kernel is prepared again only if a value that it asked for has changed, such as a shape."""
        node = self.node
        if self._prepared_for is not None and self._prepared_for == _values_asked_for(node):
            return evaluate_into_storage(node)
        self._prepared_for = None
        run_dynamic(node, self.needs_values)
        has_plain_values = not any(tensor.dtype.hasobject for tensor in node.inputs if tensor.was_asked_for)
        is_evaluated = not any(output.is_constant for output in node.outputs)
        if has_plain_values and is_evaluated and is_stock(node.spec, type(node.kernel)):
            self._prepared_for = _values_asked_for(node)


def _values_asked_for(node: Node) -> list[bytes]:
    return [tensor.array.tobytes() for tensor in node.inputs if tensor.was_asked_for]


class PreparedGraph(NamedTuple):
    """One segment of a graph, for one set of shapes."""

    tensors: Sequence[Tensor]  # the tensors that it was given, and then those that its nodes write
    nodes: Sequence[Node]  # the nodes that run at each invoke, in order
    dynamic: DynamicNode | None  # runs after `nodes`, and ends the segment
    folding_allowance: int  # the bytes that are left for later segments


class TensorTable(dict[int, Tensor]):
    """The tensors of one preparation, by index. Its nodes' outputs are new, and the rest come from `earlier`."""

    def __init__(self, graph: Graph, earlier: Sequence[Tensor], storage: Storage, start: int = 0) -> None:
        self._graph, self._earlier, self._storage, self._start = graph, earlier, storage, start
        self.made: list[Tensor] = []

    def __missing__(self, index: int) -> Tensor:
        graph = self._graph
        if graph.writer.get(index, -1) < self._start:
            return self.setdefault(index, self._earlier[index])
        tensor = Tensor(index, graph.spec.tensors[index], self._storage, graph.index)
        tensor.is_read = index in graph.used
        return self.add(tensor)

    def add(self, tensor: Tensor) -> Tensor:
        self[tensor.index] = tensor
        self.made.append(tensor)
        return tensor


def prepare(graph: Graph, sources: Iterable[Tensor], storage: Storage, allowance: int | None = None) -> PreparedGraph:
    """The first segment, for inputs and variables of these shapes. Its tensors will take memory from `storage`."""
    table = TensorTable(graph, graph.tensors, storage)
    for tensor in sources:
        table.add(tensor)
    allowance = _folding_allowance(graph) if allowance is None else allowance
    return prepare_nodes(graph, range(len(graph.kernels)), table, allowance)


def prepare_next(graph: Graph, before: PreparedGraph, tensors: Sequence[Tensor], storage: Storage) -> PreparedGraph:
    """The segment after `before`, whose dynamic node has just run. `tensors` are those of all the segments so far."""
    assert before.dynamic
    start = before.dynamic.node.index + 1
    table = TensorTable(graph, tensors, storage, start)
    for output in before.dynamic.node.outputs:  # their shapes change at each run, so this segment gets fixed copies
        copy = table.add(output.with_shape(output.shape, storage))
        if output.is_constant:
            copy.make_constant(output.array)
    return prepare_nodes(graph, range(start, len(graph.kernels)), table, before.folding_allowance)


@np.errstate(all="ignore")  # kernels do arithmetic on whatever the file holds
def prepare_nodes(graph: Graph, indices: Iterable[int], table: TensorTable, allowance: int) -> PreparedGraph:
    """Prepares nodes in order, up to the first dynamic one.

    Folded tensors cannot share memory, so folding stops after `allowance` bytes. Later nodes then run at each invoke.
    """
    nodes: list[Node] = []
    for index in indices:
        outputs = graph.spec.operators[index].outputs
        if graph.folded and outputs and all(k in graph.folded for k in outputs):
            allowance -= sum(table.add(graph.folded[k]).nbytes for k in outputs)
            continue
        node = graph.node(index, table)
        if not prepare_node(node):
            return PreparedGraph(table.made, nodes, DynamicNode(node, needs_values=True), allowance)
        is_known = bool(outputs) and all(output.is_constant for output in node.outputs)  # as for SHAPE
        if not is_known and _may_fold(node, allowance):
            _fold(node)
            is_known, allowance = True, allowance - sum(output.nbytes for output in node.outputs)
        if is_known:
            if all(tensor.origin for tensor in node.inputs):
                for output in node.outputs:
                    output.origin, graph.folded[output.index] = "folded", output
        elif any(output.is_dynamic for output in node.outputs):
            return PreparedGraph(table.made, nodes, DynamicNode(node, needs_values=False), allowance)
        else:
            nodes.append(node)
    return PreparedGraph(table.made, nodes, None, allowance)


def prepare_node(node: Node) -> bool:
    """Returns False if the kernel needs the values of an input, which exist only during a run."""
    try:
        node.kernel.prepare(node)
    except ValueUnknown:
        return False
    except Exception as error:
        raise blame(node, error) from error
    return True


def run_dynamic(node: Node, needs_values: bool) -> None:
    """Runs a dynamic node. Its outputs keep their memory for as long as they keep their shapes."""
    if needs_values:
        for output in node.outputs:
            output.is_constant = output.is_known = output.is_dynamic = False
        try:
            for tensor in node.inputs:
                tensor.is_known = True
            with np.errstate(all="ignore"):
                prepare_node(node)
        finally:
            for tensor in node.inputs:
                tensor.is_known = tensor.is_constant
    if not (node.outputs and all(output.is_constant for output in node.outputs)):
        evaluate_into_storage(node)


def _folding_allowance(graph: Graph) -> int:
    """The bytes that folding may use. A file may hold very many called graphs, so those share the fixed part."""
    model, stored = graph.context.model, graph.stored_bytes
    base = ALWAYS_UNPACKED // (1 if graph.is_entry else len(model.subgraphs))
    return base + _GROWTH * min(stored, len(model.content or ()) or stored) + 2 * graph.unpacked_bytes


def _may_fold(node: Node, allowance: int) -> bool:
    if not all(tensor.is_constant for tensor in node.inputs):
        return False
    if node.kernel.stateful or not is_stock(node.spec, type(node.kernel)):
        return False
    is_small = all(not output.is_dynamic and output.nbytes <= _ALWAYS_FOLDED for output in node.outputs)
    return is_small or sum(output.nbytes for output in node.outputs if not output.is_dynamic) <= allowance


def _fold(node: Node) -> None:
    parameters = parameters_of(node) if node.op == "DEQUANTIZE" else None
    is_widening = isinstance(parameters, DequantizeParameters) and node.output.type == "float32"
    if is_widening and not node.input(0).spec.block_quantization:
        # A back end packs such weights straight from the file, so they are only computed if NumPy reads them.
        assert isinstance(parameters, DequantizeParameters)
        source = node.input(0)
        try:
            node.output.reserve_memory()
        except KernelError as error:
            raise blame(node, error) from error
        node.output.make_lazy_constant("dequantize", source, lambda: np.asarray(parameters.compute(source.array), "f"))
    else:
        evaluate_into_storage(node)
        for output in node.outputs:
            output.freeze()
