"""Draws marks on a picture, in proportion to its size."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ...schema import Array

_Point = tuple[float, float]
_COLOURS = np.frombuffer(
    bytes.fromhex("00e5ff ff5c8a ffd400 ff8a3d 7cff4f c58cff 4f9dff ff6bf0 2ee6a8 ffb3a1 d7ff8a b8c4ff"), np.uint8
).reshape(-1, 3)  # all light enough for black text
_LONGEST_CAPTION = 40
_MOST_LARGE_DOTS = 100


class Canvas:
    """`number` picks a colour, so that a class looks the same in every picture."""

    def __init__(self, picture: Any) -> None:
        from PIL import ImageDraw  # not at the top, since most jobs draw nothing

        self.picture, self._pen = picture, ImageDraw.Draw(picture)
        self._width = max(1, round(max(picture.size) / 300))
        self._text_size = max(10, round(max(picture.size) / 40))
        self._font = _font(self._text_size)

    def box(self, corners: tuple[float, float, float, float], caption: str, number: int) -> None:
        (left, right), (top, bottom) = sorted(corners[::2]), sorted(corners[1::2])
        self._pen.rectangle((left, top, right, bottom), outline=_colour(number), width=self._width)
        self._caption((left, top - self._text_size * 1.3), caption, number)

    def outline(self, corners: Sequence[_Point], caption: str, number: int) -> None:
        self._pen.line([*corners, corners[0]], _colour(number), self._width)
        x, y = min(corners, key=lambda corner: corner[1])
        self._caption((x, y - self._text_size * 1.3), caption, number)

    def skeleton(self, points: Mapping[int, _Point], bones: Iterable[tuple[int, int]], number: int) -> None:
        """`bones` join the points with those keys, where both are there."""
        for start, end in bones:
            if start in points and end in points:
                self._pen.line((points[start], points[end]), _colour(number), self._width + 1)
        is_mesh = len(points) > _MOST_LARGE_DOTS
        radius, rim = (self._width * 0.5 + 1, None) if is_mesh else (2 * self._width + 1, "black")
        for x, y in points.values():
            self._pen.ellipse((x - radius, y - radius, x + radius, y + radius), _colour(number), rim)

    def dot(self, point: _Point, caption: str, number: int) -> None:
        self.skeleton({0: point}, (), number)
        self._caption((point[0] + 3 * self._width + 2, point[1] - self._text_size * 1.3), caption, number)

    def tint(self, mask: Array) -> None:
        """Colours each pixel by its class, except for the background, class 0."""
        from PIL import Image

        opacity = np.where(mask > 0, np.uint8(150), np.uint8(0))
        self.picture.paste(Image.fromarray(_COLOURS[mask % len(_COLOURS)]), mask=Image.fromarray(opacity))

    def legend(self, line: int, caption: str, number: int) -> None:
        self._caption((self._text_size / 2, self._text_size * (0.5 + 1.5 * line)), caption, number)

    def _caption(self, corner: _Point, text: str, number: int) -> None:
        text = " ".join(text.split())[:_LONGEST_CAPTION]
        width, height = self._font.getlength(text) + 4, self._text_size * 1.3
        x, y = max(0, min(corner[0], self.picture.width - width)), max(0, corner[1])
        self._pen.rectangle((x, y, x + width, y + height), _colour(number))
        self._pen.text((x + 2, y), text, "black", self._font)


@cache
def _font(size: int) -> Any:
    from PIL import ImageFont

    return ImageFont.load_default(size)


def _colour(number: int) -> tuple[int, ...]:
    return tuple(_COLOURS[number % len(_COLOURS)].tolist())
