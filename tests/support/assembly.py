"""Generates assembly for any level, whether or not this CPU can run it."""

import re
from dataclasses import replace
from functools import cache
from unittest import mock

import llvmlite.binding as llvm

from featherlite.delegates.native import compiler
from featherlite.delegates.native.host import Machine
from support.native_runs import native, noting_launches

_BRANCH = re.compile(r"^\s+(?:j\w+|b(?:\.\w+)?|[ct]bn?z)\s.*?(\.?LBB\w+)$", re.MULTILINE)


def kernels_of(graph, level):
    """What the level would compile for this graph. Nothing is loaded, so it must never be invoked."""
    wanted = []

    def note(_, specs):
        wanted.extend(specs := list(specs))
        return dict.fromkeys(specs, bytes(1))

    with noting_launches(), mock.patch.object(compiler.Compiler, "machine_code", note):
        native(graph, target=replace(level, is_proven=True)).allocate_tensors()
    return list(dict.fromkeys(wanted))


@cache
def _machine(level, cpu, triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return compiler.target_machine(Machine(triple, cpu, ",".join(f"+{feature}" for feature in level.features)))


@cache
def assembly(spec, level, cpu, system="unknown-linux-gnu"):
    triple = f"{level.architecture or 'x86_64'}-{system}"
    with llvm.parse_assembly(compiler.module_text(spec, level)) as module:
        module.triple = triple
        module.verify()
        return _machine(level, cpu, triple).emit_assembly(module)


def inner_loops(text):
    """The bodies of the loops that are a single block."""
    blocks = re.split(r"^(\.?LBB\w+):.*$", text, flags=re.MULTILINE)
    for label, block in zip(blocks[1::2], blocks[2::2], strict=True):
        if (branch := _BRANCH.search(block)) and branch[1] == label:
            yield block[: branch.end()]


def vector_spills(text):
    return re.findall(r"^.*[xyz]mm\d+, -?\d*\(%rsp\)$|^\s+st[rp]\s+q\d+.*\[sp.*$", text, re.MULTILINE)


def library_calls(text):
    """A kernel calls nothing: not libm, not memcpy, and not a stack probe."""
    return re.findall(r"^\s+(?:callq?|blr?)\s.*$", text, re.MULTILINE)
