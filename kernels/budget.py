"""Counts one interpreter's memory against its limits, before the memory is allocated."""

from ..schema import Limits, Shape
from ..schema.limits import limit_message, shape_problem
from .errors import KernelError

_MOST_SPARE_BYTES = 64 << 20


class Budget:
    def __init__(self, limits: Limits, used: int = 0) -> None:
        self.limits = limits
        self.used = used

    @property
    def spare_bytes(self) -> int:
        """How much unused memory a cache may hold without counting it."""
        return min(_MOST_SPARE_BYTES, self.limits.memory_bytes // 16)

    def check_shape(self, shape: Shape, item_size: int) -> None:
        if problem := shape_problem(self.limits, shape, item_size):
            raise KernelError(problem)

    def exchange(self, released: int, taken: int) -> None:
        """Records that some bytes are released and others taken. Past the limit, it raises and changes nothing."""
        total = self.used - released + taken
        if taken > released and total > self.limits.memory_bytes:
            raise KernelError(limit_message(self.limits, "memory_bytes", f"the model needs at least {total} bytes"))
        self.used = total
