"""What every task has in common."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from PIL import Image

from ...schema import Array
from ..inputs.pictures import Layout, View, layout_of
from ..labels import Labels
from ..session import Port, Session
from ..settings import Preset, Resize, TaskName
from .answers import Finding

_SMALLEST_SIDE = 16


class Task:
    """`outputs` are those that are not state. Their values arrive as real numbers, for one sample."""

    name: ClassVar[TaskName]
    resize: ClassVar[Resize] = "stretch"
    preset: ClassVar[Preset | None] = None

    def __init__(self, session: Session, outputs: Sequence[Port], labels: Labels | None) -> None:
        self.session, self.outputs, self.labels = session, outputs, labels
        self.settings = session.settings
        self._names: dict[int, Mapping[int, str]] = {}

    def is_likely(self) -> bool:
        """Whether the model looks made for this task."""
        raise NotImplementedError

    def decode(self, values: Sequence[Array], view: View | None) -> Sequence[Finding]:
        raise NotImplementedError

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        raise ValueError(f"the task is {self.name}, so there is nothing to draw. Save the arrays as .npz instead.")

    @property
    def layout(self) -> Layout | None:
        """That of the first input that is plainly a picture."""
        for layout in filter(None, map(layout_of, self.session.inputs)):
            if "C" in layout.order and not any(0 < side < _SMALLEST_SIDE for side in (layout.height, layout.width)):
                return layout
        return None

    def label(self, number: int, classes: int) -> str | None:
        if self.labels and classes not in self._names:
            self._names[classes] = self.labels.for_classes(classes, self.session.notes)
        return self._names.get(classes, {}).get(number) or None

    def misfit(self, wanted: str) -> ValueError:
        found = ", ".join(map(str, self.outputs)) or "no outputs"
        return ValueError(f"--task {self.name} needs {wanted}, and the model gives {found}")


def locate(view: View | None, x: float, y: float) -> tuple[float, float]:
    """From fractions of the input to the answer's own units, without false precision."""
    x, y = view.point(float(x), float(y)) if view else (float(x), float(y))
    return (round(x, 1), round(y, 1)) if view else (round(x, 4), round(y, 4))


def rounded(value: float) -> float:
    """To the digits that float32 holds, so that 0.9 is not printed as 0.8999999761581421."""
    return float(f"{value:.7g}")
