"""How an input takes pictures: its layout, how a picture is fitted to it, and how the pixels are scaled."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ...schema import Array
from ...system.records import record
from ..session import Port
from ..settings import Fact, Resize
from .scaling import Scaling

if TYPE_CHECKING:
    from fractions import Fraction

    from PIL.Image import Image

COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}
_SMALLEST_SIDE = 16

Size = tuple[int, int]  # width and height
Box = tuple[float, float, float, float]  # left, top, right and bottom


class Layout(NamedTuple):
    """How an input holds a picture. A side of -1 is free."""

    height: int
    width: int
    channels: int
    order: Literal["NHWC", "NCHW", "HWC", "CHW", "NHW", "HW", "flat"]

    def arrange(self, pixels: Array) -> Array:
        """From [frames, height, width, channels] to frames in this layout."""
        if self.order == "flat":
            return pixels.reshape(len(pixels), 1, -1)
        moved = pixels.transpose(0, 3, 1, 2) if "CHW" in self.order else pixels if "C" in self.order else pixels[..., 0]
        return moved[:, None] if "N" in self.order else moved


def layout_of(port: Port) -> Layout | None:
    """None for an input that cannot take a picture."""
    shape = port.signature
    match shape:
        case _ if port.tensor.dtype.kind not in "fiuV" or 0 in shape:
            return None
        case (_, height, width, channels) if channels in COLOURS:
            layout = Layout(height, width, channels, "NHWC")
        case (_, channels, height, width) if channels in COLOURS:
            layout = Layout(height, width, channels, "NCHW")
        case (height, width, 3) if height != 1:
            layout = Layout(height, width, 3, "HWC")
        case (3, height, width):
            layout = Layout(height, width, 3, "CHW")
        case (1 | -1, height, width):
            layout = Layout(height, width, 1, "NHW")
        case (1 | -1, size) if size >= 64 and math.isqrt(size) ** 2 == size:
            layout = Layout(math.isqrt(size), math.isqrt(size), 1, "flat")
        case (height, width) if height > 1:
            layout = Layout(height, width, 1, "HW")
        case _:
            return None
    return None if 1 in (layout.height, layout.width) else layout


def is_made_for_pictures(port: Port) -> bool:
    """Many inputs could take a picture. This is true only of one that has channels and is not tiny."""
    layout = layout_of(port)
    return bool(layout and "C" in layout.order and not any(0 < side < _SMALLEST_SIDE for side in layout[:2]))


class Letterbox(NamedTuple):
    level: int = 114  # of the bars: the grey that YOLO is trained with
    is_centred: bool = True  # or else the picture lies in the top left corner


@record
class PictureFormat:
    layout: Layout
    resize: Fact[Resize]
    scaling: Fact[Scaling] | None  # None if nothing says
    letterbox: Letterbox
    has_mask_channel: bool  # whether a fourth channel is for an earlier mask, and not for opacity
    keeps_size: bool  # whether free sides follow even a large picture, because the output is a picture too


class Timing(NamedTuple):
    """When a frame of a video or an animation is shown."""

    seconds: "Fraction"
    rate: "Fraction"  # frames a second


class Still:
    """One picture of a file. Sizes and boxes are those of the upright picture."""

    size: Size
    file_frames = 1  # how many the file has, or 0 if it does not say
    timing: Timing | None = None

    def resized(self, size: Size, box: Box | None, channels: int) -> Array:
        """The pixels of the picture or of a box in it, as [height, width, channels]."""
        raise NotImplementedError

    def picture(self) -> "Image":
        """A new RGB picture at full size, to draw on."""
        raise NotImplementedError


class View(NamedTuple):
    """The part of a picture that the model sees, in the picture's pixels. A letterbox sees beyond the edges."""

    size: Size  # of the picture
    left: float
    top: float
    width: float
    height: float
    still: Callable[[], Still] | None = None  # it may have to decode the picture again
    timing: Timing | None = None
    input_size: Size | None = None

    def point(self, x: float, y: float) -> tuple[float, float]:
        """From fractions of the model's input to pixels of the picture."""
        x, y = self.left + x * self.width, self.top + y * self.height
        return min(max(x, 0.0), float(self.size[0])), min(max(y, 0.0), float(self.size[1]))


def fit_picture(still: Still, size: Size, form: PictureFormat) -> tuple[Array, View]:
    """The pixels as [height, width, channels], from 0 to 255, and the part of the picture that they show."""
    (width, height), (own_width, own_height), channels = size, still.size, form.layout.channels
    ratios = own_width / width, own_height / height
    if form.resize.value == "stretch":
        return still.resized(size, None, channels), View(still.size, 0, 0, own_width, own_height)
    if form.resize.value == "crop":
        left, top = (max(0, (own - side * min(ratios)) / 2) for own, side in zip(still.size, size, strict=True))
        pixels = still.resized(size, (left, top, own_width - left, own_height - top), channels)
        return pixels, View(still.size, left, top, own_width - 2 * left, own_height - 2 * top)
    inner_width, inner_height = (max(1, round(side / max(ratios))) for side in still.size)
    x, y = ((width - inner_width) // 2, (height - inner_height) // 2) if form.letterbox.is_centred else (0, 0)
    pixels = np.full((height, width, channels), form.letterbox.level, np.uint8)
    pixels[..., 3:] = 255
    pixels[y : y + inner_height, x : x + inner_width] = still.resized((inner_width, inner_height), None, channels)
    across, down = own_width / inner_width, own_height / inner_height
    return pixels, View(still.size, -x * across, -y * down, width * across, height * down)
