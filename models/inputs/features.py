"""Runs sound through a preprocessor model, and groups the rows of features that it gives into frames."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ...schema import Array
from ..files import naming
from ..session import Port, Session, real_values
from ..settings import Fact, Settings
from .blocks import BLOCK_BYTES, Block, Names
from .fitting import split_frames, to_stored
from .sound import Sound, Windows, as_samples, mono_chunks

_MOST_WINDOWS_FOR_A_ROW = 64  # a preprocessor may stack several windows before it gives a row


class Preprocessor:
    """It takes a window of samples, and its first output is a row. If it also gives a bool, False means no row yet."""

    def __init__(self, settings: Settings) -> None:
        assert settings.features is not None
        with naming("--features"):
            own = Settings(backend=settings.backend, rounding=settings.rounding, registry=settings.registry)
            self.session = session = Session(settings.features, own)
            ports = session.inputs
            if len(ports) != 1 or not session.outputs or sum(size > 1 for size in ports[0].shape) != 1:
                takes = ", ".join(map(str, ports)) or "nothing"
                raise ValueError(f"a preprocessor takes one window of samples, such as [1, 480], and not {takes}")
            session.allocate()
        self.window = math.prod(ports[0].shape)

    def own_hop(self) -> Fact[int] | None:
        """How many samples apart its windows start, if its graph cuts the sound into frames itself."""
        for node in self.session.executor.nodes:
            if node.op == "SignalFramer":
                return Fact(self.window, "graph", "its SignalFramer takes the samples end to end")
            if node.op == "AudioSpectrogram" and len(node.output.shape) == 3 and node.output.shape[1]:
                return Fact(node.output.shape[1] * int(node.options["stride"]), "graph", "from its AudioSpectrogram")
        return None

    def rows(self, windows: Array) -> Array:
        [port] = self.session.inputs
        features, *others = self.session.run_many([as_samples(windows, port).reshape(-1, *port.shape)])
        is_ready = np.ones(len(windows), bool)
        for flags in (other for other in others if other.dtype == bool):
            is_ready &= flags.reshape(len(windows), -1).all(axis=1)
        row_shape = np.atleast_2d(features[0].squeeze()).shape[1:]
        return features[is_ready].reshape(-1, *row_shape) if features[0].size else features[:0]


def feature_blocks(
    name: str, sound: Sound, rate: Fact[int], hop: Fact[int], maker: Preprocessor, port: Port, session: Session
) -> Iterator[Block]:
    """Each frame has the next rows. The last is filled with silence, or overlaps if it would be mostly silence."""
    notes, windows, made = session.notes, Windows(maker.window, hop.value), list[Array]()
    every = f"{1000 * hop.value / rate.value:.4g} ms"
    notes.assume(f"the preprocessor takes {maker.window} samples every {every} ({hop.reason})")
    if hop.value > maker.window:
        notes.warn(f"the hop is {hop.value} samples and the window only {maker.window}, so some sound is never heard")
    maker.session.runtime.reset_variables()
    done, last_frame = 0, None

    def block(rows: Array, first: int, count: int) -> Block:
        seconds = windows.count * hop.value / rate.value / (done + sum(map(len, made)))  # for each row
        frames = rows.reshape(-1, count, *rows.shape[1:])
        shape = split_frames(frames[0], port, notes).shape[1:]
        stored, real = _for_input(frames.reshape(-1, *shape), maker.session.outputs[0], port, session)
        starts = first + count * np.arange(len(frames))
        sources = Names(lambda row: f"{name}, {row * seconds:.2f} to {(row + count) * seconds:.2f} s", starts)
        return Block(stored, sources, first_real=None if real is None else lambda: real[0], rate=rate.value)

    step = max(1, BLOCK_BYTES // (4 * maker.window)) * hop.value  # windows overlap, so they outgrow their samples
    for chunk in mono_chunks(sound, rate, notes):
        cut = (windows.add(chunk[start : start + step]) for start in range(0, len(chunk), step))
        made += [rows for each in cut if len(each) and len(rows := maker.rows(each))]
        if made and (count := _rows_in_a_frame(port, made[0][0].size)) and sum(map(len, made)) >= count:
            rows = np.concatenate(made)
            whole = len(rows) - len(rows) % count
            yield block(rows[:whole], done, count)
            made, done, last_frame = [rows[whole:]] * (whole < len(rows)), done + whole, rows[whole - count : whole]
    if done and not made:
        return
    of_silence = (maker.rows(windows.add_silence()) for _ in range(_MOST_WINDOWS_FOR_A_ROW))
    if not (made := made or list(islice(filter(len, of_silence), 1))):
        raise ValueError("the preprocessor never said that a row of features was ready")
    rows = np.concatenate(made)
    count = _rows_in_a_frame(port, rows[0].size) or len(rows)
    if last_frame is not None and 2 * len(rows) < count and not session.is_stateful:  # state must not hear a row twice
        notes.assume(f"a frame has {count} rows of features; the last frame overlaps the one before it")
        yield block(np.concatenate([last_frame, rows])[-count:], done + len(rows) - count, count)
        return
    for _ in range(_MOST_WINDOWS_FOR_A_ROW * count):
        if sum(map(len, made)) < count:
            notes.assume(f"a frame has {count} rows of features; the last frame is padded with silence")
            made.append(maker.rows(windows.add_silence()))
    yield block(np.concatenate(made)[:count], done, count)


def _for_input(rows: Array, output: Port, port: Port, session: Session) -> tuple[Array, Array | None]:
    """The stored values for the model's input, and the real numbers that they were made from."""
    if not output.quantization and rows.dtype.kind != "f":
        if rows.dtype == port.tensor.dtype:
            return rows, None
        session.notes.warn(
            f"the preprocessor gives {rows.dtype} with no scale, which goes into input {port} as real numbers. "
            "If the answers look wrong, use the preprocessor that was made for this type of model."
        )
    real = real_values(output.tensor, rows)
    return to_stored(real, port, session.notes), real


def _rows_in_a_frame(port: Port, width: int) -> int | None:
    """None for an input that takes any number."""
    if -1 in port.signature[1:]:
        return None
    count, spare = divmod(math.prod(port.shape), width)
    if spare or not count:
        raise ValueError(f"the preprocessor gives rows of {width} features, which do not fit input {port}")
    return count
