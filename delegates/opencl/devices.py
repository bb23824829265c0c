"""Finds and picks OpenCL devices, and turns their drivers' errors into messages that say what to do."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import pyopencl as cl

from ..ir.memory import power_of_two_at_most
from .traits import Traits

_KINDS = {"gpu": cl.device_type.GPU, "accelerator": cl.device_type.ACCELERATOR, "cpu": cl.device_type.CPU}
_GROUP = 128
_LOCAL_BYTES_PER_ITEM = 16
_INSTALL = (
    "Install your GPU maker's OpenCL driver or, to run on the CPU, PoCL "
    "(`apt install pocl-opencl-icd`, or `conda install -c conda-forge pocl`)."
)
_first_process = cache(os.getpid)  # a forked child inherits its parent's answer
ELSEWHERE = 'pick another device (`featherlite devices` lists them), or use backend="auto"'


@dataclass(frozen=True)
class Device:
    handle: cl.Device
    name: str
    kind: str
    vendor: str
    driver: str
    traits: Traits


def refuse_after_fork() -> None:
    """A driver's threads do not survive a fork, so a child process that used it would hang."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "OpenCL cannot run in a process that was forked after its parent had used OpenCL. Start workers with "
            '`multiprocessing.get_context("spawn")`, or use backend="auto".'
        )


def find_devices() -> list[Device]:
    """Every usable device, the best first."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    if not platforms:
        raise RuntimeError(f"no OpenCL driver is installed. {_INSTALL}")
    refuse_after_fork()
    handles = [handle for platform in platforms for handle in _devices_of(platform) if _is_usable(handle)]
    if not handles:
        names = ", ".join(platform.name.strip() for platform in platforms)
        raise RuntimeError(
            f"the OpenCL drivers here ({names}) offer no usable device. Check that this user or container may use "
            f"the GPU (`clinfo` shows what the drivers see). {_INSTALL}"
        )
    return [_describe(handle) for handle in sorted(handles, key=_rank)]


def pick_device(wanted: str) -> Device:
    """By its place in the list, by its kind, or by part of its name, vendor or driver. Nothing means the best."""
    devices, text = find_devices(), wanted.strip().lower()
    for number, device in enumerate(devices):
        if text.isdecimal() or text in _KINDS:
            if text in (str(number), device.kind):
                return device
        elif any(text in label.lower() for label in (device.name, device.vendor, device.driver)):
            return device
    choices = ", ".join(f"opencl:{number} ({device.name})" for number, device in enumerate(devices))
    raise RuntimeError(f"no OpenCL device matches {wanted!r}; choose from {choices}")


def _devices_of(platform: cl.Platform) -> list[cl.Device]:
    try:
        return list(platform.get_devices())
    except cl.Error:  # a driver whose hardware is absent must not hide the others
        return []


def _is_usable(handle: cl.Device) -> bool:
    has_int64 = handle.profile == "FULL_PROFILE" or "cles_khr_int64" in handle.extensions
    return bool(handle.available and handle.compiler_available and handle.endian_little and has_int64)


def _kind(handle: cl.Device) -> str:
    return next((kind for kind, bit in _KINDS.items() if handle.type & bit), "accelerator")


def _rank(handle: cl.Device) -> tuple[int, bool, int]:
    """GPUs first, and among them those with memory of their own."""
    speed = handle.max_compute_units * handle.max_clock_frequency
    return list(_KINDS).index(_kind(handle)), bool(handle.host_unified_memory), -speed


def _describe(handle: cl.Device) -> Device:
    kind, floats, platform = _kind(handle), handle.single_fp_config, handle.platform.name.strip()
    limits = handle.max_work_group_size, handle.max_work_item_sizes[0], handle.local_mem_size // _LOCAL_BYTES_PER_ITEM
    traits = Traits(
        is_cpu=kind == "cpu",
        compute_units=handle.max_compute_units,
        lanes=min(max(handle.native_vector_width_float, 4), 16) if kind == "cpu" else 4,
        group=1 if kind == "cpu" else power_of_two_at_most(min(_GROUP, *limits)),
        argument_bytes=handle.max_parameter_size,
        memory=handle.global_mem_size,
        largest_buffer=handle.max_mem_alloc_size,
        has_float64="cl_khr_fp64" in handle.extensions,
        has_fma=bool(floats & cl.device_fp_config.FMA),
        rounds_correctly=bool(floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        keeps_denormals=bool(floats & cl.device_fp_config.DENORM),
        caches_builds=platform == "Portable Computing Language",
    )
    driver = f"{platform} {handle.driver_version.strip()}"
    return Device(handle, handle.name.strip(), kind, handle.vendor.strip(), driver, traits)


def too_little_memory(device: str, problem: str) -> RuntimeError:
    return RuntimeError(
        f"the OpenCL device {device} has too little memory: {problem}. "
        f"Use a smaller batch or input, close other programs that use the device, {ELSEWHERE}."
    )


def require_room(device: Device, what: str, size: int, beside: int = 0) -> None:
    """Raises an error unless the device can hold a buffer of `size` bytes as well as `beside` bytes in others."""
    name, traits = device.name, device.traits
    if size > traits.largest_buffer:
        raise too_little_memory(name, f"{what} takes {size:,} bytes, and a buffer holds {traits.largest_buffer:,}")
    if size + beside > traits.memory:
        raise too_little_memory(name, f"the model takes {size + beside:,} bytes, and it has {traits.memory:,}")


@contextmanager
def explained(device: str) -> Iterator[None]:
    """Turns driver errors into helpful ones. Drivers allocate lazily, so any call can run out of memory."""
    refuse_after_fork()
    try:
        yield
    except cl.MemoryError as error:
        raise too_little_memory(device, str(error)) from error
    except cl.Error as error:
        if "OUT_OF_" in str(error):
            raise too_little_memory(device, str(error)) from error
        raise RuntimeError(f"the OpenCL device {device} failed: {error}. Update its driver, {ELSEWHERE}.") from error
