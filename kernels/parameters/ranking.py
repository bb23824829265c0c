"""Ops that pick the best values or boxes."""

from typing import NamedTuple

from ...schema import Array


class TopKParameters(NamedTuple):
    k: int


class DetectionParameters(NamedTuple):
    """An SSD detector's last step, where each box that is kept has one class."""

    classes: int  # the last so many of the scores
    is_per_class: bool  # whether a box competes once in each class, or just once with its best score
    max_detections: int
    least_score: float
    most_overlap: float
    scales: Array  # [4, 1]: what the offsets of y, x, height and width are divided by
    anchors: Array  # float32 [4, anchors], in the same order; no size is negative
