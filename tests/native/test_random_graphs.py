"""Native code against the reference. For a longer run: `python -m support.native_fuzz`, from tests/."""

import numpy as np
import pytest

from featherlite.delegates.native.targets import LEVELS
from support.edge_graphs import EDGE_GRAPHS
from support.marks import thorough
from support.native_runs import RUNNABLE, assert_right, check
from support.oracle import assert_same
from support.random_models.graphs import random_graph
from support.random_models.kernel_graphs import SUBJECTS, random_kernel_graph
from support.random_models.programs import RandomProgram, check_program
from support.traced_graphs import TracedGraph, constant, integers, quantization

# What this CPU lacks runs as portable code of the same widths; for plain NEON that is nearly the plain level.
_LEVELS = [name if name in RUNNABLE else f"emulated-{name}" for name in LEVELS if name in RUNNABLE or name != "neon"]
_EMULATED = [name for name in _LEVELS if name.startswith("emulated-")]


@pytest.mark.parametrize("seed", [*range(6), *thorough(range(6, 16))])
def test_random_graph_on_any_number_of_threads(seed):
    check(random_graph(seed), thread_counts=(1, 2, 3, 5))


@pytest.mark.parametrize("seed", range(len(SUBJECTS)), ids=[subject.__name__ for subject in SUBJECTS])
def test_each_special_kernel_is_chosen_and_right(seed):
    check(random_kernel_graph(seed), thread_counts=(1, 3))


@pytest.mark.parametrize("seed", [*range(6), *thorough(range(6, 24))])
def test_random_program_on_one_thread_and_several(seed):
    check_program(RandomProgram(seed), thread_counts=(1, 3))


@pytest.mark.parametrize("level", [*(name for name in _LEVELS if name not in _EMULATED), *thorough(_EMULATED)])
def test_every_kind_of_kernel_at_each_level(level):
    for graph in (build() for build in EDGE_GRAPHS.values()):
        # The levels that multiply bytes treat floats as their neighbours do.
        if graph.inputs[0].quantization or not RUNNABLE[level].byte_input_type:
            check(graph, target=RUNNABLE[level])
    check(random_graph(1000 + _LEVELS.index(level), most_ops=6), (2,), RUNNABLE[level])


@pytest.mark.parametrize("op", ["SUM", "MEAN"])
@pytest.mark.parametrize("bits", [1, 20, 29, 34, 40])
def test_totals_saturate_under_any_output_scale(op, bits):
    graph = TracedGraph()
    x = graph.input([np.arange(-128, 128, dtype=np.int8).repeat(100).reshape(256, 100)], quantization(1))
    check(graph.returning(graph.op(op, [x, integers([1])], ("int8", quantization(0.7 * 2.0**-bits)))))


@pytest.mark.parametrize("level", [name for name in _LEVELS if RUNNABLE[name].has_short_dots])
def test_the_largest_products_of_int4_do_not_overflow(level):
    graph, steps = TracedGraph(), np.int8([-8, 7]).repeat(200).reshape(2, 200)
    x = graph.input([np.int8([127, -128]).repeat(200).reshape(2, 200)], quantization(1))
    weights = constant(steps, quantization(1), type="int4")
    check(
        graph.returning(graph.op("FULLY_CONNECTED", [x, weights], ("int8", quantization(2048)))), target=RUNNABLE[level]
    )


def test_zeros_do_not_pass_for_small_values():
    graph, zeros = TracedGraph(), np.zeros(2, np.float32)
    small = graph.op("SIN", [graph.input([np.float32([2e-8, -5e-8])])], ("float32", None), exact=False)
    assert_right(graph.returning(small), [small.rounds])
    with pytest.raises(AssertionError):
        assert_right(graph, [[zeros]])
    with pytest.raises(AssertionError):
        assert_same([zeros], small.rounds)
