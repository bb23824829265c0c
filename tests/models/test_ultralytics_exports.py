import math

import numpy as np
import pytest
from PIL import Image

from featherlite.commands import MissingOptionError, bench, inspect, run
from support.answers import BLACK, CELLS, NCHW, NHWC, boxes, described, export, giving, predict, raw_head
from support.builder import GraphBuilder, spec
from support.commands import cli, save

BOX = [0.5, 0.5, 0.25, 0.125]  # a centre and a size
CORNERS = [0.375, 0.4375, 0.625, 0.5625]
PLACED = (96, 48, 160, 80)  # on the wide picture
KEYPOINTS = np.array([[0.25 + k / 32, 0.5, 0.9] for k in range(17)])


def selected(*rows, count=300):
    return np.pad([rows], ((0, 0), (0, count - len(rows)), (0, 0)))


def in_units(fractions, picture):
    """End-to-end exports give pixels when channels come first."""
    return np.multiply(fractions, 64 if picture == NCHW else 1)


def joined(head, widths):
    """As Ultralytics' graphs end, and without metadata."""
    net = GraphBuilder()
    net.add(spec("uint8", *NCHW, name="picture"))
    parts = [net.add(np.float32(part)) for part in np.split(head, np.cumsum(widths)[:-1], axis=1)]
    return net.to_bytes(net.op("CONCATENATION", *parts, out=spec("float32", *head.shape, name="head"), axis=1))


POSE = raw_head([*BOX, 0.9, *KEYPOINTS.ravel()], [*BOX, 0.8, *KEYPOINTS.ravel()])
POSE_FILES = export("pose", ["person"], kpt_shape=[17, 3])
POSES = {
    "raw": lambda: giving(POSE, files=POSE_FILES),
    "older metadata": lambda: giving(
        POSE, files={"temp_meta.txt": b"{'task': 'pose', 'names': {0: 'person'}, 'kpt_shape': [17, 3]}"}
    ),
    "no metadata": lambda: joined(POSE, [4, 1, 51]),
    "end to end": lambda: giving(
        selected([*in_units(CORNERS, NCHW), 0.9, 0, *(KEYPOINTS * (64, 64, 1)).ravel()]),
        picture=NCHW,
        files=export("pose", ["person"], kpt_shape=[17, 3], end2end=True),
    ),
}


@pytest.mark.parametrize("kind", POSES)
def test_a_pose_is_one_person_with_named_keypoints(wide, kind):
    prediction = predict(POSES[kind](), wide, box_units="fractions" if kind == "no metadata" else None)
    assert (prediction.task, boxes(prediction)) == ("yolo-pose", [(0, 0.9, PLACED)])
    points = prediction.found[0].keypoints
    assert [(point.x, point.y) for point in points] == [(64 + 8 * k, 64) for k in range(17)]
    assert (points[0].label, points[-1].label) == ("nose", "right ankle")
    assert prediction.draw().getpixel((188, 64)) != BLACK


def test_keypoints_take_their_shape_and_names_from_the_metadata_and_are_printed(wide, tmp_path):
    files = export("pose", kpt_shape=[2, 2], kpt_names={1: ["wet_nose", "tail"]})
    model = save(tmp_path / "m", giving(raw_head([*BOX, 0, 0.7, 0.25, 0.5, 0.75, 0.5]), files=files))
    assert [" ".join(line) for line in cli("run", model, wide).words] == [
        "0.700 #1 dog (96, 48) to (160, 80)",
        "0.700 wet nose (64, 64)",
        "0.700 tail (192, 64)",
    ]


@pytest.mark.parametrize(("columns", "choice"), [(56, "yolo-pose"), (20, "yolo-obb")])
def test_a_head_that_nothing_explains_gets_a_summary_and_its_choices(wide, columns, choice):
    head = raw_head([*BOX, *[0.9] * (columns - 4)])
    result = run(giving(head), wide)
    assert result.predictions[0].task == "summary"
    assert f"--task {choice} or --task yolov8" in result.warnings[0]
    assert predict(joined(head, [4, columns - 4]), wide, box_units="fractions").task == "yolov8"


@pytest.mark.parametrize(("score", "reason"), [(0.9, "hold something else"), (-40, "run from -40")])
def test_columns_that_are_not_scores_give_no_boxes(wide, score, reason):
    result = run(giving(np.full((1, 9, CELLS), score)), wide, box_units="pixels")
    assert result.predictions[0].task == "summary" and reason in result.warnings[0]


@pytest.mark.parametrize("picture", [NCHW, NHWC])
@pytest.mark.parametrize("stated", [{"end2end": True}, {"args": {"nms": True}}, {}])
def test_selected_boxes_are_labelled_and_not_suppressed_again(wide, picture, stated):
    rows = [[*in_units(CORNERS, picture), score, 1] for score in (0.9, 0.8, 0.1)]
    prediction = predict(giving(selected(*rows, count=50), picture=picture, files=export("detect", **stated)), wide)
    assert boxes(prediction) == [(1, 0.9, PLACED), (1, 0.8, PLACED)]
    assert prediction.found[0].label == "dog"


def test_300_rows_of_six_without_metadata_are_boxes_only_if_they_hold_classes(wide):
    assert boxes(predict(giving(selected([*CORNERS, 0.9, 7])), wide, box_units="fractions")) == [(7, 0.9, PLACED)]
    assert predict(giving(selected([*CORNERS, 0.9, 0.5])), wide, box_units="fractions").task == "summary"


def test_rt_detr_is_stretched_and_gives_centres(wide):
    model = giving(selected([*BOX, 0.9, 1]), picture=NCHW, files=export("detect", head="RTDETRDecoder"))
    assert boxes(predict(model, wide)) == [(1, 0.9, (96, 56, 160, 72))]


def test_a_raw_head_of_two_classes_is_not_taken_for_selected_rows(wide):
    assert boxes(predict(giving(raw_head([*BOX, 0, 0.9]), files=export("detect")), wide)) == [(1, 0.9, PLACED)]


@pytest.mark.parametrize("kind", ["raw", "no metadata", "end to end"])
def test_rotated_boxes_are_suppressed_by_their_own_overlap(wide, kind):
    thin, up, down = [0.5, 0.5, 0.5, 0.0625], -math.pi / 4, math.pi / 4  # an X, whose upright boxes are one
    head = raw_head([*thin, 0.9, 0, down], [*thin, 0.8, 0, down + 0.02], [*thin, 0.7, 0, up])
    rows = selected(*([*in_units(thin, NCHW), score, 0, angle] for score, angle in ((0.9, down), (0.7, up))))
    model = {
        "raw": lambda: giving(head, files=export("obb")),
        "no metadata": lambda: joined(head, [4, 2, 1]),
        "end to end": lambda: giving(rows, picture=NCHW, files=export("obb", end2end=True)),
    }[kind]()
    prediction = predict(model, wide, box_units="fractions" if kind == "no metadata" else None)
    assert [(found.score, found.angle) for found in prediction.found] == [(0.9, 45), (0.7, -45)]
    assert prediction.found[0].corners == ((88.4, 13.1), (178.9, 103.6), (167.6, 114.9), (77.1, 24.4))
    drawn = np.asarray(prediction.draw())
    assert drawn[107:112, 171:176].any() and not drawn[110:118, 126:130].any()


@pytest.mark.parametrize("picture", [NCHW, NHWC])
@pytest.mark.parametrize("is_end_to_end", [False, True])
def test_a_mask_is_cut_to_its_box(wide, picture, is_end_to_end):
    prototypes = np.ones((1, 16, 16, 2))
    prototypes[:, :, 8:, 1] = 3  # weighted by 2 and -1, the left half is positive
    prototypes = prototypes.transpose(0, 3, 1, 2) if picture == NCHW else prototypes
    head = selected([*in_units(CORNERS, picture), 0.9, 1, 2, -1]) if is_end_to_end else raw_head([*BOX, 0, 0.9, 2, -1])
    prediction = predict(
        giving(prototypes, head, picture=picture, files=export("segment", end2end=is_end_to_end)), wide
    )
    assert boxes(prediction) == [(1, 0.9, PLACED)]
    assert prediction.found[0].share == 32 * 32 / (256 * 128)
    drawn = prediction.draw()
    assert drawn.getpixel((110, 64)) != BLACK and drawn.getpixel((145, 64)) == drawn.getpixel((80, 64)) == BLACK


@pytest.mark.parametrize(("task", "top_left"), [("classify", 1), ("segment", 114 / 255), ("depth", 0)])
def test_pixels_are_from_0_to_1_and_fitted_as_the_task_was_trained(tmp_path, task, top_left):
    pixels = np.zeros((128, 256, 3), np.uint8)
    pixels[:, 32:224] = 255
    net = GraphBuilder()
    model = described(
        net, [net.op("ABS", spec("float32", *NCHW, name="x"), out=spec("float32", *NCHW, name="y"))], export(task)
    )
    fed = predict(model, save(tmp_path / "a.png", Image.fromarray(pixels))).outputs["y"]
    assert (fed[0, 0, 0, 0], fed.max()) == pytest.approx((top_left, 1))


@pytest.mark.parametrize("task", ["pose", "a task of the future"])
def test_outputs_that_belie_the_metadata_get_a_summary(wide, task):
    assert predict(giving(raw_head([*BOX, 0.9, 0]), files=export(task)), wide).task == "summary"


def decoding(centres, scores, in_fractions):
    """A head that adds offsets to a grid and multiplies by a stride, as the real ones do."""
    net = GraphBuilder()
    black = net.op("REDUCE_MAX", spec("float32", *NCHW), np.int32([0, 1, 2, 3]))
    grid = np.full((1, 4, CELLS), 4, np.float32)
    features = net.op("ADD", black, np.float32(centres / 8 - grid))
    offsets = net.op("FULLY_CONNECTED", features, np.eye(CELLS, dtype="f"), keep_num_dims=True)
    placed = net.op("MUL", net.op("ADD", offsets, grid), np.float32([8]))
    placed = net.op("DIV", placed, np.float32([64])) if in_fractions else placed
    return net.to_bytes(
        net.op("CONCATENATION", placed, np.float32(scores), out=spec("float32", 1, 6, CELLS, name="head"), axis=1)
    )


@pytest.mark.parametrize("in_fractions", [False, True])
@pytest.mark.parametrize("stray", [0, 640])
def test_the_units_of_boxes_come_from_the_graph_whatever_their_values(tmp_path, in_fractions, stray):
    head = raw_head([1, 1, 2, 2, 0.9, 0], [stray, stray, 1, 1, 0, 0])  # a tiny box in the corner
    picture = save(tmp_path / "a.png", Image.new("RGB", (64, 64)))
    result = run(decoding(head[:, :4], head[:, 4:], in_fractions), picture, backend="reference")
    assert boxes(result.predictions[0]) == [(0, 0.9, (0, 0, 2, 2))]


def test_units_that_nothing_shows_are_asked_for_before_any_input_is_read(tmp_path, wide):
    model = giving(raw_head([*BOX, 0.9, 0]))
    with pytest.raises(MissingOptionError, match="Add --box-units pixels or --box-units fractions"):
        run(model, save(tmp_path / "a.png", "not a picture"))
    assert boxes(predict(model, wide, box_units="fractions")) == [(0, 0.9, PLACED)]
    assert [item.reason for item in inspect(model).description if item.name == "box units"] == ["add --box-units"]
    assert predict(model).task == "yolov8"  # random data needs no flag
    assert not bench(model, wide, runs=1, backend="reference").warnings


def test_the_flag_for_units_overrides_the_graph(tmp_path):
    head, picture = raw_head([0.5, 0.5, 0.5, 0.5, 0.9, 0]), save(tmp_path / "a.png", Image.new("RGB", (64, 64)))
    model = decoding(head[:, :4], head[:, 4:], in_fractions=False)
    assert boxes(predict(model, picture, box_units="fractions")) == [(0, 0.9, (16, 16, 48, 48))]
