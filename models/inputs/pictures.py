"""Fits pictures to an input's size and layout."""

import math
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ...schema import Array, Shape
from ..session import Port
from ..settings import Resize

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
LETTERBOX_GREY = 114  # what YOLO is trained with
_LARGEST_FREE_SIDE = 1024
_FREE_SIDE_STEP = 32  # networks halve their input, commonly five times
_SUFFIXES = ".jpg .jpeg .jfif .png .apng .bmp .gif .webp .tif .tiff .avif .heic .ppm .pgm .pbm .pnm .tga .jp2 .ico"


@dataclass(frozen=True)
class Layout:
    """How an input holds a picture. A side of -1 is free."""

    height: int
    width: int
    channels: int
    order: Literal["NHWC", "NCHW", "HWC", "CHW", "NHW", "HW", "flat"]

    def arrange(self, pixels: Array) -> Array:
        """From [height, width, channels] to this layout."""
        if self.order == "flat":
            return pixels.reshape(1, -1)
        pixels = pixels.transpose(2, 0, 1) if "CHW" in self.order else pixels if "C" in self.order else pixels[..., 0]
        return pixels[None] if "N" in self.order else pixels


class Timing(NamedTuple):
    """When a frame of a video or an animation is shown."""

    seconds: Fraction
    rate: Fraction  # frames a second


class Still(NamedTuple):
    """One picture of a file, upright, in 8-bit RGBA or RGB."""

    picture: Image.Image
    file_frames: int  # how many the file has, or 0 if it does not say
    timing: Timing | None


@dataclass(frozen=True)
class View:
    """A picture, and the part of it that the model sees, in its pixels. A letterbox sees beyond the edges."""

    picture: Image.Image
    left: float
    top: float
    width: float
    height: float
    timing: Timing | None = None

    def point(self, x: float, y: float) -> tuple[float, float]:
        """From fractions of the model's input to pixels of the picture."""
        x, y = self.left + x * self.width, self.top + y * self.height
        return min(max(x, 0.0), float(self.picture.width)), min(max(y, 0.0), float(self.picture.height))


def is_picture(name: str) -> bool:
    return Path(name).suffix.lower() in _SUFFIXES.split()


def layout_of(port: Port) -> Layout | None:
    shape = port.signature
    match shape:
        case _ if port.tensor.dtype.kind not in "fiuV" or 0 in shape:
            return None
        case (_, height, width, channels) if channels in _MODES:
            layout = Layout(height, width, channels, "NHWC")
        case (_, channels, height, width) if channels in _MODES:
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


def input_size(layout: Layout, picture: Image.Image, chosen: Shape | None) -> tuple[int, int]:
    """Width and height. Free sides follow `chosen`, a height and a width, or else the picture."""
    shrink = min(1, _LARGEST_FREE_SIDE / max(picture.size))
    width, height = (max(1, round(side * shrink / _FREE_SIDE_STEP)) * _FREE_SIDE_STEP for side in picture.size)
    if chosen and min(layout.height, layout.width) < 0:
        if len(chosen) != 2 or min(chosen) < 1:
            raise ValueError("for a picture, --shape is a height and a width, such as 256,320")
        height, width = chosen
    return layout.width if layout.width > 0 else width, layout.height if layout.height > 0 else height


def fit_picture(
    picture: Image.Image, size: tuple[int, int], channels: int, resize: Resize, padding: int = LETTERBOX_GREY
) -> tuple[Array, View]:
    """Pixels as [height, width, channels], from 0 to 255."""
    if picture.mode == "RGBA" and channels != 4:  # what lies under a transparent pixel is arbitrary
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    (width, height), filter = size, Image.Resampling.BILINEAR
    ratios = picture.width / width, picture.height / height
    across, down = ratios if resize == "stretch" else [(max if resize == "letterbox" else min)(ratios)] * 2
    if resize == "letterbox":
        inner = max(1, round(picture.width / across)), max(1, round(picture.height / down))
        x, y = (width - inner[0]) // 2, (height - inner[1]) // 2
        across, down = picture.width / inner[0], picture.height / inner[1]
        fitted = Image.new(picture.mode, size, (padding, padding, padding, 255)[: len(picture.mode)])
        fitted.paste(picture.resize(inner, filter), (x, y))
        left, top = -x * across, -y * down
    else:
        fitted = picture.resize(size, filter) if resize == "stretch" else ImageOps.fit(picture, size, filter)
        left, top = (picture.width - width * across) / 2, (picture.height - height * down) / 2
    pixels = np.asarray(fitted.convert(_MODES[channels])).reshape(height, width, channels)
    return pixels, View(picture, left, top, width * across, height * down)
