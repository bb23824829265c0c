"""Device memory for one interpreter. A constant is uploaded once, and stays for as long as its host object does."""

import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ...schema import Array
from .compiler import Compiler
from .errors import too_little_memory


class _Copies(NamedTuple):
    owner: weakref.ref[object]
    by_layout: dict[Hashable, cl.Buffer]


class DeviceMemory:
    def __init__(self, compiler: Compiler) -> None:
        self._context, self._device = compiler.context, compiler.device
        self._copies: dict[int, _Copies] = {}  # by identity, as arrays have no hash

    def constant(self, owner: object, layout: Hashable, values: Callable[[], Array]) -> cl.Buffer:
        copies = self._copies.get(id(owner))
        if copies is None or copies.owner() is not owner:
            copies = self._copies[id(owner)] = _Copies(weakref.ref(owner), {})
        if layout not in copies.by_layout:
            array = np.ascontiguousarray(values())
            self._require("a constant", array.nbytes, beside=0)
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            copies.by_layout[layout] = cl.Buffer(self._context, flags, hostbuf=array)
        return copies.by_layout[layout]

    def arena(self, size: int) -> cl.Buffer:
        """Asked for after a program's constants, so it is here that the total is checked."""
        self._copies = {key: copies for key, copies in self._copies.items() if copies.owner() is not None}
        constants = sum(buffer.size for copies in self._copies.values() for buffer in copies.by_layout.values())
        self._require("the arena", size, beside=constants)
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(size, 1))

    def _require(self, what: str, size: int, beside: int) -> None:
        name, traits = self._device.name, self._device.traits
        if size > traits.largest_buffer:
            raise too_little_memory(name, f"{what} takes {size:,} bytes, and a buffer holds {traits.largest_buffer:,}")
        if size + beside > traits.memory:
            raise too_little_memory(name, f"the model takes {size + beside:,} bytes, and it has {traits.memory:,}")
