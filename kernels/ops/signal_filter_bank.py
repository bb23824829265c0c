"""The Signal ops that take the energies of a spectrum to log-mel features, in unsigned integers that wrap around."""

import math

import numpy as np

from ...schema import Array
from ..bases.signal import StreamKernel, option_in_range, require_vector, set_outputs
from ..checks import require, require_single, require_type
from ..node import Kernel, Node
from ..registry import custom

_INT32 = {"low": -(2**31), "high": 2**32 - 1}  # an option that is read into 32 bits, whichever sign it was given
_LOW_WORD = 2**32 - 1

_POINT = 16  # the fraction bits of a logarithm
_HALF = 1 << (_POINT - 1)
_LN_2 = round(math.log(2) * 2**_POINT)
_PIECE_BITS = 9  # the curve is stored at every 512th fraction
_KNOTS = np.arange(0, 2**_POINT + 1, 1 << _PIECE_BITS) / 2**_POINT
_LOG2_ABOVE_ITS_CHORD = np.rint((np.log2(1 + _KNOTS) - _KNOTS) * 2**_POINT).astype(np.int64)


def _bit_lengths(words: Array) -> Array:
    return np.asarray(np.frexp(words)[1], np.int64)


def _bits_after_the_first(words: Array, count: int) -> Array:
    """Where each word lies between two powers of 2, as a fraction of `count` bits."""
    return np.asarray((words << count >> np.maximum(_bit_lengths(words) - 1, 0)) & ((1 << count) - 1))


@custom("SignalFilterBank")
class FilterBank(Kernel):
    """Sums a spectrum's energies into bands, with overlapping triangular filters."""

    def prepare(self, node: Node) -> None:
        energies, falling, rising, *stretches = node.expect_inputs(6)
        require_vector(energies, "uint32")
        for table in node.inputs[1:]:
            require_vector(table, "int16", "a table")
        require(falling.size == rising.size, f"the weights, {falling}, and the unweights, {rising}, should be alike")
        self.bands = option_in_range(node, "num_channels")
        require(all(t.size > self.bands for t in stretches), f"the starts and widths need {self.bands + 1} values each")
        set_outputs(node, ("uint64", (self.bands,)))

    def eval(self, node: Node) -> None:
        energies, falling, rising, *stretches = (tensor.array for tensor in node.inputs)
        energies, slopes = energies.astype(np.uint64), np.stack([falling, rising]).astype(np.uint64)
        sums = np.zeros((self.bands + 1, 2), np.uint64)
        for number, (start, at, width) in enumerate(np.stack([t[: self.bands + 1] for t in stretches], 1).tolist()):
            if width > 0:
                is_inside = 0 <= start <= energies.size - width and 0 <= at <= falling.size - width
                require(is_inside, f"channel {number} reaches past the energies or the weights")
                sums[number] = slopes[:, at : at + width] @ energies[start : start + width]
        node.output.array[...] = sums[1:, 0] + sums[:-1, 1]


@custom("SignalFilterBankSquareRoot")
class SquareRoot(Kernel):
    """Rounded square roots, shifted right to undo SignalFftAutoScale."""

    def prepare(self, node: Node) -> None:
        energies, bits = node.expect_inputs(2)
        require_vector(energies, "uint64")
        require_type(bits, ["int32"], "the shift")
        require_single(bits, "the shift")
        set_outputs(node, ("uint32", energies.shape))

    def eval(self, node: Node) -> None:
        energies, bits = node.input(0).array.tolist(), node.input(1).array.item()
        require(0 <= bits < 32, f"the shift is {bits}, and should be from 0 to 31")
        # A root has at most half the bits of the 32- or 64-bit word that its square fits in.
        roots = (min((math.isqrt(4 * e) + 1) // 2, _LOW_WORD if e > _LOW_WORD else 2**16 - 1) for e in energies)
        node.output.array[...] = [root >> bits for root in roots]


@custom("SignalFilterBankSpectralSubtraction")
class SpectralSubtraction(StreamKernel):
    """Subtracts a running estimate of the noise from each band, and also gives the estimate."""

    def prepare(self, node: Node) -> None:
        (bands,) = node.expect_inputs(1)
        require_vector(bands, "uint32")
        option_in_range(node, "num_channels", bands.size, bands.size)
        self.headroom = option_in_range(node, "smoothing_bits", high=31)
        self.point = option_in_range(node, "spectral_subtraction_bits", high=63)
        self.least_share = option_in_range(node, "min_signal_remaining", **_INT32) & _LOW_WORD
        self.is_clamping = bool(node.options.get("clamping", False))
        self.new_share, self.old_share = (
            [option_in_range(node, parity + name, **_INT32) & _LOW_WORD for parity in ("", "alternate_")]
            for name in ("smoothing", "one_minus_smoothing")
        )
        set_outputs(node, ("uint32", bands.shape), ("uint32", bands.shape))

    def eval(self, node: Node) -> None:
        bands, (cleaned, estimate) = node.input(0).array.astype(np.uint64), node.outputs
        new_share, old_share = (np.resize(np.array(s, np.uint64), bands.size) for s in (self.new_share, self.old_share))
        signal = (bands << self.headroom) & _LOW_WORD
        noise = ((signal * new_share + self.recall(node, bands.shape) * old_share) >> self.point) & _LOW_WORD
        removed = np.minimum(noise, signal)
        floor = ((bands * self.least_share) >> self.point) & _LOW_WORD
        cleaned.array[...] = np.maximum((signal - removed) >> self.headroom, floor)
        estimate.array[...] = removed if self.is_clamping else noise
        self.keep(node, estimate.array)


@custom("SignalPCAN")
class Pcan(Kernel):
    """Per-channel amplitude normalization: scales each band by a gain that falls with its noise, and compresses it."""

    def prepare(self, node: Node) -> None:
        bands, noise, gains = node.expect_inputs(3)
        require_vector(bands, "uint32")
        require_vector(noise, "uint32", "the noise estimate")
        require_vector(gains, "int16", "the table of gains")
        require(noise.size == bands.size, f"the noise estimate is {noise}, and should match the input, {bands}")
        self.shift = option_in_range(node, "snr_shift", high=63)
        set_outputs(node, ("uint32", bands.shape))

    def eval(self, node: Node) -> None:
        bands, noise, table = (tensor.array for tensor in node.inputs)
        gains = _gains(noise.astype(np.int64), table.astype(np.int64)).astype(np.uint32)
        ratios = ((bands.astype(np.uint64) * gains) >> self.shift).astype(np.uint32)  # 12 fraction bits, and then 6
        node.output.array[...] = np.where(ratios < 2 << 12, (ratios * ratios) >> 20, (ratios >> 6) - (1 << 6))


def _gains(noise: Array, table: Array) -> Array:
    """The table has the gains of 0, 1 and 2, and then every four entries a parabola up to the next power of 2."""
    is_listed, at = noise <= 2, 4 * _bit_lengths(noise) - 6
    require((np.where(is_listed, noise, at + 2) < table.size).all(), "the table of gains is too short for the noise")
    constant, slope, curve, listed = (table.take(k, mode="clip") for k in (at, at + 1, at + 2, noise))
    place = _bits_after_the_first(noise, 10)
    rise = ((((curve * place) >> 5) + (slope << 5)) * place + (1 << 14)) >> 15
    return np.where(is_listed, listed, constant + rise).astype(np.int16)


@custom("SignalFilterBankLog")
class Log(Kernel):
    """Scaled natural logarithms in fixed point, with 0 for an input of 0."""

    def prepare(self, node: Node) -> None:
        (bands,) = node.expect_inputs(1)
        require_vector(bands, "uint32")
        self.shift = option_in_range(node, "input_correction_bits", high=31)
        self.scale = option_in_range(node, "output_scale", **_INT32)
        set_outputs(node, ("int16", bands.shape))

    def eval(self, node: Node) -> None:
        words = (node.input(0).array << self.shift).astype(np.int64)
        fraction = _bits_after_the_first(words, _POINT)
        piece, within = np.divmod(fraction, 1 << _PIECE_BITS)
        before, after = _LOG2_ABOVE_ITS_CHORD[piece], _LOG2_ABOVE_ITS_CHORD[piece + 1]
        log2 = ((_bit_lengths(words) - 1) << _POINT) + fraction + before + (((after - before) * within) >> _POINT)
        scaled = ((self.scale * ((_LN_2 * log2 + _HALF) >> _POINT) + _HALF) & _LOW_WORD) >> _POINT
        node.output.array[...] = np.where(words > 1, np.minimum(scaled, 2**15 - 1), 0)
