"""The custom ops that turn sound into features. They are computed in double precision."""

from functools import lru_cache

import numpy as np
import numpy.fft  # Imported early, because a process that is forked during a lazy import would hang.
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from ...schema import Array
from ..checks import INTEGERS, integer_option, require, require_rank, require_same_type, require_single, require_type
from ..node import Kernel, Node
from ..registry import custom

MAX_BANDS = 4096
_QUIETEST = 1e-12  # keeps the logarithm of silence finite


@custom("AudioSpectrogram")
class AudioSpectrogram(Kernel):
    """Turns [samples, channels] of sound into [channels, frames, frequencies] of magnitudes, under a Hann window."""

    def prepare(self, node: Node) -> None:
        (sound,) = node.expect_inputs(1)
        require_type(sound, ["float32"])
        require_same_type(sound, node.output)
        require_rank(sound, 2)
        self.window, self.stride = integer_option(node.options, "window_size"), integer_option(node.options, "stride")
        require(self.window >= 2, f"window_size is {self.window}, and should be 2 or more")
        require(self.stride >= 1, f"stride is {self.stride}, and should be positive")
        self.is_squared = bool(node.options.get("magnitude_squared", False))
        self.length = 1 << (self.window - 1).bit_length()
        samples, channels = sound.shape
        node.output.resize((channels, max((samples - self.window) // self.stride + 1, 0), self.length // 2 + 1))

    def eval(self, node: Node) -> None:
        if node.output.size:
            frames = sliding_window_view(node.input(0).array.T, self.window, axis=1)[:, :: self.stride]
            spectrum = np.fft.rfft(frames * np.hanning(self.window + 1)[:-1], self.length)
            power = spectrum.real**2 + spectrum.imag**2
            node.output.array[...] = power if self.is_squared else np.sqrt(power)


@custom("Mfcc")
class Mfcc(Kernel):
    """Turns a squared-magnitude spectrogram into mel-frequency cepstral coefficients."""

    def prepare(self, node: Node) -> None:
        power, rate = node.expect_inputs(2)
        require_type(power, ["float32"])
        require_same_type(power, node.output)
        require_rank(power, 3)
        require(power.shape[2] >= 2, f"the spectrogram is {power}, and should have 2 or more frequencies")
        require_type(rate, INTEGERS, "the sample rate")
        require_single(rate, "the sample rate")
        options = node.options
        self.low = integer_option(options, "lower_frequency_limit", 20)  # LiteRT drops any fraction of a hertz
        self.high = integer_option(options, "upper_frequency_limit", 4000)
        self.bands = integer_option(options, "filterbank_channel_count", 40)
        self.count = integer_option(options, "dct_coefficient_count", 13)
        require(
            0 <= self.low < self.high, f"the frequency limits, {self.low} and {self.high}, should rise from 0 or more"
        )
        require(self.bands <= MAX_BANDS, f"filterbank_channel_count is {self.bands}; the most is {MAX_BANDS}")
        require(0 < self.count <= self.bands, f"cannot take {self.count} coefficients from {self.bands} mel bands")
        node.output.resize((*power.shape[:2], self.count))

    def eval(self, node: Node) -> None:
        power, rate = node.input(0).array, node.input(1).array.item()
        require(rate > 0, f"the sample rate is {rate}, and should be positive")
        used, filters = _mel_filters(power.shape[2], rate, self.low, self.high, self.bands)
        energies = np.sqrt(power[..., used], dtype=np.float64) @ filters
        node.output.array[...] = np.log(np.maximum(energies, _QUIETEST)) @ _cosines(self.bands, self.count)


def _mel(hertz: ArrayLike) -> Array:
    return np.asarray(1127 * np.log1p(np.divide(hertz, 700)))


@lru_cache(maxsize=4)
def _mel_filters(bins: int, rate: int, low: int, high: int, bands: int) -> tuple[slice, Array]:
    """The frequency bins between the limits, and their weights in triangles evenly spaced on the mel scale."""
    hertz_per_bin = 0.5 * rate / (bins - 1)
    used = slice(int(1.5 + low / hertz_per_bin), int(high / hertz_per_bin) + 1)
    spacing = (_mel(high) - _mel(low)) / (bands + 1)
    places = (_mel(np.arange(bins)[used] * hertz_per_bin) - _mel(low)) / spacing
    return used, np.maximum(1 - np.abs(places[:, None] - np.arange(1, bands + 1)), 0)


@lru_cache(maxsize=4)
def _cosines(bands: int, count: int) -> Array:
    """The first columns of a DCT-II."""
    return np.asarray(np.sqrt(2 / bands) * np.cos(np.outer(np.arange(bands) + 0.5, np.arange(count)) * np.pi / bands))
