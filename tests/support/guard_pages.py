"""Puts all the memory that generated code is given against pages that kill the process when touched."""

import ctypes
import mmap
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np

from featherlite.delegates.native.instance import NativeProgram
from featherlite.delegates.weights import Weights
from featherlite.interpreter import runtime
from featherlite.interpreter.compiling.places import Places
from featherlite.kernels import variables
from support.native_runs import without_stored_plans

_GUARD = 64 * mmap.PAGESIZE  # wide enough that a stray row does not jump over it
_JUNK = 0xFF  # NaN as a float, so that a value that was never written shows in the answers


def _spread(sizes, side):
    """Offsets that give each size its own pages, with its "start" or "end" against a guard; and the total."""
    offsets, total = [], _GUARD
    for size in sizes:
        room = size + -size % mmap.PAGESIZE
        offsets.append(total + (room - size) * (side == "end"))
        total += room + _GUARD
    return offsets, total


def _memory(total, blocks):
    """Only the pages of these blocks, each an (offset, size), can be touched."""
    memory = np.frombuffer(mmap.mmap(-1, total, mmap.MAP_PRIVATE), np.uint8)
    _protect(memory, 0)
    for offset, size in blocks:
        pages = memory[offset - offset % mmap.PAGESIZE : offset + size + -(offset + size) % mmap.PAGESIZE]
        _protect(pages, mmap.PROT_READ | mmap.PROT_WRITE)
        pages[:] = _JUNK
    return memory


def _protect(pages, access):
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size), access):
        raise OSError("mprotect failed")


def guarded(array, side):
    """A copy whose "start" or "end" touches a guard."""
    (start,), total = _spread([array.nbytes], side)
    copy = _memory(total, [(start, array.nbytes)])[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _is_guarded(array):
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return isinstance(array.obj if isinstance(array, memoryview) else array, mmap.mmap)


def _guard_place(places, place, side):
    """Whoever owns the memory takes a guarded copy in its place."""
    if _is_guarded(array := places.array_at(place)):
        return
    copy = guarded(array, side)
    if place[0] == "tensor":
        tensor = places.tensors[place[2]]
        tensor.array = tensor._storage.arrays[tensor.index] = copy
    elif place[0] == "initialized":
        places.variables.flags[place[1]] = copy
    else:
        (variable,) = (each for each in places.variables.by_name.values() if each.header is array)
        variable.header = copy


@contextmanager
def guarding(side, shortfall=0):
    """Interpreters made and run inside get guarded memory. `shortfall` takes bytes from each scratch block."""
    bind, arrays, guard = NativeProgram.bind, Weights.arrays, partial(guarded, side=side)

    def shortened(size):
        return max(size - shortfall, 1)

    def bind_guarded(program, scratch, memory):
        if not isinstance(memory, Places):  # a level's self-check
            return bind(program, scratch, memory)
        plan = program.plan
        for place, _ in plan.places:
            _guard_place(memory, place, side)
        blocks = [(offset, shortened(size)) for offset, size, _, _ in plan.scratch.tolist()]
        with mock.patch.object(np, "empty_like", guard):
            instance = bind(program, _memory(plan.scratch_bytes, blocks), memory)
        used = instance._words, *program._constants, *(memory.array_at(place) for place, _ in plan.places)
        assert all(map(_is_guarded, used))
        return instance

    with (
        without_stored_plans(),
        mock.patch.object(runtime, "plan_arena", lambda blocks: _spread([shortened(b.size) for b in blocks], side)),
        mock.patch.object(Weights, "arrays", lambda *arguments: list(map(guard, arrays(*arguments)))),
        mock.patch.object(variables, "aligned_bytes", lambda size: guard(np.zeros(size, np.uint8))),
        mock.patch.object(NativeProgram, "bind", bind_guarded),
    ):
        yield
