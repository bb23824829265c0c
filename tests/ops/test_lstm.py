import ctypes
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featherlite.kernels.arithmetic import lstm_narrow
from featherlite.testing import SingleOpModel, TensorData
from support.recurrent_cases import add_each, add_lstm_weights, add_weights, assert_runs_like_litert, decimal_scale

SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"
generators = st.integers(0, 2**32).map(np.random.default_rng)


def flips(rng, count):
    return (rng.random(count) < 0.5).tolist()


def start(op, rng, type, quantization=None, **options):
    """A model with its input, and that input's batch size and depth."""
    steps, batch, depth = rng.integers(1, (6, 4, 20)).tolist()
    if op != "LSTM":
        options.setdefault("time_major", bool(rng.integers(2)))
    options.setdefault("fused_activation_function", "TANH")
    m = SingleOpModel(op, cell_clip=rng.choice([0, 0.7, 3]), proj_clip=rng.choice([0, 0.4]), **options)
    shape = [batch] if op == "LSTM" else [steps, batch] if options["time_major"] else [batch, steps]
    m.add_input(TensorData(type, [*shape, depth], **(quantization or {})))
    return m, shape, batch, depth


def float_lstm(op, rng, weights, **settings):
    coupled, peephole, projects, normalizes, asymmetric, diagonal = flips(rng, 6)
    activation = str(rng.choice(["TANH", "TANH", "RELU6", "RELU_N1_TO_1"]))
    m, _, batch, depth = start(
        op, rng, "float32", asymmetric_quantize_inputs=asymmetric, fused_activation_function=activation, **settings
    )
    cells, outputs = int(rng.integers(4, 12)), int(rng.integers(1, 9)) * projects
    diagonal = diagonal and op == SEQUENCE and not projects
    add_lstm_weights(m, rng, weights, depth, cells, outputs, coupled=coupled, peephole=peephole, diagonal=diagonal)
    states = [m.add_variable_input(TensorData("float32", [batch, size])) for size in (outputs or cells, cells)]
    if normalizes:
        add_each(m, [not coupled, True, True, True], lambda: add_weights(m, rng, "float32", [cells]))
    m.add_output("float32")
    return m, states


def integer_lstm(op, rng, intermediates, **settings):
    def quantization(power):
        return {"scale": decimal_scale(rng, power), "zero_point": int(rng.integers(-30, 30))}

    coupled, peephole, projects, normalizes = flips(rng, 4)
    is_narrow = intermediates == 12
    m, shape, batch, depth = start(op, rng, "int8", quantization(-2), **settings)
    cells = int(rng.integers(2, 40))
    # With a peephole and more outputs than cells, LiteRT writes out of bounds.
    outputs = int(rng.integers(1, cells + 1 if peephole else 40)) * (projects or is_narrow)
    add_lstm_weights(m, rng, "int8", depth, cells, outputs, coupled=coupled, peephole=peephole, integer=True)
    hidden, cell_scale = quantization(-3), 2.0 ** -(15 if is_narrow else int(rng.integers(9, 16)))
    states = [
        m.add_variable_input(TensorData("int8", [batch, outputs or cells], **hidden)),
        m.add_variable_input(TensorData("int16", [batch, cells], scale=cell_scale)),
    ]
    has_norm = normalizes or is_narrow
    add_each(m, [has_norm and not coupled, *[has_norm] * 3], lambda: add_weights(m, rng, "int16", [cells], -5))
    for position in range(intermediates):
        power = (-4, -2, -2)[position % 3] if is_narrow else -3 if position == 4 else -4
        m.add_intermediate(TensorData("int16", **quantization(power)))
    m.add_output(TensorData("int8", [*shape, outputs or cells], **hidden))
    return m, states


@pytest.mark.parametrize("op", ["LSTM", SEQUENCE])
@given(rng=generators)
def test_float_matches_litert(op, rng):
    m, states = float_lstm(op, rng, "float32")
    assert_runs_like_litert(m, rng, states, relative=1e-4)


@pytest.mark.parametrize("op", ["LSTM", SEQUENCE])
@given(rng=generators)
def test_hybrid_matches_litert(op, rng):
    m, states = float_lstm(op, rng, "int8")
    assert_runs_like_litert(m, rng, states, relative=2e-2)  # a last bit can flip a step of the quantized state


@pytest.mark.parametrize("op", ["LSTM", SEQUENCE])
@given(rng=generators)
def test_integer_matches_litert(op, rng):
    m, states = integer_lstm(op, rng, intermediates=5)
    assert_runs_like_litert(m, rng, states)


@pytest.fixture(scope="module")
def system_tanh():
    if sys.platform != "linux":
        pytest.skip("this needs the C library that LiteRT is linked to")
    tanhf = ctypes.CDLL(None).tanhf
    tanhf.restype, tanhf.argtypes = ctypes.c_float, [ctypes.c_float]
    return np.vectorize(tanhf, otypes=[np.float32])


@given(rng=generators)
def test_8_bit_products_match_litert_given_the_same_tanh(system_tanh, rng):
    m, states = integer_lstm("LSTM", rng, intermediates=12)
    with mock.patch.object(lstm_narrow, "tanh32", system_tanh):
        assert_runs_like_litert(m, rng, states)


@given(rng=generators)
def test_bidirectional_matches_litert(rng):
    coupled, peephole, merges, has_second, has_aux_weights = flips(rng, 5)
    # Merging a batch-major sequence, LiteRT writes outside its state.
    layout = {"merge_outputs": True, "time_major": True} if merges else {}
    m, shape, batch, depth = start("BIDIRECTIONAL_SEQUENCE_LSTM", rng, "float32", **layout)
    sizes = [rng.integers((1, 0), (7, 4)).tolist()] * 2  # LiteRT wants both directions alike
    for cells, outputs in sizes:
        add_lstm_weights(m, rng, "float32", depth, cells, outputs, coupled=coupled, peephole=peephole)
    for size in (size for cells, outputs in sizes for size in (outputs or cells, cells)):
        m.add_variable_input(TensorData("float32", [batch, size]))
    add_each(m, [has_second], lambda: m.add_input(TensorData("float32", [*shape, depth])))
    for cells, _ in sizes:
        present = [has_second and has_aux_weights and not (coupled and gate == 0) for gate in range(4)]
        add_each(m, present, lambda cells=cells: add_weights(m, rng, "float32", [cells, depth]))
    for _ in range(2 - merges):
        m.add_output("float32")
    assert_runs_like_litert(m, rng)


_NOT_ON_WINDOWS = pytest.mark.skipif(
    sys.platform == "win32", reason="there LiteRT differs from its own build for Linux"
)


@pytest.mark.parametrize("type", ["float32", pytest.param("uint8", marks=_NOT_ON_WINDOWS)])
@given(rng=generators)
def test_basic_kernel_matches_litert(type, rng):
    batch, depth, cells = rng.integers(1, (4, 9, 20)).tolist()
    is_float = type == "float32"
    signal = {} if is_float else {"scale": 1 / 128, "zero_point": 128}
    wide, state = ("float32", {}) if is_float else ("int16", {"scale": 2.0**-11})
    m = SingleOpModel("LSTM", kernel_type="BASIC", fused_activation_function="TANH")
    for size in (depth, cells):
        m.add_input(TensorData(type, [batch, size], **signal))
    if is_float:
        add_weights(m, rng, type, [4 * cells, depth + cells])
        add_weights(m, rng, type, [4 * cells])
    else:
        weights = rng.integers(0, 256, [4 * cells, depth + cells], np.uint8)
        m.add_const_input(weights, TensorData(type, scale=0.01, zero_point=int(rng.integers(100, 150))))
        m.add_const_input(
            rng.integers(-9000, 9000, 4 * cells, np.int32), TensorData("int32", scale=decimal_scale(rng, -5))
        )
    cell = m.add_input(TensorData(wide, [batch, cells], **state))
    for output in [TensorData(type, **signal), TensorData(wide, **state)] * 2:
        m.add_output(output)
    assert_runs_like_litert(m, rng, [1, cell])


def test_the_state_carries_over_until_a_reset(backend):
    m, _ = float_lstm(SEQUENCE, np.random.default_rng(1), "float32", backend=backend)
    m.build()
    source, output = m.interpreter.get_input_details()[0], m.interpreter.get_output_details()[0]["index"]

    def invoke():
        m.populate(source["index"], np.linspace(-1, 1, source["shape"].prod()))
        m.invoke()
        return m.extract(output).tolist()

    first = invoke()
    assert invoke() != first
    m.interpreter.reset_all_variables()
    assert invoke() == first


@pytest.mark.parametrize(("weights", "seed"), [("float32", 1), ("int8", 2), (None, 3), (None, 4)])
def test_an_empty_sequence_gives_an_empty_output(weights, seed):
    rng = np.random.default_rng(seed)
    m, _ = (
        float_lstm(SEQUENCE, rng, weights, time_major=True)
        if weights
        else integer_lstm(SEQUENCE, rng, 5, time_major=True)
    )
    m.build()
    _, batch, depth = m.interpreter.get_input_details()[0]["shape"]
    m.interpreter.resize_tensor_input(0, [0, batch, depth])
    m.interpreter.allocate_tensors()
    m.invoke()
    assert m.extract(m.interpreter.get_output_details()[0]["index"]).shape[:2] == (0, batch)


def plain_lstm(type, rounding="litert", cell_scale=2.0**-12, state_batch=1, intermediates=0):
    """Two steps of a one-cell layer whose every weight is 1/2, and every bias 0."""
    is_float = type == "float32"
    scale = {"float32": None, "int8": 2.0**-7, "int16": 2.0**-15}[type]
    m = SingleOpModel(SEQUENCE, rounding=rounding, fused_activation_function="TANH")
    m.add_input(TensorData(type, [1, 2, 1], scale=scale))
    weights = TensorData(type) if is_float else TensorData("int8", scale=2.0**-7)
    add_each(m, [True] * 8 + [False] * 3, lambda: m.add_const_input(np.float32([[0.5]]), weights))
    bias = np.zeros(1, {"float32": np.float32, "int8": np.int32, "int16": np.int64}[type])
    add_each(m, [True] * 4 + [False] * 2, lambda: m.add_const_input(bias))
    m.add_variable_input(TensorData(type, [state_batch, 1], scale=scale))
    m.add_variable_input(TensorData(type, [1, 1]) if is_float else TensorData("int16", [1, 1], scale=cell_scale))
    for _ in range(intermediates):
        m.add_intermediate(TensorData("int8", scale=scale))
    return m, m.add_output(TensorData(type, scale=scale))


@pytest.mark.parametrize(
    ("type", "rounding", "tolerance"),
    [("float32", "litert", 1e-6), ("int8", "litert", 2**-7), ("int8", "micro", 2**-7), ("int16", "micro", 5e-4)],
)
def test_every_arithmetic_follows_the_definition(type, rounding, tolerance):
    hidden, cell, wanted = 0.0, 0.0, []
    for x in (0.75, -0.5):
        gate = 1 / (1 + np.exp(-(x + hidden) / 2))
        cell = gate * cell + gate * np.tanh((x + hidden) / 2)
        wanted.append(hidden := gate * np.tanh(cell))
    m, output = plain_lstm(type, rounding, intermediates=5 * (rounding == "litert"))
    m.build()
    (m.populate if type == "float32" else m.quantize_and_populate)(0, [0.75, -0.5])
    m.invoke()
    got = m.extract(output) if type == "float32" else m.extract_dequantized(output)
    np.testing.assert_allclose(got.ravel(), wanted, atol=tolerance)


@pytest.mark.parametrize(
    ("type", "fault", "message"),
    [
        ("float32", {"state_batch": 2}, "The state fixes the batch size"),
        ("int8", {}, "should have 5 or 12"),
        ("int8", {"intermediates": 5, "cell_scale": 0.001}, "power of two"),
        ("int8", {"intermediates": 5, "cell_scale": 2.0**-5}, r"not 2\*\*-15 to 2\*\*-9"),
        ("int8", {"intermediates": 12}, "needs a projection"),
    ],
)
def test_refusals(type, fault, message):
    with pytest.raises(RuntimeError, match=message):
        plain_lstm(type, **fault)[0].build()
