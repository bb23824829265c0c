"""Decodes videos, and the sound formats that only FFmpeg knows, through PyAV."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ...schema import Array
from ...system.cores import usable_cores
from ..files import File, import_extra
from ..settings import Notes
from .pictures import Box, Size, Still, Timing

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer
    from PIL.Image import Image

# FFmpeg also knows playlists, which would make it open other files and addresses.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,h264,hevc,mjpeg,jpeg_pipe,yuv4mpegpipe,aac"
_UNKNOWN_AVI_FRAMES = 1 << 30  # what FFmpeg states when it writes to a pipe
_ROUNDING = 0.01  # seconds
_MOST_SECONDS_SHORT = 0.5  # a last frame does not always say how long it is shown
_MOST_DECODING_THREADS = 8  # each holds a frame or two
_MOST_FRAMES_AHEAD, _MOST_PIXELS_AHEAD = 8, 1 << 24
USUAL_RATE = Fraction(25)


@contextmanager
def opened_by_pyav(file: File, what: str) -> Iterator["InputContainer"]:
    av = import_extra("av", "video", f"reading this {what}")
    try:
        with file.open() as stream, av.open(stream, container_options={"format_whitelist": _CONTAINERS}) as container:
            yield container
    except (av.FFmpegError, OSError) as error:
        reason = error.strerror or error
        raise ValueError(f"the {what} cannot be read ({reason}). It may be damaged or cut short.") from error


def decoded_frames(stream: Any, file: File, notes: Notes) -> Iterator[Any]:
    """Warns if the file ends before the duration that it states. A trimmed file may well have fewer frames."""
    container, count, end = stream.container, 0, 0.0
    for packet in container.demux():  # of every stream, since the duration is that of the longest
        if (time := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, (time + (packet.duration or 0)) * float(packet.time_base))
        if packet.stream.index == stream.index:
            count += packet.size > 0
            yield from packet.decode()
    kind, seconds = container.format.name.partition(",")[0], (container.duration or 0) / 1_000_000
    stated = {  # for other formats, FFmpeg may only estimate the duration
        "matroska": seconds,
        "flv": seconds,
        "mov": seconds and seconds + (container.start_time or 0) / 1_000_000,
        "avi": float(stream.frames % _UNKNOWN_AVI_FRAMES * stream.time_base),
    }.get(kind, 0)
    if end < stated - (_ROUNDING if kind == "mov" and count < stream.frames else _MOST_SECONDS_SHORT):
        notes.warn(f"{file.name} ends early. It should last {stated:.2f} s, and lasts only {end:.2f} s.")


def _read_ahead(frames: Iterator[Any], count: int) -> Generator[Any, None, None]:
    """Another thread keeps the decoder fed, so that it does not stand still while the model loads and runs."""
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, frames, None) for _ in range(count))
        while (frame := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, frames, None))
            yield frame


class _VideoStill(Still):
    """It is scaled while it is converted to RGB, so a full-size picture is made only to be drawn on."""

    def __init__(self, frame: "VideoFrame", pixel_shape: Fraction | None, scaler_for: Callable[..., Any]) -> None:
        from av.sidedata.sidedata import SideDataContainer

        self._frame, self._scaler_for = frame, scaler_for
        # Phones and editors store a matrix that turns or mirrors the frame: (x, y) goes to (ax + cy, bx + dy).
        # `frame.side_data` would make a reference cycle, which keeps the decoder from using the frame's memory again.
        matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        self._is_on_its_side = abs(b) > abs(a)
        self._steps = [-1 if sign < 0 else 1 for sign in ((b, c) if self._is_on_its_side else (d, a))]
        width = round(frame.width * pixel_shape) if pixel_shape and 1 / 4 <= pixel_shape <= 4 else frame.width
        self.size = (frame.height, width) if self._is_on_its_side else (width, frame.height)

    def resized(self, size: Size, box: Box | None, channels: int) -> Array:
        left, top, right, bottom = box or (0, 0, *self.size)
        whole = round(self.size[0] * size[0] / (right - left)), round(self.size[1] * size[1] / (bottom - top))
        x, y = (whole[0] - size[0]) // 2, (whole[1] - size[1]) // 2  # a box is always in the middle
        pixels = self._upright(whole, {1: "gray", 3: "rgb24", 4: "rgba"}[channels])
        return pixels[y : y + size[1], x : x + size[0]].reshape(size[1], size[0], channels)

    def picture(self) -> "Image":
        from PIL import Image

        return Image.fromarray(self._upright(self.size, "rgb24"))

    def _upright(self, size: Size, format: str) -> Array:
        frame, (width, height) = self._frame, size[::-1] if self._is_on_its_side else size
        # FFmpeg shrinks a frame much faster if it stays in YUV. 4:2:2 has all the colour that it gives to RGB.
        stays_yuv = format == "rgb24" and frame.format.name.startswith("yuv") and height < frame.height
        for step in ("yuv422p", format) if stays_yuv else (format,):
            # The decoder keeps the other cores busy, so threads for scaling would only wait for one another.
            frame = self._scaler_for(size, step).reformat(frame, width, height, step, interpolation="AREA", threads=1)
        pixels = frame.to_ndarray()
        return (pixels.swapaxes(0, 1) if self._is_on_its_side else pixels)[:: self._steps[0], :: self._steps[1]]


def video_stills(file: File, notes: Notes) -> Iterator[Still]:
    with opened_by_pyav(file, "video") as container:
        from av.video.reformatter import VideoReformatter

        best = container.streams.best("video")
        if best is None or best.codec_context is None:
            raise ValueError("the video cannot be read: it has no stream of pictures that PyAV can decode")
        video = next(each for each in container.streams.video if each.index == best.index)
        video.thread_type = "AUTO"  # FFmpeg decodes the next frames on its own threads
        video.thread_count = min(usable_cores() + 4, _MOST_DECODING_THREADS)  # spare ones, since each often waits
        rate, start = video.guessed_rate or video.average_rate or USUAL_RATE, None
        pixel_shape = video.sample_aspect_ratio
        count = video.frames or round((container.duration or 0) * rate / 1_000_000)  # the duration is in microseconds
        scaler_for = cache(lambda size, format: VideoReformatter())  # each keeps the filters for one conversion
        ahead = max(2, min(_MOST_FRAMES_AHEAD, _MOST_PIXELS_AHEAD // max(1, video.width * video.height)))
        with closing(_read_ahead(decoded_frames(video, file, notes), ahead)) as frames:
            for number, frame in enumerate(frames):
                seconds = number / rate if frame.pts is None or not frame.time_base else frame.pts * frame.time_base
                start = seconds if start is None else start
                still = _VideoStill(frame, pixel_shape, scaler_for)
                still.file_frames, still.timing = count, Timing(seconds - start, rate)
                yield still
        if start is None:
            raise ValueError("it holds no frames")
