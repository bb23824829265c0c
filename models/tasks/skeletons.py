"""The names of keypoints, in the order that models give them, and which are drawn joined."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from .answers import Keypoint
from .drawing import Canvas

_SIDES = ("left", "right")


class Skeleton(NamedTuple):
    joints: tuple[str, ...]
    chains: Sequence[Sequence[str]] = ()  # each joint is joined to the next

    @classmethod
    def numbered(cls, count: int) -> "Skeleton":
        return cls(tuple(f"point {number}" for number in range(count)))

    @classmethod
    def named(cls, names: Sequence[str], count: int) -> "Skeleton":
        """Uses the names if there is a different one for each keypoint."""
        if len(names) == len(set(names)) == count and tuple(names) != COCO.joints:
            return cls(tuple(names))
        return COCO if count == len(COCO.joints) else cls.numbered(count)

    def draw(self, canvas: Canvas, points: Sequence[Keypoint], number: int) -> None:
        order = {joint: position for position, joint in enumerate(self.joints)}
        bones = [(order[start], order[end]) for chain in self.chains for start, end in pairwise(chain)]
        canvas.skeleton({order[point.label]: (point.x, point.y) for point in points}, bones, number)

    def draw_people(self, canvas: Canvas, points: Sequence[Keypoint]) -> None:
        for person, own in groupby(points, lambda point: point.person):
            self.draw(canvas, list(own), person)


def _pairs(*joints: str) -> list[str]:
    return [f"{side} {joint}" for joint in joints for side in _SIDES]


def _on_each_side(*chain: str) -> list[list[str]]:
    return [[f"{side} {joint}" for joint in chain] for side in _SIDES]


_LIMB_JOINTS = ("wrist", "elbow", "shoulder", "hip", "knee", "ankle")
_BODY = (
    *_on_each_side(*_LIMB_JOINTS),
    _pairs("shoulder"),
    _pairs("hip"),
    ("left ear", "left eye", "nose", "right eye", "right ear"),
)
COCO = Skeleton(("nose", *_pairs("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")), _BODY)

BLAZE_POSE = Skeleton(
    (
        "nose",
        *(f"{side} {joint}" for side in _SIDES for joint in ("eye inner", "eye", "eye outer")),
        *_pairs("ear", "mouth", "shoulder", "elbow", "wrist", "pinky", "index", "thumb"),
        *_pairs("hip", "knee", "ankle", "heel", "foot index"),
    ),
    (
        *_BODY,
        _pairs("mouth"),
        *_on_each_side("thumb", "wrist", "pinky", "index", "wrist"),
        *_on_each_side("ankle", "heel", "foot index", "ankle"),
    ),
)

_FINGERS = [
    [f"thumb {joint}" for joint in ("CMC", "MCP", "IP", "tip")],
    *([f"{name} {joint}" for joint in ("MCP", "PIP", "DIP", "tip")] for name in ("index", "middle", "ring", "pinky")),
]
HAND = Skeleton(("wrist", *(joint for finger in _FINGERS for joint in finger)), [["wrist", *f] for f in _FINGERS])
