"""`TensorBuffer`: the memory that a `CompiledModel` reads its inputs from and writes its outputs to."""

from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ...schema import Array

# As in LiteRT, a buffer is bytes, which any of these may fill. Refusing others catches NumPy's default, float64.
_USUAL_TYPES = "bool int8 uint8 int32 int64 float16 float32 bfloat16 float8_e4m3fn float8_e5m2"


class DestroyedError(ValueError, RuntimeError):
    """LiteRT raises one or the other, depending on the call."""


class TensorBuffer:
    """Takes the place of LiteRT's. It comes from a `CompiledModel`, or from `create_from_host_memory`."""

    def __init__(self, array: Array) -> None:
        self._array: Array | None = array

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> Self:
        """A flat buffer that shares this array's memory."""
        _require_array(data_array)
        if not data_array.flags.c_contiguous or data_array.dtype.kind in "OSU":
            raise ValueError("data_array must hold numbers and be C-contiguous, so that its memory can be shared")
        return cls(data_array.reshape(-1))

    def write(self, data_array: Array) -> None:
        """Copies an array's bytes to the start of the buffer. Values are not converted."""
        _require_array(data_array)
        self._require_type(data_array.dtype)
        self._store(data_array, "the array")

    def read(self, num_elements: int, output_dtype: DTypeLike) -> Array:
        """A flat copy of the start of the buffer, with its bytes taken as this type."""
        try:
            dtype = np.dtype(output_dtype)
        except TypeError as error:
            raise ValueError(f"Unsupported dtype: {output_dtype!r}") from error
        self._require_type(dtype)
        if num_elements < 0:
            raise ValueError(f"num_elements cannot be negative, and is {num_elements}")
        return self._first_bytes(num_elements * dtype.itemsize, "the read").copy().view(dtype)

    def get_tensor_details(self) -> dict[str, Any]:
        return {"dtype": self._values.dtype.name, "shape": list(self._values.shape)}

    def destroy(self) -> None:
        """Lets go of the memory."""
        self._array = None

    @property
    def _values(self) -> Array:
        if self._array is None:
            raise DestroyedError("the TensorBuffer has been destroyed")
        return self._array

    def _store(self, values: Array, role: str) -> None:
        self._first_bytes(values.nbytes, role)[...] = _bytes_of(np.ascontiguousarray(values))

    def _first_bytes(self, count: int, role: str) -> Array:
        held = self._values
        if count > held.nbytes:
            raise RuntimeError(
                f"{role} needs {count} bytes, and the buffer, {held.dtype}{list(held.shape)}, has {held.nbytes}"
            )
        return _bytes_of(held)[:count]

    def _require_type(self, dtype: np.dtype[Any]) -> None:
        if not (dtype == self._values.dtype or (dtype.isnative and dtype.name in _USUAL_TYPES.split())):
            raise ValueError(f"Unsupported dtype: {dtype}. The buffer holds {self._values.dtype}.")


def _require_array(value: object) -> None:
    if not isinstance(value, np.ndarray):
        raise ValueError(f"data_array must be a NumPy array, not {type(value).__name__}")


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
