import numpy as np
import pytest

from featherlite import Interpreter
from support.builder import GraphBuilder, spec

# A 4 x 2 box whose top left is (10, 20), and a stray landmark.
BOX = np.float32([[[10, 20, 7], [14, 20, 7], [14, 22, 7], [10, 22, 7], [99, 99, 7]]])
AROUND_BOX = {
    "subset_idxs": [0, 1, 2, 3],
    "left_rotation_idx": 0,
    "right_rotation_idx": 1,
    "scale_x": 1.5,
    "scale_y": 2.0,
    "output_width": 12,
    "output_height": 2,
}
IMAGE = np.arange(24, dtype=np.float32).reshape(1, 3, 4, 2)


def result(op, *arrays, op_version=2, **options):
    sketch = GraphBuilder()
    output = sketch.op(op, *(spec("float32", *array.shape) for array in arrays), op_version=op_version, **options)
    return Interpreter(model_content=sketch.to_bytes(output)).run(*arrays)


def matrix(x_row, y_row):
    crop = np.eye(4, dtype=np.float32)
    crop[:2, [0, 1, 3]] = x_row, y_row
    return crop[None]


def test_a_crop_is_centred_on_its_landmarks_with_margins():
    assert result("Landmarks2TransformMatrix", BOX, **AROUND_BOX).tolist() == matrix([0.5, 0, 9], [0, 2, 19]).tolist()


def test_a_crop_turns_with_its_landmarks():
    turned = BOX[..., [1, 0, 2]] * np.float32([-1, 1, 1])
    crop = result("Landmarks2TransformMatrix", turned, **AROUND_BOX)
    np.testing.assert_allclose(crop, matrix([0, -2, -19], [0.5, 0, 9]), atol=1e-5)


def test_the_target_angle_is_that_of_the_two_landmarks_in_the_crop():
    crop = result("Landmarks2TransformMatrix", BOX, **AROUND_BOX, target_rotation_radians=np.pi / 2)
    np.testing.assert_allclose(crop, matrix([0, 4, 8], [-0.25, 0, 22.5]), atol=1e-5)


def test_landmarks_map_back_and_keep_their_depth():
    crop = matrix([0, -2, 5], [3, 0, 1])
    assert result("TransformLandmarks", np.float32([[[1, 2, 9]]]), crop).tolist() == [[[1, 4, 9]]]
    assert result("TransformLandmarks", np.float32([[[1, 2], [0, 0]]]), crop).tolist() == [[[1, 4], [5, 1]]]


def test_a_crop_samples_at_pixel_centres():
    halved = result("TransformTensorBilinear", IMAGE, matrix([2, 0, 0], [0, 2, 0]), output_width=2, output_height=1)
    assert halved.tolist() == IMAGE[:, :2].reshape(1, 1, 2, 2, 2, 2).mean(axis=(2, 4)).tolist()
    flipped = result("TransformTensorBilinear", IMAGE, matrix([0, 1, 0], [1, 0, 0]), output_width=3, output_height=4)
    assert flipped.tolist() == IMAGE.swapaxes(1, 2).tolist()


@pytest.mark.parametrize("shift", [0.25, np.nan])
def test_a_crop_is_zero_past_the_last_pixel(shift):
    crop = result("TransformTensorBilinear", IMAGE, matrix([1, 0, shift], [0, 1, 0]), output_width=4, output_height=3)
    assert not crop[:, :, 3].any()
    assert crop[:, :, :3].tolist() == np.nan_to_num(IMAGE[:, :, :3] + 2 * shift).tolist()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"subset_idxs": [0, 5]}, "landmark 5 is out of range"),
        ({"subset_idxs": []}, "at least one landmark"),
        ({"left_rotation_idx": -1}, "landmark -1 is out of range"),
        ({"output_width": 0}, "each side should be at least 1"),
        ({"scale_x": 0.0}, "should be positive"),
        ({"op_version": 1}, "version 1 of the op"),
    ],
)
def test_bad_options_are_refused(fault, message):
    with pytest.raises(RuntimeError, match=message):
        result("Landmarks2TransformMatrix", BOX, **AROUND_BOX | fault)
