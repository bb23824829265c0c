"""Tensor types, by their lower-case names, and the NumPy types that hold them."""

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import ModelError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike  # slow to import

Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]

PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
"""Types that a file packs several to a byte. In memory each value has its own byte."""

OBJECT_TYPES = ("string", "resource", "variant")
_UNPACKED = {"int4": "int8", "uint4": "uint8", "int2": "int8"}
_FROM_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


@cache
def dtype_of(type_name: str) -> np.dtype[Any]:
    """The NumPy type that holds a tensor's values in memory."""
    if type_name in OBJECT_TYPES:
        return np.dtype(object)
    if type_name in _FROM_ML_DTYPES:
        try:
            import ml_dtypes  # slow to import, few models need it, and some systems have no wheel of it
        except ImportError:
            raise ModelError(f"{type_name} tensors need ml_dtypes. Run `pip install ml_dtypes`.") from None
        scalar: type[np.generic] = getattr(ml_dtypes, type_name)
        return np.dtype(scalar)
    return np.dtype(_UNPACKED.get(type_name, type_name))


def type_of(dtype: "DTypeLike") -> str:
    """The tensor type for a NumPy type."""
    resolved = np.dtype(dtype)
    return "string" if resolved.kind in "SUO" else resolved.name
