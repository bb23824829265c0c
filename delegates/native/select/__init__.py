"""Kernel selection: chooses the microkernel for each computation, and the memory that it uses."""

from ...ir.expr import walk
from ...ir.operations import Attend, Computation, Convolve, Map, MatMul, Reduce, Scan
from ..launch import Launch
from ..targets import Target
from .attention import attention_launch
from .loops import loops_launch, scan_launch
from .tiled import convolution_launch, may_get_amx, product_launch
from .winograd import winograd_launch

_LONGEST_EPILOGUE = 12  # a formula is repeated for every register of a tile, so a longer one runs as its own Map
_LONGEST_LOOPED_EPILOGUE = 24  # a float one can be a loop instead
_COSTLY = ("call", "table", "check", "high_mul", "div", "sqrt")


def select_launch(
    operation: Computation, target: Target, shapes_vary: bool, weights_stay_cached: bool, batch_varies: bool
) -> Launch:
    if isinstance(operation, Convolve) and operation.is_winograd:
        return winograd_launch(operation, target)
    if isinstance(operation, Convolve):
        return convolution_launch(operation, target, shapes_vary, weights_stay_cached)
    if isinstance(operation, MatMul):
        return product_launch(operation, target)
    if isinstance(operation, Attend):
        return attention_launch(operation, target)
    if isinstance(operation, Scan):
        return scan_launch(operation, target)
    return loops_launch(operation, target, shapes_vary, batch_varies)


def wants_epilogue(operation: Computation, epilogue: Map, target: Target) -> bool:
    parts, out = list(walk(epilogue.expr)), epilogue.out
    costly = {part.op for part in parts}.intersection(_COSTLY)
    if isinstance(operation, Reduce):
        return not costly or operation.shape[-1:] == out.shape[-1:]
    loads = [part for part in parts if part.op == "load"]
    if any(part.args or part.value.strides[3] not in (0, 1) for part in loads) or out.strides[3] not in (0, 1):
        return False
    if isinstance(operation, Attend):
        return epilogue.expr.op == "result"
    length = sum(bool(part.args) for part in parts)
    if isinstance(operation, Convolve) and not operation.is_depthwise and operation.filter.scaling is None:
        # AMX's blocks have too few registers to hide a function's long chain of instructions. Layers that are
        # too small for AMX lose little by doing the same, and then fusion does not depend on the input's size.
        return length <= _LONGEST_LOOPED_EPILOGUE and costly <= (set() if may_get_amx(operation, target) else {"call"})
    return length <= _LONGEST_EPILOGUE and not costly
