"""A tensor as kernels see it: a type, a current shape, and memory once it is allocated."""

import ctypes
import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..schema import Array, Limits, Shape, TensorSpec, decode_values, dtype_of
from ..schema.types import PACKED_BITS
from ..schema.values import require_enough_data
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


class TensorState(NamedTuple):
    """What prepare decides about an output."""

    shape: Shape
    is_constant: bool
    values: Array | None  # of a constant, if they have been worked out
    made_from: "MadeFrom | None"
    compute: Callable[[], Array] | None


class Tensor:
    """Prepare reads shapes and calls `resize` on outputs. Eval reads and writes `array`."""

    origin: Literal["stored", "folded"] | None = None
    """Set for a constant whose values follow from the file alone, so that plans and packed weights can name it."""
    made_from: "MadeFrom | None" = None
    """Set for a constant whose values are worked out only if `array` is read. A back end may go to the source."""
    is_read = True
    """Whether a node reads it, or it is an output of its graph."""

    def __init__(self, index: int, spec: TensorSpec, budget: Budget | None = None, subgraph: int = 0) -> None:
        self.index = index
        self.subgraph = subgraph
        self.spec = spec
        self.name = spec.name
        self.type = spec.type
        self.dtype: np.dtype[Any] = dtype_of(spec.type)
        self.shape: Shape = spec.shape
        self.quantization = spec.quantization
        self.is_constant = spec.data is not None and not spec.is_variable
        self.is_known = self.is_constant
        self.is_dynamic = False
        self._compute: Callable[[], Array] | None = None
        if self.is_constant:
            self.origin = "stored"
        if self.is_constant and spec.type in PACKED_BITS and not spec.sparsity:
            require_enough_data(spec)
        else:
            self.array = decode_values(spec) if self.is_constant else NO_MEMORY
        self._own: Array | None = None
        self._budget = budget or Budget(Limits())
        self._charged = 0

    def __repr__(self) -> str:
        return f"{self.type}{list(self.shape)}"

    @cached_property
    def array(self) -> Array:
        """An ordinary attribute, but for weights that would grow when unpacked. Those wait until they are read."""
        return self._compute() if self._compute else decode_values(self.spec)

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
        return vars(self).get("array") is not NO_MEMORY

    @property
    def has_own_memory(self) -> bool:
        return self._own is not None and vars(self).get("array") is self._own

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

    def make_lazy_constant(
        self, how: Literal["copy", "dequantize"], source: "Tensor", compute: Callable[[], Array]
    ) -> None:
        self.made_from, self._compute = (how, source), compute
        vars(self).pop("array", None)
        self.freeze()

    def state(self) -> TensorState:
        values = vars(self).get("array") if self.is_constant else None
        return TensorState(self.shape, self.is_constant, values, self.made_from, self._compute)

    def restore(self, state: TensorState) -> None:
        self.shape, self.is_constant, values, self.made_from, self._compute = state
        self.is_known, self.is_dynamic = self.is_constant, False
        if values is not None:
            self.array = values
        elif self.is_constant:
            vars(self).pop("array", None)

    def reserve_memory(self) -> None:
        """Counts the tensor's size against the limits."""
        self._budget.check_shape(self.shape, self.dtype.itemsize)
        self._budget.exchange(self._charged, self.nbytes)
        self._charged = self.nbytes

    def own_memory(self) -> None:
        """Gives the tensor memory outside the arena. It stays the same, with its values, while the shape does."""
        if self._own is None or self._own.shape != self.shape:
            self.reserve_memory()
            self._own = None
            self._own = self._blank()
        self.array = self._own

    def adopt_memory(self, array: Array) -> None:
        """As `own_memory`, with an array of the tensor's shape and type that others may share."""
        assert (array.shape, array.dtype) == (self.shape, self.dtype) and array.flags.c_contiguous
        self.array = self._own = array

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


MadeFrom = tuple[Literal["copy", "dequantize"], Tensor]
