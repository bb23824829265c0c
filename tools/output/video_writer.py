"""Writes pictures as a video, one at a time, through PyAV."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ...models.files import import_extra
from ...models.inputs.pictures import Timing
from ...models.inputs.video import USUAL_RATE

_TICK = Fraction(1, 90_000)  # of a second, as in MPEG
_BT_601 = 6  # FFmpeg's number for the colours that it converts to. Unless told, players take a large video for BT.709.
_OPTIONS = {".webm": {"crf": "30", "b": "0", "cpu-used": "5"}}
_H264_OPTIONS = {"crf": "20", "preset": "veryfast"}


class VideoWriter:
    """The file is made when the first picture comes, and has its size. Others are padded to fit."""

    def __init__(self, path: Path) -> None:
        self._av, self._path = import_extra("av", "video", "video"), path
        self._file: Any = None
        self._container: Any = None
        self._stream: Any = None
        self._last = self._end = self._offset = Fraction(0)  # in seconds

    def add(self, picture: Image.Image, timing: Timing | None) -> None:
        """Frames keep their times. A picture without one, or the start of another video, follows the last frame."""
        timing = timing or Timing(Fraction(0), USUAL_RATE)
        if self._container is None:
            self._open(picture.size, timing.rate)
        elif self._offset + timing.seconds < self._last + _TICK:
            self._offset = self._end - timing.seconds
        self._last = self._offset + timing.seconds
        self._end = self._last + 1 / timing.rate
        frame = self._av.VideoFrame.from_ndarray(np.asarray(self._fitted(picture)), format="rgb24")
        frame.pts, frame.time_base = round(self._last / _TICK), _TICK
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        """Finishes the file, so that it plays even if the run stopped early."""
        if self._container is not None:
            container, self._container = self._container, None
            with self._file, container:
                container.mux(self._stream.encode())

    def _open(self, size: tuple[int, int], rate: Fraction) -> None:
        self._file = self._path.open("wb")  # given a name with a colon, FFmpeg would take it for an address
        self._container = self._av.open(self._file, "w")
        options = _OPTIONS.get(self._path.suffix.lower(), _H264_OPTIONS)
        self._stream = self._container.add_stream(self._container.default_video_codec, rate, options)
        self._stream.width, self._stream.height = (side + side % 2 for side in size)  # colour comes in 2x2 blocks
        self._stream.pix_fmt, self._stream.codec_context.colorspace = "yuv420p", _BT_601
        self._stream.thread_type = "AUTO"  # it encodes on its own threads while the model runs
        self._stream.time_base = self._stream.codec_context.time_base = _TICK

    def _fitted(self, picture: Image.Image) -> Image.Image:
        size = self._stream.width, self._stream.height
        picture = picture if picture.mode == "RGB" else picture.convert("RGB")
        if picture.size == size:
            return picture
        is_close = all(0 <= ours - theirs <= 1 for ours, theirs in zip(size, picture.size, strict=True))
        return picture.crop((0, 0, *size)) if is_close else ImageOps.pad(picture, size)
