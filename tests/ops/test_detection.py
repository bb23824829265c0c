"""Non-maximum suppression, alone and at the end of an SSD detector."""

import numpy as np
import pytest

from featherlite import Interpreter
from support import oracle
from support.builder import GraphBuilder, spec
from support.native_checks import assert_native_and_right
from support.op_cases import Case, check_against_litert, const, quantized

# Boxes 0 and 1 share three fifths of their union. Box 2 lies apart, and names its other two corners.
CORNERS = np.float32([[0, 0, 1, 4], [0, 1, 1, 5], [6, 0, 5, 4]])
SCORES = np.float32([0.8, 0.9, 0.3])
ANCHORS = np.float32([[0.5, 2, 1, 4], [0.5, 3, 1, 4], [5.5, 2, 1, 4]])
CLASS_SCORES = np.float32([[[1, 0.8, 0.1], [1, 0.2, 0.9], [1, 0.3, 0.1]]])  # the background, and two classes
SSD_OPTIONS = {
    "max_detections": 3,
    "max_classes_per_detection": 1,
    "num_classes": 2,
    "nms_score_threshold": 0.25,
    "nms_iou_threshold": 0.5,
    "y_scale": 10.0,
    "x_scale": 10.0,
    "h_scale": 5.0,
    "w_scale": 5.0,
}
CONSTANT_ANCHORS = const(ANCHORS, np.float32)
STILL = np.zeros((1, 3, 4), np.float32)


def suppression(boxes, scores, limit, *settings):
    """The settings are the most overlap, the least score and, for the soft form, sigma."""
    inputs = boxes, scores, const(limit), *np.float32(settings)
    if len(settings) == 2:
        return Case("NON_MAX_SUPPRESSION_V4", *inputs, out=["int32", "int32"])
    return Case("NON_MAX_SUPPRESSION_V5", *inputs, out=["int32", "float32", "int32"])


def detector(offsets=STILL, scores=CLASS_SCORES, anchors=CONSTANT_ANCHORS, **options):
    return Case("TFLite_Detection_PostProcess", offsets, scores, anchors, out=["float32"] * 4, **SSD_OPTIONS | options)


@pytest.mark.on_numpy("NON_MAX_SUPPRESSION_V4")
def test_the_better_of_two_overlapping_boxes_stays(backend):
    suppression(CORNERS, SCORES, 3, 0.5, 0).assert_gives([[1, 2, 0], 2], backend)


@pytest.mark.on_numpy("NON_MAX_SUPPRESSION_V5")
def test_soft_suppression_lowers_the_score_instead(backend):
    faded = 0.8 * np.exp(-(0.6**2))
    suppression(CORNERS, SCORES, 3, 1, 0, 0.5).assert_gives([[1, 0, 2], [0.9, faded, 0.3], 3], backend)


def test_a_box_with_no_area_is_picked_once():
    suppression(np.zeros((2, 4), np.float32), SCORES[:2], 3, 0.5, 0).assert_gives([[1, 0, 0], 2], "reference")


def test_boxes_compete_across_classes_by_default(backend):
    detector().assert_gives([[[[0, 1, 1, 5], [5, 0, 6, 4], [0] * 4]], [[1, 0, 0]], [[0.9, 0.3, 0]], [2]], backend)


def test_regular_suppression_works_within_each_class(backend):
    boxes = [[[0, 1, 1, 5], [0, 0, 1, 4], [5, 0, 6, 4]]]
    detector(use_regular_nms=True).assert_gives([boxes, [[1, 0, 0]], [[0.9, 0.8, 0.3]], [3]], backend)


@pytest.mark.parametrize("is_regular", [False, True])
def test_no_detection_gives_zeros(is_regular, backend):
    case = detector(nms_score_threshold=2.0, use_regular_nms=is_regular)
    case.assert_gives([STILL, [[0] * 3], [[0] * 3], [0]], backend)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (suppression(CORNERS, SCORES[:2], 3, 0.5, 0), r"should have shape \[2, 4\]"),
        (suppression(CORNERS, SCORES, 3, 0.5, 0, -1), "sigma is -1.0"),
        (detector(np.zeros((2, 3, 4), np.float32)), "one image at a time"),
        (detector(anchors=ANCHORS[:2]), r"should have shape \[3, 4\]"),
        (detector(anchors=-ANCHORS), "negative height or width"),
        (detector(num_classes=5), r"should be \[1, 3, 5\]"),
        (detector(nms_iou_threshold=0.0), r"should be in \(0, 1\]"),
    ],
)
def test_refuses(case, message):
    case.assert_refused(message)


def tied_suppression(rng):
    boxes, scores = rng.random((30, 4), np.float32), np.float32(rng.integers(0, 10, 30) / 10)
    return suppression(boxes, scores, int(rng.integers(1, 30)), rng.uniform(0.1, 0.9), 0.15, *[0.4] * rng.integers(2))


def test_suppression_matches_litert_even_on_ties():
    check_against_litert(tied_suppression)


def crowded_detector(rng):
    """Many anchors on few places, with scores that often tie, so that suppression has to look far down the list."""
    count, classes = int(rng.choice([20, 900])), int(rng.choice([1, 3, 20]))
    inputs = [
        quantized(rng.integers(100, 156, (1, count, 5), np.uint8), 0.03, 128),
        quantized(rng.integers(0, 40, (1, count, classes + rng.integers(2)), np.uint8), 0.012),
        quantized(rng.integers(40, 100, (count, 4), np.uint8), 0.01),
    ]
    if rng.random() < 0.5:
        inputs = [
            np.float32((x.values - float(x.quantization["zero_point"])) * x.quantization["scale"]) for x in inputs
        ]
    return detector(
        *inputs,
        num_classes=classes,
        max_detections=int(rng.integers(1, 60)),
        max_classes_per_detection=int(rng.integers(1, 5)),
        detections_per_class=int(rng.integers(1, 20)),
        use_regular_nms=bool(rng.integers(2)),
        nms_score_threshold=float(rng.choice([0, 0.3])),
        nms_iou_threshold=float(rng.uniform(0.1, 0.7)),
    )


def assert_same_detections(case):
    """LiteRT leaves unused rows unwritten, so only the others are compared."""
    ours, theirs = case.run(), oracle.run(oracle.litert(case.to_bytes()), case.feeds)
    np.testing.assert_array_equal(ours[3], theirs[3])
    per_box = 1 if case.options["use_regular_nms"] else case.options["max_classes_per_detection"]
    rows = np.arange(int(theirs[3][0]) * per_box)
    written = rows[rows % per_box < case.options["num_classes"]]
    for got, wanted in zip(ours[:3], theirs[:3], strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_array_equal(got[0, written], wanted[0, written])


@pytest.mark.parametrize("seed", range(16))
def test_the_detector_matches_litert_to_the_bit(seed):
    assert_same_detections(crowded_detector(np.random.default_rng(seed)))


@pytest.mark.parametrize("is_regular", [False, True])
@pytest.mark.parametrize("type", ["uint8", "int8", "float32"])
def test_native_code_keeps_the_same_boxes(type, is_regular):
    """With 8 bits, they have the same bits too."""
    rng, zero = np.random.default_rng(0), 128 * (type == "uint8")
    offsets, scores = rng.integers(-28, 28, (1, 900, 5)), rng.integers(0, 40, (1, 900, 4))
    if type == "float32":
        inputs = np.float32(offsets * 0.03), np.where(scores == 38, np.nan, scores * 0.012).astype(type)
    else:
        inputs = quantized((offsets + zero).astype(type), 0.03, zero), quantized(scores.astype(type), 0.012)
    anchors = quantized(rng.integers(40, 100, (900, 4), np.uint8), 0.01, is_constant=True)
    case = detector(*inputs, anchors, num_classes=3, max_detections=90, use_regular_nms=is_regular)
    *_, count = assert_native_and_right(case.to_bytes(), inputs=case.feeds, relative=1e-6 * (type == "float32"))
    assert count.item() > 10


@pytest.mark.parametrize(("resized", "advice"), [([0], ", or give 'scores' the same batch size"), ([0, 1], ".$")])
def test_a_batch_that_a_reshape_turns_into_more_anchors_is_named(resized, advice):
    net = GraphBuilder()
    inputs = {4: net.add(spec("float32", 1, 3, 4, name="boxes")), 3: net.add(spec("float32", 1, 3, 3, name="scores"))}
    rows = [
        net.op("RESHAPE", x, out=spec("float32", 1, 3, n, name="rows"), new_shape=(1, -1, n)) for n, x in inputs.items()
    ]
    outputs = [spec("float32", name=f"y{k}") for k in range(4)]
    outputs = net.node("TFLite_Detection_PostProcess", [*rows, np.float32(ANCHORS)], outputs, **SSD_OPTIONS)
    interpreter = Interpreter(model_content=net.to_bytes(*outputs))
    for index in resized:
        interpreter.resize_tensor_input(index, [2, *net.tensors[index].shape[1:]])
    with pytest.raises(RuntimeError, match=f"'boxes' has batch size 2, and the file has 1. Run 1 at a time{advice}"):
        interpreter.allocate_tensors()
