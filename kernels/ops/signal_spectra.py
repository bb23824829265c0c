"""The Signal ops that take a window of sound to its spectrum, and back."""

from functools import reduce

import numpy as np

from ...schema import Array
from ..arithmetic.mixed_radix import inverse_real_fft, is_supported_length, real_fft
from ..bases.signal import option_in_range, require_vector, saturate_int16, set_outputs
from ..checks import require, require_type
from ..node import Kernel, Node
from ..registry import custom

_LOWEST = -(2**15)


@custom("SignalWindow")
class Window(Kernel):
    """Multiplies each window of int16 sound by fixed-point weights."""

    def prepare(self, node: Node) -> None:
        sound, weights = node.expect_inputs(2)
        require_type(sound, ["int16"])
        require_vector(weights, "int16", "the window")
        require(weights.size and sound.size % weights.size == 0, f"{sound} does not divide into windows of {weights}")
        self.shift = option_in_range(node, "shift", high=31)
        set_outputs(node, ("int16", sound.shape))

    def eval(self, node: Node) -> None:
        sound, weights = (tensor.array for tensor in node.inputs)
        products = sound.reshape(-1, weights.size).astype(np.int32) * weights
        node.output.array[...] = saturate_int16(products >> self.shift).reshape(sound.shape)


@custom("SignalFftAutoScale")
class FftAutoScale(Kernel):
    """Shifts int16 sound left as far as it fits, and gives the number of bits too."""

    def prepare(self, node: Node) -> None:
        (sound,) = node.expect_inputs(1)
        require_vector(sound, "int16")
        set_outputs(node, ("int16", sound.shape), ("int32", ()))

    def eval(self, node: Node) -> None:
        sound, (scaled, bits) = node.input(0).array, node.outputs
        peak = _peak(sound)
        bits.array[...] = shift = 15 - peak.bit_length() if peak > 0 else 0
        scaled.array[...] = sound << shift


def _peak(sound: Array) -> int:
    """The largest magnitude. TensorFlow Lite Micro holds it in an int16, so a sample of -32768 restarts the search."""
    lowest = np.flatnonzero(sound == _LOWEST)
    if not lowest.size:
        return int(np.abs(sound).max(initial=0))
    later: list[int] = sound[lowest[-1] + 1 :].tolist()
    return reduce(lambda peak, value: value if value > peak else max(peak, -value), later, _LOWEST)


def _fft_length(node: Node) -> int:
    (data,) = node.expect_inputs(1)
    require_type(data, ("int16", "int32", "float32"))
    require(data.rank, "the input is a scalar, and should have an axis to transform")
    length = option_in_range(node, "fft_length")
    require(is_supported_length(length), f"fft_length is {length}, and should be even, over 2, and made of 2, 3 and 5")
    return length


@custom("SignalRfft")
class Rfft(Kernel):
    """The spectrum of the last axis, padded with zeros, as pairs of real and imaginary parts."""

    def prepare(self, node: Node) -> None:
        self.length, sound = _fft_length(node), node.input(0)
        require(sound.shape[-1] <= self.length, f"the rows of {sound} are longer than fft_length, {self.length}")
        set_outputs(node, (sound.type, (*sound.shape[:-1], self.length + 2)))

    def eval(self, node: Node) -> None:
        sound, out = node.input(0).array, node.output.array
        if out.size:
            padded = np.zeros((*sound.shape[:-1], self.length), sound.dtype)
            padded[..., : sound.shape[-1]] = sound
            out[..., ::2], out[..., 1::2] = real_fft(padded)


@custom("SignalIrfft")
class Irfft(Kernel):
    """The inverse of SignalRfft: turns a spectrum of real and imaginary pairs back into sound."""

    def prepare(self, node: Node) -> None:
        length, spectrum = _fft_length(node), node.input(0)
        require(spectrum.shape[-1] == length + 2, f"the rows of {spectrum} should have {length + 2} values")
        set_outputs(node, (spectrum.type, (*spectrum.shape[:-1], length)))

    def eval(self, node: Node) -> None:
        if (pairs := node.input(0).array).size:
            sound = inverse_real_fft(np.stack([pairs[..., ::2], pairs[..., 1::2]]))
            # Integers were divided on the way.
            node.output.array[...] = sound / sound.shape[-1] if sound.dtype.kind == "f" else sound


@custom("SignalEnergy")
class Energy(Kernel):
    """The squared magnitudes of a range of int16 bins. The others are 0, where a device leaves them unwritten."""

    def prepare(self, node: Node) -> None:
        (spectrum,) = node.expect_inputs(1)
        require_vector(spectrum, "int16")
        count = spectrum.size // 2
        self.start, self.end = (option_in_range(node, name, high=count) for name in ("start_index", "end_index"))
        set_outputs(node, ("uint32", (count,)))

    def eval(self, node: Node) -> None:
        pairs = node.input(0).array[2 * self.start : 2 * self.end].astype(np.int64).reshape(-1, 2)
        node.output.array[...] = 0
        node.output.array[self.start : self.end] = (pairs**2).sum(axis=1)
