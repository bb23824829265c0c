"""Every choice that a user can make about a run. The fields are the command line's options."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from ..kernels import Registry, Rounding
from ..kernels.registry_file import FileRegistry

FilePath = str | os.PathLike[str]
Preset = Literal["raw", "unit", "signed", "imagenet", "caffe"]
Resize = Literal["stretch", "crop", "letterbox"]
TaskName = Literal[
    "classes", "ssd", "anchors", "face", "palm", "body",
    "yolov5", "yolov8", "yolo-end2end", "yolo-segment", "yolo-pose", "yolo-obb",
    "mask", "pose", "landmarks", "heatmaps", "picture", "depth", "summary",
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None leaves the choice to the model's metadata, or else to a guess that is noted."""

    backend: str | None = None
    threads: int = 1
    rounding: Rounding = "auto"
    registry: Registry | None = None  # or the path of a Python file, which is loaded at once
    signature: str | None = None

    preset: Preset | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    resize: Resize | None = None
    sample_rate: int | None = None
    features: FilePath | bytes | None = None
    hop: float | None = None
    shape: Sequence[int] | None = None
    dtype: str | None = None
    skip_rows: int | None = None
    vocabulary: FilePath | bytes | None = None
    reset: bool = False

    task: TaskName | None = None
    labels: FilePath | None = None
    top: int = 5
    threshold: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.registry, str | os.PathLike):
            object.__setattr__(self, "registry", FileRegistry.read(self.registry))
        for name, choices in (("preset", Preset), ("resize", Resize), ("task", TaskName)):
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
        if self.preset and (self.mean is not None or self.std is not None):
            raise ValueError("give either --preset, or --mean and --std, not both")

    @property
    def has_scaling(self) -> bool:
        return bool(self.preset) or self.mean is not None or self.std is not None


@dataclass
class Notes:
    """What was assumed, and what looks wrong. Each is kept once, however many frames say it."""

    assumed: dict[str, None] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)

    def assume(self, text: str) -> None:
        self.assumed[text] = None

    def warn(self, text: str) -> None:
        self.warnings[text] = None
