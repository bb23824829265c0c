"""What Ultralytics' exporter packs in a model: JSON, or in older versions a Python dictionary."""

import ast
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..model.records import Model
from .standard import packed_file, packed_names

_MOST_FILES = 4  # an export has one
_LONGEST = 1 << 20


@dataclass(frozen=True)
class UltralyticsExport:
    task: str  # such as detect, segment, pose, obb, classify, semantic or depth
    classes: int
    is_end_to_end: bool  # the model selects its own boxes, with or without non-maximum suppression
    is_detr: bool
    keypoint_shape: tuple[int, int] | None  # how many, and whether each has 2 values or, with its score, 3
    keypoint_names: Mapping[int, tuple[str, ...]]  # by class


def read_export(model: Model) -> UltralyticsExport | None:
    """Returns None if Ultralytics did not export the model.

    The packed file is found by its content, as its name varies.
    """
    for name in packed_names(model)[:_MOST_FILES]:
        try:
            if name.endswith((".json", ".txt")) and (export := _export(_parse(packed_file(model, name)))):
                return export
        except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
            continue
    return None


def _parse(content: bytes) -> Any:
    if len(content) > _LONGEST or not content.startswith(b"{"):
        return {}
    return ast.literal_eval(content.decode()) if content.startswith(b"{'") else json.loads(content)


def _export(stated: Mapping[str, Any]) -> UltralyticsExport | None:
    if not isinstance(stated.get("task"), str) or not stated.get("names"):
        return None
    count, width = map(int, stated.get("kpt_shape") or (0, 0))
    return UltralyticsExport(
        task=stated["task"],
        classes=len(stated["names"]),
        is_end_to_end=bool(stated.get("end2end") or (stated.get("args") or {}).get("nms")),
        is_detr=stated.get("head") == "RTDETRDecoder",
        keypoint_shape=(count, width) if count > 0 and width in (2, 3) else None,
        keypoint_names={int(k): tuple(map(str, names)) for k, names in (stated.get("kpt_names") or {}).items()},
    )
