"""What this CPU can run."""

import ctypes
import sys
from functools import cache
from typing import Any, NamedTuple

from .targets import LEVELS, Target


class _ArmFeature(NamedTuple):
    """How to ask each operating system whether the CPU has a feature."""

    linux: tuple[int, int]  # an entry of the auxiliary vector, and a bit of that
    macos: bytes
    windows: int


_ARM_FEATURES = {
    "dotprod": _ArmFeature(linux=(16, 20), macos=b"hw.optional.arm.FEAT_DotProd", windows=43),
    "i8mm": _ArmFeature(linux=(26, 13), macos=b"hw.optional.arm.FEAT_I8MM", windows=66),
}
_OLDEST_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}


class Machine(NamedTuple):
    """What LLVM is told to generate for."""

    triple: str
    cpu: str  # the oldest of its architecture, because a CPU's name implies instructions that a system may switch off
    features: str  # the instructions that the level adds to those
    tuned_for: str  # the real CPU, which decides among those instructions and orders them
    entry_convention: str  # how Python passes arguments to the driver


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


def _architecture() -> str:
    name: str = load_llvm().get_process_triple().split("-")[0].replace("arm64", "aarch64")
    if name not in _OLDEST_CPUS:
        raise RuntimeError(f"the native back end runs on x86-64 and 64-bit Arm, and this is {name}.")
    return name


def _host_features() -> set[str]:
    if _architecture() == "aarch64":
        return {"neon", *(name for name, feature in _ARM_FEATURES.items() if _has_arm_feature(feature))}
    features = {name for name, is_there in load_llvm().get_host_cpu_features().items() if is_there}
    return features if sys.platform == "linux" else features - {"amx-tile"}  # AMX has been tried nowhere else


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


@cache
def host_levels() -> list[Target]:
    """The instruction sets that this CPU has, best first."""
    architecture, features = _architecture(), _host_features()
    return [t for t in LEVELS.values() if t.architecture in (None, architecture) and features.issuperset(t.features)]


def allowed_levels(wanted: str | None) -> list[Target]:
    """The host's levels, from this one down."""
    levels = host_levels()
    names = [level.name for level in levels]
    if wanted and wanted not in names:
        raise ValueError(f"FEATHERLITE_ISA is {wanted!r}, and this CPU has only {', '.join(names)}")
    return levels[names.index(wanted) :] if wanted else levels


def machine_for(target: Target) -> Machine:
    """Kernels call nothing, so every system gets the code that Linux does, in ELF, which `compiler.py` reads.

    With a triple for Windows, LLVM would call the C library's `__chkstk` in each kernel that has a large frame.
    """
    architecture = _architecture()
    reserved = ["reserve-x18"] if architecture == "aarch64" else []  # macOS and Windows keep that register
    return Machine(
        triple=f"{architecture}-unknown-linux-gnu",
        cpu=_OLDEST_CPUS[architecture],
        features=",".join(f"+{feature}" for feature in (*target.features, *reserved)),
        tuned_for=load_llvm().get_host_cpu_name(),
        entry_convention="win64cc" if (sys.platform, architecture) == ("win32", "x86_64") else "ccc",
    )
