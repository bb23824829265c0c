"""From specs to machine code in memory: already loaded, read from the cache, or compiled now."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ..cache import Cache, key_of
from .codegen.frame import Spec
from .host import Machine, load_llvm, machine_for
from .targets import Target

_MOST_LOADED = 512  # besides those that programs still hold
_ATTRIBUTES = '"min-legal-vector-width"="512" "no-builtins"'
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # so that no child starts in the middle of another thread's compile
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Code(NamedTuple):
    address: int
    engine: Any  # the memory is freed with it


@cache
def generator_version() -> str:
    """A digest of every source file that has a say in generated code."""
    delegates = Path(__file__).parents[1]
    files = sorted(path for folder in ("ir", "native") for path in (delegates / folder).rglob("*.py"))
    # A frozen application has no source to tell its version by, so it shares code with no other process.
    sources = [path.read_text(encoding="utf-8") for path in files] or [os.urandom(16).hex()]
    return key_of(str(load_llvm().llvm_version_info), *sources)


def module_text(spec: Spec, target: Target, name: str) -> str:
    return spec.generate(target).text(name, _ATTRIBUTES)


def target_machine(machine: Machine) -> Any:
    target = load_llvm().Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=2, jit=True)


class Compiler:
    """One for each target, shared by the whole process. Only LLVM's code generator runs, no optimizer."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._machine = machine_for(target)
        self.identity = key_of(generator_version(), repr(target), *self._machine)
        self._loaded: OrderedDict[Spec, Code] = OrderedDict()
        self._generator: Any = None

    def load(self, specs: Iterable[Spec]) -> dict[Spec, Code]:
        with _lock:
            wanted = dict.fromkeys(specs)
            if missing := [spec for spec in wanted if spec not in self._loaded]:
                self._link(missing)
            found = {spec: self._loaded.pop(spec) for spec in wanted}
            self._loaded.update(found)
            while len(self._loaded) > _MOST_LOADED:
                self._loaded.popitem(last=False)
            return found

    def _link(self, specs: list[Spec]) -> None:
        llvm, disk, keys = load_llvm(), Cache(), [key_of(self.identity, repr(spec)) for spec in specs]
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(self._machine))
        for spec, key in zip(specs, keys, strict=True):
            if (code := disk.read(key)) is None:
                disk.write(key, code := self._compile(spec, f"k{key}"))
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        self._loaded.update(
            (spec, Code(engine.get_function_address(f"k{key}"), engine)) for spec, key in zip(specs, keys, strict=True)
        )

    def _compile(self, spec: Spec, name: str) -> bytes:
        self._generator = self._generator or target_machine(self._machine)
        llvm = load_llvm()
        # A context of its own, because LLVM never frees the types and constants of one.
        with (
            llvm.create_context() as context,
            llvm.parse_assembly(module_text(spec, self.target, name), context) as module,
        ):
            module.triple = self._machine.triple
            module.verify()
            return bytes(self._generator.emit_object(module))


compiler_for = cache(Compiler)
