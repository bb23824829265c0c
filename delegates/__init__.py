"""The back ends, which are faster ways to run prepared nodes. llvmlite and pyopencl load only when needed."""

import warnings
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING

from .protocol import Backend, Block, Instance, Memory, Partition, Planner, Program

if TYPE_CHECKING:
    from .opencl.devices import Device

__all__ = ["BACKENDS", "Backend", "Block", "Instance", "Memory", "Partition", "Program", "choose_backend", "is_backend"]

BACKENDS = ("auto", "reference", "native", "opencl")


def is_backend(name: object) -> bool:
    """One of BACKENDS, or "opencl:" and a device."""
    return name in BACKENDS or (isinstance(name, str) and name.startswith("opencl:"))


def choose_backend(backend: str, threads: int, planner: Planner) -> Backend | None:
    """Returns None where NumPy alone is to run the nodes. `planner` lays out the back end's scratch."""
    if not is_backend(backend):
        raise ValueError(f"there is no back end {backend!r}; choose from {', '.join(BACKENDS)}")
    if backend == "reference":
        return None
    if backend.startswith("opencl"):
        return _opencl(backend.partition(":")[2], planner)
    from .native.backend import NativeBackend
    from .native.levels import chosen_level

    try:
        return NativeBackend(chosen_level(), threads, planner)
    except RuntimeError as error:
        if backend != "auto":
            raise
        _warn_once(f"{error} Until then, models run on NumPy, which gives the same results more slowly.")
        return None


def opencl_devices() -> list["Device"]:
    """In the order that "opencl:0", "opencl:1" and so on count them."""
    _require_pyopencl()
    from .opencl.devices import find_devices

    return find_devices()


def _opencl(device: str, planner: Planner) -> Backend:
    _require_pyopencl()
    from .opencl.backend import OpenCLBackend, require_right_answers
    from .opencl.devices import pick_device

    require_right_answers(picked := pick_device(device))
    return OpenCLBackend(picked, planner)


def _require_pyopencl() -> None:
    try:
        import_module("pyopencl")
    except (ImportError, OSError) as error:
        raise RuntimeError(
            f"the opencl back end cannot load pyopencl ({error}). Run `pip install pyopencl`, and install your GPU "
            "maker's OpenCL driver."
        ) from error


@lru_cache
def _warn_once(message: str) -> None:
    warnings.warn(f"featherlite: {message}", RuntimeWarning, stacklevel=2)
