"""Compiles models as another system and CPU would, and reads the machine code with decoders that are not our LLVM's.

From tests/: `python -m support.cross_compile MODEL...` checks those models for every system and level.
"""

import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import llvmlite.binding as llvm
import pytest

from featherlite import Interpreter
from featherlite.delegates.native import compiler, host
from featherlite.delegates.native.compiler import machine_code
from featherlite.delegates.native.targets import LEVELS, PLAIN, Target
from featherlite.system.threads import map_in_threads
from support.assembly import noting_kernels
from support.native_runs import offering

PAGE = 4096
_TRIPLES = {"linux": "unknown-linux-gnu", "win32": "pc-windows-msvc", "darwin": "apple-darwin"}
# Each CPU's name implies more than its level has, as in a virtual machine that switches instructions off.
_CPUS = {
    "amx": "graniterapids",
    "avx512-vbmi": "znver4",
    "avx512-vnni": "icelake-server",
    "avx512": "cascadelake",
    "avx2-vnni": "sapphirerapids",
    "avx2": "alderlake",
    "neon-i8mm": "neoverse-v2",
    "neon-dot": "neoverse-v1",
    "neon": "apple-m4",
}
_PLAIN_CPUS = {"x86_64": "haswell", "aarch64": "neoverse-n2"}
# The decoder's names for what every x86-64 has, and for what each feature of a level brings.
_X86_BASE = "INTEL8086 INTEL186 INTEL386 INTEL486 X64 CMOV MULTIBYTENOP PAUSE SSE SSE2"
_X86_FEATURES = {
    "avx2": "SSE3 SSSE3 SSE4_1 SSE4_2 AVX AVX2",
    "avxvnni": "AVX_VNNI",
    "avx512vnni": "AVX512_VNNI",
    "avx512vbmi": "AVX512_VBMI",
}


class Platform(NamedTuple):
    system: str
    architecture: str
    level: Target

    def __str__(self):
        return f"{self.system} {self.architecture} {self.level.name}"


def platforms(architecture, level):
    systems = ["linux"] if level.amx else _TRIPLES
    return [Platform(system, architecture, level) for system in systems]


CLAIMED = [(each, level) for each in _PLAIN_CPUS for level in LEVELS.values() if level.architecture in (None, each)]


@contextmanager
def _posing_as(platform):
    """Replaces only what the system and LLVM say about this machine."""
    level = platform.level
    answers = {
        "get_process_triple": f"{platform.architecture}-{_TRIPLES[platform.system]}",
        "get_host_cpu_name": _PLAIN_CPUS[platform.architecture] if level == PLAIN else _CPUS[level.name],
        "get_host_cpu_features": llvm.FeatureMap(dict.fromkeys(level.features, True)),
    }
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(host, "sys", SimpleNamespace(platform=platform.system)))
        for name, answer in answers.items():
            patches.enter_context(mock.patch.object(llvm, name, lambda answer=answer: answer))
        yield


def kernels_of_model(content, level):
    """What the level compiles for the model, on two threads so that the workers' code is among it."""
    with noting_kernels() as specs, offering(replace(level, is_proven=True)):
        interpreter = Interpreter(model_content=content, backend="native", num_threads=2)
        interpreter.allocate_tensors()
        for name in interpreter.get_signature_list():
            interpreter.get_signature_runner(name).plan()
    assert specs, "nothing in the model is native"
    return list(dict.fromkeys(specs))


@cache
def _instructions(triple, cpu, features, text):
    """The function's bytes. Systems that are given the same text share one compile."""
    generator = compiler.target_machine(SimpleNamespace(triple=triple, cpu=cpu, features=features))
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = triple
        elf = compiler._object_file(generator, module)
    machine_code(elf)  # which raises if the function calls a library
    with llvm.ObjectFileRef.from_data(elf) as file:
        (section,) = (section.data() for section in file.sections() if section.is_text())
    return section


def compiled(specs, platform):
    """Each kernel's instructions, without its constants."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    with _posing_as(platform):
        machine = host.machine_for(platform.level)
        texts = [compiler.module_text(spec, platform.level) for spec in specs]
    return map_in_threads(lambda text: _instructions(*machine[:3], text), texts)


@cache
def decoded(codes, architecture, level):
    """Each function's instructions as text, one to a line. It fails on any that the level lacks."""
    return [_decoded_x86(code, level) for code in codes] if architecture == "x86_64" else _decoded_arm(codes, level)


def _decoded_x86(code, level):
    iced = pytest.importorskip("iced_x86")
    names = " ".join([_X86_BASE, *(_X86_FEATURES.get(each, each.upper().replace("-", "_")) for each in level.features)])
    allowed = {getattr(iced.CpuidFeature, name) for name in names.split()}
    instructions = list(iced.Decoder(64, code))
    strays = {str(each) for each in instructions if each.is_invalid or not allowed.issuperset(each.cpuid_features())}
    assert not strays, f"{level.name} lacks {sorted(strays)[:5]}"
    return "\n".join(f"{each:x}" for each in instructions)


def _decoded_arm(codes, level):
    if not shutil.which("llvm-mc"):
        pytest.skip("llvm-mc is not installed")
    features = ",".join(f"+{feature}" for feature in ("neon", *level.features))
    command = ["llvm-mc", "--disassemble", "-triple=aarch64", f"-mattr={features}"]
    code = b"".join(codes)
    words = "\n".join(" ".join(map(hex, code[at : at + 4])) for at in range(0, len(code), 4))
    result = subprocess.run(command, input=words, capture_output=True, text=True, check=True)
    assert "invalid instruction" not in result.stderr, f"{level.name} lacks these:\n{result.stderr[:400]}"
    lines = (" ".join(line.split()) for line in result.stdout.splitlines() if line.strip() != ".text")
    return ["\n".join(islice(lines, len(code) // 4)) for code in codes]


def stack_steps(text):
    """How many bytes the function adds to its stack between one probe of the stack's end and the next."""
    steps, pending = [0], 0  # Arm works out an aligned frame in x9, and then moves the stack pointer there
    for line in text.splitlines():
        if x86 := re.match(r"sub rsp,(\w+)$", line):
            steps[-1] += int(x86[1], 0)
        elif arm := re.match(r"sub (sp|x9), (sp|x9), #(\d+)(, lsl #12)?", line):
            size = int(arm[3]) * (PAGE if arm[4] else 1)
            if arm[1] == "sp":
                steps[-1] += size
            else:
                pending = size + (pending if arm[2] == "x9" else 0)
        elif line.startswith("and sp, x9"):
            steps[-1] += pending
        elif re.match(r"mov qword ptr \[rsp\],0$|(?:str|ldr) xzr, \[sp", line):
            steps.append(0)
    return steps


def check(specs, platform):
    """Returns each kernel's text."""
    try:
        texts = decoded(tuple(compiled(specs, platform)), platform.architecture, platform.level)
        for spec, text in zip(specs, texts, strict=True):
            calls_kernels = type(spec).__name__ in ("RunSpec", "ServeSpec", "WinogradSpec")
            assert calls_kernels or not re.search(r"^(call|blr?) ", text, re.MULTILINE), f"{spec} calls something"
            assert not re.search(r"\b[wx]18\b", text), f"{spec} uses a register that macOS and Windows keep"
            assert not re.search(r"\[rsp-", text), f"{spec} keeps data where Windows may overwrite it"
            assert max(stack_steps(text)) <= PAGE, f"{spec} steps over a page of the stack"
    except Exception as error:
        error.add_note(f"for {platform}")
        raise
    return texts


def main():
    for architecture, level in CLAIMED:
        specs = [spec for path in sys.argv[1:] for spec in kernels_of_model(Path(path).read_bytes(), level)]
        specs = list(dict.fromkeys(specs))
        for platform in platforms(architecture, level):
            check(specs, platform)
        print(f"{architecture} {level.name}: {len(specs)} kernels passed", flush=True)


if __name__ == "__main__":
    main()
