"""From one file or array to the frames of one input."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...schema import Array
from ...system.caching import cached_property
from ..files import File, naming
from ..session import Port, Session
from ..settings import Notes, Preset, Resize
from .arrays import from_json, named_dtype, read_json_lines, read_numpy, reshaped
from .features import Preprocessor, in_whole_frames
from .fitting import exactly, split_frames, to_stored
from .flattening import note_flattening
from .formats import suffix_by_content
from .frame import Frame
from .number_files import is_stated_raw, read_numbers
from .picture_files import picture_stills
from .pictures import LETTERBOX_GREY, Layout, Still, fit_picture, input_size, is_picture, layout_of
from .scaling import choose_scaling
from .sound import is_sound, sound_windows
from .video import is_video, video_stills

CONTAINER_SUFFIXES = (".npz", ".json", ".jsonl", ".ndjson")
"""Of the files that may name the inputs that their parts are for."""
_DONE = {"stretch": "stretched", "crop": "cropped", "letterbox": "letterboxed"}


@dataclass(frozen=True)
class Values:
    """An array that needs no more reading."""

    name: str
    array: Array


@dataclass(frozen=True)
class Reader:
    """The fields after `session` are what is usual for the model's task."""

    session: Session
    resize: Resize = "stretch"
    preset: Preset | None = None
    padding: int = LETTERBOX_GREY  # the level of a letterbox's bars
    takes_earlier_mask: bool = False

    @cached_property
    def _preprocessor(self) -> Preprocessor:
        return Preprocessor(self.session)

    def _sound(self, file: File, port: Port) -> Iterator[Frame]:
        if self.session.settings.features is not None:
            yield from self._preprocessor.frames(file, port)
            return
        for time, window in sound_windows(file, self.session, port):
            yield Frame(f"{file.name}, {time}", to_stored(window, port), real=window)

    def frames(self, source: File | Values | Path, port: Port) -> Iterator[Frame]:
        """A path is that of a video, which is not read whole."""
        name, notes = str(source) if isinstance(source, Path) else source.name, self.session.notes
        with naming(name):
            if isinstance(source, Path):
                yield from self._pictures(name, video_stills(source, notes), port)
                return
            if isinstance(source, File) and port.tensor.type != "string":
                kind = self._telling_name(source)
                if is_picture(kind) or is_video(kind):
                    stills = video_stills(source, notes) if is_video(kind) else picture_stills(source, notes)
                    yield from self._pictures(name, stills, port)
                    return
            settings = self.session.settings
            if settings.preset or settings.mean is not None or settings.std is not None:
                self.session.notes.warn(
                    "--preset, --mean and --std scale pictures only; other inputs go in as they are"
                )
            if isinstance(source, File) and is_sound(self._telling_name(source)):
                yield from self._sound(source, port)
            else:
                yield from self._numbers(source, port)

    def _telling_name(self, file: File) -> str:
        """Its name, with the suffix that its content calls for if its own tells nothing."""
        is_told = is_picture(file.name) or is_sound(file.name) or is_video(file.name)
        if is_told or is_stated_raw(file, self.session.settings):
            return file.name
        return f"file{suffix_by_content(file.content) or file.suffix}"

    def _pictures(self, name: str, stills: Iterator[Still], port: Port) -> Iterator[Frame]:
        if (layout := layout_of(port)) is None:
            raise ValueError(f"it is a picture or a video, and input {port} does not have the shape of a picture")
        for number, still in enumerate(stills, 1):
            source = name if still.file_frames == 1 else f"{name}, frame {number}"
            yield self._picture(source, still, layout, port)

    def _picture(self, source: str, still: Still, layout: Layout, port: Port) -> Frame:
        settings, notes = self.session.settings, self.session.notes
        picture, resize = still.picture, settings.resize or self.resize
        width, height = input_size(layout, picture, tuple(settings.shape or ()))
        pixels, view = fit_picture(picture, (width, height), layout.channels, resize, self.padding)
        if self.takes_earlier_mask and layout.channels == 4 and pixels[..., 3].min() == 255:
            notes.assume("the input's fourth channel is for an earlier mask, and is left empty")
            pixels = pixels * np.array([1, 1, 1, 0], np.uint8)
        scaling, origin = choose_scaling(self.session, port, layout, self.preset)
        colours = {1: "grey", 3: "RGB", 4: "RGBA"}[layout.channels]
        notes.assume(f"pictures are {_DONE[resize]} to {width}x{height} {colours}, {layout.order}")
        notes.assume(f"pixels are scaled by {scaling} ({origin})")
        real, losses = layout.arrange(scaling.apply(pixels)), Notes()
        if port.tensor.dtype.kind in "iu" and not port.quantization and (real != np.rint(real)).any():
            raise ValueError(f"input {port} takes whole pixel values. Leave out --preset, --mean and --std.")
        values = to_stored(real, port, losses)
        notes.warnings |= losses.warnings
        if "N" in layout.order and port.shape[0] > 1:
            notes.assume(f"the picture is repeated, to fill a batch of {port.shape[0]}")
            values = np.repeat(values, port.shape[0], axis=0)
        return Frame(source, values, replace(view, timing=still.timing), file_frames=still.file_frames, real=real)

    def _numbers(self, source: File | Values, port: Port) -> Iterator[Frame]:
        settings, notes = self.session.settings, self.session.notes
        values = source.array if isinstance(source, Values) else self._array(source, port)
        values = values if settings.shape else in_whole_frames(values, port, self.session)
        if settings.dtype and values.dtype.kind in "biuf":
            values = exactly(values, named_dtype(settings.dtype))
        values = reshaped(values, settings.shape)
        frames = split_frames(values, port, notes)
        note_flattening(values.shape, port, self.session)
        is_stored = values.dtype == port.tensor.dtype and values.dtype.kind in "iu"
        stored = frames if is_stored else to_stored(frames, port, notes)
        is_batch = len(port.shape) > 1 and port.shape[0] == 1
        for number in range(len(stored)):
            frame, real = stored[number, ...], None if is_stored else frames[number, ...]
            name = f"{source.name}, frame {number + 1}" if len(stored) > 1 else source.name
            yield Frame(name, frame, samples=len(frame) if is_batch else 1, file_frames=len(stored), real=real)

    def _array(self, file: File, port: Port) -> Array:
        if port.tensor.type == "string" and file.suffix != ".npy":
            return np.array(file.content, object)
        return read_numbers(file, port, self.session.settings, self.session.notes)


def unpack(file: File) -> list[tuple[str | None, File | Values]]:
    """What a file holds, with the name of the input that each part is for. Only .npz and JSON give names."""
    with naming(file.name):
        if file.suffix not in CONTAINER_SUFFIXES:
            return [(None, file)]
        if file.suffix == ".npz":
            content = read_numpy(file)
        else:
            content = file.json() if file.suffix == ".json" else read_json_lines(file.text())
        if not isinstance(content, dict):
            return [(None, Values(file.name, from_json(content)))]
        if not content:
            raise ValueError("it holds no arrays")
        return [(name, Values(file.name, from_json(value))) for name, value in content.items()]
