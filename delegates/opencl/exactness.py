"""Which nodes a device that lacks something must leave to the CPU, so that integer results keep their bits."""

from ...kernels import Node
from ...kernels.parameters import parameters_of
from ...kernels.parameters.elementwise import ElementwiseParameters
from ...kernels.parameters.quantize import QuantizeParameters
from ..ir.expr import walk
from ..ir.operations import Reduce
from ..lowering import Memo, lower
from .traits import Traits


def is_exact_on(traits: Traits, node: Node, memo: Memo) -> bool:
    if not traits.keeps_denormals and _tells_denormals_from_zero(node):
        return False
    return traits.has_float64 or not _needs_float64(node, memo)


def _tells_denormals_from_zero(node: Node) -> bool:
    """Comparisons, positions of extremes and the like. QUANTIZE is safe, as it then divides in integers."""
    parameters = parameters_of(node)
    if isinstance(parameters, QuantizeParameters) or all(tensor.type != "float32" for tensor in node.inputs):
        return False
    rounds_one_way = isinstance(parameters, ElementwiseParameters) and parameters.kind in ("floor", "ceil")
    return rounds_one_way or any(tensor.type != "float32" for tensor in node.outputs)


def _needs_float64(node: Node, memo: Memo) -> bool:
    for operation in lower([node], set(node.outputs), memo):
        formulas = (operation.expr, operation.term) if isinstance(operation, Reduce) else (operation.expr,)
        if any(part.type == "float64" for formula in formulas for part in walk(formula)):
            return True
    return False
