"""The functions with which StableHLO's scatter and reductions combine two values."""

import numpy as np

from ...schema import Subgraph
from ..errors import KernelError

_OPS = (
    (np.add, "ADD STABLEHLO_ADD"),
    (np.multiply, "MUL STABLEHLO_MULTIPLY"),
    (np.maximum, "MAXIMUM STABLEHLO_MAXIMUM"),
    (np.minimum, "MINIMUM STABLEHLO_MINIMUM"),
    (np.logical_and, "ALL LOGICAL_AND STABLEHLO_AND"),
    (np.logical_or, "ANY LOGICAL_OR STABLEHLO_OR"),
)
_BY_NAME: dict[str, np.ufunc] = {name: function for function, names in _OPS for name in names.split()}


def combiner_named(*ops: str) -> np.ufunc:
    if len(ops) != 1 or ops[0] not in _BY_NAME:
        raise KernelError(
            f"it combines values with {list(ops)}, and should use one of add, multiply, max, min, and, or"
        )
    return _BY_NAME[ops[0]]


def combiner_of(body: Subgraph) -> np.ufunc:
    """As in LiteRT, only the name of the body's one op counts."""
    return combiner_named(*(operator.op for operator in body.operators))
