"""Which nodes a device that lacks something must leave to the CPU, so that integer results keep their bits."""

from collections.abc import Iterator, Sequence

from ...kernels import Node
from ...kernels.callee import Callee
from ...kernels.parameters import parameters_of
from ...kernels.parameters.elementwise import ElementwiseParameters, QuantizeParameters
from ...kernels.parameters.state import BranchParameters, CallOnceParameters, FlexAliasParameters, WhileParameters
from ..ir.expr import walk
from ..ir.function import computations
from ..lowering import lower
from ..protocol import Partition
from .traits import Traits


def is_exact_on(traits: Traits, node: Node) -> bool:
    """For a node that can be lowered. One that calls graphs is judged by the nodes in them."""
    if not traits.keeps_denormals and any(map(_tells_denormals_from_zero, _after_inlining(node))):
        return False
    return traits.has_float64 or not _needs_float64(node)


def _after_inlining(node: Node) -> Iterator[Node]:
    callees = _callees_of(node)
    if not callees:
        yield node
    for callee in callees:
        graph = callee.inlined()
        assert graph is not None
        for inner in graph.nodes:
            yield from _after_inlining(inner)


def _callees_of(node: Node) -> Sequence[Callee]:
    match parameters_of(node):
        case WhileParameters(condition=condition, body=body):
            return condition, body
        case BranchParameters(branches=branches):
            return branches
        case CallOnceParameters(initializer=initializer):
            return (initializer,)
    return ()


def _tells_denormals_from_zero(node: Node) -> bool:
    """Comparisons, positions of extremes and the like. QUANTIZE is safe, as it then divides in integers."""
    parameters = parameters_of(node)
    if isinstance(parameters, FlexAliasParameters):
        return _tells_denormals_from_zero(parameters.builtin)
    if isinstance(parameters, QuantizeParameters) or all(tensor.type != "float32" for tensor in node.inputs):
        return False
    rounds_one_way = isinstance(parameters, ElementwiseParameters) and parameters.kind in ("floor", "ceil")
    return rounds_one_way or any(tensor.type != "float32" for tensor in node.outputs)


def _needs_float64(node: Node) -> bool:
    function = lower(Partition(nodes=[node], visible=set(node.outputs)))
    formulas = (formula for operation in computations(function.body) for formula in operation.formulas())
    return any(part.type == "float64" for formula in formulas for part in walk(formula))
