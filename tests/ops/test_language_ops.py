"""The mixture of experts, the gated delta rule and the cache updates."""

import pickle

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.testing import SingleOpModel, TensorData
from support import oracle
from support.native_checks import assert_native_and_right, floats
from support.op_cases import Case, const

SIZES = {"num_experts": 3, "num_active_experts": 2, "model_dim": 8, "hidden_dim": 12}
CHOICES = np.int32([[[2, 0], [1, 1], [-1, 1], [0, 2]]])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def experts(rng, stored="float32", choices=CHOICES, **options):
    """`stored` is the type of the weights, or "paired" for two int4s in each int8."""
    weight_type = {"float32": "fp32", "paired": "int4"}.get(stored, stored)
    model = SingleOpModel("moe", **SIZES | {"weight_type": weight_type} | options)
    inputs = [floats(rng, 1, 4, 8), floats(rng, 1, 4, 2), choices]
    for values in inputs:
        model.add_input(TensorData(values.dtype.name, values.shape))
    constants = []
    for units, depth in ((12, 8), (12, 8), (8, 12)):
        if stored == "float32":
            constants.append((stored, floats(rng, units, 3, 1, depth)))
            continue
        limit, shape = 8 if stored == "int4" else 128, (units, 3, 1, depth // 2 if stored == "paired" else depth)
        constants.append(("int4" if stored == "int4" else "int8", rng.integers(-limit, limit, shape, np.int8)))
        constants.append(("float32", floats(rng, units, 3, 1, 2 if weight_type == "int4" else 1) / 30))
    for type, values in (*constants, ("float32", floats(rng, 1, 1, 1, 3))):
        model.add_const_input(values, TensorData(type, values.shape))
    model.add_output(TensorData("float32", inputs[0].shape))
    return model.to_bytes(), inputs


@pytest.mark.parametrize(
    ("stored", "activation"), [("float32", "gelu"), ("int8", "gelu_tanh"), ("int4", "gelu_tanh"), ("paired", "gelu")]
)
def test_experts_match_xnnpack(stored, activation, rng, backend):
    oracle.assert_matches_litert(*experts(rng, stored, activation=activation), backend, kernels="AUTO")


def test_the_weights_of_an_expert_that_nobody_chose_have_no_effect(backend):
    weights = const([[[[1]], [[np.nan]]]], np.float32)
    sizes = {"num_experts": 2, "num_active_experts": 1, "model_dim": 1, "hidden_dim": 1, "weight_type": "fp32"}
    inputs = np.float32([10]), np.float32([0.5]), np.int32([0]), weights, weights, weights, const([3, 1], np.float32)
    Case("moe", *inputs, **sizes).assert_gives([[10 * 10 * 3 * 0.5]], backend)


@pytest.mark.parametrize("index", [3, -4])
def test_an_expert_that_is_not_there_is_an_error(index, rng, backend):
    content, inputs = experts(rng, choices=np.where(CHOICES == 2, np.int32(index), CHOICES))
    with pytest.raises(RuntimeError, match=r"node 0 \(moe.*out of range for 3 experts"):
        oracle.run(Interpreter(model_content=content, backend=backend), inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight_type": "fp16"}, "should be fp32, int8 or int4"),
        ({"activation": "silu"}, "should be gelu or gelu_tanh"),
        ({"hidden_dim": 0}, "should all be positive"),
        ({"hidden_dim": 6}, "3 matrices of 6 x 8"),
        ({"num_active_experts": 1}, "1 for each token"),
    ],
)
def test_experts_refuse(options, message, rng):
    with pytest.raises(RuntimeError, match=message):
        Interpreter(model_content=experts(rng, **options)[0]).allocate_tensors()


def test_the_delta_rule_replaces_what_a_key_recalls(backend):
    """The state halves, the first key's row moves halfway to 10, and the second key's all the way to 7."""
    query, key = np.float32([[[[1, 1], [1, 1]]]]), np.float32([[[[1, 0], [0, 1]]]])
    value, rate, log_decay = np.float32([[[[10], [7]]]]), np.float32([[[0.5, 1]]]), np.log(np.float32([[[0.5, 1]]]))
    case = Case("gated_delta_update", query, key, value, rate, log_decay, np.float32([[[[4], [2]]]]), out=2)
    case.assert_gives([[[[[7], [13]]]], [[[[6], [7]]]]], backend)


@pytest.mark.parametrize("steps", [1, 32, 71])
def test_the_delta_rule_in_chunks_stays_accurate_when_keys_repeat_and_gates_shut(steps, rng):
    key = np.full((1, 2, steps, 16), 0.25, np.float32) + floats(rng, 1, 2, steps, 16) / 500
    log_decay = rng.choice(np.float32([0, -1e-3, -1e6, -np.inf]), (1, 4, steps), p=[0.6, 0.36, 0.02, 0.02])
    rest = floats(rng, 1, 4, steps, 5), np.ones_like(log_decay), log_decay, floats(rng, 1, 4, 16, 5)
    case = Case("gated_delta_update", floats(rng, *key.shape), key, *rest, out=2)
    assert_native_and_right(case.to_bytes(), inputs=case.feeds)


def test_the_delta_rule_refuses_a_state_of_another_shape(rng):
    row, number = floats(rng, 1, 1, 1, 2), floats(rng, 1, 1, 1)
    case = Case("gated_delta_update", row, row, row, number, number, row, out=2)
    case.assert_refused(r"the state has shape \[1, 1, 1, 2\], and should have shape \[1, 1, 2, 2\]")


def with_cache_ops(content):
    ops = pytest.importorskip("ai_edge_litert.pywrap_genai_ops", reason="LiteRT, the oracle, is not installed")
    from ai_edge_litert.interpreter import InterpreterWithCustomOps

    return InterpreterWithCustomOps([ops.GenAIOpsRegisterer], model_content=content)


def external(rng, positions):
    caches, updates = ([floats(rng, 1, count, 2, 3) for _ in "kv"] for count in (6, len(positions)))
    outputs = [TensorData("float32", caches[0].shape)] * 2
    return Case("odml.update_external_kv_cache", *caches, np.int32(positions), *updates, out=outputs)


@pytest.mark.parametrize("positions", [[5], [1, 2, 3, 4], [0, 2, 2, 5], [3, 4, 0, 99]])
def test_the_external_cache_matches_litert(positions, rng, backend):
    case = external(rng, positions)
    oracle.assert_same(case.run(backend), oracle.run(with_cache_ops(case.to_bytes()), case.feeds), relative=0)


@pytest.mark.parametrize("positions", [[-1], [3, 4, 5, 6]])
def test_a_position_outside_the_external_cache_is_an_error(positions, rng, backend):
    external(rng, positions).assert_refused("out of range for a cache of 6 entries", backend)


def internal_cache():
    inputs, output = [np.int64([0, 1]), *np.zeros((2, 1, 2, 2, 3), np.float32)], TensorData("float32", (1, 5, 2, 3))
    return Case(
        "odml.update_kv_cache", *inputs, out=[output] * 2, kv_cache_max=5, num_layers=2, layer_index=1
    ).to_bytes()


def step_at(start, rng):
    return [np.int64([start, start + 1]), *floats(rng, 2, 1, 2, 2, 3)]


def test_the_internal_cache_slides_as_in_litert(rng, backend):
    ours, theirs = Interpreter(model_content=internal_cache(), backend=backend), with_cache_ops(internal_cache())
    for start in (0, 2, 4, 4, 1, 8, 13):
        inputs = step_at(start, rng)
        oracle.assert_same(oracle.run(ours, inputs), oracle.run(theirs, inputs), relative=0)


def test_the_internal_cache_outlives_errors_and_pickling_until_it_is_reset(rng, backend):
    interpreter, inputs = Interpreter(model_content=internal_cache(), backend=backend), step_at(3, rng)
    oracle.run(interpreter, step_at(5, rng))
    before = oracle.run(interpreter, inputs)
    for start in (1, 11, -(2**63), 2**63 - 2):  # dropped already, or beyond a whole cache of unseen positions
        with pytest.raises(RuntimeError, match="out of range for a cache of 5 entries"):
            oracle.run(interpreter, step_at(start, rng))
    for each in (interpreter, pickle.loads(pickle.dumps(interpreter))):
        oracle.assert_same(oracle.run(each, inputs), before, relative=0)
    interpreter.reset_all_variables()
    keys, _ = oracle.run(interpreter, inputs)
    np.testing.assert_array_equal(keys, np.concatenate([np.zeros((1, 3, 2, 3)), inputs[1]], axis=1))
