"""The anchors that MediaPipe's object detectors carry in their metadata, and how boxes are measured from them."""

from dataclasses import dataclass

import numpy as np

from ..encoding.layouts import Field
from ..encoding.tables import Table
from ..errors import damaged
from ..types import Array
from .standard import Metadata

KEY = "DETECTOR_METADATA"

_ANCHOR = {name: Field(slot, "float32", 0) for slot, name in enumerate(("x", "y", "width", "height"))}
_DECODING = {
    "first_keypoint": Field(3, "int32", 0),
    "keypoints": Field(4, "int32", 0),
    "keypoint_width": Field(5, "int32", 0),
    **{f"{name}_scale": Field(slot, "float32", 0) for slot, name in enumerate(_ANCHOR, 6)},
    "has_log_sizes": Field(10, "bool", False),
    "has_logits": Field(11, "bool", False),
}
LAYOUTS = {
    "ObjectDetectorOptions": {"anchors": Field(1), "decoding": Field(2)},
    "SsdAnchorsOptions": {"fixed": Field(0)},
    "FixedAnchorsSchema": {"anchors": Field(0)},
    "FixedAnchor": _ANCHOR,
    "TensorsDecodingOptions": _DECODING,
}


@dataclass(frozen=True)
class AnchorTable:
    anchors: Array  # a row of x, y, width and height for each, as fractions of the input
    scales: tuple[float, ...]  # what the model multiplied those four by
    keypoint_columns: range  # the first column of each
    has_log_sizes: bool = False
    has_logits: bool = True


def read_anchor_table(metadata: Metadata) -> AnchorTable:
    root = Table.root(memoryview(metadata.custom[KEY]), "ObjectDetectorOptions", LAYOUTS["ObjectDetectorOptions"])
    decoding = root.table("decoding", "TensorsDecodingOptions", _DECODING)
    options = root.table("anchors", "SsdAnchorsOptions", LAYOUTS["SsdAnchorsOptions"])
    fixed = options and options.table("fixed", "FixedAnchorsSchema", LAYOUTS["FixedAnchorsSchema"])
    if not decoding or not fixed:
        raise damaged("its anchor table is incomplete")
    rows = [list(map(anchor.scalar, _ANCHOR)) for anchor in fixed.tables("anchors", "FixedAnchor", _ANCHOR)]
    first, step = decoding.scalar("first_keypoint"), max(2, decoding.scalar("keypoint_width"))
    scales = tuple(decoding.scalar(f"{name}_scale") for name in _ANCHOR)
    if first < 0 or not all(scale > 0 for scale in scales):
        raise damaged("its anchor table has a scale or an offset out of range")
    return AnchorTable(
        anchors=np.array(rows, np.float32).reshape(-1, len(_ANCHOR)),
        scales=scales,
        keypoint_columns=range(first, first + step * decoding.scalar("keypoints"), step),
        has_log_sizes=decoding.scalar("has_log_sizes"),
        has_logits=decoding.scalar("has_logits"),
    )
