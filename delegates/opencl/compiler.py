"""Builds kernels for one device. Each is built once in a process, and built programs are cached on disk."""

import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import pyopencl as cl

from ...system.disk_cache import key_of
from ..cache import KERNELS
from .codegen.prelude import prelude
from .devices import ELSEWHERE, Device, explained
from .traits import Traits

_MOST_KEPT = 2048
_KERNELS_PER_PROGRAM = 16  # so that its binary fits an entry of the cache
_LOG_CHARACTERS = 1500
_NO_PYOPENCL_CACHE: Any = False  # we keep builds in our own


class Compiler:
    def __init__(self, device: Device) -> None:
        self.device = device
        with explained(device.name):
            self.context = cl.Context([device.handle])
        self._options = ["-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * device.traits.rounds_correctly
        self._built: OrderedDict[str, cl.Program] = OrderedDict()
        self._lock = threading.Lock()

    def kernels(self, sources: Sequence[str]) -> list[cl.Kernel]:
        """A new kernel object for each source, which is a kernel's text from its parameter list on."""
        with self._lock:
            missing = [source for source in dict.fromkeys(sources) if source not in self._built]
            batch = max(len(missing), 1) if self.device.traits.caches_builds else _KERNELS_PER_PROGRAM
            for start in range(0, len(missing), batch):
                together = missing[start : start + batch]
                self._built.update(dict.fromkeys(together, self._program(program_text(together, self.device.traits))))
            kernels = [cl.Kernel(self._built[source], _name(source)) for source in sources]
            for source in sources:
                self._built.move_to_end(source)
            while len(self._built) > _MOST_KEPT:
                self._built.popitem(last=False)
            return kernels

    def _program(self, text: str) -> cl.Program:
        if self.device.traits.caches_builds:
            return self._build(text)
        key = key_of(self.device.name, self.device.driver, *self._options, text)
        if stored := KERNELS.read(key):
            with suppress(cl.Error, zlib.error):  # a driver may refuse its own older binaries
                program = cl.Program(self.context, [self.device.handle], [zlib.decompress(stored)])
                program.build(self._options)
                return program
        program = self._build(text)
        with suppress(cl.Error):
            KERNELS.write(key, zlib.compress(program.binaries[0]))
        return program

    def _build(self, text: str) -> cl.Program:
        program = cl.Program(self.context, text)
        try:
            program.build(self._options, cache_dir=_NO_PYOPENCL_CACHE)
        except cl.RuntimeError as error:
            raise RuntimeError(
                f"the OpenCL driver ({self.device.driver}) could not build the kernels for {self.device.name}. "
                f"Update the driver, {ELSEWHERE}. The driver said: {str(error)[:_LOG_CHARACTERS]}"
            ) from error
        return program


@cache
def compiler_for(device: Device) -> Compiler:
    return Compiler(device)


def program_text(sources: Iterable[str], traits: Traits) -> str:
    kernels = (f"\n__kernel void {_name(source)}{source}" for source in dict.fromkeys(sources))
    return prelude(traits) + "".join(kernels)


def _name(source: str) -> str:
    return f"k{key_of(source)[:16]}"
