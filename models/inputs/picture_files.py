"""Decodes a picture file: one picture, the frames of an animation, or the pages of a TIFF."""

import io
import math
import struct
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from ...schema import Array
from ..files import File
from ..settings import MissingOptionError
from .pictures import Box, Size, Still, Timing

_WITH_FRAMES = ("GIF", "PNG", "WEBP", "AVIF", "TIFF")  # the further pictures in a phone's JPEG are depth and gain maps
_TIFF_SUBFILE_TYPE, _IS_THUMBNAIL_OR_MASK = 254, 0b101
_ORIENTATION = 0x0112  # an EXIF tag, whose values follow
_ON_ITS_SIDE, _MIRRORS_X, _MIRRORS_Y = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)
_USUAL_MILLISECONDS = 100  # how long browsers show a frame that has no time of its own
_LARGEST_14_BIT_LEVEL = 2**14 - 1
_MOST_JPEG_PIXELS = 2**28
# Pillow warns of an attack at a size that ordinary cameras reach. It still refuses twice that size.
_without_size_warning = partial(warnings.catch_warnings, action="ignore", category=Image.DecompressionBombWarning)
_OVERSAMPLING = 2  # a picture is reduced to no less than this many times the model's size before it is filtered


class Decoded(Still):
    def __init__(self, picture: Image.Image) -> None:
        self._picture, self.size = picture, picture.size

    @classmethod
    def of(cls, pixels: Array) -> "Decoded":
        return cls(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))

    def resized(self, size: Size, box: Box | None, channels: int) -> Array:
        picture = self._picture if channels == 4 else _on_white(self._picture)
        fitted = picture.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=2 * _OVERSAMPLING)
        return np.asarray(fitted.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])).reshape(*size[::-1], channels)

    def picture(self) -> Image.Image:
        return _on_white(self._picture).convert("RGB")


class _Jpeg(Still):
    """A JPEG can be decoded at a half, a quarter or an eighth of its size, in much less time and memory."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._opened: JpegImageFile | None = JpegImageFile(io.BytesIO(content))
        self._orientation = self._opened.getexif().get(_ORIENTATION)
        width, height = self._opened.size
        if width * height > _MOST_JPEG_PIXELS:
            raise ValueError(f"it has {width}x{height} pixels, and the most is {_MOST_JPEG_PIXELS:,}. Make it smaller.")
        self.size = (height, width) if self._orientation in _ON_ITS_SIDE else (width, height)

    def resized(self, size: Size, box: Box | None, channels: int) -> Array:
        left, top, right, bottom = box or (0, 0, *self.size)
        reduced, scale = self._decoded(_OVERSAMPLING * max(size[0] / (right - left), size[1] / (bottom - top)))
        # The last row and column of a reduced picture are partly padding. Turning it may bring them to the start.
        x = reduced.size[0] - self.size[0] / scale if self._orientation in _MIRRORS_X else 0
        y = reduced.size[1] - self.size[1] / scale if self._orientation in _MIRRORS_Y else 0
        box = x + left / scale, y + top / scale, x + right / scale, y + bottom / scale
        return reduced.resized(size, box, channels)

    def picture(self) -> Image.Image:
        return self._decoded(1)[0].picture()

    def _decoded(self, least_share: float) -> tuple[Decoded, int]:
        """The upright picture, and how many times it was reduced."""
        with _reading():
            opened, self._opened = self._opened or JpegImageFile(io.BytesIO(self._content)), None
            width, height = opened.size
            draft = opened.draft(None, (math.ceil(width * least_share), math.ceil(height * least_share)))
            ImageOps.exif_transpose(opened, in_place=True)
            scale = round(width / draft[1][2]) if draft else 1
            return Decoded(opened if opened.mode == "RGB" else opened.convert("RGB")), scale


def _on_white(picture: Image.Image) -> Image.Image:
    """The colour under a transparent pixel is arbitrary, so it must not reach the model."""
    if picture.mode != "RGBA":
        return picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise ValueError("it is not a picture that Pillow can read. Convert it to PNG or JPEG.") from error
    except Image.DecompressionBombError as error:
        raise ValueError("it has more pixels than Pillow will decode. Make it smaller, or save it as JPEG.") from error
    except (OSError, SyntaxError, EOFError, IndexError, TypeError, struct.error) as error:
        raise ValueError(f"the picture cannot be read: {error}") from error


def picture_stills(file: File, white_level: float | None) -> Iterator[Still]:
    content = file.content
    with _reading():
        if content.startswith(b"\xff\xd8\xff"):
            yield _Jpeg(content)
            return
        with _without_size_warning():
            opened = Image.open(io.BytesIO(content))
        positions, seconds = _frame_positions(opened), Fraction(0)
        for position in positions:
            with _without_size_warning():
                opened.seek(position)
                picture = _in_8_bits(opened, content, white_level, is_shared=len(positions) > 1)
            still = Decoded(picture)
            still.file_frames = len(positions)
            if len(positions) > 1 and opened.format != "TIFF":
                duration = Fraction(round(opened.info.get("duration") or 0) or _USUAL_MILLISECONDS, 1000)
                still.timing, seconds = Timing(seconds, 1 / duration), seconds + duration
            yield still


def _frame_positions(opened: Image.Image) -> list[int]:
    count = getattr(opened, "n_frames", 1) if opened.format in _WITH_FRAMES else 1
    if opened.format != "TIFF":
        return list(range(bool(opened.info.get("default_image")), count)) or [0]  # an APNG's poster is not a frame
    pages = []
    for position in range(count):
        opened.seek(position)
        if not opened.getexif().get(_TIFF_SUBFILE_TYPE, 0) & _IS_THUMBNAIL_OR_MASK:
            pages.append(position)
    return pages or [0]


def _in_8_bits(opened: ImageFile.ImageFile, content: bytes, white_level: float | None, is_shared: bool) -> Image.Image:
    """The current frame, upright, in RGB or RGBA. If `is_shared`, `opened` is left as it is for the next frame."""
    has_deep_colour = opened.format != "BMP" and any(";16" in str(tile[3]) for tile in opened.tile)
    is_deep_grey, position = opened.mode.startswith("I") or opened.mode == "F", opened.tell()
    picture: Image.Image = opened.copy() if is_shared else opened
    ImageOps.exif_transpose(picture, in_place=True)
    if is_deep_grey:
        picture = _scaled_down(np.nan_to_num(np.asarray(picture)), white_level)
    elif has_deep_colour:
        pixels = np.array(picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
        levels = pixels[..., :3] * np.uint16(256) + _low_bytes(content, position)
        pixels[..., :3] = _scaled_down(levels, white_level)
        picture = Image.fromarray(pixels)
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def _low_bytes(content: bytes, position: int) -> Array | int:
    """Pillow keeps only the high byte of 16-bit colour. Told that the bytes are swapped, it keeps the low one."""
    swaps = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if sys.byteorder == "little" else ";16L"}
    opened = Image.open(io.BytesIO(content))
    opened.seek(position)
    for number, tile in enumerate(opened.tile):
        mode, *others = tile[3] if isinstance(tile[3], tuple) else [str(tile[3])]
        if not mode.startswith("RGB") or mode[-4:] not in swaps:
            return 0
        swapped = mode[:-4] + swaps[mode[-4:]]
        opened.tile[number] = tile._replace(args=(swapped, *others) if others else swapped)
    return np.asarray(ImageOps.exif_transpose(opened))[..., :3]


def _scaled_down(levels: Array, white_level: float | None) -> Image.Image:
    """White is 65535 for integers and 1 for floats. Values that contradict that need --white-level."""
    white, least, most = white_level or (1 if levels.dtype.kind == "f" else 65535), levels.min(), levels.max()
    if least < -white / 255:
        raise ValueError(f"it has values down to {least:g}, and a picture has none below 0. Pass them as .npy instead.")
    is_nearly_black = levels.dtype.kind != "f" and 0 < most <= _LARGEST_14_BIT_LEVEL
    if white_level is None and (is_nearly_black or most > white * (1 + 1 / 255)):
        bits = next((bits for bits in (8, 10, 12, 14, 16, 24) if most < 2**bits), 32)
        raise MissingOptionError(
            f"its brightest value is {most:g}, so it is not clear which value is white. If it has {bits} bits, add "
            f"--white-level {2**bits - 1}. Otherwise give the right value, such as --white-level {white}."
        )
    return Image.fromarray(np.rint((levels * np.float32(255 / white)).clip(0, 255)).astype(np.uint8))
