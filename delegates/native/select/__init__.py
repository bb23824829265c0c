"""Selection: which microkernel runs each computation, on what memory."""

from ...ir.operations import Attend, Computation, Convolve, MatMul
from ..launch import Launch
from ..targets import Target
from .attention import attention_launch, has_attention_kernel
from .epilogues import wants_epilogue
from .loops import loops_launch
from .storage import has_blockwise_kernel
from .tiled import convolution_launch, has_few_weights, product_launch

__all__ = [
    "has_attention_kernel",
    "has_blockwise_kernel",
    "has_few_weights",
    "select_launch",
    "wants_epilogue",
]


def select_launch(operation: Computation, target: Target, shapes_vary: bool, weights_stay_cached: bool) -> Launch:
    if isinstance(operation, Convolve):
        return convolution_launch(operation, target, shapes_vary, weights_stay_cached)
    if isinstance(operation, MatMul):
        return product_launch(operation, target)
    if isinstance(operation, Attend):
        return attention_launch(operation, target)
    return loops_launch(operation, target, shapes_vary)
