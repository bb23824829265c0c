"""Counts one interpreter's memory against its limits, before that memory is allocated."""

from ..schema import Limits, Shape
from .checks import KernelError


class Budget:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.used = 0

    def check_shape(self, shape: Shape, item_size: int) -> None:
        """An axis of size 0 counts as 1, since kernels build indices along the others even for an empty tensor."""
        limits = self.limits
        if len(shape) > limits.rank:
            raise KernelError(limits.excess("rank", f"a tensor has rank {len(shape)}"))
        size = item_size
        for extent in shape:
            size *= extent or 1
        if size > limits.tensor_bytes:
            raise KernelError(limits.excess("tensor_bytes", f"a tensor of shape {list(shape)} spans {size} bytes"))

    def exchange(self, released: int, taken: int) -> None:
        """Swaps one holding for another, or raises and changes nothing."""
        total = self.used - released + taken
        if taken > released and total > self.limits.memory_bytes:
            raise KernelError(self.limits.excess("memory_bytes", f"the model needs at least {total} bytes"))
        self.used = total
