"""From a back end's name to its delegate. Each is imported only when it is chosen."""

import warnings
from functools import cache

from .protocol import Delegate, Planner

BACKENDS = ("auto", "reference", "native", "opencl")


def choose_delegate(backend: str, threads: int, planner: Planner) -> Delegate | None:
    """None means NumPy alone. `planner` is for a delegate that has memory of its own to lay out."""
    if backend not in BACKENDS:
        raise ValueError(f"there is no back end {backend!r}; choose from {', '.join(BACKENDS)}")
    if backend == "reference":
        return None
    try:
        return _native(threads)
    except RuntimeError as error:
        if backend != "auto":
            raise
        _say_once(f"{error} Until then, models run on NumPy, which gives the same results more slowly.")
        return None


def _native(threads: int) -> Delegate:
    try:
        from .native.levels import native_delegate
    except (ImportError, OSError) as error:
        raise RuntimeError(
            f"the native back end cannot load llvmlite ({error}). Run `pip install llvmlite`."
        ) from error
    return native_delegate(threads)


@cache
def _say_once(message: str) -> None:
    warnings.warn(f"featherlite: {message}", RuntimeWarning, stacklevel=2)
