"""The choice of a level, its self-check, and the instructions of those that this CPU may not have."""

import re
from dataclasses import asdict, replace
from functools import cache

import pytest

from featherlite import Interpreter
from featherlite.delegates.native.compiler import Compiler
from featherlite.delegates.native.targets import LEVELS, PLAIN, Target
from support.arm_loops import product_loops
from support.assembly import assembly, inner_loops, kernels_of, vector_spills
from support.edge_graphs import EDGE_GRAPHS
from support.large_layers import LARGE_LAYERS
from support.native_runs import EMULATED, REAL, assert_right, offering, run_rounds, without_stored_plans

# For each level: a CPU that has it, and the instructions for products of floats, of int8s and of uint8s.
_EXPECTED = {
    "amx": ("sapphirerapids", r"vfmadd\w+ps.*zmm", "tdpbusd", "vpdpwssd.*zmm"),
    "avx512-vbmi": ("icelake-server", r"vfmadd\w+ps.*zmm", "vpdpbusd.*zmm", "vpdpwssd.*zmm"),
    "avx512-vnni": ("cascadelake", r"vfmadd\w+ps.*zmm", "vpdpbusd.*zmm", "vpdpwssd.*zmm"),
    "avx512": ("skylake-avx512", r"vfmadd\w+ps.*zmm", "vpmaddwd.*zmm", "vpmaddwd.*zmm"),
    "avx2-vnni": ("alderlake", r"vfmadd\w+ps.*ymm", r"\{vex\}\s+vpdpbusd.*ymm", r"\{vex\}\s+vpdpwssd.*ymm"),
    "avx2": ("haswell", r"vfmadd\w+ps.*ymm", "vpmaddwd.*ymm", "vpmaddwd.*ymm"),
    "neon-i8mm": ("neoverse-n2", "fmla", "smmla", "smlal2"),
    "neon-dot": ("neoverse-n1", "fmla", "sdot", "smlal2"),
    "neon": ("cortex-a72", "fmla", "smlal2", "smlal2"),
    "plain": ("x86-64", "mulps", "pmaddwd", "pmaddwd"),
}


@cache
def _graph(name):
    return EDGE_GRAPHS[name]()


def _assembly(name, level):
    """That of the graph's kernels, without the driver, whose job is to call them."""
    specs = [spec for spec in kernels_of(_graph(name), LEVELS[level]) if type(spec).__name__ != "RunSpec"]
    return "\n".join(assembly(spec, LEVELS[level], _EXPECTED[level][0]) for spec in specs)


@pytest.mark.parametrize("level", LEVELS)
def test_convolutions_use_the_levels_own_products_and_keep_sums_in_registers(level):
    for type, instruction in zip(("float", "int8", "uint8"), _EXPECTED[level][1:], strict=True):
        loops = [body for body in inner_loops(_assembly(f"{type} convolution", level)) if re.search(instruction, body)]
        assert loops, f"no loop has {instruction}"
        assert not [spill for body in loops for spill in vector_spills(body)]


@pytest.mark.parametrize("layer", LARGE_LAYERS)
def test_a_language_models_layers_keep_sums_in_registers_on_arm(layer):
    loops = product_loops(LARGE_LAYERS[layer](rows=48), "neon-dot")
    assert loops
    assert not [spill for body in loops for spill in vector_spills(body)]


def test_spills_are_recognized():
    text = ".LBB0_1:\n\tvmovups\t%ymm3, -64(%rsp)\n\tstr\tq1, [sp, #16]\n\tjl\t.LBB0_1\n"
    (body,) = inner_loops(text)
    assert len(vector_spills(body)) == 2


@pytest.fixture
def levels_used(monkeypatch):
    used, code = set(), Compiler.machine_code
    monkeypatch.setattr(Compiler, "machine_code", lambda self, specs: used.add(self.target.name) or code(self, specs))
    with without_stored_plans():
        yield used


def _run_a_graph(levels_used):
    graph = _graph("int8 convolution")
    interpreter = Interpreter(model_content=graph.to_bytes(), backend="native")
    levels_used.clear()
    assert_right(graph, run_rounds(interpreter, graph))


@pytest.mark.parametrize("level", REAL)
def test_the_environment_forces_a_level(level, levels_used, monkeypatch):
    monkeypatch.setenv("FEATHERLITE_ISA", level)
    _run_a_graph(levels_used)
    assert levels_used == {level}


def test_a_level_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("FEATHERLITE_ISA", "sse9")
    with pytest.raises(ValueError, match=r"FEATHERLITE_ISA is 'sse9'.*plain"):
        _run_a_graph(set())


@pytest.mark.filterwarnings("error")
def test_the_self_check_passes_a_right_level(levels_used):
    with offering(replace(EMULATED["emulated-avx512-vnni"], is_proven=False), PLAIN):
        _run_a_graph(levels_used)
    assert levels_used == {"emulated-avx512-vnni"}


def _broken(method, byte_input_type="uint8"):
    """A level on which one method gets its first two lanes the wrong way round."""

    def swapped(self, *arguments):
        right = getattr(Target, method)(self, *arguments)
        return right.shuffle([1, 0, *range(2, right.lanes)]) if right.lanes > 1 else right

    fields = asdict(PLAIN) | {"name": f"broken-{method}", "byte_input_type": byte_input_type, "is_proven": False}
    return type("Broken", (Target,), {method: swapped})(**fields)


@pytest.mark.parametrize("method", ["dot_pairs", "dot_quads", "pack", "high_mul", "lookup"])
def test_the_self_check_passes_over_a_wrong_level(method, levels_used):
    with offering(_broken(method), PLAIN), pytest.warns(RuntimeWarning, match=f"broken-{method} code gets .* wrong"):
        _run_a_graph(levels_used)
    assert levels_used == {"plain"}


def test_with_no_right_level_native_is_an_error():
    with offering(_broken("lookup", None)), pytest.warns(RuntimeWarning), pytest.raises(RuntimeError, match="wrong"):
        _run_a_graph(set())
