import numpy as np
import pytest

from featherlite.testing import SingleOpModel, TensorData, assert_close
from support.layer_cases import decimal, random_quantized, run_layer, sizes
from support.oracle import assert_matches_litert, random_values

ROUNDS = 8
LOGITS = TensorData("int8", scale=0.1)
PROBABILITIES = {
    "float16": TensorData("float16"),
    "float32": TensorData("float32"),
    "int8": TensorData("int8", scale=1 / 256, zero_point=-128),
    "uint8": TensorData("uint8", scale=1 / 256),
    "int16": TensorData("int16", scale=1 / 32768),
}
FINE_PROBABILITIES = TensorData("int16", scale=1 / 65536, zero_point=-32768)
LOGARITHMS = {
    "float32": TensorData("float32"),
    "int8": TensorData("int8", scale=1 / 16, zero_point=127),
    "uint8": TensorData("uint8", scale=1 / 16, zero_point=255),
}


def test_beta_scales_logits_too_large_for_exp(backend):
    logits = np.float32([[1000, 1001], [-1000, -1000]])
    assert_close(run_layer("SOFTMAX", logits, backend=backend, beta=float(np.log(3))), [0.25, 0.75, 0.5, 0.5])


def test_log_softmax_keeps_what_softmax_loses(backend):
    assert_close(run_layer("LOG_SOFTMAX", np.float32([1000, 0]), backend=backend), [0, -1000])


@pytest.mark.parametrize(
    ("count", "output", "expected"),
    [
        (500, PROBABILITIES["int8"], -127),
        (1001, PROBABILITIES["int8"], -128),
        (1001, FINE_PROBABILITIES, -32768 + 65),
        (10_000, FINE_PROBABILITIES, -32768 + 7),
    ],
)
@pytest.mark.on_numpy("SOFTMAX")
def test_many_equal_logits_give_the_nearest_step(count, output, expected, backend):
    out = run_layer("SOFTMAX", np.zeros((1, count), np.int8), like=LOGITS, output=output, backend=backend, beta=1.0)
    assert out.tolist() == [[expected] * count]


@pytest.mark.on_numpy("LOG_SOFTMAX")
def test_log_softmax_over_a_sum_too_large_for_int32(backend):
    out = run_layer("LOG_SOFTMAX", np.zeros(10_000, np.int8), like=LOGITS, output=LOGARITHMS["int8"], backend=backend)
    assert set(out.tolist()) == {127 - round(16 * np.log(10_000))}


@pytest.mark.on_numpy("SOFTMAX")
def test_int16_logits_on_a_coarse_scale_do_not_overflow(backend):
    settings = {"like": TensorData("int16", scale=10), "output": PROBABILITIES["int16"], "backend": backend}
    out = run_layer("SOFTMAX", np.int16([32767, -32768, 0]), beta=1.0, **settings)
    assert_close(out / 32768, [1, 0, 0], tolerance=1e-3)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
@pytest.mark.on_numpy("SOFTMAX")
def test_an_empty_input_gives_an_empty_output(shape, backend):
    assert run_layer("SOFTMAX", np.zeros(shape, np.float32), backend=backend, beta=1.0).shape == shape


@pytest.mark.parametrize(
    ("op", "data", "settings", "message"),
    [
        ("SOFTMAX", np.float32(1), {}, "rank 1 or more"),
        ("SOFTMAX", np.int8([1]), {"like": LOGITS}, "should have 1/256 and -128"),
        ("SOFTMAX", np.int8([1]), {"like": LOGITS, "output": "float32"}, "the output is float32"),
        ("SOFTMAX", np.int8([1]), {"like": LOGITS, "beta": -1.0}, "beta is -1"),
        ("SOFTMAX", np.int8([1]), {}, "needs one positive scale"),
        ("LOG_SOFTMAX", np.int8([1]), {"like": LOGITS}, "should have 1/16 and 127"),
    ],
)
def test_refusals(op, data, settings, message):
    with pytest.raises(RuntimeError, match=message):
        run_layer(op, data, **settings)


@pytest.mark.parametrize(
    ("op", "type", "output"),
    [("SOFTMAX", type, output) for type, output in PROBABILITIES.items()]
    + [("SOFTMAX", type, FINE_PROBABILITIES) for type in ("int8", "uint8")]
    + [("LOG_SOFTMAX", type, output) for type, output in LOGARITHMS.items()],
)
def test_matches_litert(op, type, output):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        model = SingleOpModel(op, **({"beta": decimal(rng, 1)} if op == "SOFTMAX" else {}))
        about = 10 ** rng.uniform(-2.5, 0.5) / (256 if type == "int16" else 1)
        data = random_quantized(rng, type, (*sizes(rng, 2, 1, 4), *sizes(rng, 1, 1, 60)), about)
        model.add_input(data)
        model.add_output(output)
        assert_matches_litert(model, [random_values(rng, type, data.shape)])
