import math

import flatbuffers
import numpy as np
import pytest

from featherlite.commands import run
from featherlite.schema.metadata.standard import TensorMetadata
from support.answers import BLACK, boxes, giving, predict
from support.builder import GraphBuilder, spec
from support.commands import cli, save


def logit(score):
    return math.log(score / (1 - score))


@pytest.mark.parametrize(
    ("task", "side", "count", "keypoints", "anchor", "centre"),
    [
        ("face", 128, 896, 6, 512 + 6 * (3 * 8 + 2), (2.5 / 8, 3.5 / 8)),
        ("face", 256, 896, 6, 2 * (7 * 16 + 5), (5.5 / 16, 7.5 / 16)),
        ("face", 192, 2304, 6, 20 * 48 + 9, (9.5 / 48, 20.5 / 48)),
        ("palm", 192, 2016, 7, 1152 + 6 * (5 * 12 + 4), (4.5 / 12, 5.5 / 12)),
        ("body", 224, 2254, 4, 1568 + 392 + 6 * (3 * 7 + 1), (1.5 / 7, 3.5 / 7)),
    ],
)
def test_a_detectors_offsets_are_measured_from_its_grids(wide, task, side, count, keypoints, anchor, centre):
    offsets, logits = np.zeros((1, count, 4 + 2 * keypoints)), np.full((1, count, 1), logit(0.4))
    offsets[0, anchor, :6], logits[0, anchor] = np.array([8, 0, 32, 16, 0, -4]) * side / 256, logit(0.9)
    prediction = predict(giving(logits, offsets, picture=(1, side, side, 3)), wide)
    x, y = 256 * centre[0], 256 * centre[1] - 64
    [found] = prediction.found
    assert (prediction.task, found.score, len(found.keypoints)) == (task, pytest.approx(0.9), keypoints)
    assert found.box == pytest.approx((x - 8, y - 8, x + 24, y + 8), abs=0.06)
    assert (found.keypoints[0].x, found.keypoints[0].y) == pytest.approx((x, y - 4), abs=0.06)


def test_candidates_for_one_face_are_blended_by_their_scores(wide):
    offsets, logits = np.zeros((1, 896, 16)), np.full((1, 896, 1), -500.0)
    offsets[0, 272:274, :4], logits[0, 272:274, 0] = [[0, 0, 32, 32], [5, 0, 32, 32]], [logit(0.9), logit(0.6)]
    prediction = predict(giving(offsets, logits, picture=(1, 128, 128, 3)), wide)
    assert boxes(prediction) == [(0, 0.9, (108, 40, 172, 104))] and prediction.found[0].label == "face"
    assert prediction.draw().getpixel((136, 72)) != BLACK


def test_scores_that_quantization_flattened_give_no_boxes(wide):
    result = run(giving(np.zeros((1, 896, 12)), np.zeros((1, 896, 1)), picture=(1, 128, 128, 3)), wide)
    assert result.predictions[0].task == "summary" and "most of its anchors claim a person" in result.warnings[0]


def test_a_detectors_letterbox_is_black_and_its_pixels_signed(wide):
    net = GraphBuilder()
    brightest = net.op(
        "REDUCE_MAX", spec("float32", 1, 128, 128, 3, name="x"), np.int32(range(4)), out=spec("float32", name="max")
    )
    shapes = (1, 896, 16), (1, 896, 1)
    outputs = [
        net.op("ADD", brightest, np.zeros(shape, np.float32), out=spec("float32", *shape, name=str(shape)))
        for shape in shapes
    ]
    assert {values.max() for values in predict(net.to_bytes(*outputs), wide).outputs.values()} == {-1}


def anchor_table(anchors):
    """MediaPipe's ObjectDetectorOptions, with sizes as logarithms and scores as logits."""
    builder = flatbuffers.Builder()

    def table(kind, fields):
        builder.StartObject(12)
        for slot, value in fields.items():
            getattr(builder, f"Prepend{'Bool' if value is True else kind}Slot")(slot, value, 0)
        return builder.EndObject()

    rows = [table("Float32", dict(enumerate(anchor))) for anchor in anchors]
    builder.StartVector(4, len(rows), 4)
    for row in reversed(rows):
        builder.PrependUOffsetTRelative(row)
    options = table("UOffsetTRelative", {0: table("UOffsetTRelative", {0: builder.EndVector()})})
    decoding = table("Float32", {6: 10, 7: 20, 8: 5, 9: 5, 10: True, 11: True})
    builder.Finish(table("UOffsetTRelative", {1: options, 2: decoding}))
    return bytes(builder.Output())


TABLE = anchor_table([(0.25, 0.5, 0.125, 0.25), (0.75, 0.5, 0.125, 0.25)])


@pytest.mark.parametrize("classes", [2, 4])
def test_an_anchor_table_in_the_metadata_places_the_boxes(wide, classes):
    offsets = [[[0, 0, 0, 0], [20, -10, 0, 5 * math.log(2)]]]  # y, x, height and width
    logits = np.full((1, 2, classes), -9.0)
    logits[0, 1, 1] = logit(0.8)
    stated = TensorMetadata(name="score"), TensorMetadata(name="location")
    model = giving(logits, offsets, outputs=stated, custom={"DETECTOR_METADATA": TABLE})
    assert boxes(predict(model, wide)) == [(1, 0.8, (128, 80, 192, 112))]


def test_an_anchor_table_that_cannot_be_used_gives_no_boxes(wide):
    outputs = np.zeros((1, 3, 4)), np.zeros((1, 3, 2))
    result = run(giving(*outputs, custom={"DETECTOR_METADATA": TABLE}), wide)
    assert result.predictions[0].task == "summary" and "each of the 2 anchors" in result.warnings[0]
    with pytest.raises(ValueError, match=r"table of anchors cannot be used.*--ignore-metadata"):
        run(giving(*outputs, custom={"DETECTOR_METADATA": TABLE[:40]}), wide)


def points(count, *row):
    return np.tile(row, (1, count))


@pytest.mark.parametrize(
    ("outputs", "count", "last"),
    [
        ([points(468, 16, 32, 2), [[9]]], 468, "point 467"),
        ([points(21, 16, 32, 2), [[9]], [[-9]], points(21, 0.01, 0.02, 0)], 21, "pinky tip"),
        ([points(39, 16, 32, 2, 9, 9), [[9]], points(39, 0, 0, 0)], 33, "right foot index"),
        ([points(71, 16, 32, 2), points(5, 16, 32, 2)], 76, "iris 4"),
    ],
    ids=["face", "hand", "body", "eye"],
)
def test_landmarks_are_named_and_placed(wide, outputs, count, last):
    prediction = predict(giving(*outputs), wide)
    assert (prediction.task, len(prediction.found), prediction.found[-1].label) == ("landmarks", count, last)
    assert {(point.x, point.y, point.z) for point in prediction.found} == {(64, 64, 8)}
    assert prediction.draw().getpixel((64, 64)) != BLACK


@pytest.mark.parametrize("names", [("Identity_3", "Identity"), ("a_world_points", "b_points")])
def test_a_hands_points_in_pixels_are_told_from_those_in_metres_by_name_and_not_by_size(wide, names):
    model = giving(points(21, 40, 40, 0), points(21, 16, 32, 2), [[9]], names=[*names, "Identity_1"])
    assert {(point.x, point.y) for point in predict(model, wide).found} == {(64, 64)}


def test_a_mesh_is_printed_in_part_and_only_if_there_is_a_face(wide, tmp_path):
    there, absent = (giving(points(468, 16, 32, 2), [[flag]]) for flag in (9, -1))
    assert cli("run", save(tmp_path / "m", there), wide).words[-1][:3] == ["and", "458", "more"]
    assert "nothing scores 0.5" in cli("run", save(tmp_path / "n", absent), wide).out


def test_attention_refines_the_lips_and_eyes_and_adds_the_irises(wide):
    parts = {"right_iris": (5, 6), "left_iris": (5, 5), "right_eye": (71, 4), "left_eye": (71, 3), "lips": (80, 2)}
    outputs = [points(count, x, 32) for count, x in parts.values()]
    found = predict(giving(*outputs, points(468, 1, 32, 2), [[9]], names=[*parts, "mesh", "flag"]), wide).found
    assert [found[k].x / 4 for k in (1, 61, 33, 263, 468, 477)] == [1, 2, 3, 4, 5, 6]
    assert np.unique([point.x for point in found], return_counts=True)[1].tolist() == [246, 80, 71, 71, 5, 5]
