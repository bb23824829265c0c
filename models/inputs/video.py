"""The frames of a video, decoded one at a time through PyAV."""

import io
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO

from PIL import Image

from ..files import File
from ..settings import Notes
from .pictures import Still, Timing

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

_SUFFIXES = ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .mts .m2ts .ts .wmv .flv .3gp .ogv .h264 .h265 .mjpeg .y4m"
# FFmpeg also knows playlists, which would make it open other files and addresses.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,h264,hevc,mjpeg,jpeg_pipe,yuv4mpegpipe"
USUAL_RATE = Fraction(25)


def is_video(name: str) -> bool:
    return Path(name).suffix.lower() in _SUFFIXES.split()


def require_pyav() -> ModuleType:
    try:
        import av
    except ImportError as error:
        raise RuntimeError("video needs the `video` extra: pip install av") from error
    return av


def video_stills(source: File | Path, notes: Notes) -> Iterator[Still]:
    """A path is read as the frames are needed, so memory does not grow with the video's length."""
    av = require_pyav()
    try:
        with _opened(source) as file, av.open(file, container_options={"format_whitelist": _CONTAINERS}) as container:
            yield from _decoded(container, notes)
    except (av.FFmpegError, OSError) as error:
        reason = error.strerror or error
        raise ValueError(f"the video cannot be read ({reason}). It may be damaged or cut short.") from error


def _opened(source: File | Path) -> BinaryIO:
    return io.BytesIO(source.content) if isinstance(source, File) else source.open("rb")


def _decoded(container: "InputContainer", notes: Notes) -> Iterator[Still]:
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        raise ValueError("the video cannot be read: it has no stream of pictures that PyAV can decode")
    video = next(each for each in container.streams.video if each.index == stream.index)
    rate, start = video.guessed_rate or video.average_rate or USUAL_RATE, None
    count = video.frames or round((container.duration or 0) * rate / 1_000_000)  # the duration is in microseconds
    packets = number = 0
    for packet in container.demux(video):
        packets += packet.size > 0
        for frame in packet.decode():
            seconds = (
                Fraction(number) / rate if frame.pts is None or not frame.time_base else frame.pts * frame.time_base
            )
            start = seconds if start is None else start
            number += 1
            yield Still(_upright(frame, video.sample_aspect_ratio), count, Timing(seconds - start, rate))
    if not number:
        raise ValueError("it holds no frames")
    if packets < video.frames:
        notes.warn(f"the video should have {video.frames} frames, and has only {packets}. It may be cut short.")


def _upright(frame: "VideoFrame", pixel_shape: Fraction | None) -> Image.Image:
    """As a player shows it. Phones store a turn to make, and some cameras' pixels are not square."""
    width = round(frame.width * pixel_shape) if pixel_shape and 1 / 4 <= pixel_shape <= 4 else frame.width
    picture = Image.fromarray(frame.reformat(width, frame.height, "rgb24").to_ndarray())
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture
