"""From one file or array to the frames of one input."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...schema import Array
from ..files import File, naming
from ..session import Port, Session
from ..settings import Notes, Preset, Resize
from .arrays import from_json, named_dtype, read_numpy, read_raw, reshaped
from .features import Preprocessor, in_whole_frames
from .fitting import exactly, split_frames, to_stored
from .frame import Frame
from .pictures import fit_picture, input_size, is_picture, layout_of, open_picture
from .scaling import choose_scaling
from .sound import is_sound, sound_windows
from .tables import read_table

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_DONE = {"stretch": "stretched", "crop": "cropped", "letterbox": "letterboxed"}


@dataclass(frozen=True)
class Values:
    """An array that needs no more reading."""

    name: str
    array: Array


@dataclass(frozen=True)
class Reader:
    """`resize` and `preset` are what is usual for the model's task."""

    session: Session
    resize: Resize = "stretch"
    preset: Preset | None = None

    @cached_property
    def _preprocessor(self) -> Preprocessor:
        return Preprocessor(self.session)

    def _sound(self, file: File, port: Port) -> Iterator[Frame]:
        if self.session.settings.features is not None:
            yield from self._preprocessor.frames(file, port)
            return
        for time, window in sound_windows(file, self.session, port):
            yield Frame(f"{file.name}, {time}", to_stored(window, port))

    def frames(self, source: File | Values, port: Port) -> Iterator[Frame]:
        with naming(source.name):
            if isinstance(source, File) and is_picture(source.name) and port.tensor.type != "string":
                yield self._picture(source, port)
                return
            settings = self.session.settings
            if settings.preset or settings.mean is not None or settings.std is not None:
                self.session.notes.warn(
                    "--preset, --mean and --std scale pictures only; other inputs go in as they are"
                )
            if isinstance(source, File) and is_sound(source.name):
                yield from self._sound(source, port)
            else:
                yield from self._numbers(source, port)

    def _picture(self, file: File, port: Port) -> Frame:
        settings, notes, layout = self.session.settings, self.session.notes, layout_of(port)
        if layout is None:
            raise ValueError(f"it is a picture, and input {port} does not have the shape of one")
        picture, resize = open_picture(file), settings.resize or self.resize
        width, height = input_size(layout, picture, tuple(settings.shape or ()))
        pixels, view = fit_picture(picture, (width, height), layout.channels, resize)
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
        return Frame(file.name, values, view)

    def _numbers(self, source: File | Values, port: Port) -> Iterator[Frame]:
        settings, notes = self.session.settings, self.session.notes
        values = source.array if isinstance(source, Values) else self._array(source, port)
        values = values if settings.shape else in_whole_frames(values, port, self.session)
        if settings.dtype and values.dtype.kind in "biuf":
            values = exactly(values, named_dtype(settings.dtype))
        frames = split_frames(reshaped(values, settings.shape), port, notes)
        is_stored = values.dtype == port.tensor.dtype and values.dtype.kind in "iu"
        stored = frames if is_stored else to_stored(frames, port, notes)
        is_batch = len(port.shape) > 1 and port.shape[0] == 1
        for number in range(len(stored)):
            frame = stored[number, ...]
            name = f"{source.name}, frame {number + 1}" if len(stored) > 1 else source.name
            yield Frame(name, frame, samples=len(frame) if is_batch else 1)

    def _array(self, file: File, port: Port) -> Array:
        if port.tensor.type == "string" and file.suffix != ".npy":
            return np.array(file.content, object)
        if file.suffix in _TABLE_SUFFIXES:
            return read_table(file.text(), self.session.notes)
        if file.suffix == ".npy":
            return np.asarray(read_numpy(file))
        return read_raw(file, port, self.session.settings, self.session.notes)


def unpack(file: File) -> list[tuple[str | None, File | Values]]:
    """What a file holds, with the name of the input that each part is for. Only .npz and JSON give names."""
    with naming(file.name):
        if file.suffix not in (".npz", ".json"):
            return [(None, file)]
        content = read_numpy(file) if file.suffix == ".npz" else file.json()
        if not isinstance(content, dict):
            return [(None, Values(file.name, from_json(content)))]
        if not content:
            raise ValueError("it holds no arrays")
        return [(name, Values(file.name, from_json(value))) for name, value in content.items()]
