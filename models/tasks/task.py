"""What every task has in common."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from PIL import Image

from ...schema import Array
from ...system.caching import cached_property
from ..inputs.pictures import LETTERBOX_GREY, Layout, View, layout_of
from ..labels import Labels
from ..session import Port, Session
from ..settings import Preset, Resize, TaskName
from .answers import Finding

_SMALLEST_SIDE = 16


class MisfitError(ValueError):
    """The outputs are not what the task needs."""


class Task:
    """`outputs` are those that are not state. Their values arrive as real numbers, for one sample."""

    name: ClassVar[TaskName]
    exported_as: ClassVar[str | None] = None  # what Ultralytics' metadata calls it
    usual_resize: ClassVar[Resize] = "stretch"
    usual_preset: ClassVar[Preset | None] = None
    usual_threshold: ClassVar[float] = 0.25
    padding: ClassVar[int] = LETTERBOX_GREY
    has_classes: ClassVar[bool] = True
    is_worth_drawing: ClassVar[bool] = True  # so that the command line suggests it

    def __init__(self, session: Session, outputs: Sequence[Port], labels: Labels | None) -> None:
        self.session, self.outputs, self.labels = session, outputs, labels
        self.settings = session.settings
        self.threshold = self.usual_threshold if self.settings.threshold is None else self.settings.threshold
        self._names: dict[int, Mapping[int, str]] = {}

    @property
    def resize(self) -> Resize:
        """How such models are given their pictures."""
        return self.usual_resize

    @property
    def preset(self) -> Preset | None:
        """How such models' pixels are scaled, if that is known."""
        return self.usual_preset

    @property
    def takes_earlier_mask(self) -> bool:
        """Whether the input's fourth channel is for a mask, and not for opacity."""
        return False

    def is_likely(self) -> bool:
        """Whether the model looks made for this task."""
        return False

    def is_possible(self) -> bool:
        """Whether the task is worth naming to the user, when none is likely."""
        return False

    def decode(self, values: Sequence[Array], view: View | None) -> Sequence[Finding]:
        raise NotImplementedError

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        raise ValueError(f"the task is {self.name}, so there is nothing to draw. Save the arrays as .npz instead.")

    def draw_alone(self, values: Sequence[Array]) -> Image.Image:
        """For when the input was not a picture."""
        raise ValueError("there is nothing to draw on, as the input is not a picture")

    @cached_property
    def picture_input(self) -> Port | None:
        """The first input that is plainly a picture."""
        for port in self.session.inputs:
            layout = layout_of(port)
            if (
                layout
                and "C" in layout.order
                and not any(0 < s < _SMALLEST_SIDE for s in (layout.height, layout.width))
            ):
                return port
        return None

    @property
    def layout(self) -> Layout | None:
        return layout_of(self.picture_input) if self.picture_input else None

    @property
    def input_size(self) -> tuple[int, int]:
        """The width and height of the picture that went in last."""
        if not self.picture_input or not self.layout:
            raise self.misfit("a model that takes a picture")
        shape = self.picture_input.tensor.shape
        height, width = shape[-2:] if "CHW" in self.layout.order else shape[-3:-1]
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


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(float))))


def rounded(value: float) -> float:
    """To the digits that float32 holds, so that 0.9 is not printed as 0.8999999761581421."""
    return float(f"{value:.7g}")
