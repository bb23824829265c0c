import numpy as np
import pytest

from featherlite.testing import SingleOpModel, TensorData, assert_close
from support.layer_cases import run_layer, sizes
from support.oracle import assert_matches_litert, random_values

ROUNDS = 10
SQUARE, ENLARGED = [3, 6, 9, 12], [3, 5, 6, 7, 9, 10, 9, 11, 12]
# The input's shape and values, the new size, and the result.
WHOLE_CASES = {
    "across": ((1, 1, 2, 1), [3, 6], (1, 3), [3, 5, 6]),
    "down": ((1, 2, 1, 1), [3, 9], (3, 1), [3, 7, 9]),
    "both ways": ((1, 2, 2, 1), SQUARE, (3, 3), ENLARGED),
}
FLOAT_CASES = WHOLE_CASES | {
    "two images": ((2, 2, 2, 1), [*SQUARE, 4, 10, 10, 16], (3, 3), [*ENLARGED, 4, 8, 10, 8, 12, 14, 10, 14, 16]),
    "two channels": (
        (1, 2, 2, 2),
        [3, 4, 6, 10, 9, 10, 12, 16],
        (3, 3),
        [3, 4, 5, 8, 6, 10, 7, 8, 9, 12, 10, 14, 9, 10, 11, 14, 12, 16],
    ),
}
TRUNCATED_CASES = WHOLE_CASES | {
    "two images": ((2, 2, 2, 1), [*SQUARE, 4, 10, 12, 16], (3, 3), [*ENLARGED, 4, 8, 10, 9, 12, 14, 12, 14, 16]),
    "two channels": (
        (1, 2, 2, 2),
        [3, 4, 6, 10, 10, 12, 14, 16],
        (3, 3),
        [3, 4, 5, 8, 6, 10, 7, 9, 10, 12, 11, 14, 10, 12, 12, 14, 14, 16],
    ),
}
ROUNDED_UP = {"two images": {16: 15}, "two channels": {6: 8, 14: 13, 15: 15}}  # today's values, by flat index
either_size = pytest.mark.parametrize(
    "is_constant",
    [pytest.param(True, id="constant size"), pytest.param(False, id="run-time size", marks=pytest.mark.on_numpy)],
)


def resized(type, shape, values, size, is_constant, **settings):
    model = SingleOpModel("RESIZE_BILINEAR", **settings)
    image = model.add_input(TensorData(type, shape))
    target = model.add_const_input(np.int32(size)) if is_constant else model.add_input(TensorData("int32", (2,)))
    out = model.add_output(type)
    model.build()
    model.populate(image, values)
    if not is_constant:
        model.populate(target, size)
    model.invoke()
    assert model.output_shape(out) == (shape[0], *size, shape[3])
    return model.extract(out).ravel().tolist()


@either_size
@pytest.mark.parametrize("name", FLOAT_CASES)
def test_floats_are_blended(name, is_constant, backend):
    *case, expected = FLOAT_CASES[name]
    assert_close(resized("float32", *case, is_constant, backend=backend), expected)


@either_size
@pytest.mark.parametrize("name", TRUNCATED_CASES)
@pytest.mark.on_numpy
def test_uint8_is_truncated_under_legacy_rounding(name, is_constant, backend):
    *case, expected = TRUNCATED_CASES[name]
    assert resized("uint8", *case, is_constant, backend=backend, rounding="legacy") == expected


@either_size
@pytest.mark.parametrize("name", TRUNCATED_CASES)
def test_uint8_is_rounded_by_default(name, is_constant, backend):
    *case, truncated = TRUNCATED_CASES[name]
    expected = [ROUNDED_UP.get(name, {}).get(index, value) for index, value in enumerate(truncated)]
    assert resized("uint8", *case, is_constant, backend=backend) == expected


@pytest.mark.parametrize(
    ("options", "first_row"),
    [({"half_pixel_centers": True}, [0, 1, 3, 4]), ({"align_corners": True}, [0, 4 / 3, 8 / 3, 4]), ({}, [0, 2, 4, 4])],
)
def test_each_way_of_placing_pixels(options, first_row, backend):
    out = resized("float32", (1, 2, 2, 1), [0, 4, 8, 12], (4, 4), True, backend=backend, **options)
    assert_close(out[:4], first_row)


@pytest.mark.parametrize("type", ["float32", "int8", "int64", "bool"])
@pytest.mark.on_numpy("RESIZE_NEAREST_NEIGHBOR")
def test_nearest_neighbor_copies_any_type(type, backend):
    image = np.array([1, 0], type).reshape(1, 1, 2, 1)
    out = run_layer("RESIZE_NEAREST_NEIGHBOR", image, np.int32([1, 5]), backend=backend)
    assert out.ravel().tolist() == [1, 1, 1, 0, 0]


def test_a_fixed_point_step_that_rounds_up_stays_inside_the_image(backend):
    assert resized("int8", (1, 1, 2, 1), [0, 100], (1, 1200), True, backend=backend)[600:] == [100] * 600


@pytest.mark.parametrize(
    ("shape", "size", "options", "message"),
    [
        ((1, 2, 2, 1), [0, 3], {}, "should be positive"),
        ((1, 2, 2, 1), [3], {}, "a height and a width"),
        ((2, 2, 1), [3, 3], {}, "should have rank 4"),
        ((1, 0, 2, 1), [3, 3], {}, "nothing to resize"),
        ((1, 2, 2, 1), [3, 3], {"align_corners": True, "half_pixel_centers": True}, "only one may be"),
    ],
)
def test_refusals(shape, size, options, message):
    with pytest.raises(RuntimeError, match=message):
        run_layer("RESIZE_BILINEAR", np.zeros(shape, np.float32), np.int32(size), **options)


@pytest.mark.parametrize("type", ["float32", "uint8", "int8", "int16"])
@pytest.mark.parametrize("op", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_matches_litert(op, type):
    for rng in map(np.random.default_rng, range(ROUNDS)):
        placing = rng.integers(3 if op == "RESIZE_BILINEAR" else 4)
        model = SingleOpModel(op, align_corners=bool(placing & 1), half_pixel_centers=bool(placing & 2))
        shape = (2, *sizes(rng, 2, 1, 12), 3)
        model.add_input(TensorData(type, shape))
        model.add_const_input(np.int32(sizes(rng, 2, 1, 30)))
        model.add_output(type)
        assert_matches_litert(model, [random_values(rng, type, shape)])
