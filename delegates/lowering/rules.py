"""Which kernels can be lowered, and by what."""

from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple, TypeVar

from ...kernels import Kernel, Node, Tensor
from ..ir.expr import RANGES
from ..ir.operations import Operation
from .builder import Builder, Memo

_K = TypeVar("_K", bound=Kernel)
VALUE_TYPES = ("float32", "int32", "int16", "int8", "uint8", "bool")
"""The types that formulas carry without loss."""
_MOST_AXES = 8
_MOST_ELEMENTS = 2**31 - 1  # computed offsets are int32


class _Rule(NamedTuple):
    accepts: Callable[[Node, Any], object]
    lower: Callable[[Builder, Node, Any], None]
    updates_variables: bool


_RULES: dict[type[Kernel], _Rule] = {}
PLANNERS: list[Callable[[Builder, Sequence[Node]], None]] = []
"""Each sees the whole run before any node is lowered."""


def rule(
    kernel: type[_K], accepts: Callable[[Node, _K], object], updates_variables: bool = False
) -> Callable[[Callable[[Builder, Node, _K], None]], None]:
    """Registers how to lower this kernel and its subclasses, for the prepared nodes that `accepts` passes."""

    def register(function: Callable[[Builder, Node, _K], None]) -> None:
        _RULES[kernel] = _Rule(accepts, function, updates_variables)

    return register


def _rule_for(kernel: Kernel) -> _Rule | None:
    return next((_RULES[base] for base in type(kernel).__mro__ if base in _RULES), None)


def _is_ordinary(tensor: Tensor) -> bool:
    low, high = RANGES.get(tensor.type, (-128, 255))
    return 0 < tensor.size <= _MOST_ELEMENTS and tensor.rank <= _MOST_AXES and low <= tensor.zero_point <= high


def can_lower(node: Node) -> bool:
    found = _rule_for(node.kernel)
    if found is None or not all(map(_is_ordinary, (*node.inputs, *node.outputs))):
        return False
    # A view on a variable would go on showing whatever a later node writes there.
    if not found.updates_variables and any(tensor.spec.is_variable for tensor in node.inputs):
        return False
    return bool(found.accepts(node, node.kernel))


def lower(nodes: Sequence[Node], visible: Set[Tensor], memo: Memo) -> list[Operation]:
    """The operations, in order and not yet fused, that give every visible tensor its values."""
    builder = Builder(nodes[0], visible, memo)
    for plan in PLANNERS:
        plan(builder, nodes)
    for node in nodes:
        found = _rule_for(node.kernel)
        assert found is not None
        builder.node = node
        found.lower(builder, node, node.kernel)
    return builder.operations
