"""The things that a model can find. Positions are pixels of the upright picture, or else fractions of the input."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Class:
    number: int
    label: str | None
    score: float


@dataclass(frozen=True)
class Detection(Class):
    box: tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class Centroid(Class):
    x: float
    y: float


@dataclass(frozen=True)
class Similarity:
    source: str  # of an earlier frame
    cosine: float


@dataclass(frozen=True)
class Embedding:
    length: int
    norm: float
    similarities: tuple[Similarity, ...]
    values: list[float]


@dataclass(frozen=True)
class Segment:
    number: int
    label: str | None
    share: float  # of the picture's area


@dataclass(frozen=True)
class Keypoint:
    person: int
    label: str
    score: float
    x: float
    y: float


@dataclass(frozen=True)
class Landmark(Keypoint):
    z: float  # away from the camera, in about the units of x


@dataclass(frozen=True)
class KeypointDetection(Detection):
    keypoints: tuple[Keypoint, ...]


@dataclass(frozen=True)
class MaskDetection(Detection):
    share: float  # of the picture's area


@dataclass(frozen=True)
class RotatedDetection(Detection):
    """Its `box` is the upright box around it."""

    corners: tuple[tuple[float, float], ...]  # x and y, in order around it; they may lie outside the picture
    angle: float  # degrees clockwise


@dataclass(frozen=True)
class Picture:
    label: str
    width: int
    height: int
    min: float
    max: float


@dataclass(frozen=True)
class Summary:
    """The figures leave out NaN. They are None where there are no numbers."""

    output: str
    type: str
    shape: tuple[int, ...]
    min: float | None
    max: float | None
    mean: float | None
    argmax: int | None  # the flat position of `max`
    values: list[float | str] | None  # flat, for a small output
    largest: list[int] | None  # for a longer vector, the positions of its largest values, the largest first


Finding = Class | Embedding | Segment | Keypoint | Picture | Summary
