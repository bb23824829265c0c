"""A tensor as kernels see it: a type, a current shape, and memory once it is allocated."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..schema import Array, Limits, Shape, TensorSpec, decode_values, dtype_of
from ..schema.model.values import require_enough_data
from ..schema.types import PACKED_BITS
from ..system.caching import cached_property
from .budget import Budget
from .errors import KernelError
from .memory import Storage

NO_MEMORY = np.empty(0, "V1")
"""The `array` of a tensor that has no memory yet. No real tensor has this dtype."""


class ValueUnknown(Exception):
    """Raised when `prepare` needs a value that exists only at run time. The node is then prepared at run time."""


class Tensor:
    """Prepare reads shapes and calls `resize` on outputs. Eval reads and writes `array`."""

    origin: Literal["stored", "folded"] | None = None
    """Set for a constant whose values depend only on the file. Cached plans and packed weights can refer to it."""
    made_from: "MadeFrom | None" = None
    """Set for a constant that is computed only when `array` is read. A back end may read its source instead."""
    is_read = True
    """Whether a node reads it, or it is an output of its graph."""
    was_asked_for = False
    """Whether a kernel's `prepare` has needed its values, though they are not constant."""

    def __init__(self, index: int, spec: TensorSpec, storage: Storage | None = None, subgraph: int = 0) -> None:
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
        self._storage = storage or Storage(Budget(Limits()))

    def with_shape(self, shape: Shape, storage: Storage) -> "Tensor":
        """A new tensor with the same index and no values. This one must not be a constant of the file."""
        tensor = Tensor(self.index, self.spec, storage, self.subgraph)
        tensor.shape, tensor.is_read = shape, self.is_read
        return tensor

    def __repr__(self) -> str:
        return f"{self.type}{list(self.shape)}"

    @cached_property
    def array(self) -> Array:
        """The values. This is usually a plain attribute, but packed weights are decoded on first use."""
        return self._compute() if self._compute else decode_values(self.spec)

    @cached_property
    def derived(self) -> dict[object, Any]:
        """What has been worked out from a constant, such as rearranged weights. It may be emptied."""
        return {}

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def has_memory(self) -> bool:
        return vars(self).get("array") is not NO_MEMORY

    @property
    def has_own_memory(self) -> bool:
        return vars(self).get("array", NO_MEMORY) is self._storage.arrays.get(self.index)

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
        self._storage.budget.check_shape(sizes, self.dtype.itemsize)
        self.shape = sizes

    def known(self) -> Array:
        """The values, for a prepare that needs them. If they are not constant, prepare runs again during invoke."""
        self.was_asked_for = not self.is_constant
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

    def reserve_memory(self) -> None:
        """Counts the tensor's size against the limits."""
        self._storage.reserve(self.index, self.shape, self.dtype)

    def own_memory(self) -> None:
        """Gives the tensor memory outside the arena. The memory and its values are kept until the shape changes."""
        self.array = self._storage.array_for(self.index, self.shape, self.dtype, b"" if self.type == "string" else None)

    def adopt_memory(self, array: Array) -> None:
        """Like `own_memory`, but uses an array of the tensor's shape and type, which may be shared."""
        assert (array.shape, array.dtype) == (self.shape, self.dtype) and array.flags.c_contiguous
        self.array = self._storage.arrays[self.index] = array

    def drop_memory(self) -> None:
        self.array = NO_MEMORY

    def drop_derived(self) -> None:
        vars(self).pop("derived", None)

    def freeze(self) -> None:
        """Turns the tensor's values into a constant. Its array is never given to another tensor."""
        self.is_constant = self.is_known = True
        self.is_dynamic = False
        self._storage.arrays.pop(self.index, None)


MadeFrom = tuple[Literal["copy", "dequantize"], Tensor]
