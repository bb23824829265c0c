"""Chooses the instruction level: the best that this CPU has, and that gives the right answers on it."""

import warnings
from functools import cache

from ..cache import Cache, key_of
from .delegate import NativeDelegate
from .host import allowed_levels
from .jit import compiler_for
from .self_check import first_wrong_op
from .targets import Target
from .workers import usable_cores

_PASSED = b"passed"


def native_delegate(threads: int) -> NativeDelegate:
    """More threads than cores would only spin in one another's way."""
    target = next(filter(_is_trusted, allowed_levels()), None)
    if target is None:
        raise RuntimeError("generated code gives wrong answers on this CPU. Please report this, with the CPU's name.")
    return NativeDelegate(target, min(threads, usable_cores()))


@cache
def _is_trusted(target: Target) -> bool:
    if target.is_proven:
        return True
    disk, key = Cache(), key_of(compiler_for(target).identity, "self-check")
    if disk.read(key) == _PASSED:
        return True
    try:
        op = first_wrong_op(NativeDelegate(target, threads=1))
        problem = op and f"gets {op} wrong"
    except RuntimeError as error:
        problem = f"is refused by this LLVM ({error})"
    if problem:
        warnings.warn(f"featherlite: {target.name} code {problem}, so it is not used.", RuntimeWarning, stacklevel=2)
        return False
    disk.write(key, _PASSED)
    return True
