"""Opens a picture file: one picture, or the frames of an animation, or the pages of a TIFF."""

import io
import struct
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from ..files import File
from ..settings import Notes
from .pictures import Still, Timing

_WITH_FRAMES = ("GIF", "PNG", "WEBP", "AVIF", "TIFF")  # a phone's JPEG holds several too: depth and gain maps
_TIFF_SUBFILE_TYPE, _IS_THUMBNAIL_OR_MASK = 254, 0b101
_USUAL_MILLISECONDS = 100  # what browsers show a frame for, if the file gives it no time
_SMALL_PART = 1 / 4  # of 16 bits: all that a 14-bit sensor reaches


def picture_stills(file: File, notes: Notes) -> Iterator[Still]:
    """Upright, in 8-bit RGBA or RGB."""
    try:
        with Image.open(io.BytesIO(file.content)) as opened:
            positions, seconds = _frame_positions(opened), Fraction(0)
            for position in positions:
                opened.seek(position)
                picture = _in_8_bits(opened, notes)
                duration = Fraction(round(opened.info.get("duration") or 0) or _USUAL_MILLISECONDS, 1000)
                is_animated = len(positions) > 1 and opened.format != "TIFF"
                yield Still(picture, len(positions), Timing(seconds, 1 / duration) if is_animated else None)
                seconds += duration
    except UnidentifiedImageError as error:
        raise ValueError("it is not a picture that Pillow can read. Convert it to PNG or JPEG.") from error
    except (OSError, SyntaxError, EOFError, IndexError, TypeError, struct.error, Image.DecompressionBombError) as error:
        raise ValueError(f"the picture cannot be read: {error}") from error


def _frame_positions(opened: Image.Image) -> list[int]:
    count = getattr(opened, "n_frames", 1) if opened.format in _WITH_FRAMES else 1
    if opened.format != "TIFF":
        return list(range(bool(opened.info.get("default_image")), count)) or [0]  # an APNG's poster is no frame
    pages = []
    for position in range(count):
        opened.seek(position)
        if not opened.getexif().get(_TIFF_SUBFILE_TYPE, 0) & _IS_THUMBNAIL_OR_MASK:
            pages.append(position)
    return pages or [0]


def _in_8_bits(opened: ImageFile.ImageFile, notes: Notes) -> Image.Image:
    # Pillow keeps only the high bytes of 16-bit colour, and forgets how it was stored once it has read it.
    is_deep = opened.mode.startswith("I") or any(
        ";16" in str(tile[3]) and opened.format != "BMP" for tile in opened.tile
    )
    picture = ImageOps.exif_transpose(opened)
    if picture.mode.startswith("I") or picture.mode == "F":
        levels = np.nan_to_num(np.asarray(picture))
        white = 65535 if is_deep else 1 if levels.max() <= 1 else 255
        if levels.min() < -white / 255 or levels.max() > white * (1 + 1 / 255):
            notes.warn(f"the picture has values outside 0 to {white}, which were clipped. Pass them as .npy instead.")
        # Pillow's own conversion clips 16 bits instead of scaling them.
        picture = Image.fromarray(np.rint(levels.clip(0, white) * (255 / white)).astype(np.uint8))
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    if is_deep and np.asarray(picture)[..., :3].max() <= 256 * _SMALL_PART:
        notes.warn(
            "the picture uses a small part of its 16-bit range, so it goes in nearly black. If it has 10, 12 or 14 "
            "bits, scale its values up to 65535, or pass them as .npy."
        )
    return picture
