import numpy as np
import pytest

from featherlite.testing import SingleOpModel, assert_close
from support.layer_cases import random_activation, random_quantized, run_layer, sizes
from support.oracle import assert_matches_litert, random_values

ROUNDS = 8
SQUARE = np.float32([[1, -1], [5, 3]]).reshape(1, 2, 2, 1)


def window(size, stride=1, padding="SAME"):
    return {"filter_height": size, "filter_width": size, "stride_h": stride, "stride_w": stride, "padding": padding}


@pytest.mark.parametrize(
    ("op", "expected"),
    [("AVERAGE_POOL_2D", [2, 1, 4, 3]), ("MAX_POOL_2D", [5, 3, 5, 3]), ("L2_POOL_2D", [3, 5**0.5, 17**0.5, 3])],
)
@pytest.mark.on_numpy("L2_POOL_2D")
def test_padding_is_left_out(op, expected, backend):
    assert_close(run_layer(op, SQUARE, backend=backend, **window(2)), expected)


@pytest.mark.parametrize(("op", "expected"), [("AVERAGE_POOL_2D", 2), ("MAX_POOL_2D", 5), ("L2_POOL_2D", 3)])
@pytest.mark.on_numpy("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
def test_a_huge_window_covers_the_image(op, expected, backend):
    assert_close(run_layer(op, SQUARE, backend=backend, **window(2**31 - 1)), [expected] * 4)


def test_integer_means_round_halves_away_from_zero(backend):
    data = np.int8([[1, -1], [2, -2]]).reshape(1, 1, 2, 2)
    assert run_layer("AVERAGE_POOL_2D", data, backend=backend, **window(2, 2)).ravel().tolist() == [2, -2]


@pytest.mark.on_numpy("AVERAGE_POOL_2D")
def test_float16_is_summed_in_float32(backend):
    data = np.full((1, 2, 2, 1), 60_000, np.float16)
    assert run_layer("AVERAGE_POOL_2D", data, backend=backend, **window(2, 2)).item() == 60_000


@pytest.mark.parametrize(
    ("op", "data", "options", "message"),
    [
        ("MAX_POOL_2D", SQUARE, window(2, 0), "must be >= 1"),
        ("MAX_POOL_2D", SQUARE, window(0), "must be >= 1"),
        ("AVERAGE_POOL_2D", SQUARE[0], window(2), "should have rank 4"),
        ("L2_POOL_2D", SQUARE.astype(np.int8), window(2), "the input is int8"),
    ],
)
def test_refusals(op, data, options, message):
    with pytest.raises(RuntimeError, match=message):
        run_layer(op, data, **options)


@pytest.mark.parametrize(
    ("op", "type"),
    [(op, type) for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D") for type in ("float32", "uint8", "int8", "int16")]
    + [("L2_POOL_2D", "float32")],
)
def test_pooling_matches_litert(op, type):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        options = dict(zip(("filter_height", "filter_width", "stride_h", "stride_w"), sizes(rng, 4, 1, 5), strict=True))
        padding = str(rng.choice(["SAME", "VALID"]))
        model = SingleOpModel(op, padding=padding, fused_activation_function=random_activation(rng), **options)
        data = random_quantized(rng, type, (2, *sizes(rng, 2, 1 if padding == "SAME" else 5, 12), 3))
        model.add_input(data)
        model.add_output(data)
        assert_matches_litert(model, [random_values(rng, type, data.shape)])
