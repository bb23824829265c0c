"""The driver's failures, in words that say what to do."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from .devices import Device, refuse_after_fork

ELSEWHERE = 'pick another device (`featherlite devices` lists them), or use backend="auto"'


def too_little_memory(device: str, problem: str) -> RuntimeError:
    return RuntimeError(
        f"the OpenCL device {device} has too little memory: {problem}. "
        f"Use a smaller batch or input, close other programs that use the device, {ELSEWHERE}."
    )


def require_room(device: Device, what: str, size: int, beside: int = 0) -> None:
    """For one buffer of `size` bytes, with `beside` bytes in others."""
    name, traits = device.name, device.traits
    if size > traits.largest_buffer:
        raise too_little_memory(name, f"{what} takes {size:,} bytes, and a buffer holds {traits.largest_buffer:,}")
    if size + beside > traits.memory:
        raise too_little_memory(name, f"the model takes {size + beside:,} bytes, and it has {traits.memory:,}")


@contextmanager
def explained(device: str) -> Iterator[None]:
    """Drivers allocate lazily, so any call can be the one that runs out of memory."""
    refuse_after_fork()
    try:
        yield
    except cl.MemoryError as error:
        raise too_little_memory(device, str(error)) from error
    except cl.Error as error:
        if "OUT_OF_" in str(error):
            raise too_little_memory(device, str(error)) from error
        raise RuntimeError(f"the OpenCL device {device} failed: {error}. Update its driver, {ELSEWHERE}.") from error
