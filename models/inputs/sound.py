"""Sound files, resampled, mixed down and cut into the windows that a model takes."""

import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...schema import Array
from ..files import File
from ..session import Port, Session

_SUFFIXES = ".wav .wave .flac .ogg .oga .opus .mp3 .m4a .aac .aif .aiff .au .caf .w64"
_USUAL_RATE = 16000
_FEWEST_SAMPLES = 4000  # anything shorter is more likely a flattened spectrogram
_SOUNDS_LIKE_SAMPLES = re.compile("audio|wav|pcm|sound|speech", re.IGNORECASE)
_SOUNDS_LIKE_FEATURES = re.compile("spec|mel|mfcc|feat|fft|mag|embed", re.IGNORECASE)
_SPECTROGRAM_OPS = ("AudioSpectrogram", "RFFT2D")


def is_sound(name: str) -> bool:
    return Path(name).suffix.lower() in _SUFFIXES.split()


def rate_of(session: Session, port: Port) -> int:
    return session.settings.sample_rate or port.metadata.sample_rate or _USUAL_RATE


def rate_input(session: Session) -> tuple[Port, Port] | None:
    """A model's input for sound and its input for the sample rate, if it has one that holds a single integer."""
    rates = [port for port in session.inputs if port.tensor.type in ("int32", "int64") and {*port.signature} <= {1}]
    others = [port for port in session.inputs if port not in rates]
    return (others[0], rates[0]) if len(rates) == 1 and others else None


def sound_windows(file: File, session: Session, port: Port) -> Iterator[tuple[str, Array]]:
    """Each window in the input's shape, from -1 to 1 unless the input is plain integers, with its time."""
    stated_rate = session.settings.sample_rate or port.metadata.sample_rate
    window = _window_length(port, takes_samples=bool(stated_rate) or _shows_signs_of_samples(session, port))
    samples, rate = read_samples(file, session, port)
    shape = [-1 if window < 0 and axis == _time_axis(port) else size for axis, size in enumerate(port.shape)]
    window = samples.size if window < 0 else window
    if samples.size % window:
        session.notes.assume(f"windows of {window} samples; the last is padded with silence")
    for start in range(0, samples.size, window):
        part = samples[start : start + window]
        time = f"{start / rate:.2f} to {(start + part.size) / rate:.2f} s"
        yield time, np.pad(part, (0, window - part.size)).reshape(shape)


def read_samples(file: File, session: Session, port: Port) -> tuple[Array, int]:
    """The whole sound as this input hears it, and its rate."""
    stated_rate = session.settings.sample_rate or port.metadata.sample_rate
    rate = rate_of(session, port)
    samples, original = _decode(file, rate)
    if port.tensor.dtype.kind == "i" and not port.quantization:
        limits = np.iinfo(port.tensor.dtype)
        samples = np.clip(np.rint(samples.astype(float) * -float(limits.min)), limits.min, limits.max)
    origin = "as given" if session.settings.sample_rate else "from the model's metadata"
    origin = origin if stated_rate else "a guess: the model does not say; set it with --sample-rate"
    session.notes.assume(f"sound at {original} goes in as mono at {rate} Hz ({origin})")
    return samples, rate


def _time_axis(port: Port) -> int:
    """The last free axis."""
    return max(axis for axis, size in enumerate(port.signature) if size < 0)


def _shows_signs_of_samples(session: Session, port: Port) -> bool:
    """It is named for sound, or the model takes the rate too, or computes its own spectrogram."""
    if _SOUNDS_LIKE_FEATURES.search(port.name):
        return False
    is_named = _SOUNDS_LIKE_SAMPLES.search(port.name)
    return bool(is_named or rate_input(session)) or any(node.op in _SPECTROGRAM_OPS for node in session.executor.nodes)


def _window_length(port: Port, takes_samples: bool) -> int:
    """-1 for an input that takes any length."""
    long_axes = [size for size in port.signature if size > 1]
    if not long_axes and -1 in port.signature and (len(port.shape) == 1 or _time_axis(port) > 0):
        return -1
    if len(long_axes) == 1 and (takes_samples or long_axes[0] >= _FEWEST_SAMPLES):
        return math.prod(port.shape)
    if len(long_axes) > 2 and long_axes[-1] == 3:
        raise ValueError(f"it is a sound, and input {port} takes a picture")
    if len(long_axes) == 1:
        raise ValueError(
            f"input {port} is short for sound, so it may be one that takes spectrogram features: name the model "
            "that computes them with --features, or pass them as .npy or CSV. If it takes samples, give their rate "
            "with --sample-rate."
        )
    raise ValueError(
        f"input {port} does not take sound samples: a sound model of this shape takes spectrogram features. "
        "Name the model that computes them with --features, or compute them as its training did and pass them as "
        ".npy or CSV."
    )


def _decode(file: File, rate: int) -> tuple[Array, str]:
    try:
        import soundfile
        import soxr
    except ImportError as error:
        raise RuntimeError("reading sound needs the `audio` extra: pip install soundfile soxr") from error
    try:
        channels, original_rate = soundfile.read(io.BytesIO(file.content), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"the sound cannot be read ({error.error_string}) Convert it to WAV or FLAC.") from error
    mono = channels.mean(axis=1)
    samples = mono if original_rate == rate else soxr.resample(mono, original_rate, rate)
    if not samples.size:
        raise ValueError("it holds no sound")
    return samples, f"{original_rate} Hz{f' in {channels.shape[1]} channels' * (channels.shape[1] > 1)}"
