"""Chooses the instruction level: the best that this CPU has, and that gives the right answers on it.

The choice is cached where the CPU can be recognized without LLVM, which a warm start then never loads.
"""

import os
import sys
import warnings
from contextlib import suppress
from functools import cache
from itertools import takewhile

import numpy as np

from ...system.disk_cache import key_of
from ...system.threads import uninterrupted
from ..cache import KERNELS, source_digest
from .backend import Level, NativeBackend
from .executable import Executable, may_use_amx

_CHANGING_FIELDS = ("cpu MHz", "bogomips", "BogoMIPS")
_PASSED = b"passed"


def chosen_level() -> Level:
    """Raises RuntimeError if this process cannot run generated code."""
    level = _level_for(os.environ.get("FEATHERLITE_ISA") or None)
    # Each process must ask, so a refusal is never stored.
    return _level_for("avx512-vbmi") if level.name == "amx" and not may_use_amx() else level


@cache
def _level_for(wanted: str | None) -> Level:
    Executable(bytes(1))  # raises if this process may not run generated code
    host = _host_fingerprint()
    key = key_of("level", source_digest(), host, wanted or "")
    if host and (stored := KERNELS.read(key)):
        return Level(*stored.decode().split())
    level, is_first_choice = _best_level(wanted)
    if host and is_first_choice:  # after a failed self-check, every process should warn again
        KERNELS.write(key, " ".join(level).encode())
    return level


def _host_fingerprint() -> str:
    """Identifies the CPU without LLVM, or is empty. NumPy's feature list tells an emulator from its host."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError), open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
            import llvmlite

            first_core = [line for line in takewhile(str.strip, file) if not line.startswith(_CHANGING_FIELDS)]
            return repr((llvmlite.__version__, first_core, np._core._multiarray_umath.__cpu_features__))  # type: ignore[attr-defined]
    return ""


def _best_level(wanted: str | None) -> tuple[Level, bool]:
    from .compiler import compiler_for
    from .host import allowed_levels

    for position, target in enumerate(uninterrupted(lambda: allowed_levels(wanted))):
        level = Level(target.name, compiler_for(target).identity)
        if target.is_proven or _passes_self_check(level):
            return level, position == 0
    raise RuntimeError("generated code gives wrong answers on this CPU. Please report this, with the CPU's name.")


def _passes_self_check(level: Level) -> bool:
    key = key_of(level.identity, "self-check")
    if KERNELS.read(key) == _PASSED:
        return True
    from ..self_check import first_wrong_op

    try:
        op = first_wrong_op(lambda planner: NativeBackend(level, threads=1, planner=planner))
        problem = op and f"gets {op} wrong"
    except RuntimeError as error:
        problem = f"is refused by this LLVM ({error})"
    if problem:
        warnings.warn(f"featherlite: {level.name} code {problem}, so it is not used.", RuntimeWarning, stacklevel=2)
        return False
    KERNELS.write(key, _PASSED)
    return True
