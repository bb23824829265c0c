from itertools import permutations

import numpy as np
import pytest
from PIL import Image

from featherlite.commands import run
from support.small_models import Net, answering, mirror, save

BLACK = (0, 0, 0)


@pytest.fixture
def wide(tmp_path):
    """In a 64x64 letterbox it is a quarter the size, with 16 rows of padding above it."""
    return save(tmp_path / "wide.png", Image.new("RGB", (256, 128)))


def predict(model, *inputs, **settings):
    [prediction] = run(model, *inputs, **settings).predictions
    return prediction


def boxes(prediction):
    return [(found.number, round(found.score, 3), found.box) for found in prediction.found]


def test_classes_are_ranked_and_ties_go_to_the_lower_number(wide):
    prediction = predict(answering([[0.1, 0.4, 0.1, 0.4]]), wide, top=3)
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


def ssd(order):
    """Two anchors, whose boxes come out unchanged. `order` is how the file lists the op's outputs."""
    net = Net()
    net.input("picture", (1, 64, 64, 3))
    anchors = [[0.5, 0.25, 0.5, 0.25], [0.5, 0.75, 0.25, 0.25]]
    inputs = [net.constant(values) for values in (np.zeros((1, 2, 4)), [[[0, 0.3, 0.1], [0, 0.1, 0.9]]], anchors)]
    outputs = [net.tensor(f"output{k}", ()) for k in range(4)]
    options = {"max_detections": 4, "max_classes_per_detection": 1, "num_classes": 2, "nms_iou_threshold": 0.5}
    scales = {f"{axis}_scale": 1.0 for axis in "yxhw"}
    net.op("TFLite_Detection_PostProcess", inputs, *outputs, nms_score_threshold=0.0, **options, **scales)
    return net.build(*(outputs[slot] for slot in order), files={"labelmap.txt": b"???\ncar\nbus\n"})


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
    prediction = predict(answering(head[None]), wide)
    assert prediction.task == task
    assert boxes(prediction) == [(0, 0.9 * objectness, (96, 48, 160, 80)), (1, 0.6 * objectness, (96, 48, 160, 80))]


def segmenter(kind):
    """Marks the top left quarter of its input with the last class."""
    scores = np.zeros((1, 8, 8, 4))
    scores[0, :4, :4, 3] = 5
    if kind == "channels first":
        return answering(scores.transpose(0, 3, 1, 2), picture=(1, 3, 64, 64))
    if kind == "one score":
        return answering(scores[..., 3:] - 1, op="LOGISTIC")
    if kind == "scores":
        return answering(scores)
    net = Net()
    net.input("picture", (1, 64, 64, 3))
    inputs = [net.constant(scores), net.constant(3, "int32")]
    return net.build(net.op("ARG_MAX", inputs, net.tensor("mask", (1, 8, 8), "int64"), output_type="int64"))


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


@pytest.mark.parametrize("task", ["ssd", "yolov5", "yolov8", "mask", "pose", "classes"])
def test_a_task_that_does_not_fit_says_what_it_needs(task):
    with pytest.raises(ValueError, match=rf"--task {task} needs .* gives 'y' \(float32\[2, 3\]\)"):
        run(mirror((2, 3)), task=task)
