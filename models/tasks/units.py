"""Finds out from a YOLO head's own arithmetic whether it gives positions in pixels, or in fractions of the input."""

import math
from functools import cache

import numpy as np

from ...kernels import Node, Tensor
from ..session import Session, real_values
from ..settings import Units

_ENDS_THE_NETWORK = ("CONV_2D", "FULLY_CONNECTED", "LOGISTIC", "SOFTMAX")
_MOVES_VALUES = (
    *("CONCATENATION", "PACK", "TRANSPOSE", "BROADCAST_TO", "TILE"),
    *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "GATHER", "GATHER_ND"),
)


def units_in_graph(session: Session, positions: Tensor, side: int) -> Units | None:
    """None if the graph does not say. `positions` starts with an x, and `side` is the input's, in pixels.

    A head adds the network's offsets to a grid, and multiplies by strides. It may then divide by the input's size.
    This follows that arithmetic with one typical size for each tensor, which ends near either 1 or `side`.
    """
    scalings: list[Node] = []

    @cache
    def typical_size(index: int, steps_left: int) -> float:
        node, tensor = session.origin(session.executor.tensors[index])
        if tensor.is_constant:
            return float(np.abs(real_values(tensor, tensor.array)).mean(dtype=float))
        if node is None or node.op in _ENDS_THE_NETWORK or not steps_left:
            return 1 if node and steps_left else math.nan
        operands = [each.index for each in node.inputs if each and each.type not in ("int32", "int64")]
        if node.op in _MOVES_VALUES and operands:
            return typical_size(operands[0], steps_left - 1)
        if node.op not in ("ADD", "SUB", "MUL", "DIV") or len(operands) != 2:
            return math.nan
        first, second = (typical_size(each, steps_left - 1) for each in operands)
        if node.op in ("ADD", "SUB"):
            return first + second
        scalings.append(node)
        return first * second if node.op == "MUL" else first / (second or math.nan)

    size = typical_size(positions.index, 40)
    if not (scalings and size > 0):
        return None
    return "pixels" if size > math.sqrt(side) else "fractions"
