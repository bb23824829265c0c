"""Executable memory, and permission to use AMX. No memory is writable and executable at the same time."""

import ctypes
import mmap
import os
import sys
import weakref
from functools import cache

_WINDOWS_COMMIT, _WINDOWS_RELEASE, _WINDOWS_READ_WRITE, _WINDOWS_EXECUTE_READ = 0x3000, 0x8000, 0x04, 0x20
_ARCH_PRCTL, _REQUEST_PERMISSION, _AMX_REGISTERS = 158, 0x1023, 18


class Executable:
    """The code stays at `address` for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        size = ctypes.c_size_t(len(code))
        if sys.platform == "win32":
            system = ctypes.WinDLL("kernel32", use_last_error=True)
            system.VirtualAlloc.restype = ctypes.c_void_p
            start = ctypes.c_void_p(system.VirtualAlloc(None, size, _WINDOWS_COMMIT, _WINDOWS_READ_WRITE))
            if not start.value:
                raise MemoryError
            weakref.finalize(self, system.VirtualFree, start, ctypes.c_size_t(0), _WINDOWS_RELEASE).atexit = False
            ctypes.memmove(start, code, len(code))
            if not system.VirtualProtect(start, size, _WINDOWS_EXECUTE_READ, ctypes.byref(ctypes.c_ulong())):
                raise _forbidden(ctypes.FormatError(ctypes.get_last_error()))
            system.FlushInstructionCache(ctypes.c_void_p(-1), start, size)
        else:
            self._memory = mmap.mmap(-1, len(code), mmap.MAP_PRIVATE)
            self._memory.write(code)
            start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(self._memory)))
            if _libc().mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
                raise _forbidden(os.strerror(ctypes.get_errno()))
            if sys.platform == "darwin":  # Linux does this itself
                _libc().sys_icache_invalidate(start, size)
        self.address: int = start.value or 0


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


@cache
def may_use_amx() -> bool:
    """Asks Linux on x86-64 for permission to use AMX. Without it, the first AMX instruction kills the process."""
    return not _libc().syscall(*map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _AMX_REGISTERS)))


def _forbidden(reason: str) -> RuntimeError:
    return RuntimeError(
        f"this process may not run generated code ({reason}). Allow it executable memory, as a JIT compiler needs."
    )
