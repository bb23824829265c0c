"""Compares a test's results with the expected values, and works out what tolerance to allow."""

import numpy as np
from numpy.typing import ArrayLike

from ...kernels.arithmetic.quantization import integer_range
from ...schema import type_name


def assert_close(actual: ArrayLike, expected: ArrayLike, tolerance: float | None = None) -> None:
    """Each value must be within `tolerance`. A flat `expected` is compared in C order; otherwise shapes must match.

    The default is 1e-5, times the largest expected value if that is between 0 and 1, so that zeros never pass for
    small values.
    """
    got, wanted = np.asarray(actual), np.asarray(expected)
    if wanted.ndim == 1:
        got = got.reshape(-1)
    if got.shape != wanted.shape:
        raise AssertionError(f"the shape is {list(got.shape)}, and should be {list(wanted.shape)}")
    wide = np.complex128 if "c" in (got.dtype.kind, wanted.dtype.kind) else np.float64
    got, wanted = got.astype(wide), wanted.astype(wide)
    if tolerance is None:
        tolerance = 1e-5 * min(np.abs(wanted[np.isfinite(wanted)]).max(initial=0) or 1, 1)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance)


def quantization_step(type: str | int, min: float, max: float) -> float:
    """The real size of one step, when this type covers this range."""
    lowest, highest = integer_range(type_name(type))
    return (max - min) / (highest - lowest)


def table_tolerance(type: str | int, input_range: tuple[float, float], output_range: tuple[float, float]) -> float:
    """The error to allow an op that uses a lookup table: 256 intervals for 8 bits, 512 for int16."""
    spans = input_range[1] - input_range[0] + output_range[1] - output_range[0]
    return spans / (512 if type_name(type) == "int16" else 256)
