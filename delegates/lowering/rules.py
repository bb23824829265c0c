"""The registry of lowering rules, and the loop that applies them to a partition."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ...kernels import Node, Tensor
from ...kernels.parameters import Parameters, parameters_of
from ...kernels.parameters.movement import JoinParameters
from ..ir.expr import RANGES
from ..ir.memory import TYPE_NAMES, View, scratch
from ..ir.operations import Function, computations
from ..protocol import Partition
from .builder import Builder

_P = TypeVar("_P")
VALUE_TYPES = ("float32", "int64", "int32", "int16", "int8", "uint8", "bool")
"""The types that formulas carry without loss."""
INDEX_TYPES = ("int16", "int32", "int64")
_MOST_AXES = 8
_MOST_ELEMENTS = 2**31 - 1  # computed offsets are int32


class _Rule(NamedTuple):
    accepts: Callable[[Node, Any], object]
    lower: Callable[[Builder, Node, Any], None]
    operands: Callable[[Node], Sequence[Tensor]]


_RULES: dict[type, list[_Rule]] = {}


def rule(
    record: type[_P],
    accepts: Callable[[Node, _P], object],
    operands: Callable[[Node], Sequence[Tensor]] = lambda node: (*node.inputs, *node.outputs),
) -> Callable[[Callable[[Builder, Node, _P], None]], None]:
    """Registers how to lower the nodes that have parameters of this type, and that `accepts` passes.

    A rule reads the parameters and the node's tensors, and nothing else. Of several for one type, no two may accept
    the same node. `operands` gives the tensors whose values the rule reads or writes, if that is not all of them.
    """

    def register(function: Callable[[Builder, Node, _P], None]) -> None:
        _RULES.setdefault(record, []).append(_Rule(accepts, function, operands))

    return register


def _find_rule(node: Node) -> tuple[_Rule | None, Parameters]:
    parameters = parameters_of(node)
    for found in _RULES.get(type(parameters), ()):
        if all(map(fits_in_buffer, found.operands(node))) and found.accepts(node, parameters):
            node.lowering = found, parameters
            return found, parameters
    return None, parameters


def fits_in_buffer(tensor: Tensor) -> bool:
    """Whether the tensor has a numeric type and a valid zero point, and is neither empty nor too large."""
    is_small = 0 < tensor.size <= _MOST_ELEMENTS and len(tensor.shape) <= _MOST_AXES
    if tensor.type == "complex64":
        return is_small and 2 * tensor.size <= _MOST_ELEMENTS and not tensor.is_constant
    low, high = RANGES.get(tensor.type, (-128, 255))
    return is_small and tensor.dtype in TYPE_NAMES and (not tensor.quantization or low <= tensor.zero_point <= high)


def can_lower(node: Node) -> bool:
    writes_a_variable = any(tensor.spec.is_variable for tensor in node.outputs)
    return not writes_a_variable and _find_rule(node)[0] is not None


def lower(partition: Partition) -> Function:
    """The operations, in order and not yet fused, that give every visible tensor its values."""
    first, last = partition.nodes[0], partition.nodes[-1]
    builder = Builder(first.context, set(filter(fits_in_buffer, partition.visible)), partition.carried)
    builder.path = ((first.subgraph, first.index),)  # these copies count as the first node's work
    builder.read_carried()
    builder.path = ()
    lower_nodes(builder, partition.nodes)
    for operation in computations(builder.operations) if builder.is_repeatable else ():
        operation.is_repeatable = True
    return Function(f"subgraph{first.subgraph}_nodes{first.index}to{last.index}", tuple(builder.operations))


def lower_nodes(builder: Builder, nodes: Sequence[Node]) -> None:
    """Lowers the nodes of a partition, or of a graph that the node at `builder.path` calls."""
    set_destinations_in_joins(builder, nodes)
    callers = builder.path
    for node in nodes:
        builder.path = (*callers, (node.subgraph, node.index))
        lower_node(builder, node)
        builder.write_carried(node.outputs)
    builder.path = callers


def lower_node(builder: Builder, node: Node) -> None:
    (found, parameters), node.lowering = node.lowering or _find_rule(node), None
    assert found is not None
    found.lower(builder, node, parameters)


def part_views(node: Node, parameters: JoinParameters, whole: View) -> list[View]:
    """Where each input lies in the joined tensor."""
    views, start, axis = [], 0, parameters.axis
    for part in node.inputs:
        view = whole.sliced(axis, start, 1 if parameters.is_new_axis else part.shape[axis])
        start += view.shape[axis]
        if parameters.is_new_axis:
            view = view.restrided(part.shape, view.strides[:axis] + view.strides[axis + 1 :])
        views.append(view)
    return views


def is_repeat(node: Node, parameters: JoinParameters) -> bool:
    """Whether the node concatenates one tensor with itself, as the layers of a language model do with their mask."""
    is_plain = not parameters.is_new_axis and all(entries is None for entries in parameters.tables)
    return is_plain and len(set(node.inputs)) == 1 < len(node.inputs)


def set_destinations_in_joins(builder: Builder, nodes: Sequence[Node]) -> None:
    """Arranges for the inputs of each CONCATENATION or PACK to be computed inside its output, with no copy.

    This runs before the nodes are lowered. It goes backwards, so that nested joins share the outermost one's memory.
    """
    computed = {output for node in nodes for output in node.outputs}
    for node in reversed(nodes):
        _, parameters = node.lowering or _find_rule(node)
        if isinstance(parameters, JoinParameters) and not is_repeat(node, parameters):
            whole = builder.destinations.setdefault(node.output, scratch(node.output.type, node.output.shape))
            views = part_views(node, parameters, whole)
            for part, view, entries in zip(node.inputs, views, parameters.tables, strict=True):
                if part in computed and entries is None:
                    builder.destinations.setdefault(part, view)
