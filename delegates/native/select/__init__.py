"""Selection: which microkernel runs each computation, on what memory."""

from ...ir.operations import Computation, Convolve, MatMul
from ..launch import Launch
from ..targets import Target
from .epilogues import wants_epilogue
from .feeds import add_feeds
from .loops import loops_launch
from .tiled import convolution_launch, product_launch

__all__ = ["add_feeds", "select_launch", "wants_epilogue"]


def select_launch(operation: Computation, target: Target, shapes_vary: bool) -> Launch:
    if isinstance(operation, Convolve):
        return convolution_launch(operation, target, shapes_vary)
    if isinstance(operation, MatMul):
        return product_launch(operation, target)
    return loops_launch(operation, target, shapes_vary)
