"""Which nodes can be lowered, and by what."""

from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple, TypeVar

from ...kernels import Node, Tensor
from ...kernels.parameters import Parameters, parameters_of
from ...kernels.parameters.movement import FillParameters, ReshapeParameters
from ..ir.expr import RANGES
from ..ir.operations import Operation
from .builder import Builder, Memo

_P = TypeVar("_P")
VALUE_TYPES = ("float32", "int32", "int16", "int8", "uint8", "bool")
"""The types that formulas carry without loss."""
_MOST_AXES = 8
_MOST_ELEMENTS = 2**31 - 1  # computed offsets are int32


class _Rule(NamedTuple):
    accepts: Callable[[Node, Any], object]
    lower: Callable[[Builder, Node, Any], None]
    updates_variables: bool


_RULES: dict[type, list[_Rule]] = {}
PLACEMENT_PASSES: list[Callable[[Builder, Sequence[Node]], None]] = []
"""Each sees the whole run before any node is lowered, and may give tensors their destinations."""


def rule(
    record: type[_P], accepts: Callable[[Node, _P], object], updates_variables: bool = False
) -> Callable[[Callable[[Builder, Node, _P], None]], None]:
    """Registers how to lower the nodes that have parameters of this type, and that `accepts` passes.

    A rule reads the parameters and the node's tensors, and nothing else. Of several for one type, no two may accept
    the same node.
    """

    def register(function: Callable[[Builder, Node, _P], None]) -> None:
        _RULES.setdefault(record, []).append(_Rule(accepts, function, updates_variables))

    return register


def _rule_for(node: Node, parameters: Parameters) -> _Rule | None:
    return next((found for found in _RULES.get(type(parameters), ()) if found.accepts(node, parameters)), None)


def _is_ordinary(tensor: Tensor) -> bool:
    low, high = RANGES.get(tensor.type, (-128, 255))
    return 0 < tensor.size <= _MOST_ELEMENTS and tensor.rank <= _MOST_AXES and low <= tensor.zero_point <= high


def _operands(node: Node, parameters: Parameters) -> Sequence[Tensor]:
    """The inputs, less one that only gave `prepare` the output's shape: that of a scalar is an empty tensor."""
    if isinstance(parameters, ReshapeParameters):
        return [node.input(0)]
    return [node.input(1)] if isinstance(parameters, FillParameters) else node.inputs


def can_lower(node: Node) -> bool:
    parameters = parameters_of(node)
    if not all(map(_is_ordinary, (*_operands(node, parameters), *node.outputs))):
        return False
    found = _rule_for(node, parameters)
    # A view on a variable would go on showing whatever a later node writes there.
    return found is not None and (found.updates_variables or not any(tensor.spec.is_variable for tensor in node.inputs))


def lower(nodes: Sequence[Node], visible: Set[Tensor], memo: Memo) -> list[Operation]:
    """The operations, in order and not yet fused, that give every visible tensor its values."""
    builder = Builder(nodes[0], visible, memo)
    for place in PLACEMENT_PASSES:
        place(builder, nodes)
    for node in nodes:
        parameters = parameters_of(node)
        found = _rule_for(node, parameters)
        assert found is not None
        builder.node = node
        found.lower(builder, node, parameters)
    return builder.operations
