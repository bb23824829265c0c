from itertools import permutations
from typing import get_args

import numpy as np
import pytest

from featherlite.commands import run
from featherlite.models.settings import TaskName
from featherlite.schema.metadata.standard import ScoreCalibration, TensorMetadata
from support.answers import BLACK, boxes, described, giving, predict
from support.builder import GraphBuilder, constant, spec
from support.commands import answering, cli, mirror, save


def test_classes_are_ranked_and_ties_go_to_the_lower_number(wide):
    prediction = predict(answering([[0.1, 0.4, 0.1, 0.4]]), wide, top=3, task="classes")
    assert [(found.number, found.score) for found in prediction.found] == [(1, 0.4), (3, 0.4), (0, 0.1)]
    assert np.asarray(prediction.draw())[:40, :60].any()  # the ranking, in a corner


def test_other_outputs_are_summarized():
    [summary] = predict(mirror((1, 4)), np.array([1, np.nan, 7, -2])).found
    assert (summary.shape, summary.min, summary.max, summary.mean, summary.argmax) == ((1, 4), -2, 7, 2, 2)


@pytest.mark.parametrize("shape", [(1, 2, 2, 64), (1, 64, 64, 3), (1, 64, 64, 1), (1, 65, 32), (1, 64, 32)])
def test_features_pictures_and_tokens_are_not_taken_for_a_task(shape):
    assert predict(answering(np.ones(shape))).task == "summary"


def test_a_small_tensor_is_not_taken_for_a_picture():
    assert predict(answering(np.ones((1, 5, 9)), picture=(1, 4, 5, 3))).task == "summary"


def ssd(order, files=None, **stated):
    """Two anchors, whose boxes come out unchanged. `order` is how the file lists the op's outputs."""
    net = GraphBuilder()
    net.add(spec("uint8", 1, 64, 64, 3, name="picture"))
    anchors = [[0.5, 0.25, 0.5, 0.25], [0.5, 0.75, 0.25, 0.25]]
    inputs = [
        net.add(np.float32(values)) for values in (np.zeros((1, 2, 4)), [[[0, 0.3, 0.1], [0, 0.1, 0.9]]], anchors)
    ]
    outputs = [spec("float32", name=f"output{k}") for k in range(4)]
    options = {"max_detections": 4, "max_classes_per_detection": 1, "num_classes": 2, "nms_iou_threshold": 0.5}
    scales = {f"{axis}_scale": 1.0 for axis in "yxhw"}
    outputs = net.node("TFLite_Detection_PostProcess", inputs, outputs, nms_score_threshold=0.0, **options, **scales)
    files = {"labelmap.txt": b"???\ncar\nbus\n", **(files or {})}
    return described(net, [outputs[slot] for slot in order], files, **stated)


@pytest.mark.parametrize("order", [(2, 0, 3, 1), *list(permutations(range(4)))[::6]])
def test_ssd_roles_come_from_the_ops_slots(wide, order):
    prediction = predict(ssd(order), wide)
    assert boxes(prediction) == [(1, 0.9, (160, 48, 224, 80)), (0, 0.3, (32, 32, 96, 96))]
    assert [found.label for found in prediction.found] == ["bus", "car"]
    assert list(prediction.outputs) == [f"output{slot}" for slot in order]


def test_boxes_above_the_threshold_are_drawn(wide):
    picture = predict(ssd(range(4)), wide, threshold=0.5).draw()
    assert picture.getpixel((160, 70)) != BLACK
    assert picture.getpixel((190, 70)) == picture.getpixel((32, 70)) == BLACK


# Centre, size and two class scores: the best, its near copy, another class in the same place, and one too faint.
CANDIDATES = [[32, 32, 16, 8, 0.9, 0], [33, 32, 16, 8, 0.8, 0], [32, 32, 16, 8, 0, 0.6], [8, 24, 4, 4, 0.2, 0]]
CELLS = 8 * 8 + 4 * 4 + 2 * 2


@pytest.mark.parametrize("unit", [1, 64], ids=["pixels", "fractions"])
@pytest.mark.parametrize("task", ["yolov5", "yolov8"])
def test_yolo_boxes_are_suppressed_by_class_and_taken_out_of_the_letterbox(wide, task, unit):
    rows = np.zeros((CELLS * (3 if task == "yolov5" else 1), 6))
    rows[:4] = CANDIDATES
    rows[:, :4] /= unit
    head, objectness = (np.insert(rows, 4, 0.5, axis=1), 0.5) if task == "yolov5" else (rows.T, 1)
    prediction = predict(answering(head[None]), wide, box_units="pixels" if unit == 1 else "fractions")
    assert prediction.task == task
    assert boxes(prediction) == [(0, 0.9 * objectness, (96, 48, 160, 80)), (1, 0.6 * objectness, (96, 48, 160, 80))]


def segmenter(kind):
    """Marks the top left quarter of its input with the last class."""
    scores = np.zeros((1, 32, 32, 4))
    scores[0, :16, :16, 3] = 5
    if kind == "channels first":
        return answering(scores.transpose(0, 3, 1, 2), picture=(1, 3, 64, 64))
    if kind == "one score":
        return answering(scores[..., 3:] - 1, op="LOGISTIC")
    if kind == "scores":
        return answering(scores)
    net = GraphBuilder()
    net.add(spec("uint8", 1, 64, 64, 3, name="picture"))
    inputs = [net.add(np.float32(scores)), net.add(np.int32(3))]
    return net.to_bytes(net.op("ARG_MAX", *inputs, out=spec("int64", 1, 32, 32, name="mask"), output_type="int64"))


@pytest.mark.parametrize("kind", ["scores", "channels first", "one score", "classes"])
def test_a_mask_is_measured_and_laid_over_the_picture(wide, kind):
    prediction = predict(segmenter(kind), wide)
    assert [(found.number, found.share) for found in prediction.found] == [
        (0, 0.75),
        (1 if kind == "one score" else 3, 0.25),
    ]
    tinted = np.asarray(prediction.draw()).any(axis=2)
    assert tinted[40:64, :128].all()
    assert not tinted[64:].any() and not tinted[:, 128:].any()


def test_a_cropped_mask_covers_only_what_the_model_saw(wide):
    tinted = np.asarray(predict(segmenter("scores"), wide, resize="crop").draw()).any(axis=2)
    assert np.flatnonzero(tinted[50]).tolist() == list(range(64, 128))


@pytest.mark.parametrize("is_multipose", [False, True])
def test_keypoints_are_named_placed_and_joined(wide, is_multipose):
    points = np.zeros((17, 3))
    points[5], points[7] = (0.5, 0.25, 0.9), (0.5, 0.75, 0.5)
    people = np.zeros((1, 6, 56))
    people[0, 2] = [*points.ravel(), 0, 0, 1, 1, 0.8]
    prediction = predict(answering(people if is_multipose else points[None, None]), wide)
    assert [(found.label, found.x, found.y) for found in prediction.found] == [
        ("left shoulder", 64, 64),
        ("left elbow", 192, 64),
    ]
    assert prediction.draw().getpixel((128, 64)) != BLACK


@pytest.mark.parametrize("task", [name for name in get_args(TaskName) if name != "summary"])
def test_a_task_that_does_not_fit_says_what_it_needs(task):
    with pytest.raises(ValueError, match=rf"--task {task} needs .* gives 'y' \(float32\[2, 3\]\)"):
        run(mirror((2, 3)), task=task)


@pytest.mark.parametrize("values", [[0.5, -2], [120, 35]])
def test_a_few_plain_numbers_are_listed_and_not_ranked(wide, values):
    result = run(giving([values]), wide)
    assert result.predictions[0].found[0].values == values
    assert "--task classes" in result.warnings[0]
    assert [found.number for found in predict(giving([values]), wide, task="classes").found] == [0, 1]


def test_a_linear_head_of_a_few_numbers_is_listed_whatever_their_values(wide):
    net = GraphBuilder()
    net.add(spec("uint8", 1, 64, 64, 3, name="picture"))
    head = net.op(
        "FULLY_CONNECTED", np.float32([[1]]), np.float32([[0.25], [0.75]]), out=spec("float32", 1, 2, name="y")
    )
    result = run(net.to_bytes(head), wide)
    assert result.predictions[0].found[0].values == [0.25, 0.75] and "--task classes" in result.warnings[0]


@pytest.mark.parametrize("op", ["SOFTMAX", "LOGISTIC"])
def test_a_vector_is_classes_if_it_comes_from_a_softmax_or_a_logistic(wide, op):
    options = {"beta": 1.0} if op == "SOFTMAX" else {}
    net = GraphBuilder(spec("uint8", 1, 64, 64, 3))
    model = net.to_bytes(net.op(op, np.float32([[1, 3, 2]]), out=spec("float32", 1, 3), **options))
    assert [found.number for found in predict(model, wide).found] == [1, 2, 0]


def test_any_other_vector_gets_a_summary_with_its_largest_positions(wide, tmp_path):
    logits = np.zeros((1, 1000))
    logits[0, [285, 281, 7]] = 9, 8, 7
    printed = cli("run", save(tmp_path / "m", giving(logits)), wide, "--top", 3)
    assert printed.out.rstrip().endswith("largest at 285, 281, 7")
    assert "Try --task classes or --task embedding." in printed.err


def test_embeddings_have_a_length_a_norm_and_their_similarities(tmp_path):
    net = GraphBuilder()
    copy = net.op("ABS", spec("float32", 1, 2), out=spec("float32", 1, 2))
    model = save(tmp_path / "m", described(net, [copy], name="ImageEmbedder"))
    first, second, third = (each.found[0] for each in run(model, "[3,4]", "[8,6]", "[0,2]").predictions)
    assert (first.length, first.norm, first.values, first.similarities) == (2, 5, [3, 4], ())
    assert [(each.source, each.cosine) for each in third.similarities] == [("[3,4]", 0.8), ("[8,6]", 0.6)]
    assert cli("run", model, "[3,4]", "[8,6]").words[-1] == ["0.9600", "cosine", "similarity", "with", "[3,4]"]
    assert len(run(model, np.ones((99, 2))).predictions[-1].found[0].similarities) == 16 and second.norm == 10


def test_a_normalized_vector_is_an_embedding():
    net = GraphBuilder()
    assert (
        predict(net.to_bytes(net.op("L2_NORMALIZATION", spec("float32", 1, 4), out=spec("float32", 1, 4)))).task
        == "embedding"
    )


def yolox(picture="uint8"):
    """Boxes come from convolutions, and scores from logistics. One cell of the second grid finds class 1."""
    net, grids = GraphBuilder(spec(picture, 1, 64, 64, 3)), []
    for side in (8, 4, 2):
        boxes, logits = np.zeros((1, side, side, 4), np.float32), np.full((1, side, side, 3), -20, np.float32)
        if side == 4:
            boxes[0, 1, 2], logits[0, 1, 2] = (0.5, 0.25, np.log(2), np.log(0.5)), (20, -20, 0)
        same = np.eye(4, dtype=np.float32).reshape(4, 1, 1, 4)
        parts = (
            net.op("CONV_2D", boxes, same, np.zeros(4, np.float32), stride_w=1, stride_h=1),
            net.op("LOGISTIC", logits),
        )
        grids.append(net.op("RESHAPE", net.op("CONCATENATION", *parts, axis=3), np.int32([1, -1, 7])))
    return net.to_bytes(net.op("CONCATENATION", *grids, out=spec("float32", 1, CELLS, 7), axis=1))


def test_yolox_rows_are_offsets_and_logarithms_on_grids_with_the_picture_in_the_corner(wide):
    prediction = predict(yolox(), wide)
    assert (prediction.task, boxes(prediction)) == ("yolox", [(1, 0.5, (96, 64, 224, 96))])
    with pytest.raises(ValueError, match="--preset raw"):
        run(yolox("float32"), wide)
    notes = [" ".join(run(yolox("float32"), wide, preset=preset).assumed) for preset in ("raw", "imagenet")]
    assert ["in BGR order" in text for text in notes] == [True, False]


def test_a_row_for_each_cell_is_not_taken_for_yolov8(wide):
    [warning] = run(giving(np.zeros((1, CELLS, 9))), wide).warnings
    assert "Try --task yolox or --task yolov8 or --task yolov5." in warning


def test_scores_that_the_graph_multiplies_by_100_are_percentages(wide):
    rows = np.zeros((1, 3 * CELLS, 6), np.float32)
    rows[0, 0] = 32, 32, 16, 8, 0.9, 0.5
    net = GraphBuilder(spec("uint8", 1, 64, 64, 3))
    parts = net.op("ABS", rows[..., :4]), net.op("MUL", rows[..., 4:], np.float32(100))
    model = net.to_bytes(net.op("CONCATENATION", *parts, out=spec("float32", *rows.shape), axis=2))
    result = run(model, wide, box_units="pixels")
    assert boxes(result.predictions[0]) == [(0, 0.45, (96, 48, 160, 80))]
    assert "the model's scores run to 100, so they are divided by 100" in result.assumed
    [warning] = run(giving(rows * (1, 1, 1, 1, 100, 100)), wide, box_units="pixels").warnings
    assert "run to 100" in warning and "pose" not in warning


@pytest.mark.parametrize("is_dequantized", [False, True])
def test_a_step_too_coarse_for_a_score_is_named(wide, is_dequantized):
    net, head = GraphBuilder(spec("uint8", 1, 64, 64, 3)), spec("int8", 1, 6, CELLS, scale=1.3)
    result = net.op("RELU", constant(np.zeros(head.shape, np.int8), scale=1.3), out=head)
    result = net.op("DEQUANTIZE", result, out=spec("float32", *head.shape)) if is_dequantized else result
    assert "a step of 1.3, which cannot hold a score" in run(net.to_bytes(result), wide, box_units="pixels").warnings[0]


@pytest.mark.parametrize(
    ("transform", "first"), [(0, 0.5 / (1 + np.exp(-2 * 0.3 - 1))), (1, 0.5 / (1 + 0.3**-2 / np.e)), (2, 0.1665)]
)
def test_classes_are_ranked_by_their_calibrated_scores(transform, first):
    stated = TensorMetadata(calibration=ScoreCalibration("sigmoids.csv", transform, default_score=0.0625))
    files = {"sigmoids.csv": b"0.5,2,1\r\n\r\n1,1,0,0.8\r\n", "labels.txt": b"a\nb\nc"}
    result = run(giving([[0.3, 0.9, 0.7]], files=files, outputs=(stated,)))
    assert [found.score for found in result.predictions[0].found] == pytest.approx([first, 0.0625, 0.0625], abs=1e-4)
    assert "scores are calibrated by sigmoids.csv, packed in the model" in result.assumed


def test_a_detectors_scores_are_calibrated_before_the_threshold_and_a_damaged_calibration_is_an_error(wide):
    stated = (TensorMetadata(),) * 2 + (TensorMetadata(calibration=ScoreCalibration("s.csv")),)
    sound, damaged = (ssd(range(4), {"s.csv": text}, outputs=stated) for text in (b"1,0,0\n0.2,0,0", b"1,0"))
    assert [box[:2] for box in boxes(predict(sound, wide))] == [(0, 0.5)]
    with pytest.raises(ValueError, match=r"calibration cannot be used.*--ignore-metadata"):
        run(damaged, wide)
    assert [box[:2] for box in boxes(predict(damaged, wide, ignore_metadata=True))] == [(1, 0.9), (0, 0.3)]
