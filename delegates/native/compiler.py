"""Turns kernel specs into machine code, which comes from memory, from the disk cache, or from LLVM on all cores."""

import ctypes
import struct
import threading
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from ...system.disk_cache import key_of
from ...system.forks import fork_delayed
from ...system.threads import map_in_threads, uninterrupted
from ..cache import KERNELS, source_digest
from .driver import RunSpec, ServeSpec
from .host import Machine, load_llvm, machine_for
from .microkernels.emitter import Spec
from .targets import Target

_MOST_REMEMBERED = 512
_ATTRIBUTES = (
    '"min-legal-vector-width"="512" "no-builtins" "no-jump-tables"="true" '
    # Windows grows a stack only if its pages are touched in order, and may overwrite what lies below the stack pointer.
    '"probe-stack"="inline-asm" noredzone'
)
_LLVMLITE_WITH_KNOWN_INTERNALS = ("0.45.", "0.46.", "0.47.", "0.48.", "0.49.", "0.50.")
_lock = threading.RLock()
CODE_ALIGNMENT = 64
_SECTION_HEADER, _SYMBOL, _RELOCATION = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ"), struct.Struct("<QIIq")
_PROGRAM_BITS, _RELOCATIONS = 1, 4  # types of section
_IS_LOADED, _IS_CODE = 2, 4  # flags of a section
_X86_RELATIVE = (2, 4)  # PC32 and PLT32
_ARM_PAGE = 275  # ADR_PREL_PG_HI21
_ARM_WITHIN_PAGE = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}  # ADD and LDST*_ABS_LO12_NC, with their shifts
_ARM_ADR, _ARM_REACH, _PAGE = 0x10000000, 2**20, 4096


def module_text(spec: Spec, target: Target, machine: Machine | None = None) -> str:
    """A kernel's LLVM IR, by default for this machine. Only the driver needs the system's calling convention."""
    machine = machine or machine_for(target)
    convention = machine.entry_convention if isinstance(spec, RunSpec | ServeSpec) else "ccc"
    return spec.generate(target).text("kernel", convention, f'{_ATTRIBUTES} "tune-cpu"="{machine.tuned_for}"')


def target_machine(machine: Machine) -> Any:
    target = load_llvm().Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=2, reloc="pic", codemodel="small")


class Compiler:
    """Compiles for one target, and is shared by the process. It runs LLVM's code generator, but not its optimizer.

    LLVM is never called from the main thread, where Ctrl-C could leave llvmlite's lock held for good.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self._machine = machine_for(target)
        self.identity = key_of(source_digest(), str(load_llvm().llvm_version_info), repr(target), *self._machine)
        # The least recently used comes first. An OrderedDict would be damaged by Ctrl-C inside a key's `__hash__`.
        self._remembered: dict[Spec, bytes] = {}
        self._idle_generators: list[Any] = []

    def machine_code(self, specs: Iterable[Spec]) -> dict[Spec, bytes]:
        with fork_delayed(), _lock:
            codes = {spec: self._remembered.pop(spec, b"") or KERNELS.read(self._key(spec)) or b"" for spec in specs}
            if missing := [spec for spec, code in codes.items() if not code]:
                codes.update(zip(missing, map_in_threads(self._compile, missing, may_interrupt=False), strict=True))
            self._remembered.update(codes)
            while len(self._remembered) > _MOST_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
            return codes

    def _key(self, spec: Spec) -> str:
        return key_of(self.identity, repr(spec))

    def _compile(self, spec: Spec) -> bytes:
        llvm, text = load_llvm(), module_text(spec, self.target, self._machine)
        try:
            generator = self._idle_generators.pop()
        except IndexError:
            generator = target_machine(self._machine)
        # A context of its own, because threads cannot share one, and LLVM never frees the types and constants in it.
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = self._machine.triple
            module.verify()
            code = machine_code(_object_file(generator, module))
        self._idle_generators.append(generator)
        KERNELS.write(self._key(spec), code)
        return code


def _object_file(generator: Any, module: Any) -> bytes:
    """Compiles a module without taking llvmlite's global lock, so that kernels can compile in parallel.

    Avoiding the lock needs llvmlite's private names, so we do it only in releases that we have tested.
    """
    import llvmlite

    if not llvmlite.__version__.startswith(_LLVMLITE_WITH_KNOWN_INTERNALS):
        return bytes(generator.emit_object(module))
    ffi = load_llvm().ffi
    with ffi.OutputString() as error:
        memory = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(generator, module, 1, error)
        if not memory:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(memory), ffi.lib.LLVMPY_GetBufferSize(memory))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(memory)


@cache
def compiler_for(target: Target) -> Compiler:
    return uninterrupted(lambda: Compiler(target))


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int  # for relocations: the symbol table
    info: int  # for relocations: the section that they change
    alignment: int
    entry_size: int


def machine_code(elf: bytes) -> bytes:
    """Turns an ELF object with one function into position-independent code, followed by its constants.

    A kernel calls nothing, so only a few kinds of relocation occur. With those applied here, a warm start needs no
    LLVM.
    """
    (first,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [_Section(*_SECTION_HEADER.unpack_from(elf, first + k * _SECTION_HEADER.size)) for k in range(count)]
    loaded = [k for k, section in enumerate(sections) if section.type == _PROGRAM_BITS and section.flags & _IS_LOADED]
    code, starts = bytearray(), {}
    for index in sorted(loaded, key=lambda k: not sections[k].flags & _IS_CODE):
        starts[index] = len(code)
        code += _section_bytes(elf, sections[index])
        code += bytes(-len(code) % CODE_ALIGNMENT)
    for section in sections:
        if section.type == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in _RELOCATION.iter_unpack(_section_bytes(elf, section)):
                _, _, _, owner, value, _ = _SYMBOL.unpack_from(
                    elf, sections[section.link].offset + symbol * _SYMBOL.size
                )
                if owner not in starts:
                    raise RuntimeError("LLVM made a kernel that calls a library")
                _relocate(code, kind, at=starts[section.info] + offset, target=starts[owner] + value + addend)
    return bytes(code)


def _section_bytes(elf: bytes, section: _Section) -> bytes:
    return elf[section.offset : section.offset + section.size]


def _relocate(code: bytearray, kind: int, at: int, target: int) -> None:
    (word,) = struct.unpack_from("<I", code, at)
    to_page = target - target % _PAGE - at
    if kind in _X86_RELATIVE:
        word = (target - at) % 2**32
    elif kind == _ARM_PAGE and abs(to_page) < _ARM_REACH:
        # ADRP would tie the code to the start of a page. ADR finds the same "page", counted from the code's own start.
        word = _ARM_ADR | (to_page & 3) << 29 | (to_page >> 2 & 0x7FFFF) << 5 | word & 31
    elif kind in _ARM_WITHIN_PAGE:
        word |= target % _PAGE >> _ARM_WITHIN_PAGE[kind] << 10
    else:
        raise RuntimeError(f"LLVM made a kernel with a relocation of kind {kind}")
    struct.pack_into("<I", code, at, word)
