"""Reads one source into blocks of frames for one input."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np

from ...schema import Array
from ...system.caching import cached_property
from ..files import File, naming
from ..settings import MissingOptionError, Notes
from .arrays import CONTAINER_SUFFIXES, named_arrays, named_dtype, read_numbers, reshaped
from .blocks import Block, Names, Part, Values, joined
from .features import feature_blocks
from .fitting import exactly, note_flattening, split_frames, to_stored
from .formats import InputFormat
from .pictures import COLOURS, PictureFormat, Size, Still, fit_picture
from .sound import opened_sound, sample_blocks
from .sources import Sentence, Source, kind_of_source, part_for

_DONE = {"stretch": "stretched", "crop": "cropped", "letterbox": "letterboxed"}
_BYTES = bytes(range(256))
_LARGEST_FREE_SIDE = 1024
_FREE_SIDE_STEP = 32  # networks commonly halve their input five times


class Reader:
    def __init__(self, form: InputFormat) -> None:
        self.form, self._session, self._port = form, form.session, form.port
        self._input_sizes: dict[Size, Size] = {}  # by the size of the picture

    def blocks(self, source: Source, latest: list[Still]) -> Iterator[Block]:
        """The last picture is put in `latest`, which the answers share. So it can be drawn without being read again."""
        with naming(source.name):
            is_text = self._port.tensor.type == "string"
            kind = "numbers" if is_text else kind_of_source(source, self._session.settings, self._port)
            if kind in ("sound", "numbers") and self._session.settings.has_scaling:
                self._session.notes.warn("--preset, --mean and --std scale pictures only, and not other inputs")
            if isinstance(source, File) and kind != "numbers":
                yield from self._sound(source) if kind == "sound" else self._pictures(source, kind == "video", latest)
            else:
                yield from (self._pixel_arrays if kind == "picture" else self._numbers)(self._values(source))

    # Pictures.

    @cached_property
    def _picture(self) -> PictureFormat:
        if (form := self.form.picture) is None:
            raise ValueError(f"it is a picture or a video, and input {self._port} does not have the shape of a picture")
        if form.scaling is None:
            raise MissingOptionError(*self.form.picture_questions())
        if not form.scaling.value.fits(channels := form.layout.channels):
            advice = f"give one value or {channels}, and no std of zero"
            raise ValueError(f"{form.scaling.value} does not suit input {self._port}: {advice}")
        return form

    def _pictures(self, file: File, is_video: bool, latest: list[Still]) -> Iterator[Block]:
        if is_video:
            from .video import video_stills

            stills = partial(video_stills, file, self._session.notes)
        else:
            from .picture_files import picture_stills

            stills = partial(picture_stills, file, self._session.settings.white_level)
        form, replay = self._picture, _Replay(file, stills, latest)
        for number, still in enumerate(stills()):
            pixels, view = fit_picture(still, size := self._input_size(still.size), form)
            again = partial(replay.still, number, weakref.ref(still))
            view = view._replace(still=again, timing=still.timing, input_size=size)
            source = file.name if still.file_frames == 1 else f"{file.name}, frame {number + 1}"
            latest[:] = [still]
            yield replace(self._scaled(pixels[None], [source], still.file_frames), views=[view], keeps_alive=still)

    def _pixel_arrays(self, source: Values) -> Iterator[Block]:
        form, done = self._picture, 0
        for values, _ in source.parts():
            pixels = values.reshape(*values.shape[:3], -1)
            size = self._input_size((pixels.shape[2], pixels.shape[1]))
            groups: Iterable[Array] = [pixels]
            if pixels.shape[1:] != (size[1], size[0], form.layout.channels):
                from .picture_files import Decoded

                groups = (fit_picture(Decoded.of(each), size, form)[0][None] for each in pixels)
            for group in groups:
                numbers, done = np.arange(done, done + len(group)), done + len(group)
                yield self._scaled(group, Names(lambda k: f"{source.name}, frame {k + 1}", numbers), source.rows)

    def _input_size(self, own: Size) -> Size:
        """Free sides follow --shape, or else the picture. If the model refuses that, they become multiples of 32."""
        form, chosen = self._picture, self._session.settings.shape
        layout = form.layout

        def where_free(width: int, height: int) -> Size:
            return layout.width if layout.width > 0 else width, layout.height if layout.height > 0 else height

        if min(layout.height, layout.width) > 0:
            return where_free(0, 0)
        if chosen:
            if len(chosen) != 2 or min(chosen) < 1:
                raise ValueError("for a picture, --shape is a height and a width, such as 256,320")
            return where_free(chosen[1], chosen[0])
        if own not in self._input_sizes:
            shrink = 1 if form.keeps_size else min(1, _LARGEST_FREE_SIDE / max(own))
            size = where_free(*(max(1, round(side * shrink)) for side in own))
            shape = layout.arrange(np.empty((1, size[1], size[0], layout.channels), np.uint8)).shape[1:]
            if self._session.output_shapes({self._port: shape}) is None:
                size = where_free(*(max(1, round(side / _FREE_SIDE_STEP)) * _FREE_SIDE_STEP for side in size))
            self._input_sizes[own] = size
        return self._input_sizes[own]

    def _scaled(self, pixels: Array, sources: "list[str] | Names", file_frames: int) -> Block:
        """`pixels` are [frames, height, width, channels]."""
        form, port, notes = self._picture, self._port, self._session.notes
        assert form.scaling
        layout, scaling, (_, height, width, _) = form.layout, form.scaling.value, pixels.shape
        if form.has_mask_channel and pixels[..., 3].min() == 255:
            notes.assume("the input's fourth channel is for an earlier mask, and is left empty")
            pixels = pixels * np.array([1, 1, 1, 0], np.uint8)
        colours = COLOURS[layout.channels]
        notes.assume(f"pictures are {_DONE[form.resize.value]} to {width}x{height} {colours}, {layout.order}")
        if form.scaling.reason:  # a scaling that is only being tried has none
            notes.assume(f"pixels are scaled by {scaling} ({form.scaling.reason})")
        levels, ordered = self._levels, pixels[..., ::-1] if scaling.is_bgr else pixels
        if levels is None:
            values = layout.arrange(to_stored(scaling.apply(pixels), port, notes))
        else:
            values = layout.arrange(ordered.view(levels.dtype) if levels.tobytes() == _BYTES else levels.take(ordered))
        if "N" in layout.order and port.shape[0] > 1:
            notes.assume(f"the picture is repeated, to fill a batch of {port.shape[0]}")
            values = np.repeat(values, port.shape[0], axis=1)
        return Block(values, sources, (), file_frames, lambda: layout.arrange(scaling.apply(pixels[:1]))[0])

    @cached_property
    def _levels(self) -> Array | None:
        """The stored value for each of the 256 levels of a pixel. None if the channels differ, or some are clipped."""
        assert self._picture.scaling
        real, losses = self._picture.scaling.value.apply(np.arange(256, dtype=np.uint8)[:, None]), Notes()
        if self._port.tensor.dtype.kind in "iu" and not self._port.quantization and (real != np.rint(real)).any():
            raise ValueError(f"input {self._port} takes whole pixel values. Leave out --preset, --mean and --std.")
        levels = to_stored(real[:, 0], self._port, losses)
        return None if losses.warnings or (real != real[:, :1]).any() else levels

    # Sound.

    def _sound(self, file: File) -> Iterator[Block]:
        form, port, session = self.form.sound, self._port, self._session
        if questions := self.form.sound_questions(file):
            raise MissingOptionError("\n".join(questions))
        with opened_sound(file, session.notes) as sound:
            if not (form and (rate := form.rate_for(sound.rate, port))):
                raise ValueError(f"it is a sound, and input {port} takes a picture")
            if form.preprocessor and form.hop:
                yield from feature_blocks(file.name, sound, rate, form.hop, form.preprocessor, port, session)
            else:
                yield from sample_blocks(file.name, sound, rate, port, session.notes)

    # Numbers and text.

    def _values(self, source: Source) -> Values:
        if isinstance(source, Values):
            return source
        text = source.text if isinstance(source, Sentence) else self.form.tokenizer.text_in(source)
        if text is not None and self._port in self.form.tokenizer.ports:
            return Values.of(source.name, self.form.tokenizer.encode(text)[self._port])
        assert isinstance(source, File)
        if source.suffix in CONTAINER_SUFFIXES:
            arrays = named_arrays(source, source.suffix)
            return [*arrays.values()][part_for(self._port, [*arrays], "it")]
        if self._port.tensor.type == "string" and source.suffix != ".npy":
            return Values.of(source.name, np.array(source.content, object))
        return read_numbers(source, self._port, self._session.settings, self._session.notes)

    def _numbers(self, source: Values) -> Iterator[Block]:
        port, settings, notes, done = self._port, self._session.settings, self._session.notes, 0
        for (values, lines), is_whole_file in self._in_whole_frames(source):
            values = values.astype(values.dtype.newbyteorder("="), copy=False)
            if settings.dtype and values.dtype.kind in "biuf":
                values = exactly(values, named_dtype(settings.dtype))
            real = split_frames(values, port, notes)
            if not done:
                note_flattening(values.shape, port, self._session)
            is_batch = len(port.shape) > 1 and port.shape[0] == 1 < real.shape[1]
            if is_batch and self.form.takes_one_row_at_a_time:
                real, is_batch = real.reshape(-1, 1, *real.shape[2:]), False
            count = real.shape[1] if is_batch else len(real)
            names = _names(source.name, lines, done, count, is_whole_file)
            total = count if is_whole_file else source.rows * count // len(values)
            is_stored = values.dtype == port.tensor.dtype and values.dtype.kind in "iu"
            stored = real if is_stored else to_stored(real, port, notes)
            if port.quantization and not is_stored:
                tensor = port.tensor
                notes.assume(
                    f"the values are real numbers, quantized for {port.name!r} with scale {tensor.scale:.6g} and zero "
                    f"point {tensor.zero_point}; if they are quantized already, add --dtype {tensor.type}"
                )
            first_real = None if is_stored else partial(real.__getitem__, (0, ...))
            if is_batch:
                yield Block(stored, [source.name], (), 1, first_real, row_sources=names)
            else:
                yield Block(stored, names, (), total, first_real)
            done += count

    def _in_whole_frames(self, source: Values) -> Iterator[tuple[Part, bool]]:
        """Regroups the parts of an array so that no frame is split. Each comes with whether it is the whole array."""
        port, shape, notes, parts = self._port, self._session.settings.shape, self._session.notes, iter(source.parts())
        held = list(islice(parts, 2)) or [Part(np.empty(0))]
        # A model that streams a few rows at a time may be given a table that does not fill its last frame.
        is_streaming = self._session.is_stateful or self.form.model_hands_back_state
        if is_streaming and len(held) == 1 and held[0].values.ndim == 3 and len(held[0].values) == 1 and not shape:
            held = [Part(held[0].values[0])]  # the table has a batch axis in front
        size, row = math.prod(port.shape), math.prod(held[0].values.shape[1:])
        is_fixed = -1 not in port.signature or self.form.takes_one_row_at_a_time
        step = size // row if is_fixed and row and size % row == 0 and not shape else 0  # the rows of one frame
        has_spare_rows = is_streaming and row > 1 and len(held[0].values) > step > 0 and len(held[0].values) % step
        if not step or (len(held) == 1 and not has_spare_rows):
            whole = joined([*held, *parts])
            yield (Part(reshaped(whole.values, shape)) if shape else whole), True
            return
        rest, done = list[Part](), 0
        for part in chain(held, parts):
            rest.append(part)
            if (count := sum(len(each.values) for each in rest)) >= step:
                values, lines = joined(rest)
                end = count - count % step
                yield Part(values[:end], None if lines is None else lines[:end]), source.rows == step == end
                rest, done = [Part(values[end:], None if lines is None else lines[end:])] * (end < count), done + end
        if spare := sum(len(each.values) for each in rest):
            if not (is_streaming and done):
                raise ValueError(f"input {port} takes {step} rows at a time, and {spare} of its rows are left over")
            notes.assume(f"the model takes {step} rows at a time, so the last {spare} of {done + spare} go unused")


def _names(name: str, lines: Array | None, done: int, count: int, is_whole_file: bool) -> "list[str] | Names":
    """A frame from a text file is named by its lines, as in t.csv:4. Any other is named by its number."""
    if lines is not None and len(lines) == count:
        return Names(lambda line: f"{name}:{line}", lines)
    if count == 1 and is_whole_file:
        return [name]
    if lines is not None and len(lines) % count == 0:
        return Names(lambda ends: f"{name}:{ends[0]}-{ends[1]}", lines.reshape(count, -1)[:, [0, -1]])
    return Names(lambda number: f"{name}, frame {number}", np.arange(done + 1, done + count + 1))


class _Replay:
    """Answers do not keep their pictures, which would fill the memory. To draw one later, this decodes it again."""

    def __init__(self, file: File, stills: Callable[[], Iterator[Still]], latest: list[Still]) -> None:
        self._file, self._stills, self._latest, self._version = file, stills, latest, file.version()
        self._rest: Iterator[tuple[int, Still]] = iter(())
        self._position = math.inf

    def still(self, number: int, held: Callable[[], Still | None]) -> Still:
        if still := held():
            return still
        with naming(self._file.name):
            if self._file.version() != self._version:
                raise ValueError("it has changed since the model ran on it, so the answer cannot be drawn")
            if number <= self._position:
                self._rest = enumerate(self._stills())
            self._position, still = next(pair for pair in self._rest if pair[0] == number)
            if number + 1 == still.file_frames:
                self._rest = iter(())  # which frees the file and its decoder
            return still
