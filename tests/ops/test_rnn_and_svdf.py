import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featherlite.testing import SingleOpModel, TensorData
from support.recurrent_cases import add_each, add_weights, assert_runs_like_litert, decimal_scale

generators = st.integers(0, 2**32).map(np.random.default_rng)
activations = st.sampled_from(["NONE", "RELU", "RELU6", "RELU_N1_TO_1", "TANH"])
RELATIVE = {"float32": 2e-5, "int8": 2e-2}  # in a hybrid layer, a last bit can flip a step of the quantized state


def add_rnn_cell(m, rng, weights, batch, depth, units):
    add_weights(m, rng, weights, [units, depth])
    add_weights(m, rng, weights, [units, units])
    add_weights(m, rng, "float32", [units])
    return m.add_variable_input(TensorData("float32", [batch, units]))


@pytest.mark.parametrize("op", ["RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN"])
@given(rng=generators, weights=st.sampled_from(list(RELATIVE)), activation=activations)
def test_rnn_matches_litert(op, rng, weights, activation):
    steps, batch, depth, *units = rng.integers(1, 7, 5).tolist()
    time_major, asymmetric, merges, has_second, has_aux_weights = (rng.random(5) < 0.5).tolist()
    options = {"fused_activation_function": activation, "asymmetric_quantize_inputs": asymmetric}
    is_two_way = op.startswith("BI")
    if is_two_way and weights == "int8" and time_major:
        steps = 1  # LiteRT runs such a sequence as many times over as it has steps
        options["asymmetric_quantize_inputs"] |= merges  # and it crashes merging a batch with no zero points
    has_aux_weights |= not time_major  # batch-major, LiteRT overlooks a second input that has no weights
    options |= ({} if op == "RNN" else {"time_major": time_major}) | ({"merge_outputs": merges} if is_two_way else {})
    shape = [batch, depth] if op == "RNN" else [steps, batch, depth] if time_major else [batch, steps, depth]
    m = SingleOpModel(op, **options)
    m.add_input(TensorData("float32", shape))
    states = [add_rnn_cell(m, rng, weights, batch, depth, size) for size in units[: 1 + is_two_way]]
    if is_two_way:
        add_each(m, [has_second], lambda: m.add_input(TensorData("float32", shape)))
        for size in units:
            add_each(m, [has_second and has_aux_weights], lambda size=size: add_weights(m, rng, weights, [size, depth]))
    for _ in range(1 + (is_two_way and not merges)):
        m.add_output("float32")
    assert_runs_like_litert(m, rng, states, relative=RELATIVE[weights])


@given(rng=generators, weights=st.sampled_from(list(RELATIVE)), activation=activations, asymmetric=st.booleans())
def test_float_svdf_matches_litert(rng, weights, activation, asymmetric):
    batch, depth, units, rank, memory = rng.integers(1, 6, 5).tolist()
    m = SingleOpModel("SVDF", rank=rank, fused_activation_function=activation, asymmetric_quantize_inputs=asymmetric)
    m.add_input(TensorData("float32", [batch, depth]))
    for size in (depth, memory):
        add_weights(m, rng, weights, [units * rank, size])
    add_each(m, [rng.integers(2)], lambda: add_weights(m, rng, "float32", [units]))
    state = m.add_variable_input(TensorData("float32", [batch, units * rank * memory]))
    m.add_output("float32")
    assert_runs_like_litert(m, rng, [state], invokes=6)


@given(rng=generators)
def test_integer_svdf_matches_litert(rng):
    batch, depth, units, rank, memory = rng.integers(1, (4, 30, 30, 3, 6)).tolist()
    m = SingleOpModel("SVDF", rank=rank, fused_activation_function="RELU")
    m.add_input(TensorData("int8", [batch, depth], scale=decimal_scale(rng, -2), zero_point=int(rng.integers(-99, 99))))
    add_weights(m, rng, "int8", [units * rank, depth])
    add_weights(m, rng, "int16", [units * rank, memory], -5)
    add_each(m, [rng.integers(2)], lambda: m.add_const_input(rng.integers(-(10**7), 10**7, units, np.int32)))
    state = m.add_variable_input(TensorData("int16", [batch, units * rank * memory], scale=decimal_scale(rng, -4)))
    m.add_output(TensorData("int8", scale=decimal_scale(rng, -1), zero_point=int(rng.integers(-99, 99))))
    assert_runs_like_litert(m, rng, [state], invokes=6)


@pytest.mark.on_numpy("UNIDIRECTIONAL_SEQUENCE_RNN")
def test_rnn_adds_each_input_to_half_its_state(backend):
    m = SingleOpModel("UNIDIRECTIONAL_SEQUENCE_RNN", backend=backend)
    data = m.add_input(TensorData("float32", [1, 3, 1]))
    for values in ([[1]], [[0.5]], [0]):
        m.add_const_input(np.float32(values))
    m.add_variable_input(TensorData("float32", [1, 1]))
    output = m.add_output("float32")
    m.build()
    m.populate(data, [4, 2, 1])
    m.invoke()
    assert m.extract(output).ravel().tolist() == [4, 4, 3]


def small_svdf(rank=1, add_state=SingleOpModel.add_variable_input, **settings):
    m = SingleOpModel("SVDF", rank=rank, **settings)
    m.add_input(TensorData("int8", [1, 1], scale=1))
    m.add_const_input(np.int8([[2]]), TensorData("int8", scale=1))
    m.add_const_input(np.int8([[10, 1]]), TensorData("int8", scale=1))
    m.add_null_input()
    add_state(m, TensorData("int8", [1, 2], scale=1, zero_point=-5))
    return m, m.add_output(TensorData("int8", scale=1))


def test_svdf_with_an_int8_state_weighs_its_last_two_features(backend):
    m, output = small_svdf(backend=backend, rounding="micro")
    m.build()
    results = []
    for value in (1, 2, 3):
        m.populate(0, [value])
        m.invoke()
        results.append(m.extract(output).item())
    assert results == [2, 24, 46]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"rank": 0}, "should divide"),
        ({"rank": 2}, "should divide"),
        ({"add_state": SingleOpModel.add_input}, "variable"),
    ],
)
def test_svdf_refusals(fault, message):
    with pytest.raises(RuntimeError, match=message):
        small_svdf(**fault)[0].build()
