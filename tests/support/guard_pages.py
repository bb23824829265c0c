"""Puts all the memory that generated code is given against pages that kill the process when touched."""

import ctypes
import mmap
from contextlib import contextmanager
from unittest import mock

import numpy as np

from featherlite.delegates.native import linking
from featherlite.delegates.native.delegate import NativeDelegate

_GUARD = 64 * mmap.PAGESIZE  # wide enough that a stray row does not jump over it
_JUNK = 0xFF  # NaN as a float, so that a value that was never written shows in the answers


def guarded(array, side):
    """A copy whose "start" or "end" touches a guard."""
    room = array.nbytes + -array.nbytes % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD, mmap.MAP_PRIVATE), np.uint8)
    for start in (0, _GUARD + room):
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(_GUARD), 0):
            raise OSError("mprotect failed")
    start = _GUARD + (room - array.nbytes) * (side == "end")
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class _GuardedProgram:
    def __init__(self, program, tensors, side, shortfall):
        self._program, self._tensors, self._side, self._shortfall = program, tensors, side, shortfall
        self.scratch, self.profile = program.scratch, program.profile

    def bind(self, scratch):
        for tensor in self._tensors:
            if tensor.has_memory and not tensor.is_constant and not _is_guarded(tensor.array):
                tensor.array = tensor._own = guarded(tensor.array, self._side)
        blocks = [np.full(max(block.size - self._shortfall, 1), _JUNK, np.uint8) for block in self.scratch]
        hold = linking.Linked._hold

        def hold_guarded(linked, array):
            """Constants, padding and tables of addresses. Flags are written, and read back from where they are."""
            is_shared = _is_guarded(array) or _owner(array) is getattr(linked, "flags", None)
            return hold(linked, array if is_shared else guarded(array, self._side))

        with mock.patch.object(linking.Linked, "_hold", hold_guarded):
            return self._program.bind([guarded(block, self._side) for block in blocks])


def _owner(array):
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array.obj if isinstance(array, memoryview) else array


def _is_guarded(array):
    return isinstance(_owner(array), mmap.mmap)


@contextmanager
def guarding(side, shortfall=0):
    """Programs compiled inside get guarded memory. `shortfall` takes bytes from each scratch block."""
    compile = NativeDelegate.compile

    def compile_guarded(delegate, nodes, *arguments, **keywords):
        tensors = {tensor for node in nodes for tensor in (*node.inputs, *node.outputs)}
        return _GuardedProgram(compile(delegate, nodes, *arguments, **keywords), tensors, side, shortfall)

    with mock.patch.object(NativeDelegate, "compile", compile_guarded):
        yield
