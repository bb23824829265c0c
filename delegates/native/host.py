"""What this CPU can run."""

import ctypes
import sys
from functools import cache
from typing import Any, NamedTuple

from .levels import LEVEL_VARIABLE
from .targets import LEVELS, Target


class _ArmFeature(NamedTuple):
    """How each system is asked for it."""

    linux: tuple[int, int]  # an entry of the auxiliary vector, and a bit of that
    macos: bytes
    windows: int


_ARM_FEATURES = {
    "dotprod": _ArmFeature(linux=(16, 20), macos=b"hw.optional.arm.FEAT_DotProd", windows=43),
    "i8mm": _ArmFeature(linux=(26, 13), macos=b"hw.optional.arm.FEAT_I8MM", windows=66),
}


class Machine(NamedTuple):
    """What LLVM is told to generate for."""

    triple: str
    cpu: str
    features: str


@cache
def load_llvm() -> Any:
    """llvmlite's binding, which is large, and which an installation may lack."""
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError) as error:
        raise RuntimeError(
            f"the native back end cannot load llvmlite ({error}). Run `pip install llvmlite`."
        ) from error
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@cache
def _host() -> tuple[Machine, list[Target]]:
    llvm = load_llvm()
    triple = llvm.get_process_triple()
    architecture = triple.split("-")[0].replace("arm64", "aarch64")
    if architecture not in ("x86_64", "aarch64"):
        raise RuntimeError(f"the native back end runs on x86-64 and 64-bit Arm, and this is {architecture}.")
    try:
        flags = llvm.get_host_cpu_features()
        features, text = {name for name, is_there in flags.items() if is_there}, flags.flatten()
    except RuntimeError:  # LLVM cannot ask every system
        features, text = set(), ""
    if architecture == "aarch64":
        features |= {"neon", *(name for name, feature in _ARM_FEATURES.items() if _has_arm_feature(feature))}
    if sys.platform != "linux":
        features.discard("amx-tile")  # it has been tried nowhere else
    levels = [t for t in LEVELS.values() if t.architecture in (None, architecture) and features.issuperset(t.features)]
    return Machine(_elf_triple(architecture), llvm.get_host_cpu_name(), text), levels


def _elf_triple(architecture: str) -> str:
    """Kernels call nothing, so all that a system decides is how their arguments arrive. `emit/elf.py` reads ELF."""
    is_windows = sys.platform == "win32" and architecture == "x86_64"
    return f"{architecture}-pc-windows-msvc-elf" if is_windows else f"{architecture}-unknown-linux-gnu"


def _has_arm_feature(feature: _ArmFeature) -> bool:
    """LLVM does not report these everywhere, so we ask the system."""
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(feature.windows))
    if sys.platform in ("linux", "android"):
        entry, bit = feature.linux
        return bool(ctypes.CDLL(None).getauxval(entry) >> bit & 1)
    if sys.platform == "darwin":
        answer, size = ctypes.c_int32(0), ctypes.c_size_t(4)  # it stays 0 if the name is unknown
        ctypes.CDLL(None).sysctlbyname(
            feature.macos, ctypes.byref(answer), ctypes.byref(size), None, ctypes.c_size_t(0)
        )
        return bool(answer.value)
    return False


def host_levels() -> list[Target]:
    """Best first."""
    return _host()[1]


def allowed_levels(wanted: str | None) -> list[Target]:
    """The host's levels, from this one down."""
    levels = host_levels()
    names = [level.name for level in levels]
    if wanted and wanted not in names:
        raise ValueError(f"{LEVEL_VARIABLE} is {wanted!r}, and this CPU has only {', '.join(names)}")
    return levels[names.index(wanted) :] if wanted else levels


def machine_for(target: Target) -> Machine:
    """The best level is tuned for this very CPU. A lower one gets nothing beyond its own instructions."""
    host, levels = _host()
    reserved = ["reserve-x18"] * host.triple.startswith("aarch64")  # macOS and Windows keep that register
    own = ",".join(f"+{feature}" for feature in (*target.features, *reserved))
    if target == levels[0]:
        return host._replace(features=",".join(filter(None, (host.features, own))))
    return Machine(host.triple, "x86-64" if host.triple.startswith("x86_64") else "generic", own)
