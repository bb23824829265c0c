"""Outputs with values for each place: pictures, depth, heatmaps and masks of class numbers."""

import numpy as np
import pytest
from PIL import Image

from featherlite.commands import run
from featherlite.schema.metadata.standard import TensorMetadata
from support.answers import BLACK, NCHW, NHWC, described, giving, predict
from support.builder import GraphBuilder, spec
from support.commands import answering, cli, save

RAMP = np.broadcast_to(np.arange(0, 256, 4, np.uint8)[:, None], (64, 64, 3))


@pytest.fixture
def ramp(tmp_path):
    return save(tmp_path / "ramp.png", Image.fromarray(RAMP.copy()))


def test_a_styled_picture_is_not_a_mask(ramp):
    net = GraphBuilder()
    picture, _ = net.add(spec("float32", *NHWC, name="content")), net.add(spec("float32", 1, 1, 1, 100, name="style"))
    model = net.to_bytes(net.op("LOGISTIC", picture, out=spec("float32", *NHWC, name="styled")))
    prediction = predict(model, ramp, np.zeros((1, 1, 1, 100)), preset="unit")
    assert (prediction.task, prediction.found[0].width) == ("picture", 64)
    np.testing.assert_allclose(prediction.draw(), 255 / (1 + np.exp(RAMP / -255)), atol=0.51)


def test_a_picture_out_of_its_stated_range_is_warned_of_and_raw_mends_it(ramp, tmp_path):
    net = GraphBuilder()  # made for 0 to 255, though it says 0 to 1
    darker = net.op("SUB", spec("float32", *NHWC, name="x"), np.float32([2]), out=spec("float32", *NHWC, name="darker"))
    large = net.op(
        "RESIZE_NEAREST_NEIGHBOR", darker, np.int32([128, 128]), out=spec("float32", 1, 128, 128, 3, name="y")
    )
    stated = {
        "inputs": (TensorMetadata(mean=(0,), std=(255,)),),
        "outputs": (TensorMetadata(mean=(0,), std=(1 / 255,)),),
    }
    model, out = save(tmp_path / "m", described(net, [large], **stated)), tmp_path / "out.png"
    assert "Try --preset raw or --preset signed." in cli("run", model, ramp, "-o", out).err
    printed = cli("run", model, ramp, "-o", out, "--preset", "raw")
    assert "warning" not in printed.err and printed.words[0][:2] == ["picture", "128x128"]
    assert (np.asarray(Image.open(out))[::2, ::2] == RAMP.clip(2) - 2).all()


@pytest.mark.parametrize("preset", ["signed", "imagenet", "caffe"])
def test_a_picture_is_scaled_back_as_its_input_was(ramp, preset):
    net = GraphBuilder()
    model = net.to_bytes(
        net.op("ADD", spec("float32", *NCHW, name="x"), np.float32([0]), out=spec("float32", *NCHW, name="y"))
    )
    assert (np.asarray(predict(model, ramp, task="picture", preset=preset).draw()) == RAMP).all()


def test_a_picture_can_be_made_from_numbers():
    model = giving(RAMP[None] / 255, picture=(1, 8))
    with pytest.raises(ValueError, match="Add --output-preset"):
        predict(model, np.zeros(8), task="picture").draw()
    assert (np.asarray(predict(model, np.zeros(8), task="picture", output_preset="unit").draw()) == RAMP).all()


@pytest.mark.parametrize("shape", [(1, 64, 64), (1, 64, 64, 1)])
def test_depth_is_known_by_its_name_and_drawn_at_the_pictures_size(wide, shape):
    depths = (10 + 5.0 * RAMP[..., 0]).reshape(shape)
    prediction = predict(giving(depths, names=["inverse_depth"]), wide)
    assert (prediction.task, prediction.found[0].min, prediction.found[0].max) == ("depth", 10, 1270)
    drawn = np.asarray(prediction.draw())
    assert drawn.shape == (128, 256) and drawn[64, [0, 128, 255]].tolist() == [0, 128, 255]
    result = run(giving(depths, names=["depthwise_conv"]), wide)
    assert result.predictions[0].task == "summary" and "--task depth or --task mask" in result.warnings[0]
    with pytest.raises(ValueError, match="Try --task picture"):
        result.predictions[0].draw()


@pytest.mark.parametrize("shape", [(64, 64), (1, 64, 64), (1, 64, 64, 1)])
def test_class_numbers_are_a_mask(wide, shape):
    numbers = np.where(np.arange(64 * 64) < 16 * 64, 15, 0).reshape(shape)
    prediction = predict(giving(numbers, type="int64"), wide)
    assert [(found.number, found.share) for found in prediction.found] == [(0, 0.75), (15, 0.25)]


def test_class_numbers_cast_to_floats_keep_their_classes(wide):
    net = GraphBuilder()
    net.add(spec("uint8", *NHWC, name="picture"))
    inputs = [net.add(np.float32(np.broadcast_to([0, 0, 1, 0], (1, 8, 8, 4)))), net.add(np.int32(3))]
    numbers = net.op("ARG_MAX", *inputs, out=spec("int64", 1, 8, 8, name="numbers"), output_type="int64")
    assert (
        predict(net.to_bytes(net.op("CAST", numbers, out=spec("float32", 1, 8, 8, name="y"))), wide).found[0].number
        == 2
    )


def test_heatmaps_are_not_taken_for_a_mask(wide):
    maps = np.zeros((1, 16, 16, 14))
    maps[0, 4, 10, 3], maps[0, 1, 1, 5] = 0.8, 0.1
    result = run(giving(maps), wide)
    assert result.predictions[0].task == "summary" and "--task mask or --task heatmaps" in result.warnings[0]
    prediction = predict(giving(maps), wide, task="heatmaps")
    assert [(found.label, found.score, found.x, found.y) for found in prediction.found] == [("point 3", 0.8, 168, 36)]
    assert prediction.draw().getpixel((168, 36)) != BLACK


def test_posenets_offsets_move_its_peaks(wide):
    maps, offsets = np.full((1, 3, 3, 17), -9.0), np.zeros((1, 3, 3, 34))
    maps[0, 1, 2, 5], offsets[0, 1, 2, [5, 22]] = 0, (0.5, -12)
    [found] = predict(giving(maps, offsets, picture=(1, 65, 65, 3)), wide).found
    assert (found.label, found.score, found.x, found.y) == ("left shoulder", 0.5, 204.8, 64)


@pytest.mark.parametrize(("channels", "task"), [(3, "picture"), (1, "mask")])
def test_an_output_whose_shape_the_file_leaves_out_is_still_recognized(ramp, channels, task):
    net = GraphBuilder()
    model = net.to_bytes(
        net.op("LOGISTIC", spec("float32", 1, 64, 64, channels, name="x"), out=spec("float32", name="y"))
    )
    assert predict(model, ramp, preset="unit").task == task


@pytest.mark.parametrize(("opacity", "fed"), [(255, 0), (51, 0.2)])
def test_a_segmenters_fourth_channel_is_empty_unless_the_picture_has_one(tmp_path, opacity, fed):
    net = GraphBuilder()
    model = net.to_bytes(
        net.op("ABS", spec("float32", 1, 64, 64, 4, name="x"), out=spec("float32", 1, 64, 64, 4, name="y"))
    )
    prediction = predict(
        model, save(tmp_path / "a.png", Image.new("RGBA", (64, 64), (255, 0, 0, opacity))), preset="unit"
    )
    assert prediction.task == "mask" and prediction.outputs["y"][0, 0, 0] == pytest.approx([1, 0, 0, fed])


@pytest.mark.parametrize("side", [8, 16])
@pytest.mark.parametrize("op", ["SOFTMAX", "LOGISTIC", "ABS"])
def test_a_coarse_grid_is_not_taken_for_a_mask(wide, side, op):
    result = run(answering(np.ones((1, side, side, 2)), op=op), wide, backend="reference")
    assert result.predictions[0].task == "summary"
    assert "Try --task mask or --task heatmaps or --task centroids." in result.warnings[0]


@pytest.mark.parametrize("labels", [b"background\nbee\nwasp", b"bee\nwasp"])
@pytest.mark.parametrize("op", ["LOGISTIC", "NEG"])
def test_touching_cells_of_a_grid_are_one_object_at_their_centre(wide, tmp_path, labels, op):
    logits = np.tile([0.0, -20, -20], (1, 8, 8, 1))
    logits[0, [1, 2, 6], [1, 2, 5], 1], logits[0, 2, 3, 2] = (3, 3, 2), 1
    model = answering(-logits if op == "NEG" else logits, op=op, files={"labels.txt": labels})
    prediction = predict(model, wide, task="centroids")
    found = [(each.label, round(each.score, 2), each.x, each.y) for each in prediction.found]
    assert found == [("bee", 0.95, 64, 32), ("bee", 0.88, 176, 104), ("wasp", 0.73, 112, 40)]
    assert prediction.draw().getpixel((176, 104)) != BLACK
    assert cli("run", save(tmp_path / "m", model), wide, "--task", "centroids").words[0][1:] == [
        "#1",
        "bee",
        "(64,",
        "32)",
    ]


def test_a_masks_shares_leave_out_the_bars_of_a_letterbox(wide):
    numbers = np.repeat([7, 1, 2, 2, 2, 7], [16, 8, 8, 8, 8, 16])[None, :, None].repeat(64, axis=2)
    found = predict(giving(numbers, type="int64"), wide, resize="letterbox").found
    assert [(each.number, each.share) for each in found] == [(2, 0.75), (1, 0.25)]


def test_an_enlarger_of_any_size_gets_the_picture_at_its_own_size(tmp_path):
    net = GraphBuilder()
    copies = net.op("TILE", spec("float32", 1, -1, -1, 3), np.int32([1, 1, 1, 9]), out=spec("float32", 1, -1, -1, 27))
    large = net.op("DEPTH_TO_SPACE", copies, out=spec("float32", 1, -1, -1, 3), block_size=3)
    model = net.to_bytes(net.op("ABS", large, out=spec("float32", 1, -1, -1, 3)))
    pixels = np.random.default_rng(0).integers(0, 256, (106, 160, 3), np.uint8)
    prediction = predict(model, save(tmp_path / "a.png", Image.fromarray(pixels)), preset="unit")
    assert prediction.task == "picture"
    assert np.array_equal(prediction.draw(), pixels.repeat(3, axis=0).repeat(3, axis=1))
