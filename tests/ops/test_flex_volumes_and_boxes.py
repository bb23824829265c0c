import numpy as np
import pytest

from support.op_cases import flex_results

CUBE = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2, 1)
BOXES = np.float32([[0, 0, 0.5, 0.45], [0, 0, 0.5, 0.5], [0.7, 0.7, 1.5, 1]])  # the first two overlap by 0.9
SCORES = np.float32([0.75, 0.875, 0.5])


def scalars(type, *values):
    return [np.array(value, type) for value in values]


def combined(boxes, scores, per_class=4, total=4, score_limit=0, **attributes):
    arrays = [boxes[None], scores[None], *scalars("int32", per_class, total), *scalars("float32", 0.5, score_limit)]
    results = flex_results("CombinedNonMaxSuppression", arrays, ["float32"] * 3 + ["int32"], **attributes)
    return [result[0].tolist() for result in results]


@pytest.mark.parametrize(
    ("name", "padding", "wanted"),
    [
        ("MaxPool3D", "VALID", [7]),
        ("AvgPool3D", "VALID", [3.5]),
        ("MaxPool3D", "SAME", [7] * 4),
        ("AvgPool3D", "SAME", [3.5, 4.5, 5.5, 6.5]),
    ],
)
def test_pools_of_a_volume_leave_out_the_padding(name, padding, wanted):
    (pooled,) = flex_results(name, [CUBE], padding=padding, ksize=[1, 2, 2, 2, 1], strides=[1, 1, 1, 2, 1])
    assert (pooled.ndim, pooled.ravel().tolist()) == (5, wanted)


def test_combined_suppression_keeps_the_better_of_two_and_pads_with_zeros():
    boxes, scores, classes, count = combined(BOXES[:, None], SCORES[:, None])
    assert boxes == [*BOXES[1:].clip(0, 1).tolist(), [0] * 4, [0] * 4]
    assert (scores, classes, count) == ([0.875, 0.5, 0, 0], [0] * 4, 2)


def test_each_class_is_suppressed_and_limited_by_itself():
    scores = np.stack([SCORES, np.float32([0.625, 0.25, 0.125])], axis=1)
    assert combined(BOXES[:, None], scores)[1:] == [[0.875, 0.625, 0.5, 0.125], [0, 1, 0, 1], 4]
    assert combined(BOXES[:, None], scores, score_limit=0.5)[3] == 2
    own_boxes = np.stack([BOXES, BOXES + 1], axis=1)
    found = combined(own_boxes, scores, per_class=1, pad_per_class=True, clip_boxes=False)
    assert found == [[BOXES[1].tolist(), (BOXES[0] + 1).tolist()], [0.875, 0.625], [0, 1], 2]


def test_plain_suppression_gives_as_many_indices_as_it_keeps():
    arrays = [BOXES, SCORES, *scalars("int32", 3), *scalars("float32", 0.5, 0)]
    assert flex_results("NonMaxSuppressionV3", arrays, ["int32"])[0].tolist() == [1, 2]
    indices, count = flex_results("NonMaxSuppressionV4", arrays, ["int32"] * 2, pad_to_max_output_size=True)
    assert (indices.tolist(), count.item()) == ([1, 2, 0], 2)
    types = ["int32", "float32", "int32"]
    indices, scores, _ = flex_results("NonMaxSuppressionV5", [*arrays, *scalars("float32", 0.5)], types)
    assert indices.tolist() == [1, 2, 0] and scores[2] == pytest.approx(0.75 * np.exp(-0.81))


def test_an_overlap_that_equals_the_limit_is_kept():
    boxes = np.float32([[0, 0, 1, 1], [0, 0, 1, 2]])
    arrays = [boxes, SCORES[:2], *scalars("int32", 2), *scalars("float32", 0.5)]
    assert flex_results("NonMaxSuppressionV2", arrays, ["int32"])[0].tolist() == [1, 0]
