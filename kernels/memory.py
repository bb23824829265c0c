"""Memory outside the arena, for inputs, outputs, variables and tensors whose shapes depend on data."""

import ctypes
import math
from typing import Any

import numpy as np

from ..schema import Array, Shape
from .budget import Budget
from .errors import KernelError

ALIGNMENT = 64


def address_of(array: Array) -> int:
    if array.flags.writeable:  # several times quicker than asking NumPy
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return int(array.ctypes.data)


def aligned_bytes(size: int) -> Array:
    """Zeroed memory that starts on a cache line."""
    try:
        raw = np.zeros(size + ALIGNMENT, np.uint8)
    except MemoryError:
        raise _out_of_memory(size) from None
    start = -address_of(raw) % ALIGNMENT
    return raw[start : start + size]


class Storage:
    """One graph's arrays, by tensor index. An array is kept across plans for as long as its shape stays the same."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.arrays: dict[int, Array] = {}
        self._counted: dict[int, int] = {}  # bytes

    def reserve(self, index: int, shape: Shape, dtype: np.dtype[Any]) -> None:
        """Counts a tensor's size against the limits, replacing any size that was counted for it before."""
        self.budget.check_shape(shape, dtype.itemsize)
        size = math.prod(shape) * dtype.itemsize
        self.budget.exchange(self._counted.get(index, 0), size)
        self._counted[index] = size

    def array_for(self, index: int, shape: Shape, dtype: np.dtype[Any], blank: bytes | None) -> Array:
        """Returns the tensor's array. A new one is filled with zeros, or with `blank` if it holds objects."""
        if index not in self.arrays or self.arrays[index].shape != shape:
            self.reserve(index, shape, dtype)
            self.arrays.pop(index, None)  # so that the old and the new are not held at once
            size = self._counted[index]
            try:
                array = np.full(shape, blank, object) if dtype.hasobject else aligned_bytes(size).view(dtype)
            except MemoryError:
                raise _out_of_memory(size) from None
            self.arrays[index] = array.reshape(shape)
        return self.arrays[index]


def _out_of_memory(size: int) -> KernelError:
    return KernelError(f"the machine cannot spare {size} bytes of memory")
