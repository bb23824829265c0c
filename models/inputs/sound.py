"""Decodes a sound a chunk at a time, mixes it down, resamples it and cuts it into windows."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import IO, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...kernels.arithmetic.quantization import integer_range
from ...schema import Array
from ..files import File, import_extra
from ..session import Port, Session
from ..settings import Fact, Notes
from .blocks import Block, Names
from .fitting import to_stored
from .kinds import suffix_by_content

_CHUNK = 1 << 17  # samples
_CONTAINERS = (".m4a", ".mp4", ".mkv", ".avi")  # which only FFmpeg reads
_UNKNOWN_SIZE = 0x7F00_0000  # a program that writes to a pipe states about this size, or more
_UNKNOWN_LENGTH = 2**63 - 1  # as libsndfile gives it
_USUAL_HEADER = 44  # bytes, which some programs count as part of the sound
_CONVERT = "Convert it to a new WAV or FLAC file."
_LOUDEST_SAMPLE = 100  # a float recording may go above 1, but not by 40 dB
_MOST_PADDING = 4096  # bytes
_LONGEST_OGG_PAGE = 1 << 16  # bytes
_COARSEST_STEP = 1 / 16  # of a quantized input that takes samples


class Sound(NamedTuple):
    rate: int
    channels: int
    length: int  # in samples, or 0 if the file does not say
    chunks: Iterator[Array]  # [samples, channels], from -1 to 1


def opened_sound(file: File, notes: Notes) -> AbstractContextManager[Sound]:
    is_for_ffmpeg = file.suffix in (".m4a", ".aac") or suffix_by_content(file.start()) in _CONTAINERS
    return (_opened_by_ffmpeg if is_for_ffmpeg else _opened_by_libsndfile)(file, notes)


@contextmanager
def _opened_by_ffmpeg(file: File, notes: Notes) -> Iterator[Sound]:
    from .video import decoded_frames, opened_by_pyav

    with opened_by_pyav(file, "sound") as container:
        if not container.streams.audio or (audio := container.streams.audio[0]).codec_context is None:
            raise ValueError("it has no sound that PyAV can decode")
        from av import AudioResampler

        to_floats = AudioResampler("fltp", rate=audio.rate, frame_size=_CHUNK)
        decoded = chain(decoded_frames(audio, file, notes), [None])  # None asks for the samples that are still held
        chunks = (part.to_ndarray().T for frame in decoded for part in to_floats.resample(frame))
        yield Sound(audio.rate, audio.channels, (container.duration or 0) * audio.rate // 1_000_000, chunks)


@contextmanager
def _opened_by_libsndfile(file: File, notes: Notes) -> Iterator[Sound]:
    soundfile = import_extra("soundfile soxr", "audio", "reading sound")

    def chunks() -> Iterator[Array]:
        count = 0
        while len(chunk := sound.read(min(_CHUNK, most - count), "float32", always_2d=True)):
            if sound.subtype in ("FLOAT", "DOUBLE") and (peak := np.abs(chunk).max()) > _LOUDEST_SAMPLE:
                raise ValueError(
                    f"its samples reach {peak:g}, and those of a float sound run from -1 to 1. If they are "
                    "16-bit values, save them as int16. To have them go in as they are, pass them as .npy."
                )
            count += len(chunk)
            yield chunk
        is_repaired = "wasn't closed properly" in sound.extra_info  # then libsndfile reads to the end of the file
        if not is_repaired and _has_unread_sound(stream, sound.format):
            raise ValueError(
                "only its start can be read, because it is several recordings joined together, or does not "
                f"state its true length. {_CONVERT}"
            )
        # The length of an MP3 is exact only if it has a Xing or Info header. Otherwise it is an estimate.
        is_exact = sound.format != "MP3" or _has_xing_header(stream)
        if (is_exact and count < length) or _logs_an_early_end(sound.extra_info):
            notes.warn(f"{file.name} ends early, after {count / sound.samplerate:.2f} s. It may have been cut short.")

    try:
        with file.open() as stream, soundfile.SoundFile(stream) as sound:
            sound.seekable = lambda: False  # or else it seeks after each read, which makes an MP3 click
            length = 0 if sound.frames == _UNKNOWN_LENGTH else sound.frames
            # The FLAC decoder fails if it is asked to read on into a tag.
            most = sound.frames if sound.format == "FLAC" and _ends_in_a_tag(file) else _UNKNOWN_LENGTH
            yield Sound(sound.samplerate, sound.channels, length, chunks())
    except soundfile.LibsndfileError as error:
        raise ValueError(f"the sound cannot be read ({error.error_string}) Is it whole? {_CONVERT}") from error


def _logs_an_early_end(log: str) -> bool:
    """libsndfile corrects a header that promises more than the file holds, and says so only in its log."""
    sizes = re.findall(r"(?m)^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)", log)
    is_short = any(int(found) + _USUAL_HEADER < int(stated) < _UNKNOWN_SIZE for stated, found in sizes)
    # Some recorders never mark an Ogg's last page, so that page must also be followed by part of another.
    return is_short or ("Last page lacks an end-of-stream" in log and "Junk after the last page" in log)


def _ends_in_a_tag(file: File) -> bool:
    with file.open() as stream:
        stream.seek(max(0, file.version()[0] - 128))
        return bool(re.search(rb"^TAG|APETAGEX", stream.read()))


def _has_xing_header(stream: IO[bytes]) -> bool:
    stream.seek(0)
    start = stream.read(10)  # an ID3 tag gives its size in four bytes of seven bits
    stream.seek(10 + sum(byte << 7 * k for k, byte in enumerate(start[:5:-1])) if start[:3] == b"ID3" else 0)
    return bool(re.search(rb"Xing|Info", stream.read(64)))


def _has_unread_sound(stream: IO[bytes], format: str) -> bool:
    """libsndfile silently stops at the length that a file states or seems to have, and after an Ogg's first stream."""
    rest = stream.read(_MOST_PADDING + 1)
    if format == "MP3" and len(rest) > _MOST_PADDING:
        # Another frame or another file follows, perhaps after the 128 bytes of a closing tag.
        return bool(re.match(rb"(?s)(TAG.{125})?(\xff[\xe0-\xff]|ID3)", rest))
    stream.seek(0)
    start = stream.read(512)
    if format in ("WAV", "WAVEX") and start.startswith(b"RIFF"):
        # A recorder that was stopped leaves a stale length. Only padding, a named chunk or a tag should follow.
        stream.seek(12)
        while (header := stream.read(8))[:4] not in (b"data", b""):
            stream.seek((int.from_bytes(header[4:], "little") + 1) // 2 * 2, os.SEEK_CUR)  # chunks have even sizes
        stream.seek(int.from_bytes(header[4:], "little"), os.SEEK_CUR)
        rest = stream.read(_MOST_PADDING + 1)
        return len(rest) > _MOST_PADDING and not re.match(rb"\0*$|\0?(?!RIFF)([\w ]{4}|ID3)", rest)
    if format == "OGG":
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _LONGEST_OGG_PAGE))
        serial_numbers = re.findall(rb"(?s)OggS\0.{9}(.{4})", stream.read())  # each page has that of its stream
        return any(number not in start for number in serial_numbers)
    return False


def mono_chunks(sound: Sound, rate: Fact[int], notes: Notes) -> Iterator[Array]:
    channels = f" in {sound.channels} channels" if sound.channels > 1 else ""
    notes.assume(f"sound at {sound.rate} Hz{channels} goes in as mono at {rate.value} Hz ({rate.reason})")
    resampler, is_empty = None, True
    if sound.rate != rate.value:
        resampler = import_extra("soxr", "audio", "resampling sound").ResampleStream(sound.rate, rate.value, 1)
    for chunk in sound.chunks:
        mono = np.asarray(sum(chunk.T[1:], chunk[:, 0]) / np.float32(chunk.shape[1]))
        is_empty = False
        yield resampler.resample_chunk(mono) if resampler else mono
    if is_empty:
        raise ValueError("it holds no sound")
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def as_samples(windows: Array, port: Port, notes: Notes | None = None) -> Array:
    """An input of plain integers takes their whole range, and any other takes -1 to 1."""
    if port.tensor.dtype.kind == "i" and not port.quantization:
        limits = np.iinfo(port.tensor.dtype)
        windows = np.clip(np.rint(windows.astype(float) * -float(limits.min)), limits.min, limits.max)
    return to_stored(windows, port, notes)


class Windows:
    """Cuts a stream of samples into windows of `length`, which start `hop` samples apart."""

    def __init__(self, length: int, hop: int) -> None:
        self._length, self._hop, self._to_skip = length, hop, 0
        self.rest: Array = np.zeros(0, np.float32)
        self.count = 0

    def add(self, samples: Array) -> Array:
        """Returns the windows that these samples complete, as [windows, length]."""
        held = np.concatenate([self.rest, samples[self._to_skip :]])
        self._to_skip = max(0, self._to_skip - len(samples))
        if len(held) < self._length:
            self.rest = held
            return np.zeros((0, self._length), np.float32)
        windows: Array = sliding_window_view(held, self._length)[:: self._hop]
        used = len(windows) * self._hop
        self.rest, self._to_skip, self.count = held[used:], max(0, used - len(held)), self.count + len(windows)
        return windows

    def add_silence(self) -> Array:
        """Completes one more window."""
        return self.add(np.zeros(self._to_skip + self._length - len(self.rest), np.float32))


def window_length(port: Port) -> int | None:
    """How many samples an input takes: -1 for any number, and None if it cannot take a row of samples."""
    long_axes = [size for size in port.signature if size > 1]
    free_axes = [axis for axis, size in enumerate(port.signature) if size < 0]
    if port.tensor.dtype.kind not in "fiuV":
        return None
    if port.quantization:
        is_never_negative = port.tensor.zero_point == integer_range(port.tensor.type)[0]
        if is_never_negative or port.tensor.scale > _COARSEST_STEP:
            return None  # it cannot hold a wave from -1 to 1, so it takes features
    if not long_axes and free_axes and (len(port.shape) == 1 or free_axes[-1] > 0):
        return -1
    return math.prod(port.shape) if len(long_axes) == 1 and free_axes in ([], [0]) else None


def rate_input(session: Session) -> Port | None:
    """A model that takes sound may have a second input for its rate, which holds one integer."""
    rates = [port for port in session.inputs if port.tensor.type in ("int32", "int64") and {*port.signature} <= {1}]
    return rates[0] if len(rates) == 1 and any(map(window_length, session.inputs)) else None


def sample_blocks(name: str, sound: Sound, rate: Fact[int], port: Port, notes: Notes) -> Iterator[Block]:
    """For an input that takes the samples themselves. The windows are laid end to end."""
    chunks, length, shape = mono_chunks(sound, rate, notes), window_length(port) or 0, list(port.shape)
    if length < 0:
        chunks = iter([whole := np.concatenate(list(chunks))])
        length = shape[max(axis for axis, size in enumerate(port.signature) if size < 0)] = max(1, len(whole))
    windows, total = Windows(length, length), math.ceil(sound.length * rate.value / sound.rate / length)

    def block(values: Array, heard: int) -> Block:
        def name_of(start: int) -> str:
            return f"{name}, {start / rate.value:.2f} to {(start + heard) / rate.value:.2f} s"

        real, starts = values.reshape(-1, *shape), np.arange(windows.count - len(values), windows.count) * length
        return Block(as_samples(real, port, notes), Names(name_of, starts), (), total, lambda: real[0], rate.value)

    yield from (block(values, length) for values in map(windows.add, chunks) if len(values))
    if (heard := len(windows.rest)) or not windows.count:
        notes.assume(f"windows of {length} samples; the last is padded with silence")
        yield block(windows.add_silence(), heard)
