"""Generates assembly for any level, whether or not this CPU can run it."""

import re
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import llvmlite.binding as llvm

from featherlite.delegates.native import compiler, host
from support.native_runs import native, noting_launches, without_stored_plans

_BRANCH = re.compile(r"^\s+(?:j\w+|b(?:\.\w+)?|[ct]bn?z)\s.*?(\.?LBB\w+)$", re.MULTILINE)


@contextmanager
def noting_kernels():
    """Yields a list that gets each spec in place of the compiler. Nothing is loaded, so nothing may be invoked."""
    wanted = []

    def note(_, specs):
        wanted.extend(specs := list(specs))
        return dict.fromkeys(specs, bytes(1))

    with without_stored_plans(), mock.patch.object(compiler.Compiler, "machine_code", note):
        yield wanted


def kernels_of(graph, level):
    """What the level would compile for this graph, were it part of a large model."""
    with noting_launches(), noting_kernels() as wanted:
        native(graph, target=replace(level, is_proven=True)).allocate_tensors()
    return list(dict.fromkeys(wanted))


@cache
def _generator(machine):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return compiler.target_machine(machine)


@cache
def assembly(spec, level, cpu):
    with mock.patch.object(host, "_architecture", lambda: level.architecture or "x86_64"):
        machine = host.machine_for(level)._replace(tuned_for=cpu)
    with llvm.parse_assembly(compiler.module_text(spec, level, machine)) as module:
        module.triple = machine.triple
        module.verify()
        return _generator(machine).emit_assembly(module)


def inner_loops(text):
    """The bodies of the loops that are a single block."""
    blocks = re.split(r"^(\.?LBB\w+):.*$", text, flags=re.MULTILINE)
    for label, block in zip(blocks[1::2], blocks[2::2], strict=True):
        if (branch := _BRANCH.search(block)) and branch[1] == label:
            yield block[: branch.end()]


def vector_spills(text):
    return re.findall(r"^.*[xyz]mm\d+, -?\d*\(%rsp\)$|^\s+st[rp]\s+q\d+.*\[sp.*$", text, re.MULTILINE)
