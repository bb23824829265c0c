"""Where the parts of a CONCATENATION or a PACK lie, so that each can be computed there and need no copy."""

from collections.abc import Sequence

from ...kernels import Node
from ...kernels.parameters import parameters_of
from ...kernels.parameters.movement import JoinParameters
from ..ir.memory import View, scratch
from .builder import Builder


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
    """Whether it joins one tensor to itself, as each layer of a language model does its mask."""
    is_plain = not parameters.is_new_axis and all(entries is None for entries in parameters.tables)
    return is_plain and len(set(node.inputs)) == 1 < len(node.inputs)


def set_destinations_in_joins(builder: Builder, nodes: Sequence[Node]) -> None:
    """Comes before the nodes are lowered. It goes from the last back, so nested joins share the outermost's memory."""
    computed = {output for node in nodes for output in node.outputs}
    for node in reversed(nodes):
        if isinstance(parameters := parameters_of(node), JoinParameters) and not is_repeat(node, parameters):
            whole = builder.destinations.setdefault(node.output, scratch(node.output.type, node.output.shape))
            views = part_views(node, parameters, whole)
            for part, view, entries in zip(node.inputs, views, parameters.tables, strict=True):
                if part in computed and entries is None:
                    builder.destinations.setdefault(part, view)
