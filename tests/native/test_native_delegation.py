"""What goes to native code, what it costs in memory, and how it fails."""

import numpy as np
import pytest

from featherlite import Interpreter, Kernel, Registry
from featherlite.delegates.native import compiler
from featherlite.delegates.native.backend import NativeBackend
from featherlite.delegates.native.targets import PLAIN
from featherlite.kernels.registry import STOCK
from support.assembly import kernels_of
from support.builder import GraphBuilder, spec
from support.child import output_of
from support.edge_graphs import EDGE_GRAPHS, convolved, start
from support.native_checks import assert_all_native
from support.native_runs import assert_right, native, run_rounds
from support.traced_graphs import TracedGraph, feed, integers, quantization


@pytest.fixture
def scratch_of(monkeypatch):
    """Checks that a graph runs right as one native program, and gives the bytes that it needs beside its outputs."""
    programs, compile = [], NativeBackend.compile
    monkeypatch.setattr(NativeBackend, "compile", lambda *a, **k: programs.append(compile(*a, **k)) or programs[-1])

    def measure(graph):
        interpreter = native(graph)
        programs.clear()
        assert_right(graph, run_rounds(interpreter, graph))
        assert [node.backend for node in interpreter.plan()] == ["native"] * len(graph.steps)
        (program,) = programs
        return program.scratch_bytes

    return measure


def test_elementwise_chains_and_reshapes_need_no_memory(scratch_of):
    graph, x, _ = start("float32", (6, 50, 20))
    y = graph.op("RESHAPE", [graph.op("MUL", [x, x], x), integers([300, 20])], x)
    y = graph.op("TANH", [graph.op("ADD", [y, graph.op("RESHAPE", [x, integers([300, 20])], x)], x)], x, exact=False)
    assert scratch_of(graph.returning(y)) == 0


def test_a_chain_from_bytes_through_floats_is_one_table(scratch_of):
    graph, x, _ = start("int8", (4000,), quantization(0.03, 4))
    real = graph.op("DEQUANTIZE", [x], ("float32", None))
    # In a table the reference kernels fill in the values, so even TANH is exact.
    product = graph.op("MUL", [real, graph.op("TANH", [real], real)], real)
    assert scratch_of(graph.returning(graph.op("QUANTIZE", [product], x))) == 0


def test_nested_concatenations_slices_and_residuals_need_no_memory(scratch_of):
    graph, x, rng = start("float32", (1, 20, 20, 24))
    half, _ = graph.op("SPLIT", [integers(3), x], x, count=2, num_splits=2)
    residual = graph.op("RELU", [graph.op("ADD", [convolved(graph, half, rng, 24, taps=1), x], x)], x)
    inner = graph.op("CONCATENATION", [residual, convolved(graph, x, rng, 9, taps=1)], x, axis=3)
    assert scratch_of(graph.returning(graph.op("CONCATENATION", [half, inner], x, axis=3))) == 0


def test_a_wide_middle_layer_never_exists_whole(scratch_of):
    graph, x, rng = start("float32", (1, 256, 48, 8))
    wide = convolved(graph, x, rng, 64, taps=1)
    narrow = convolved(graph, convolved(graph, wide, rng, 64, is_depthwise=True), rng, 8, taps=1)
    assert 0 < scratch_of(graph.returning(narrow)) < wide.rounds[0].nbytes / 4


@pytest.mark.parametrize(("width", "wanted"), [(1, "native"), (2, "reference")])
def test_a_small_model_cannot_ask_for_a_huge_table_of_rows(width, wanted):
    graph = GraphBuilder(spec("float32", 1, 100_000, width, 1))
    weights = np.ones((1, 200, 1, 1), np.float32)
    graph.returning(graph.op("CONV_2D", 0, weights, padding="SAME", stride_h=1, stride_w=1))
    assert Interpreter(model_content=graph.to_bytes(), backend="native").plan()[0].backend == wanted


def _gather():
    graph, x, _ = start("float32", (5, 30))
    return graph, graph.op("GATHER", [x, graph.input([np.arange(40) % 5])], x), [-1, 5, 2**32, -(2**63)], "out of range"


def _division():
    graph, x, _ = start("int32", (40,))
    return graph, graph.op("FLOOR_DIV", [x, graph.input([np.full(40, -3, np.int32)])], x), [0], "zero"


def _root():
    graph = TracedGraph()
    x = graph.input([np.arange(40, dtype=np.int8)], quantization(0.1, -5))
    return graph, graph.op("RSQRT", [x], x), [-6], "negative"


@pytest.mark.parametrize("use", ["whole", "part", "none"])
@pytest.mark.parametrize("build", [_gather, _division, _root])
def test_a_failed_check_names_its_node_and_does_no_harm(build, use, backend):
    graph, checked, bad_values, problem = build()
    first_row = [checked, integers([0] * checked.rank), integers([1, *checked.shape[1:]])]
    used = {"whole": checked, "part": graph.op("SLICE", first_row, checked), "none": graph.inputs[0]}[use]
    graph.returning(graph.op("MAXIMUM", [used, used], used))
    interpreter = Interpreter(model_content=graph.to_bytes(), backend=backend)
    assert {node.backend for node in interpreter.plan()} == {backend}
    for bad in bad_values:
        arrays = [tensor.rounds[0].copy() for tensor in graph.inputs]
        arrays[-1][-1] = bad
        with pytest.raises(RuntimeError, match=rf"(?s)(?=.*node 0 \({graph.steps[0][0]})(?=.*{problem})"):
            feed(interpreter, arrays)
        assert_right(graph, run_rounds(interpreter, graph))


@pytest.mark.parametrize("threads", [1, 3])
def test_rows_that_nothing_uses_are_checked_too(threads):
    graph = TracedGraph()
    x = graph.input([np.ones((1, 2000, 16, 8), np.int32)])
    top = graph.op("SLICE", [graph.op("FLOOR_DIV", [x, x], x), integers([0] * 4), integers([1, 1000, 16, 8])], x)
    graph.returning(graph.op("NEG", [top], x))
    x.rounds[0][0, -1, -1, -1] = 0
    interpreter = native(graph, threads)
    with pytest.raises(RuntimeError, match="the divisor holds a zero"):
        run_rounds(interpreter, graph)
    assert_all_native(interpreter)


@pytest.mark.parametrize("base", [Kernel, STOCK["NEG", False]], ids=["new", "subclass"])
def test_a_users_kernel_is_never_delegated(base):
    registry = Registry()

    @registry.builtin("NEG")
    class Sevens(base):
        def prepare(self, node):
            node.output.resize(node.input(0).shape)

        def eval(self, node):
            node.output.array[...] = 7

    graph, x, _ = start("float32", (9,))
    graph.returning(graph.op("SQUARE", [graph.op("NEG", [graph.op("ABS", [x], x)], x)], x))
    interpreter = native(graph, registry=registry)
    assert [node.backend for node in interpreter.plan()] == ["native", "reference", "native"]
    assert run_rounds(interpreter, graph)[0][0].tolist() == [49] * 9


def test_no_name_from_a_model_reaches_generated_code():
    def sources(graph):
        return [repr(spec) + compiler.module_text(spec, PLAIN) for spec in kernels_of(graph, PLAIN)]

    for name in ("float convolution", "int8 depthwise", "int8 table", "curves", "pools and picks"):
        graph = EDGE_GRAPHS[name]()
        unnamed = sources(graph)
        graph.name_every_tensor('"\n}\ncall void @abort() ; \u00e9')
        assert b"@abort" in graph.to_bytes()
        assert sources(graph) == unnamed != []


def test_without_llvmlite_auto_runs_on_numpy_and_says_so_once():
    printed = output_of("""
        import sys, warnings
        sys.modules["llvmlite"] = None
        import numpy as np
        from featherlite import Interpreter
        from support.builder import one_op

        content = one_op("NEG", [np.ones(1, np.float32)], "float32").to_bytes()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                interpreter = Interpreter(model_content=content, backend="auto")
                print(interpreter.run([2.0]), interpreter.plan()[0].backend)
        print(*(warning.message for warning in caught), sep="\\n")
        try:
            Interpreter(model_content=content, backend="native")
        except RuntimeError as error:
            print(error)
    """)
    *answers, warning, error = printed.splitlines()
    assert answers == ["[-2.] reference"] * 2
    assert "pip install llvmlite" in warning and "NumPy" in warning
    assert "pip install llvmlite" in error
