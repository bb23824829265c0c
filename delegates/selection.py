"""From a back end's name to its delegate. llvmlite and pyopencl are loaded only when they are needed."""

import warnings
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from .native.levels import native_delegate
from .protocol import Delegate, Planner

if TYPE_CHECKING:
    from .opencl.devices import Device

BACKENDS = ("auto", "reference", "native", "opencl")


def is_backend(name: object) -> bool:
    """One of BACKENDS, or "opencl:" and a device."""
    return name in BACKENDS or (isinstance(name, str) and name.startswith("opencl:"))


def choose_delegate(backend: str, threads: int, planner: Planner) -> Delegate | None:
    """None means NumPy alone. `planner` is for a delegate that has memory of its own to lay out."""
    if not is_backend(backend):
        raise ValueError(f"there is no back end {backend!r}; choose from {', '.join(BACKENDS)}")
    if backend == "reference":
        return None
    if backend.startswith("opencl"):
        return _opencl(backend.partition(":")[2], planner)
    try:
        return native_delegate(threads)
    except RuntimeError as error:
        if backend != "auto":
            raise
        _say_once(f"{error} Until then, models run on NumPy, which gives the same results more slowly.")
        return None


def opencl_devices() -> list["Device"]:
    """In the order that "opencl:0", "opencl:1" and so on count them."""
    _require_pyopencl()
    from .opencl.devices import find_devices

    return find_devices()


def _opencl(device: str, planner: Planner) -> Delegate:
    _require_pyopencl()
    from .opencl.delegate import OpenCLDelegate
    from .opencl.devices import pick_device

    return OpenCLDelegate(pick_device(device), planner)


def _require_pyopencl() -> None:
    try:
        import_module("pyopencl")
    except (ImportError, OSError) as error:
        raise RuntimeError(
            f"the opencl back end cannot load pyopencl ({error}). Run `pip install pyopencl`, and install your GPU "
            "maker's OpenCL driver."
        ) from error


@cache
def _say_once(message: str) -> None:
    warnings.warn(f"featherlite: {message}", RuntimeWarning, stacklevel=2)
