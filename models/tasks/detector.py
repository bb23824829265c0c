"""What the tasks that find boxes share."""

from collections.abc import Sequence

from PIL import Image

from ...schema import Array
from ..inputs.pictures import View
from .answers import Detection
from .drawing import Canvas
from .task import Task, locate, rounded


class Detector(Task):
    def decode(self, values: Sequence[Array], view: View | None) -> list[Detection]:
        raise NotImplementedError

    def detection(self, number: int, classes: int, score: float, corners: Array, view: View | None) -> Detection:
        """`corners` are left, top, right and bottom, as fractions of the input."""
        box = (*locate(view, *corners[:2]), *locate(view, *corners[2:]))
        return Detection(number, self.label(number, classes), rounded(score), box)

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        canvas = Canvas(view.picture)
        for found in reversed(self.decode(values, view)):  # the best ends up on top
            canvas.box(found.box, f"{found.label or f'class {found.number}'}: {found.score:.0%}", found.number)
        return canvas.picture
