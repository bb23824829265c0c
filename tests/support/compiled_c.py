"""Builds and runs compiled models, and compares random ones with NumPy: `python -m support.compiled_c --help`."""

import argparse
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from featherlite import Interpreter
from featherlite.delegates.c import compile_to_c
from featherlite.interpreter import lower_whole_model
from featherlite.schema import load_model
from featherlite.tools.micro.compiled import source_and_header_texts
from support.native_runs import assert_right
from support.random_models.graphs import random_graph
from support.random_models.kernel_graphs import random_kernel_graph
from support.random_models.programs import RandomProgram
from support.traced_graphs import feed

EMULATOR = Path(__file__).resolve().parents[3] / "shared/cortex-m/run.sh"
WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Werror"]
STRICT = ["-std=c99", *WARNINGS]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_GCC, _CLANG = ["arm-none-eabi-gcc", "-mthumb"], ["clang", *STRICT, "-isystem", "/usr/include/newlib"]
OTHER_TARGETS = {
    "Cortex-M0": [*_GCC, *STRICT, "-Os", "-mcpu=cortex-m0"],
    "Cortex-M7 as C++": [*_GCC, "-x", "c++", "-std=c++11", *WARNINGS, "-O0", "-mcpu=cortex-m7"],
    "Cortex-M4 with Clang": [*_CLANG, "-O1", "--target=thumbv7em-none-eabihf"],
    "32-bit RISC-V": [*_CLANG, "-Os", "--target=riscv32-none-elf"],
    "WebAssembly": ["clang", *STRICT, "-O1", "--target=wasm32-wasi", "-isystem", "/usr/include/wasm32-wasi"],
}
_MAIN = """#include <stdio.h>
#include <stdlib.h>
#include <string.h>
%s
static void show(const void *values, int bytes) {
  for (int k = 0; k < bytes; k++) printf("%%02x", ((const unsigned char *)values)[k]);
  printf(" ");
}
int main(void) {
  void *arena;
  int status;
%s
  return 0;
}
"""


class Case(NamedTuple):
    content: bytes
    rounds: list  # the inputs of each invoke
    check: Callable  # takes each invoke's outputs, or its error's text
    rounding: str = "auto"


def case_of_graph(graph):
    """Compiled code has one set of shapes, so the rounds end where those change."""
    shapes = [[tensor.rounds[k].shape for tensor in graph.inputs] for k in range(graph.round_count)]
    count = next((k for k, own in enumerate(shapes) if own != shapes[0]), len(shapes))
    rounds = [[tensor.rounds[k] for tensor in graph.inputs] for k in range(count)]
    return Case(graph.to_bytes(), rounds, lambda outcomes: assert_right(graph, outcomes), graph.rounding)


def case_of_model(content, rounds, rounding="auto"):
    """It must give NumPy's very bits, or fail in the same node. Both are reset after a failure."""

    def check(outcomes):
        reference = Interpreter(model_content=content, backend="reference", rounding=rounding)
        for arrays, got in zip(rounds, outcomes, strict=True):
            try:
                wanted = feed(reference, arrays)
            except RuntimeError as error:
                assert isinstance(got, str) and got.split()[:2] == [*str(error).split()[:2]], (got, error)
                reference.reset_all_variables()
                continue
            assert not isinstance(got, str), got
            for ours, theirs in zip(got, wanted, strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)

    return Case(content, rounds, check, rounding)


def shell(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=600)
    assert not done.returncode, f"{words[0]} ended with {done.returncode}: {(done.stderr or done.stdout)[:3000]}"
    return done.stdout


class Written(NamedTuple):
    source: Path
    model: object
    compiled: object


def write(case, folder, name):
    """As the command does, without the search for a self-test."""
    model = lower_whole_model(load_model(case.content), case.rounding)
    compiled = compile_to_c(model)
    source, texts = Path(folder, f"{name}.c"), source_and_header_texts(name, model, compiled, case.rounding, test=None)
    for path, text in zip((source, source.with_suffix(".h")), texts, strict=True):
        path.write_text(text)
    return Written(source, model, compiled)


def _statements(case, written):
    name = written.source.stem
    size = f"{name.upper()}_ARENA_BYTES"
    yield f"  arena = memset(malloc({size}), 0xA5, {size});\n  {name}_reset(arena);"
    for arrays in case.rounds:
        for index, array in enumerate(arrays):
            data = ",".join(map(str, array.tobytes()))
            yield f"  {{ static const unsigned char x[] = {{{data}}};"
            yield f"    memcpy({name}_input(arena, {index}), x, sizeof x); }}"
        yield f'  status = {name}_invoke(arena);\n  printf("%d ", status);'
        for index, tensor in enumerate(written.model.output_tensors):
            yield f"  show({name}_output(arena, {index}), {tensor.nbytes});"
        yield f'  printf("\\n");\n  if (status) {name}_reset(arena);'
    yield "  free(arena);"


def _outcome(line, written):
    status, *outputs = line.split()
    if int(status):
        return written.compiled.failures[int(status) - 1].replace(":", "")
    tensors = zip(outputs, written.model.output_tensors, strict=True)
    return [np.frombuffer(bytes.fromhex(text), tensor.dtype).reshape(tensor.shape) for text, tensor in tensors]


def check(*cases, on_device=False, flags=None, compiler="gcc"):
    """Builds them all into one program, for the host or for an emulated Cortex-M4. Returns each one's `Compiled`."""
    with tempfile.TemporaryDirectory() as folder:
        pairs = [(case, write(case, folder, f"model{k}")) for k, case in enumerate(cases)]
        sources, main = [written.source for _, written in pairs], Path(folder, "main.c")
        includes = "\n".join(f'#include "{source.stem}.h"' for source in sources)
        main.write_text(_MAIN % (includes, "\n".join(line for pair in pairs for line in _statements(*pair))))
        if on_device:
            lines = iter(shell(EMULATOR, main, *sources, "-Wall", "-Wextra", "-Werror", *flags or ()).splitlines())
        else:
            flags = flags or ["-O1", *SANITIZERS]
            shell(compiler, *STRICT, *flags, main, *sources, "-lm", "-o", Path(folder, "program"))
            lines = iter(shell(Path(folder, "program")).splitlines())
    for case, written in pairs:
        case.check([_outcome(next(lines), written) for _ in case.rounds])
    return [written.compiled for _, written in pairs]


def build_for_other_targets(source):
    for command in OTHER_TARGETS.values():
        shell(*command, "-c", source, "-o", os.devnull)


def _random_program(seed):
    program = RandomProgram(seed)
    return case_of_model(program.content, program.rounds)


KINDS = {
    "graph": lambda seed: case_of_graph(random_graph(seed)),
    "kernel": lambda seed: case_of_graph(random_kernel_graph(seed)),
    "program": _random_program,
}


def _can_compile(case):
    """Random graphs have a few ops that only NumPy runs."""
    try:
        return bool(lower_whole_model(load_model(case.content), case.rounding))
    except ValueError as error:
        assert "has no C for it" in str(error), error
        return False


def _try(case, where, flags=None, compiler="gcc"):
    if where != "others":
        return check(case, on_device=where == "device", flags=flags, compiler=compiler)
    with tempfile.TemporaryDirectory() as folder:
        build_for_other_targets(write(case, folder, "model").source)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="models to build for the other targets")
    parser.add_argument("--seeds", default="0:100", help="FIRST:STOP")
    parser.add_argument("--kinds", choices=KINDS, nargs="+", default=list(KINDS))
    about = f"device is an emulated Cortex-M4; others only builds, for {', '.join(OTHER_TARGETS)}"
    parser.add_argument("--on", choices=["host", "device", "others"], nargs="+", default=["host"], help=about)
    parser.add_argument("--flags", type=str.split, help='for the compiler, as in --flags="-O3 -flto"')
    parser.add_argument("--compiler", default="gcc", help="for the host")
    parser.add_argument("--verbose", action="store_true", help="name each graph first")
    arguments, count, failed = parser.parse_args(), 0, []
    os.environ["FEATHERLITE_VERIFY"] = "1"
    for path in arguments.files:
        _try(Case(path.read_bytes(), [], None), "others")
    for seed, kind in product(range(*map(int, arguments.seeds.split(":"))), arguments.kinds):
        if arguments.verbose:
            print(kind, seed, flush=True)
        if not _can_compile(case := KINDS[kind](seed)):
            continue
        count += 1
        for where in arguments.on:
            try:
                _try(case, where, arguments.flags, arguments.compiler)
            except Exception:
                failed.append(f"{kind} {seed} on {where}")
                print(f"{failed[-1]} FAILED\n{traceback.format_exc(limit=-3)}", flush=True)
    print(f"{count} graphs, {len(failed)} failed", *failed, sep=", ")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
