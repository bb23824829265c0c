import numpy as np
import pytest

from featherlite.testing import SingleOpModel, TensorData
from support.native_checks import assert_native_and_right, floats
from support.oracle import assert_same
from support.programs import assert_one_native_call, native_interpreter
from support.recurrent_cases import add_each, add_lstm_weights, add_weights, decimal_scale
from support.tiny_graphs import ready

SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"
STEPS, BATCH, DEPTH, CELLS = 3, 2, 7, 8


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def start(op, type, quantization=None, **options):
    m = SingleOpModel(op, fused_activation_function="TANH", **options)
    shape = [BATCH] if op == "LSTM" else [STEPS, BATCH] if options.get("time_major") else [BATCH, STEPS]
    m.add_input(TensorData(type, [*shape, DEPTH], **(quantization or {})))
    return m


@pytest.mark.parametrize(
    ("op", "weights", "has_extras", "options"),
    [
        ("LSTM", "float32", True, {"cell_clip": 0.7, "proj_clip": 0.4}),
        (SEQUENCE, "float32", False, {"time_major": True}),
        (SEQUENCE, "int8", False, {}),
        ("LSTM", "int8", True, {"asymmetric_quantize_inputs": True}),
    ],
)
def test_real_lstm(op, weights, has_extras, options, rng):
    m, outputs = start(op, "float32", **options), 5 * has_extras
    add_lstm_weights(m, rng, weights, DEPTH, CELLS, outputs, coupled=has_extras, peephole=has_extras)
    states = [m.add_variable_input(TensorData("float32", [BATCH, size])) for size in (outputs or CELLS, CELLS)]
    add_each(m, [False, *[has_extras] * 3], lambda: add_weights(m, rng, "float32", [CELLS]))
    m.add_output("float32")
    # In a hybrid layer, a last bit can flip a step of the quantized state.
    assert_native_and_right(m, rng, states=states, relative=1e-4 if weights == "float32" else 2e-2, invokes=3)


@pytest.mark.parametrize(
    ("op", "coupled", "outputs", "cell_bits", "options"),
    [(SEQUENCE, False, 0, 11, {"cell_clip": 0.7}), ("LSTM", True, 5, 15, {"proj_clip": 0.4})],
)
def test_integer_lstm(op, coupled, outputs, cell_bits, options, rng):
    def quantization(power):
        return {"scale": decimal_scale(rng, power), "zero_point": int(rng.integers(-30, 30))}

    m, hidden = start(op, "int8", quantization(-2), **options), quantization(-3)
    add_lstm_weights(m, rng, "int8", DEPTH, CELLS, outputs, coupled=coupled, peephole=False, integer=True)
    states = [
        m.add_variable_input(TensorData("int8", [BATCH, outputs or CELLS], **hidden)),
        m.add_variable_input(TensorData("int16", [BATCH, CELLS], scale=2.0**-cell_bits)),
    ]
    for _ in range(5):
        m.add_intermediate(TensorData("int16", **quantization(-3)))
    m.add_output(TensorData("int8", **hidden))
    assert_native_and_right(m, rng, states=states, invokes=20)


@pytest.mark.parametrize("merges", [False, True])
def test_bidirectional_lstm(merges, rng):
    m = start("BIDIRECTIONAL_SEQUENCE_LSTM", "float32", merge_outputs=merges, time_major=merges)
    for _ in range(2):
        add_lstm_weights(m, rng, "float32", DEPTH, CELLS, 0, coupled=False, peephole=False)
    states = [m.add_variable_input(TensorData("float32", [BATCH, CELLS])) for _ in range(4)]
    for _ in range(9):
        m.add_null_input()
    for _ in range(2 - merges):
        m.add_output("float32")
    assert_native_and_right(m, rng, states=states, invokes=2)


@pytest.mark.parametrize(("weights", "rank", "memory"), [("float32", 2, 4), ("int8", 1, 1)])
def test_real_svdf(weights, rank, memory, rng):
    m = SingleOpModel("SVDF", rank=rank, fused_activation_function="RELU")
    m.add_input(TensorData("float32", [BATCH, DEPTH]))
    for size in (DEPTH, memory):
        add_weights(m, rng, weights, [CELLS * rank, size])
    add_each(m, [rank > 1], lambda: add_weights(m, rng, "float32", [CELLS]))
    state = m.add_variable_input(TensorData("float32", [BATCH, CELLS * rank * memory]))
    m.add_output("float32")
    assert_native_and_right(m, rng, states=[state], invokes=6)


@pytest.mark.parametrize(("type", "power", "zero_point"), [("int16", -4, 0), ("int8", -2, 40)])
def test_integer_svdf(type, power, zero_point, rng):
    m = SingleOpModel("SVDF", rank=2)
    m.add_input(TensorData("int8", [BATCH, DEPTH], scale=0.031, zero_point=-17))
    add_weights(m, rng, "int8", [2 * CELLS, DEPTH])
    add_weights(m, rng, type, [2 * CELLS, 4], power - 1)
    m.add_const_input(rng.integers(-9000, 9000, CELLS, np.int32))
    quantization = {"scale": decimal_scale(rng, power), "zero_point": zero_point}
    state = m.add_variable_input(TensorData(type, [BATCH, 8 * CELLS], **quantization))
    m.add_output(TensorData("int8", scale=0.23, zero_point=9))
    assert_native_and_right(m, rng, states=[state], invokes=12)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_long_lstm_is_a_loop_whose_plan_does_not_grow(threads, rng):
    sizes = set()
    for steps in (50, 200):
        m = SingleOpModel(SEQUENCE, fused_activation_function="TANH", time_major=True)
        m.add_input(TensorData("float32", [steps, BATCH, DEPTH]))
        add_lstm_weights(m, rng, "float32", DEPTH, CELLS, 0, coupled=False, peephole=False)
        for _ in range(2):
            m.add_variable_input(TensorData("float32", [BATCH, CELLS]))
        m.add_output("float32")
        native, reference = native_interpreter(m.to_bytes(), threads), ready(m.to_bytes())
        assert_one_native_call(native)
        x = floats(rng, steps, BATCH, DEPTH)
        assert_same([native.run(x)], [reference.run(x)], 1e-4)
        sizes.add(native._main.executor.plans[0].steps[0].program.plan.words.size)
    assert max(sizes) < 1.2 * min(sizes)
