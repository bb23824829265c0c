"""Fourier and Hadamard transforms, and audio features."""

import numpy as np
import pytest

from support.op_cases import Case, check_against_litert, const, counting, some_ints, some_shape, some_values

SIGNAL, SPECTRUM = np.float32([1, 2, 3, 4]), np.complex64([10, -2 + 2j, -2, -2 - 2j])
COMPLEX, REAL = ["complex64"], ["float32"]
FLAT = np.ones((1, 1, 9), np.float32)

ANSWERS = [
    (Case("FlexRFFT", SIGNAL, const([4]), out=COMPLEX), SPECTRUM[:3]),
    (Case("FlexRFFT", SIGNAL, const([2]), out=COMPLEX), [3, -1]),
    (Case("FlexRFFT", SIGNAL[:1], np.int32([3]), out=COMPLEX), [1, 1]),
    (Case("FlexIRFFT", SPECTRUM[:3], const([4]), out=REAL), SIGNAL),
    (Case("FlexFFT", np.complex64(SIGNAL)), SPECTRUM),
    (Case("FlexIFFT", SPECTRUM), SIGNAL),
    (Case("FlexFFT2D", np.complex64([[1, 2], [3, 4]])), [[10, -2], [-4, 0]]),
    (Case("RFFT2D", SIGNAL.reshape(2, 2), const([2, 2]), out=COMPLEX), [[10, -2], [-4, 0]]),
    (Case("aeq.hadamard_rotation", SIGNAL, hadamard_size=4), [5, -1, -2, 0]),
    # The Hann window of four samples is 0, 1/2, 1, 1/2.
    (Case("AudioSpectrogram", np.ones((6, 1), np.float32), window_size=4, stride=2), [[[2, 1, 0], [2, 1, 0]]]),
    (Case("AudioSpectrogram", counting(3, 1), window_size=5, stride=1), counting(1, 0, 5)),
    (
        Case("Mfcc", FLAT * 0, const(8000), filterbank_channel_count=2, dct_coefficient_count=2),
        [[[2 * np.log(1e-12), 0]]],
    ),
]

REFUSALS = [
    (Case("FlexRFFT", SIGNAL, const([0]), out=COMPLEX), "should be positive"),
    (Case("FlexRFFT2D", SIGNAL, const([2, 2]), out=COMPLEX), "rank 2 or more"),
    (Case("FlexFFT", SIGNAL), "should be complex64"),
    (Case("aeq.hadamard_rotation", counting(6), hadamard_size=3), "power of 2"),
    (Case("aeq.hadamard_rotation", counting(6), hadamard_size=4), "does not divide"),
    (Case("AudioSpectrogram", counting(6, 1), window_size=4, stride=0), "stride is 0"),
    (Case("Mfcc", FLAT, np.int32(0)), "sample rate is 0"),
    (Case("Mfcc", FLAT, const(8000), dct_coefficient_count=41), "41 coefficients from 40"),
    (Case("Mfcc", FLAT, const(8000), filterbank_channel_count=2**30), "the most is"),
]


@pytest.mark.parametrize(("case", "expected"), ANSWERS, ids=[case.op for case, _ in ANSWERS])
@pytest.mark.on_numpy
def test_gives(backend, case, expected):
    case.assert_gives([expected], backend)


@pytest.mark.parametrize(("case", "message"), REFUSALS, ids=[case.op for case, _ in REFUSALS])
def test_refuses(case, message):
    case.assert_refused(message)


@pytest.mark.parametrize(("suffix", "rank"), [("", 1), ("2D", 2), ("3D", 3)])
def test_transforms_cover_the_last_axes_and_have_inverses(suffix, rank):
    signal = np.random.default_rng(0).random((2, 3, 4, 5), np.float32)
    lengths = const(signal.shape[-rank:])
    (whole,) = Case(f"FlexFFT{suffix}", np.complex64(signal)).run()
    np.testing.assert_allclose(whole[(..., *[0] * rank)], signal.sum(tuple(range(-rank, 0))), rtol=1e-5)
    Case(f"FlexIFFT{suffix}", whole).assert_gives([signal], "reference")
    Case(f"FlexRFFT{suffix}", signal, lengths, out=COMPLEX).assert_gives([whole[..., :3]], "reference")
    Case(f"FlexIRFFT{suffix}", whole[..., :3], lengths, out=REAL).assert_gives([signal], "reference")


def rfft2d(rng):
    data = some_values(rng, np.add(some_shape(rng, 2), 2), REAL)
    return Case("RFFT2D", data, some_ints(rng, 2 ** rng.integers(1, 4, 2)), out=COMPLEX)


def spectrogram(rng):
    window, stride = rng.integers(2, 40, 2).tolist()
    sound = some_values(rng, rng.integers([40, 1], [200, 3]), REAL)
    return Case("AudioSpectrogram", sound, window_size=window, stride=stride, magnitude_squared=bool(rng.integers(2)))


def mfcc(rng):
    low, high, bands, count = rng.integers([0, 2000, 13, 1], [300, 8000, 41, 14]).tolist()
    power = rng.random((2, 3, rng.choice([33, 257])), np.float32)
    limits = {"lower_frequency_limit": low, "upper_frequency_limit": high}
    return Case("Mfcc", power, np.int32([16000]), **limits, filterbank_channel_count=bands, dct_coefficient_count=count)


@pytest.mark.parametrize("draw", [rfft2d, spectrogram, mfcc])
def test_matches_litert(draw):
    check_against_litert(draw)


def test_the_rotation_is_a_product_with_sylvesters_matrix():
    matrix = np.ones((1, 1))
    for _ in range(5):
        matrix = np.kron([[1, 1], [1, -1]], matrix) / np.sqrt(2)
    data = np.random.default_rng(0).random((2, 3, 64), np.float32)
    wanted = (data.reshape(-1, 32) @ matrix).reshape(data.shape)
    Case("aeq.hadamard_rotation", data, hadamard_size=32).assert_gives([wanted], "reference")
