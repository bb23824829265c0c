"""Compiled C gives NumPy's answers, in little memory. `python -m support.compiled_c` does the same on random graphs."""

import shutil

import numpy as np
import pytest

from featherlite.delegates.c.requantization import Activation, requantization_of
from featherlite.kernels.arithmetic.fixed_point import Multiplier, round_half_away
from featherlite.testing import SingleOpModel, TensorData
from support.builder import GraphBuilder, constant, spec
from support.compiled_c import EMULATOR, case_of_graph, case_of_model, check, write
from support.edge_graphs import convolved, start
from support.oracle import random_values
from support.programs import ints, program
from support.recurrent_cases import add_lstm_weights
from support.traced_graphs import TracedGraph, integers, quantization
from support.traced_graphs import constant as traced_constant

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
QUICK = ["-O0"]


def dense(graph, x, rng, units):
    depth = int(np.prod(x.shape))
    weights = traced_constant(random_values(rng, "int8", (units, depth)), quantization(depth**-0.5 / 73))
    return graph.op("FULLY_CONNECTED", [x, weights, integers(rng.integers(-999, 999, units))], x)


def network(type="int8", rounding="litert", size=(21, 11)):
    """It has each kind of kernel, a skip connection, odd sizes, and both ways to sum rows as they arrive."""
    rng, graph = np.random.default_rng(0), TracedGraph(2, rounding=rounding)
    scales = {"int8": quantization(0.05, -7), "uint8": quantization(0.05, 140)}.get(type)
    x = graph.input([random_values(rng, type, (1, *size, 3)) for _ in range(2)], scales)
    first = convolved(graph, x, rng, 20, activation="RELU")
    spread = convolved(graph, first, rng, 20, is_depthwise=True, dilation_w_factor=2)
    joined = graph.op("ADD", [first, convolved(graph, spread, rng, 20, taps=1)], x, exact=False)
    last = convolved(graph, joined, rng, 6, stride_h=2, stride_w=2, activation="RELU6")
    mean = graph.op("MEAN", [joined, integers([1, 2])], x, exact=False)
    return graph.returning(mean, dense(graph, last, rng, 7) if type == "int8" else last)


def sixteen_bits():
    """Both kernels that read int16, with channels left over."""
    graph, x, rng = start("int16", (1, 5, 7, 6), quantization(1e-4))
    for op, shape, axis in [("DEPTHWISE_CONV_2D", (1, 3, 3, 6), 3), ("CONV_2D", (5, 3, 3, 6), 0)]:
        weights = traced_constant(random_values(rng, "int8", shape), quantization([1e-3] * shape[axis], axis=axis))
        bias = traced_constant(rng.integers(-999, 999, shape[axis]), dtype=np.int64)
        x = graph.op(op, [x, weights, bias], x, padding="SAME", stride_h=1, stride_w=1)
    return graph.returning(x)


def streaming(g, rows):
    """Keeps the latest five rows, and convolves them with the new one."""
    past = spec("int8", 1, 5, 1, 8, scale=0.5, zero=-3)
    g.once(lambda g: g.assign("past", constant(np.full(past.shape, -3, np.int8), scale=0.5, zero=-3)))
    window = g.op("CONCATENATION", g.read("past", past), rows, out=g.like(past), axis=1)
    g.assign("past", g.op("SLICE", window, ints(0, 1, 0, 0), ints(1, 5, 1, 8), out=past))
    weights = constant(np.arange(-24, 24, dtype=np.int8).reshape(1, 6, 1, 8), scale=0.01)
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 1, "depth_multiplier": 1}
    return [g.op("DEPTHWISE_CONV_2D", window, weights, ints(*range(8)), out=g.like(past), **options)]


def streaming_case():
    rng = np.random.default_rng(0)
    content = program(streaming, spec("int8", 1, 1, 1, 8, scale=0.5, zero=-3))
    return case_of_model(content, [[random_values(rng, "int8", (1, 1, 1, 8))] for _ in range(8)])


def test_a_network_gives_the_same_bits_in_each_rounding():
    check(*(case_of_graph(network(rounding=rounding)) for rounding in ("litert", "micro", "legacy")), flags=QUICK)


@pytest.mark.thorough
def test_networks_of_other_types():
    check(*map(case_of_graph, [network("uint8"), network("float32"), sixteen_bits()]), flags=QUICK)


@pytest.mark.thorough
@pytest.mark.skipif(not (EMULATOR.exists() and shutil.which("qemu-system-arm")), reason="needs the Cortex-M4 emulator")
def test_the_assembly_on_an_emulated_cortex_m4():
    check(case_of_graph(network()), case_of_graph(sixteen_bits()), on_device=True)


def test_rows_flow_through_layers_and_take_less_memory_than_one_image(tmp_path):
    arena = write(case_of_graph(network(size=(100, 11))), tmp_path, "model").compiled.arena_bytes
    assert 100 * 11 * 3 < arena < 100 * 11 * 20 // 3


def test_a_deep_network_is_cut_where_that_saves_memory(tmp_path):
    graph, x, rng = start("int8", (1, 8, 16, 16), quantization(0.05, -7))
    for _ in range(12):
        x = convolved(graph, x, rng, 16, is_depthwise=True)
    mean = graph.op("MEAN", [x, integers([1, 2])], x)
    arena = write(case_of_graph(graph.returning(mean)), tmp_path, "model").compiled.arena_bytes
    assert arena < 2 * 8 * 16 * 16  # two whole images, or two rows for each of eight layers


def test_a_streaming_layer_shifts_its_state_in_place():
    (compiled,) = check(streaming_case(), flags=QUICK)
    assert compiled.state_bytes == 6 * 8 and not compiled.failures


@pytest.mark.thorough
def test_an_integer_lstm_carries_its_state_and_keeps_the_sums_of_one_time_step():
    rng, steps, depth, cells = np.random.default_rng(0), 40, 7, 8
    m = SingleOpModel("UNIDIRECTIONAL_SEQUENCE_LSTM", fused_activation_function="TANH")
    m.add_input(TensorData("int8", [2, steps, depth], scale=0.03, zero_point=9))
    add_lstm_weights(m, rng, "int8", depth, cells, 0, coupled=False, peephole=False, integer=True)
    hidden = {"scale": 0.007, "zero_point": -11}
    m.add_variable_input(TensorData("int8", [2, cells], **hidden))
    m.add_variable_input(TensorData("int16", [2, cells], scale=2.0**-11))
    for _ in range(5):
        m.add_intermediate(TensorData("int16", **hidden))
    m.add_output(TensorData("int8", **hidden))
    rounds = [[random_values(rng, "int8", (2, steps, depth))] for _ in range(3)]
    for compiled in check(*(case_of_model(m.to_bytes(), rounds, each) for each in ("litert", "micro")), flags=QUICK):
        assert compiled.arena_bytes < 2 * steps * 4 * cells and compiled.constant_bytes < 3000


def test_loops_branches_and_a_failed_check():
    def main(g, count, values, index):
        def turn(g, number, total):
            add, double = (lambda g, x: [g.apply("ADD", x, ints(1))]), (lambda g, x: [g.apply("ADD", x, x)])
            return g.branch(g.less(number, ints(2)), add, double, total)

        (total,) = g.repeat(count, turn, values)
        return [g.op("GATHER", total, index, out="int32")]

    content = program(main, spec("int32", 1), spec("int32", 4), spec("int32", 1))
    rounds = [[ints(count), ints(1, 2, 3, 4), ints(index)] for count, index in [(5, 1), (2, 4), (0, 3)]]
    (compiled,) = check(case_of_model(content, rounds), flags=QUICK)
    assert len(compiled.failures) == 1 and "out of range" in compiled.failures[0]


def test_scans_take_their_steps_in_order():
    rng, g = np.random.default_rng(0), GraphBuilder(spec("float32", 9, 5), spec("int32", 9))
    totals = g.op("CUMSUM", 0, np.int32(0), exclusive=True, reverse=True)
    content = g.to_bytes(totals, g.op("REDUCE_PROD", 0, ints(1)), g.op("UNSORTED_SEGMENT_SUM", 0, 1, np.int32(3)))
    inputs = [random_values(rng, "float32", (9, 5)), rng.integers(-1, 3, 9, np.int32)]
    check(case_of_model(content, [inputs]), flags=QUICK)


def test_powers_and_remainders_which_are_worked_out_in_doubles():
    g = GraphBuilder(spec("float32", 4), spec("float32", 4))
    content = g.to_bytes(*(g.op(op, 0, 1) for op in ("POW", "FLOOR_DIV", "FLOOR_MOD")))
    check(case_of_model(content, [[np.float32([3, -2, 16, 0.5]), np.float32([4, 5, 0.5, -3])]]), flags=QUICK)


def test_outputs_that_no_node_computes_and_an_input_that_none_reads():
    g = GraphBuilder(spec("int32", 5), spec("int8", 3))
    content = g.to_bytes(0, g.add(constant(np.int64([-(2**63), 7]))), 0)
    check(case_of_model(content, [[ints(1, 2, 3, 4, 5), np.int8([1, 2, 3])]]), flags=QUICK)


def test_with_several_inputs_no_output_shares_their_memory(tmp_path):
    """A caller who feeds outputs back as inputs copies them one by one."""
    g = GraphBuilder(spec("float32", 64), spec("float32", 64))
    total = g.op("SUM", g.op("MUL", 0, 1), ints(0))
    content = g.to_bytes(g.op("BROADCAST_TO", total, ints(64)))
    compiled = write(case_of_model(content, []), tmp_path, "model").compiled
    assert all(abs(compiled.outputs[0] - start) >= 256 for start in compiled.inputs)


@pytest.mark.parametrize("is_float64", [False, True])
def test_the_kernels_numbers_give_every_step_of_the_output(is_float64):
    """This does what `scale` and `to_byte` do, on sums around each step and at the ends of int32."""
    rng, activation, accepted = np.random.default_rng(0), Activation(-100, 155, -28), 0
    for factor in [*2.0 ** rng.uniform(-34, -1, 150), 0.25, 2.0**-9, 0.5 - 2.0**-33, 0.5, 3.0]:
        scaling = np.array([factor]) if is_float64 else Multiplier.of([factor])
        if (numbers := requantization_of(scaling, activation)) is None:
            continue
        steps = ((np.arange(-101, 156) + 0.5) / factor).clip(-(2**31), 2**31).astype(np.int64)
        sums = np.append(steps[:, None] + np.arange(-3, 4), [-(2**31), 2**31]).clip(-(2**31), 2**31 - 1)
        product = sums + ((sums * numbers.multipliers + (0 if is_float64 else 2**31)) >> 32)
        halves = ((product if is_float64 else product - (product < 0)) >> numbers.shifts) + 2 * -28 + 1
        wanted = round_half_away(sums * factor) if is_float64 else scaling.apply(sums)
        np.testing.assert_array_equal((halves.astype(np.int32) >> 1).clip(-128, 127), wanted.clip(-100, 155) - 28)
        accepted += 1
    assert 100 < accepted < 155  # a formula takes over for the rest
