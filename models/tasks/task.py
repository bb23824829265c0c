"""What every task has in common."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from ...schema import Array, Shape
from ...system.caching import cached_property
from ..inputs.pictures import Layout, Letterbox, View, is_made_for_pictures, layout_of
from ..labels import Labels
from ..session import Port, Session
from ..settings import Preset, Resize, Source, TaskName
from .answers import Finding
from .calibration import Calibration
from .drawing import Canvas


class MisfitError(ValueError):
    """The outputs are not what the task needs."""


class Task:
    """One meaning that a model's outputs can have. `outputs` are those that are not state."""

    name: ClassVar[TaskName]
    exported_as: ClassVar[str | None] = None  # what Ultralytics' metadata calls it
    evidence: ClassVar[tuple[Source, str]] = "graph", "from the structure of the outputs"
    usual_resize: ClassVar[Resize] = "stretch"
    exported_resize: ClassVar[Resize | None] = None  # if Ultralytics' models are trained with another
    usual_threshold: ClassVar[float] = 0.25
    preset: ClassVar[Preset | None] = None  # only for a family whose models are all trained with one scaling
    letterbox: ClassVar[Letterbox] = Letterbox()
    has_classes: ClassVar[bool] = True  # so that labels and score calibration apply
    is_worth_drawing: ClassVar[bool] = True  # so that the command line suggests it

    def __init__(self, session: Session, outputs: Sequence[Port], labels: Labels | None) -> None:
        self.session, self.outputs, self.labels = session, outputs, labels
        self.settings = session.settings
        self.threshold = self.usual_threshold if self.settings.threshold is None else self.settings.threshold
        self._names: dict[int, Mapping[int, str]] = {}

    # What a task says about the model, before any input is read.

    def is_evident(self) -> bool:
        """Whether the metadata or the graph leaves no doubt that the model is for this task."""
        return False

    def is_possible(self) -> bool:
        """Whether the task is worth suggesting, when none is evident."""
        return False

    @property
    def resize(self) -> Resize:
        return (self.session.export and self.exported_resize) or self.usual_resize

    @property
    def class_count(self) -> int | None:
        """None if the task has no classes, or only a run can tell."""
        return None

    def questions(self) -> list[str]:
        """What the user must still say before the outputs can be decoded."""
        return []

    def check_labels(self) -> None:
        """Raises ValueError if the labels do not fit the classes."""
        if self.labels and (count := self.class_count):
            self.label(0, count)

    def check_metadata(self) -> None:
        """Raises ValueError if a part of the metadata that this task needs is damaged."""
        if self.has_classes:
            Calibration.stated(self.session, self.outputs)

    # What it makes of the outputs, which arrive as real numbers.

    def decode(self, values: Sequence[Array], view: View | None) -> Sequence[Finding]:
        """`values` has one frame's array for each of `outputs`. If they do not fit the task, raise `self.misfit`."""
        raise NotImplementedError

    def decode_many(self, values: Sequence[Array], views: Sequence[View | None]) -> Sequence[Sequence[Finding]]:
        """The values have an extra first axis, which counts the frames."""
        return [self.decode([stacked[k, ...] for stacked in values], view) for k, view in enumerate(views)]

    def made_picture(self, values: Sequence[Array], view: View | None) -> Array | None:
        """The pixels of a picture that the model made. None if its answer is drawn on the input."""
        return None

    def draw(self, canvas: Canvas, found: Sequence[Any], values: Sequence[Array], view: View) -> None:
        raise ValueError(f"the task {self.name} has nothing to draw. Save the outputs as .npy or .npz instead.")

    # What tasks share.

    @cached_property
    def calibration(self) -> Calibration | None:
        """None if it is damaged, which `check_metadata` reports."""
        with suppress(ValueError):
            return Calibration.stated(self.session, self.outputs)
        return None

    @cached_property
    def picture_input(self) -> Port | None:
        return next(filter(is_made_for_pictures, self.session.inputs), None)

    @cached_property
    def layout(self) -> Layout | None:
        return layout_of(self.picture_input) if self.picture_input else None

    @property
    def is_channels_first(self) -> bool:
        return self.layout is not None and "CHW" in self.layout.order

    def input_size(self, view: View | None) -> tuple[int, int]:
        """The width and height of the picture that the model saw."""
        if not self.picture_input:
            raise self.misfit("a model that takes a picture")
        return view.input_size if view and view.input_size else self._sides(self.picture_input.tensor.shape)

    @property
    def trial_size(self) -> tuple[int, int]:
        """The width and height of the picture that the shapes of `outputs` are for."""
        assert self.picture_input
        return self._sides(self.picture_input.trial_shape)

    def _sides(self, shape: Shape) -> tuple[int, int]:
        height, width = shape[-2:] if self.is_channels_first else shape[-3:-1]
        return width, height

    def label(self, number: int, classes: int) -> str | None:
        if self.labels and classes not in self._names:
            self._names[classes] = self.labels.for_classes(classes, self.session.notes)
        return self._names.get(classes, {}).get(number) or None

    def misfit(self, wanted: str) -> MisfitError:
        found = ", ".join(map(str, self.outputs)) or "no outputs"
        return MisfitError(f"--task {self.name} needs {wanted}, and the model gives {found}")


def locate(view: View | None, x: float, y: float, is_clipped: bool = True) -> tuple[float, float]:
    """From fractions of the input to the answer's own units, without false precision."""
    x, y = float(x), float(y)
    if view:
        x, y = view.point(x, y) if is_clipped else (view.left + x * view.width, view.top + y * view.height)
    return (round(x, 1), round(y, 1)) if view else (round(x, 4), round(y, 4))


def rounded(value: float) -> float:
    """Rounds to the digits that float32 holds, so that 0.9 is not printed as 0.8999999761581421."""
    return float(f"{value:.7g}")
