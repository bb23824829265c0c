"""How close is close enough, in a test."""

import numpy as np
from numpy.typing import ArrayLike

from ..kernels.arithmetic.quantization import integer_range


def assert_close(actual: ArrayLike, expected: ArrayLike, tolerance: float = 1e-5) -> None:
    """Each value must be within `tolerance`. A flat `expected` is compared in C order; otherwise shapes must match."""
    got, wanted = np.asarray(actual), np.asarray(expected)
    if wanted.ndim == 1:
        got = got.reshape(-1)
    if got.shape != wanted.shape:
        raise AssertionError(f"the shape is {list(got.shape)}, and should be {list(wanted.shape)}")
    wide = np.complex128 if "c" in (got.dtype.kind, wanted.dtype.kind) else np.float64
    np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), rtol=0, atol=tolerance)


def quantization_step(type: str, min: float, max: float) -> float:
    """The real size of one step, when this type covers this range."""
    lowest, highest = integer_range(type)
    return (max - min) / (highest - lowest)


def table_tolerance(type: str, input_range: tuple[float, float], output_range: tuple[float, float]) -> float:
    """The error to allow an op that uses a lookup table: 256 intervals for 8 bits, 512 for int16."""
    spans = input_range[1] - input_range[0] + output_range[1] - output_range[0]
    return spans / (512 if type == "int16" else 256)
