import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.schema import dtype_of
from featherlite.testing import SingleOpModel, TensorData
from support.op_cases import Case, const, counting
from support.oracle import run

TYPES = ["float32", "int32", "int64", "uint8", "int8", "int16", "float16", "bfloat16"]
ONE_TO_24 = list(range(1, 25))
MIDDLE_FLIPPED = [5, 6, 3, 4, 1, 2, 11, 12, 9, 10, 7, 8, 17, 18, 15, 16, 13, 14, 23, 24, 21, 22, 19, 20]
FIRST_TWO_FLIPPED = [25, 26, 27, 22, 23, 24, 19, 20, 21, 16, 17, 18, 13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3]
CUBE_FLIPPED_ON = {
    (0,): [19, 20, 21, 22, 23, 24, 25, 26, 27, 10, 11, 12, 13, 14, 15, 16, 17, 18, 1, 2, 3, 4, 5, 6, 7, 8, 9],
    (1,): [7, 8, 9, 4, 5, 6, 1, 2, 3, 16, 17, 18, 13, 14, 15, 10, 11, 12, 25, 26, 27, 22, 23, 24, 19, 20, 21],
    (2,): [3, 2, 1, 6, 5, 4, 9, 8, 7, 12, 11, 10, 15, 14, 13, 18, 17, 16, 21, 20, 19, 24, 23, 22, 27, 26, 25],
    (0, 1): FIRST_TWO_FLIPPED,
    (1, 0): FIRST_TWO_FLIPPED,
    (1, 2): [9, 8, 7, 6, 5, 4, 3, 2, 1, 18, 17, 16, 15, 14, 13, 12, 11, 10, 27, 26, 25, 24, 23, 22, 21, 20, 19],
    (0, 1, 2): list(range(27, 0, -1)),
}


def built(backend, type, shape, axis_count):
    model = SingleOpModel("REVERSE_V2", backend=backend)
    tensors = model.add_input(TensorData(type, shape)), model.add_input(TensorData("int32", [axis_count]))
    output = model.add_output(type)
    model.build()
    return model, *tensors, output


def flipped(backend, type, shape, values, axes):
    """The flat result, with the axes given at run time. Constant axes, which native code needs, must give the same."""
    model, data, axis_list, output = built(backend, type, shape, len(axes))
    model.populate(data, values)
    model.populate(axis_list, axes)
    model.invoke()
    assert model.output_shape(output) == shape
    assert model.extract(output).dtype == dtype_of(type)
    fixed = Interpreter(model_content=Case("REVERSE_V2", model.extract(data), const(axes)).to_bytes(), backend=backend)
    assert fixed.plan()[0].backend == backend or type in ("int64", "float16", "bfloat16")
    (constant,) = run(fixed, [model.extract(data)])
    np.testing.assert_array_equal(constant, model.extract(output), strict=True)
    return constant.ravel().tolist()


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.on_numpy("REVERSE_V2")
def test_flips_a_vector(backend, type):
    assert flipped(backend, type, (4,), [1, 2, 3, 4], [0]) == [4, 3, 2, 1]


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.on_numpy("REVERSE_V2")
def test_flips_the_middle_axis(backend, type):
    assert flipped(backend, type, (4, 3, 2), ONE_TO_24, [1]) == MIDDLE_FLIPPED


@pytest.mark.on_numpy("REVERSE_V2")
def test_negative_int8_values_keep_their_sign(backend):
    assert flipped(backend, "int8", (4,), [1, 2, -1, -2], [0]) == [-2, -1, 2, 1]
    values = [-1, -2, -3, -4, *range(5, 21), -21, -22, -23, -24]
    wanted = [5, 6, -3, -4, -1, -2, 11, 12, 9, 10, 7, 8, 17, 18, 15, 16, 13, 14, -23, -24, -21, -22, 19, 20]
    assert flipped(backend, "int8", (4, 3, 2), values, [1]) == wanted


@pytest.mark.parametrize("axes", CUBE_FLIPPED_ON, ids=str)
@pytest.mark.on_numpy("REVERSE_V2")
def test_flips_a_cube(backend, axes):
    assert flipped(backend, "int32", (3, 3, 3), list(range(1, 28)), axes) == CUBE_FLIPPED_ON[axes]


@pytest.mark.on_numpy("REVERSE_V2")
def test_takes_rank_8(backend):
    assert flipped(backend, "int32", (1,) * 7 + (3,), [1, 2, 3], [7, 6, 5, 4, 3, 2, 1, 0]) == [3, 2, 1]


@pytest.mark.on_numpy
def test_refuses_rank_9_at_allocate(backend):
    with pytest.raises(RuntimeError, match=r"REVERSE_V2.*rank 9; the most is 8"):
        built(backend, "int32", (1,) * 8 + (3,), 9)


def test_the_axes_need_not_be_adjacent(backend):
    data = counting(2, 3, 4)
    Case("REVERSE_V2", data, const([0, 2])).assert_gives([np.flip(data, (0, 2))], backend)


def test_refuses_bad_axes():
    Case("REVERSE_V2", counting(2, 3), const([1, -1])).assert_refused("one axis twice")
    Case("REVERSE_V2", counting(2, 3), np.int32([2])).assert_refused("axis 2 is out of range")


@pytest.mark.on_numpy("REVERSE_SEQUENCE")
def test_reverses_each_sequence_up_to_its_length(backend):
    case = Case("REVERSE_SEQUENCE", counting(3, 3), np.int64([2, 0, 3]), seq_dim=1, batch_dim=0)
    case.assert_gives([[[1, 0, 2], [3, 4, 5], [8, 7, 6]]], backend)


@pytest.mark.parametrize("length", [-1, 4])
def test_refuses_a_length_outside_the_sequence(length):
    Case("REVERSE_SEQUENCE", counting(1, 3), np.int32([length]), seq_dim=1).assert_refused("from 0 to 3")
