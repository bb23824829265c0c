"""Rewrites list updates in loop bodies, so that shapes do not depend on the loop's counter.

"Set item i of a list" arrives as `concatenate(list[:i], item, list[i + 1:])`. The two slices change size at each
iteration, so the body could never be compiled. Those three nodes get kernels that give the same list with fixed shapes.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from ...kernels.ops.list_updates import SetItem, UnusedSlice
from ...kernels.registry import is_stock
from ...schema import Operator, Subgraph, TensorSpec, decode_values
from ..graph import Graph

_RESHAPES = ("RESHAPE", "EXPAND_DIMS")
_OPS_INVOLVED = (*_RESHAPES, "ADD", "SLICE", "CONCATENATION")


def rewrite_list_updates(graph: Graph) -> Graph:
    """After this, an index outside the list is an error. Nothing changes if a user has replaced any of these ops."""
    operators, kernels = list(graph.spec.operators), list(graph.kernels)
    if not all(is_stock(op, kernel) for op, kernel in zip(operators, kernels, strict=True) if op.op in _OPS_INVOLVED):
        return graph
    matcher = _Matcher(graph.spec)
    updates = {index: update for index, operator in enumerate(operators) if (update := matcher.list_update(operator))}
    for index, update in updates.items():
        for unused in (update.head, update.tail):
            kernels[graph.writer[unused.outputs[0]]] = UnusedSlice
        operators[index] = replace(operators[index], inputs=(update.items, update.item, update.position))
        kernels[index] = SetItem
    spec = replace(graph.spec, operators=tuple(operators))
    return Graph(graph.index, spec, graph.context, kernels) if updates else graph


class _ListUpdate(NamedTuple):
    head: Operator  # the slice before the item
    tail: Operator
    items: int  # this field and the next two are tensor indices
    item: int
    position: int  # of shape [1]


def _is(operator: Operator, *ops: str) -> bool:
    return operator.op in ops and not operator.is_custom


def _is_plain(operator: Operator, inputs: int) -> bool:
    """Whether it has this many inputs and one output, no activation, and no axis but the first."""
    has_arity = len(operator.inputs) == inputs and min(operator.inputs) >= 0 and len(operator.outputs) == 1
    options = operator.options
    return has_arity and options.get("fused_activation_function", "NONE") == "NONE" and options.get("axis", 0) == 0


class _Matcher:
    def __init__(self, graph: Subgraph) -> None:
        self._graph = graph
        self._writers = {tensor: operator for operator in graph.operators for tensor in operator.outputs}
        self._uses = Counter([*graph.outputs, *(tensor for operator in graph.operators for tensor in operator.inputs)])

    def list_update(self, join: Operator) -> _ListUpdate | None:
        if not (_is(join, "CONCATENATION") and _is_plain(join, 3)):
            return None
        before, item, after = join.inputs
        head, tail = self._writer(before, 3, "SLICE"), self._writer(after, 3, "SLICE")
        if not (head and tail and head.inputs[0] == tail.inputs[0] and self._uses[before] == self._uses[after] == 1):
            return None
        items = head.inputs[0]
        sizes, begin = (self._writer(k, 2, "CONCATENATION") for k in (head.inputs[2], tail.inputs[1]))
        if not (sizes and begin and self._is_next(begin.inputs[0], sizes.inputs[0]) and self._is_one_item(item)):
            return None
        constants = [self._constant(k) for k in (head.inputs[1], sizes.inputs[1], begin.inputs[1], tail.inputs[2])]
        rest = self._graph.tensors[begin.inputs[1]].shape
        if len(rest) != 1 or None in constants:
            return None
        zeros, ends = [0] * rest[0], [-1] * rest[0]
        if constants != [[0, *zeros], ends, zeros, [-1, *ends]]:
            return None
        if not self._are_alike(items, *join.inputs, *join.outputs):
            return None
        return _ListUpdate(head, tail, items, item, position=sizes.inputs[0])

    def _writer(self, tensor: int, inputs: int, *ops: str) -> Operator | None:
        found = self._writers.get(tensor)
        return found if found and _is(found, *ops) and _is_plain(found, inputs) else None

    def _constant(self, tensor: int) -> list[int] | None:
        """The values of an int32 scalar or vector that nothing can change."""
        spec = self._graph.tensors[tensor]
        is_fixed = spec.data is not None and not spec.is_variable and tensor not in self._graph.inputs
        if not is_fixed or tensor in self._writers or spec.type != "int32" or len(spec.shape) > 1 or spec.sparsity:
            return None
        return [int(value) for value in decode_values(spec).flat]

    def _is_one_item(self, tensor: int) -> bool:
        """Whether its first axis has size 1, however the graph is resized."""
        reshape = self._writer(tensor, 2, *_RESHAPES)
        if reshape is None:
            return False
        argument = self._constant(reshape.inputs[1]) or []
        return argument == [0] if reshape.op == "EXPAND_DIMS" else len(argument) > 1 and argument[0] == 1

    def _is_next(self, following: int, index: int) -> bool:
        """Whether these are [i + 1] and [i], for one tensor i."""
        later, current = (self._writer(tensor, 2, *_RESHAPES) for tensor in (following, index))
        step = self._writer(later.inputs[0], 2, "ADD") if later else None
        if not (step and current and self._graph.tensors[index].type == "int32"):
            return False
        return any(a == current.inputs[0] and self._constant(b) == [1] for a, b in (step.inputs, step.inputs[::-1]))

    def _are_alike(self, *tensors: int) -> bool:
        """Whether values pass between these unchanged, and no node can change one between the slices and the join."""
        specs = [self._graph.tensors[tensor] for tensor in tensors]
        return len(set(map(_encoding, specs))) == 1 and not any(spec.is_variable for spec in specs)


def _encoding(spec: TensorSpec) -> tuple[str | bytes, ...]:
    quantization = spec.quantization
    return spec.type, *((quantization.scales.tobytes(), quantization.zero_points.tobytes()) if quantization else ())
