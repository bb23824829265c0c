"""Code for every system and level uses only that level's instructions, calls nothing, and probes a large stack."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import llvmlite
import llvmlite.binding as llvm
import pytest

from featherlite.delegates.native import compiler
from featherlite.delegates.native.driver import RunSpec, ServeSpec
from featherlite.delegates.native.llvm import Function
from featherlite.delegates.native.targets import LEVELS, PLAIN
from support.assembly import kernels_of
from support.cross_compile import (
    CLAIMED,
    PAGE,
    Platform,
    check,
    compiled,
    decoded,
    kernels_of_model,
    platforms,
    stack_steps,
)
from support.edge_graphs import EDGE_GRAPHS, convolved, start
from support.traced_graphs import quantization

each_level = pytest.mark.parametrize(("architecture", "level"), CLAIMED, ids=lambda x: getattr(x, "name", x))


@cache
def _graph(name):
    return EDGE_GRAPHS[name]()


@dataclass(frozen=True)
class _Frame:
    """A kernel that writes to a byte of its stack, chosen at run time."""

    size: int

    def generate(self, target):
        f = Function("i64")
        f.line(f"store volatile i8 1, {f.stack_memory(self.size).at(f.arguments[0])}")
        return f


@dataclass(frozen=True)
class _Sine:
    def generate(self, target):
        f = Function("float")
        f.result = f.arguments[0].intrinsic("sin")
        return f


@each_level
def test_a_models_kernels_for_every_system(architecture, level):
    specs = kernels_of_model((files("featherlite.models") / "shapes.tflite").read_bytes(), level)
    for platform in platforms(architecture, level):
        assert all(check([*specs, ServeSpec()], platform))


@pytest.mark.thorough
@each_level
def test_kernels_of_every_kind(architecture, level):
    """A level that multiplies bytes has all the instructions of the next, so only its products are new."""
    names = [name for name in EDGE_GRAPHS if not level.byte_input_type or re.search("connected|product|depth", name)]
    specs = dict.fromkeys(spec for name in names for spec in kernels_of(_graph(name), level))
    assert all(check(specs, platforms(architecture, level)[-1]))


def test_a_convolution_with_a_large_frame_on_windows():
    """DeepLab has such layers."""
    graph, x, rng = start("uint8", (1, 17, 17, 288), quantization(0.05, 140))
    specs = kernels_of(graph.returning(convolved(graph, x, rng, 80, taps=1)), LEVELS["avx512"])
    texts = check(specs, Platform("win32", "x86_64", LEVELS["avx512"]))
    assert max(sum(stack_steps(text)) for text in texts) > PAGE


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
@pytest.mark.parametrize("pages", [2, 20])
def test_a_large_frame_touches_each_page(architecture, pages):
    for platform in platforms(architecture, PLAIN):
        (text,) = check([_Frame(pages * PAGE)], platform)
        assert len(stack_steps(text)) > 1


@pytest.mark.parametrize(("system", "register"), [("win32", "rcx"), ("linux", "rdi"), ("darwin", "rdi")])
def test_the_driver_takes_its_argument_where_the_system_passes_it(system, register):
    (text,) = check([RunSpec()], Platform(system, "x86_64", PLAIN))
    assert re.search(r",\[(rcx|rdi)\b", text)[1] == register


@pytest.mark.parametrize(("level", "lower"), [("avx512-vnni", "avx512"), ("avx2", "plain"), ("neon-i8mm", "neon-dot")])
def test_an_instruction_of_a_higher_level_is_noticed(level, lower):
    level = LEVELS[level]
    codes = compiled(kernels_of(_graph("int8 fully connected"), level), Platform("linux", level.architecture, level))
    with pytest.raises(AssertionError, match=f"{lower} lacks"):
        decoded(tuple(codes), level.architecture, LEVELS[lower])


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_a_call_and_a_missing_probe_are_noticed(architecture, monkeypatch):
    platform = Platform("win32", architecture, PLAIN)
    with pytest.raises(RuntimeError, match="calls a library"):
        check([_Sine()], platform)
    monkeypatch.setattr(compiler, "_ATTRIBUTES", "noredzone")
    with pytest.raises(AssertionError, match="steps over a page"):
        check([_Frame(2 * PAGE)], platform)


def test_a_later_llvmlite_needs_none_of_its_private_names(monkeypatch, tmp_path):
    def code_in(folder):
        monkeypatch.setenv("FEATHERLITE_CACHE_DIR", str(tmp_path / folder))
        return compiler.Compiler(PLAIN).machine_code([RunSpec()])

    wanted = code_in("tested")
    monkeypatch.setattr(llvmlite, "__version__", "0.99.0")
    monkeypatch.delattr(llvm, "ffi")
    assert code_in("later") == wanted
