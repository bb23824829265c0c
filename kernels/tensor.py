"""A tensor as kernels see it: a type, a current shape, and memory once it is allocated."""

import ctypes
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..schema import Array, Limits, Shape, TensorSpec, decode_values, dtype_of
from .budget import Budget
from .checks import KernelError

ALIGNMENT = 64
NO_MEMORY = np.empty(0, "V1")
"""The `array` of a tensor that has none. No tensor has its type."""


class ValueUnknown(Exception):
    """Prepare needs a value that only exists at run time, so the node is prepared then."""


def _out_of_memory(size: int) -> KernelError:
    return KernelError(f"the machine cannot spare {size} bytes of memory")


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


class Tensor:
    """Prepare reads shapes and calls `resize` on outputs. Eval reads and writes `array`."""

    def __init__(self, index: int, spec: TensorSpec, budget: Budget | None = None) -> None:
        self.index = index
        self.spec = spec
        self.name = spec.name
        self.type = spec.type
        self.dtype: np.dtype[Any] = dtype_of(spec.type)
        self.shape: Shape = spec.shape
        self.quantization = spec.quantization
        self.is_constant = spec.data is not None and not spec.is_variable
        self.is_known = self.is_constant
        self.is_dynamic = False
        self.array: Array = decode_values(spec) if self.is_constant else NO_MEMORY
        self._own: Array | None = None
        self._budget = budget or Budget(Limits())
        self._charged = 0

    def __repr__(self) -> str:
        return f"{self.type}{list(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def has_memory(self) -> bool:
        return self.array is not NO_MEMORY

    @property
    def scale(self) -> float:
        """The scale of a tensor that has just one. As in LiteRT, it is 0 otherwise."""
        quantization = self.quantization
        return float(quantization.scales[0]) if quantization and quantization.scales.size == 1 else 0.0

    @property
    def zero_point(self) -> int:
        quantization = self.quantization
        return int(quantization.zero_points[0]) if quantization and quantization.scales.size == 1 else 0

    def resize(self, shape: Iterable[int]) -> None:
        """Sets an output's shape, in prepare."""
        sizes = tuple(map(int, shape))
        if sizes and min(sizes) < 0:
            raise KernelError(f"the output would have the negative shape {list(sizes)}")
        self._budget.check_shape(sizes, self.dtype.itemsize)
        self.shape = sizes

    def known(self) -> Array:
        """The values, for a prepare that needs them. If they are not constant, prepare runs again at each invoke."""
        if not self.is_known:
            raise ValueUnknown
        return self.array

    def make_dynamic(self) -> None:
        """Declares, in prepare, that only eval can tell this output's shape. Eval then calls `assign`."""
        self.is_dynamic = True

    def assign(self, values: ArrayLike) -> None:
        """Sets the shape and values of a dynamic output."""
        self.resize(np.shape(values))
        self.own_memory()
        self.array[...] = values

    def make_constant(self, values: ArrayLike) -> None:
        """Sets an output that prepare already knows, such as a shape. A node with only these is never evaluated."""
        self.array = np.asarray(values, self.dtype, order="C")
        self.shape = self.array.shape
        self.is_constant = self.is_known = True

    def own_memory(self) -> None:
        """Gives the tensor memory outside the arena. It stays the same, with its values, while the shape does."""
        if self._own is None or self._own.shape != self.shape:
            self._budget.check_shape(self.shape, self.dtype.itemsize)
            self._budget.exchange(self._charged, self.nbytes)
            self._charged, self._own = self.nbytes, None
            self._own = self._blank()
        self.array = self._own

    def _blank(self) -> Array:
        if not self.dtype.hasobject:
            return aligned_bytes(self.nbytes).view(self.dtype).reshape(self.shape)
        try:
            return np.full(self.shape, b"" if self.type == "string" else None, object)
        except MemoryError:
            raise _out_of_memory(self.nbytes) from None

    def drop_memory(self) -> None:
        self.array = NO_MEMORY

    def freeze(self) -> None:
        """Turns the tensor's own memory into a constant. Whoever caches by identity never sees that array change."""
        self.is_constant = self.is_known = True
        self.is_dynamic, self._own = False, None
