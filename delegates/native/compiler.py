"""From specs to machine code: remembered, read from the cache, or compiled now on all cores."""

import ctypes
import threading
from collections.abc import Iterable
from functools import cache
from typing import Any

from ...system.forks import fork_delayed
from ...system.threads import map_in_threads, uninterrupted
from ..cache import KERNELS, key_of, source_digest
from .emit.driver import RunSpec, ServeSpec
from .emit.elf import machine_code
from .emit.emitter import Spec
from .host import Machine, load_llvm, machine_for
from .targets import Target

_MOST_REMEMBERED = 512
_ATTRIBUTES = (
    '"min-legal-vector-width"="512" "no-builtins" "no-jump-tables"="true" '
    # Windows grows a stack only if its pages are touched in order, and may overwrite what lies below the stack pointer.
    '"probe-stack"="inline-asm" noredzone'
)
_LLVMLITE_WITH_KNOWN_INTERNALS = ("0.45.", "0.46.", "0.47.", "0.48.", "0.49.", "0.50.")
_lock = threading.RLock()


def module_text(spec: Spec, target: Target, machine: Machine | None = None) -> str:
    """The machine is by default this one. Python calls only the driver, so kernels have one convention everywhere."""
    machine = machine or machine_for(target)
    convention = machine.entry_convention if isinstance(spec, RunSpec | ServeSpec) else "ccc"
    return spec.generate(target).text("kernel", convention, f'{_ATTRIBUTES} "tune-cpu"="{machine.tuned_for}"')


def target_machine(machine: Machine) -> Any:
    target = load_llvm().Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=2, reloc="pic", codemodel="small")


class Compiler:
    """One for each target, shared by the whole process. Only LLVM's code generator runs, no optimizer.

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
            wanted = dict.fromkeys(specs)
            keys = {spec: key_of(self.identity, repr(spec)) for spec in wanted if spec not in self._remembered}
            found = {spec: KERNELS.read(keys[spec]) if spec in keys else self._remembered.pop(spec) for spec in wanted}
            missing = [spec for spec, code in found.items() if code is None]
            compiled = map_in_threads(lambda spec: self._compile(spec, keys[spec]), missing, may_interrupt=False)
            made = dict(zip(missing, compiled, strict=True))
            codes = {spec: code or made[spec] for spec, code in found.items()}
            self._remembered.update(codes)
            while len(self._remembered) > _MOST_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
            return codes

    def _compile(self, spec: Spec, key: str) -> bytes:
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
        KERNELS.write(key, code)
        return code


def _object_file(generator: Any, module: Any) -> bytes:
    """llvmlite's `emit_object` holds one lock for the whole process, so with it kernels compile one at a time.

    Going round the lock takes llvmlite's private names, which we use only in the releases that we have tested.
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
