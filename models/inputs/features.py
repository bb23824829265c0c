"""Sound through a preprocessor model, which gives a row of features for each window, to the frames of an input."""

import math
from collections.abc import Iterator

import numpy as np

from ...schema import Array
from ..files import File, naming
from ..session import Port, Session, real_values
from ..settings import Notes, Settings
from .fitting import split_frames, to_stored
from .frame import Frame
from .matching import likely_state
from .sound import read_samples

_USUAL_HOP_MS = 20
_MOST_STEPS_FOR_A_ROW = 64  # a preprocessor may stack several windows before it gives a row


class Preprocessor:
    """It takes a window of samples, and its first output is a row. If it also gives a bool, False means no row yet."""

    def __init__(self, main: Session) -> None:
        settings, self._main = main.settings, main
        assert settings.features is not None
        with naming("--features"):
            own = Settings(backend=settings.backend, rounding=settings.rounding, registry=settings.registry)
            self._session = session = Session(settings.features, own)
            ports = session.inputs
            if len(ports) != 1 or not session.outputs or sum(size > 1 for size in ports[0].shape) != 1:
                takes = ", ".join(map(str, ports)) or "nothing"
                raise ValueError(
                    f"a preprocessor takes one window of samples, such as [1, 480], and this takes {takes}"
                )
            session.allocate()
        self._window = math.prod(ports[0].shape)

    @property
    def content(self) -> bytes:
        return bytes(self._session.model.content or b"")

    def frames(self, file: File, port: Port) -> Iterator[Frame]:
        """Each frame has the next rows. The last is filled with silence, or overlaps if it would be mostly silence."""
        samples, rate = read_samples(file, self._main, self._session.inputs[0])
        hop, notes = self._hop(rate), self._main.notes
        steps = max(1, (samples.size - self._window) // hop + 1)
        stream = self._rows(samples, hop)
        rows = [row for _ in range(steps) for row in next(stream)]
        for _ in range(_MOST_STEPS_FOR_A_ROW):
            rows = rows or [*next(stream)]
        if not rows:
            raise ValueError("the preprocessor never said that a row of features was ready")
        count, seconds = _rows_in_a_frame(port, rows[0].size) or len(rows), steps * hop / rate / len(rows)
        starts = list(range(0, len(rows), count))
        # A model with state must not hear a row twice.
        if len(rows) > count and 0 < 2 * (len(rows) % count) < count and not self._main.is_stateful:
            notes.assume(f"a frame has {count} rows of features; the last frame overlaps the one before it")
            starts[-1] = len(rows) - count
        elif len(rows) % count:
            notes.assume(f"a frame has {count} rows of features; the last frame is padded with silence")
            wanted = len(rows) + -len(rows) % count
            for _ in range(_MOST_STEPS_FOR_A_ROW * count):
                if len(rows) < wanted:
                    rows.extend(next(stream))
            del rows[wanted:]
        for start in starts:
            real = self._real(stacked := np.stack(rows[start : start + count]), port)
            [values] = split_frames(stacked if real is None else _from_real(real, port, self._main), port, notes)
            yield Frame(f"{file.name}, {start * seconds:.2f} to {(start + count) * seconds:.2f} s", values, real=real)

    def _hop(self, rate: int) -> int:
        """In samples."""
        given, notes = self._main.settings.hop, self._main.notes
        milliseconds = _USUAL_HOP_MS if given is None else given
        if (hop := round(milliseconds * rate / 1000)) < 1:
            raise ValueError(f"--hop is in milliseconds, and {milliseconds:g} is less than one sample at {rate} Hz")
        origin = "a guess: the model does not say; set it with --hop" if given is None else "as given"
        notes.assume(f"the preprocessor takes {self._window} samples every {milliseconds:g} ms ({origin})")
        if hop > self._window:
            notes.warn(f"the hop is {hop} samples and the window only {self._window}, so some sound is never heard")
        return hop

    def _rows(self, samples: Array, hop: int) -> Iterator[list[Array]]:
        """What each window gives, from fresh state. After the sound comes silence without end."""
        session, [port], start = self._session, self._session.inputs, 0
        session.runtime.reset_variables()
        while True:
            window = samples[start : start + self._window]
            window = np.pad(window, (0, self._window - window.size)).reshape(port.shape)
            features, *others = session.run([to_stored(window, port)])
            is_ready = all(other.all() for other in others if other.dtype == bool)
            yield list(np.atleast_2d(features.squeeze())) if is_ready else []
            start += hop

    def _real(self, rows: Array, port: Port) -> Array | None:
        """None if the rows are the input's stored values already."""
        output = self._session.outputs[0]
        if output.quantization or rows.dtype.kind == "f":
            return real_values(output.tensor, rows)
        if rows.dtype != port.tensor.dtype:
            self._main.notes.warn(
                f"the preprocessor gives {rows.dtype} with no scale, which goes into input {port} as real numbers. "
                "If the answers look wrong, use the preprocessor that was made for this type of model."
            )
            return rows
        return None


def _from_real(values: Array, port: Port, session: Session) -> Array:
    losses = Notes()
    stored = to_stored(values, port, losses)
    session.notes.warnings |= losses.warnings
    return stored


def _rows_in_a_frame(port: Port, width: int) -> int | None:
    """None for an input that takes any number."""
    if -1 in port.signature[1:]:
        return None
    count, spare = divmod(math.prod(port.shape), max(width, 1))
    if spare or not count or not width:
        raise ValueError(f"the preprocessor gives rows of {width} features, which do not fit input {port}")
    return count


def in_whole_frames(values: Array, port: Port, session: Session) -> Array:
    """For a model that streams a few rows at a time: a table of such rows, without those that fill no last frame."""
    frame = [size for size in port.shape if size > 1]
    table = [size for size in values.shape if size > 1]
    is_table = len(frame) == len(table) == 2 and frame[1] == table[1] and -1 not in port.signature[1:]
    if not is_table or table[0] < frame[0] or not (spare := table[0] % frame[0]):
        return values
    if not session.is_stateful and not likely_state(session.inputs, session.outputs):
        return values
    session.notes.assume(f"the model takes {frame[0]} rows at a time, so the last {spare} of {table[0]} go unused")
    return values.reshape(table)[:-spare]
