"""Decides which elementwise work is fused after a product or a reduction."""

from ...ir.expr import walk
from ...ir.operations import Computation, Map, Reduce

_LONGEST_EPILOGUE = 12  # a formula is repeated for every register of a tile, so a longer one runs as its own Map
_COSTLY = ("call", "table", "check", "high_mul", "div", "sqrt")


def wants_epilogue(operation: Computation, epilogue: Map) -> bool:
    parts, out = list(walk(epilogue.expr)), epilogue.out
    is_costly = any(part.op in _COSTLY for part in parts)
    if isinstance(operation, Reduce):
        return not is_costly or operation.shape[-1:] == out.shape[-1:]
    loads = [part for part in parts if part.op == "load"]
    if any(part.args or part.value.strides[3] not in (0, 1) for part in loads) or out.strides[3] not in (0, 1):
        return False
    return sum(bool(part.args) for part in parts) <= _LONGEST_EPILOGUE and not is_costly
