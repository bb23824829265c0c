"""The choices that a user can make about a run, and how the commands report where each fact came from."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar, get_args

from ..kernels import Registry, Rounding
from ..kernels.registry_file import FileRegistry

FilePath = str | os.PathLike[str]
Preset = Literal["raw", "unit", "signed", "imagenet", "caffe"]
Resize = Literal["stretch", "crop", "letterbox"]
Units = Literal["pixels", "fractions"]
TaskName = Literal[
    "classes", "embedding", "ssd", "anchors", "face", "palm", "body",
    "yolov5", "yolov8", "yolox", "yolo-end2end", "yolo-segment", "yolo-pose", "yolo-obb",
    "mask", "pose", "landmarks", "heatmaps", "centroids", "picture", "depth", "summary",
]  # fmt: skip
Source = Literal["flag", "metadata", "quantization", "graph", "convention"]
_Value = TypeVar("_Value", covariant=True)


class MissingOptionError(ValueError):
    """The right answer depends on something that only the user knows. The message names the options to add."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Fact(Generic[_Value]):
    """One item of a model's description."""

    value: _Value
    source: Source
    reason: str  # the source in more detail, such as "--preset unit"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The fields are the command line's options. None leaves the choice to the model's description."""

    backend: str | None = None
    threads: int = 1
    rounding: Rounding = "auto"
    registry: Registry | None = None  # or the path of a Python file, which is loaded at once
    signature: str | None = None

    preset: Preset | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    resize: Resize | None = None
    white_level: float | None = None
    sample_rate: int | None = None
    features: FilePath | bytes | None = None
    hop: float | None = None
    shape: Sequence[int] | None = None
    dtype: str | None = None
    skip_rows: int | None = None
    vocabulary: FilePath | bytes | None = None
    truncate: bool = False
    state: Sequence[str] | Mapping[str, str] | None = None  # "INPUT=OUTPUT" pairs
    ignore_metadata: bool = False
    reset: bool = False

    task: TaskName | None = None
    labels: FilePath | None = None
    top: int = 5
    threshold: float | None = None
    box_units: Units | None = None
    output_preset: Preset | None = None

    def __post_init__(self) -> None:
        if isinstance(self.registry, str | os.PathLike):
            object.__setattr__(self, "registry", FileRegistry.read(self.registry))
        pairs = [self.state] if isinstance(self.state, str) else self.state or ()
        pairs = [f"{name}={output}" for name, output in pairs.items()] if isinstance(pairs, Mapping) else pairs
        object.__setattr__(self, "state", sorted(pairs) or None)
        kinds = {"preset": Preset, "output_preset": Preset, "resize": Resize, "task": TaskName, "box_units": Units}
        for name, choices in kinds.items():
            if (value := getattr(self, name)) not in (None, *get_args(choices)):
                raise ValueError(f"there is no {name} {value!r}; choose from {', '.join(get_args(choices))}")
        for name in ("threads", "top", "sample_rate"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"--{name.replace('_', '-')} must be at least 1, not {value}")
        if (self.skip_rows or 0) < 0:
            raise ValueError(f"--skip-rows must be at least 0, not {self.skip_rows}")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError(f"--threshold is a score from 0 to 1, not {self.threshold:g}")
        if self.hop is not None and (self.features is None or not 0 < self.hop < math.inf):
            raise ValueError("--hop is a positive number of milliseconds, and goes with --features")
        if self.white_level is not None and not 0 < self.white_level < math.inf:
            raise ValueError(f"--white-level must be above 0, not {self.white_level:g}")
        if self.preset and (self.mean is not None or self.std is not None):
            raise ValueError("give either --preset, or --mean and --std, not both")

    @property
    def has_scaling(self) -> bool:
        return bool(self.preset) or self.mean is not None or self.std is not None


@dataclass
class Notes:
    """Which facts and conventions were used, and what looks wrong. A note that is made again is kept only once."""

    assumed: dict[str, None] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)

    def assume(self, text: str) -> None:
        self.assumed[text] = None

    def warn(self, text: str) -> None:
        self.warnings[text] = None
