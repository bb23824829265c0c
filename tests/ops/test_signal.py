"""The Signal ops, against TensorFlow Lite Micro on random inputs and options, and against their definitions."""

import os
import pickle

import numpy as np
import pytest

from featherlite import Interpreter
from support import oracle
from support.builder import GraphBuilder, spec
from support.micro import micro, run_on_micro

ROUNDS = int(os.environ.get("SIGNAL_ROUNDS", 12))
TYPE_CODES = {"float32": 0, "int32": 2, "int16": 7}
FFT_LENGTHS = (4, 6, 8, 10, 12, 16, 18, 30, 50, 60, 64, 90, 400, 480, 512)


def model(op, operands, results, **options):
    sketch = GraphBuilder()
    return sketch.to_bytes(*sketch.node(op, operands, results, **options))


def between(rng, low, high):
    return int(rng.integers(low, high, endpoint=True))


def values_of(rng, type, shape):
    """Of every magnitude, with the type's ends among them now and then."""
    if type == "float32":
        return rng.normal(0, 100, shape).astype(type)
    limits = np.iinfo(type)
    values = rng.integers(limits.min, limits.max, shape, type, endpoint=True)
    values >>= rng.integers(0, limits.bits, shape if rng.random() < 0.4 else (), type) * (rng.random() < 0.8)
    if rng.random() < 0.3:
        values.flat[rng.integers(values.size, size=2)] = limits.min, limits.max
    return values


def rows_of(rng):
    return [between(rng, 1, 3) for _ in range(between(rng, 0, 2))]


def window(rng):
    shape = *rows_of(rng), between(rng, 1, 40)
    weights = values_of(rng, "int16", shape[-1])
    return "SignalWindow", [spec("int16", *shape), weights], [spec("int16", *shape)], {"shift": between(rng, 0, 18)}


def auto_scale(rng):
    sound = spec("int16", between(rng, 1, 6))
    return "SignalFftAutoScale", [sound], [sound, spec("int32")], {}


def transform(op, type):
    def case(rng):
        length, rows = int(rng.choice(FFT_LENGTHS)), rows_of(rng)
        sizes = (between(rng, length // 2, length), length + 2) if op == "SignalRfft" else (length + 2, length)
        source, result = (spec(type, *rows, size) for size in sizes)
        return op, [source], [result], {"T": TYPE_CODES[type], "fft_length": length}

    case.__name__ = f"{op}_{type}"
    return case


def energy(rng):
    start, end = sorted(between(rng, 0, 20) for _ in range(2))
    return "SignalEnergy", [spec("int16", 40)], [spec("uint32", 20)], {"start_index": start, "end_index": end}


def filter_bank(rng):
    bands = between(rng, 1, 12)
    stretches = [rng.integers(0, high, bands + 1, np.int16) for high in (30, 50, 10)]
    operands = [spec("uint32", 40), values_of(rng, "int16", 60), values_of(rng, "int16", 60), *stretches]
    return "SignalFilterBank", operands, [spec("uint64", bands)], {"num_channels": bands}


def square_root(rng):
    bits = np.array(between(rng, 0, 15) * between(rng, 0, 1), np.int32)
    return "SignalFilterBankSquareRoot", [spec("uint64", 200), bits], [spec("uint32", 200)], {}


def spectral_subtraction(rng):
    bands, point = spec("uint32", between(rng, 1, 41)), between(rng, 0, 16)
    shares = ["smoothing", "one_minus_smoothing", "alternate_smoothing", "alternate_one_minus_smoothing"]
    options = {name: between(rng, 0, 2**point) for name in (*shares, "min_signal_remaining")}
    options |= {"clamping": bool(rng.integers(2)), "num_channels": bands.shape[0]}
    options |= {"smoothing_bits": between(rng, 0, 12), "spectral_subtraction_bits": point}
    return "SignalFilterBankSpectralSubtraction", [bands], [bands, bands], options


def pcan(rng):
    bands = spec("uint32", 200)
    return "SignalPCAN", [bands, bands, values_of(rng, "int16", 125)], [bands], {"snr_shift": between(rng, 0, 30)}


def log(rng):
    options = {"input_correction_bits": between(rng, 0, 8), "output_scale": between(rng, 1, 4 ** between(rng, 3, 8))}
    return "SignalFilterBankLog", [spec("uint32", 1000)], [spec("int16", 1000)], options


def delay(rng):
    sound = spec("int16", *rows_of(rng), between(rng, 1, 9))
    return "SignalDelay", [sound], [sound], {"delay_length": between(rng, 0, 20)}


def framer(rng):
    rows, size, step, count = rows_of(rng), between(rng, 1, 12), between(rng, 1, 6), between(rng, 1, 3)
    options = {"frame_size": size, "frame_step": step, "prefill": bool(rng.integers(2)) and step <= size}
    frames = spec("int16", *rows, count, size)
    return "SignalFramer", [spec("int16", *rows, count * step)], [frames, spec("bool")], options


def overlap_add(rng):
    type, rows, size, count = (
        str(rng.choice(["int16", "float32"])),
        rows_of(rng),
        between(rng, 1, 9),
        between(rng, 1, 4),
    )
    options = {"T": TYPE_CODES[type], "frame_step": (step := between(rng, 1, size))}
    return "SignalOverlapAdd", [spec(type, *rows, count, size)], [spec(type, *rows, count * step)], options


def stacker(rng):
    size, before, after = between(rng, 1, 5), between(rng, 0, 3), between(rng, 0, 3)
    options = {"num_channels": size, "stacker_left_context": before, "stacker_right_context": after}
    options["stacker_step"] = between(rng, 1, before + 1 + after)
    return "SignalStacker", [spec("int16", size)], [spec("int16", size * (before + 1 + after)), spec("bool")], options


STATEFUL = [spectral_subtraction, delay, framer, overlap_add, stacker]
CASES = [*STATEFUL, window, auto_scale, energy, filter_bank, square_root, pcan, log]
CASES += [transform(op, type) for op in ("SignalRfft", "SignalIrfft") for type in TYPE_CODES]


def written(op, options, outputs):
    """Without the parts that TensorFlow Lite Micro leaves as it found them."""
    if op == "SignalEnergy":
        return [outputs[0][options["start_index"] : options["end_index"]]]
    return outputs[1:] if op in ("SignalFramer", "SignalStacker") and not outputs[1] else outputs


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_each_gives_the_bits_of_tensorflow_lite_micro(case):
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        op, operands, results, options = case(rng)
        content = model(op, operands, results, **options)
        ours, theirs = Interpreter(model_content=content, backend="reference"), micro(content)
        for step in range(8 if case in STATEFUL else 2):
            if step == 5:
                ours.reset_all_variables()
                theirs.reset()
            inputs = [values_of(rng, x.type, x.shape) for x in operands if not isinstance(x, np.ndarray)]
            got, wanted = oracle.run(ours, inputs), run_on_micro(theirs, inputs, len(results))
            for mine, other in zip(written(op, options, got), written(op, options, wanted), strict=True):
                np.testing.assert_array_equal(mine, other, f"seed {seed}, step {step}, {options}", strict=True)


@pytest.mark.parametrize("length", FFT_LENGTHS)
def test_the_transforms_are_those_of_fourier(length):
    sound = np.random.default_rng(0).normal(size=(2, length)).astype(np.float32)
    forward = model("SignalRfft", [spec("float32", 2, length)], ["float32"], fft_length=length)
    back = model("SignalIrfft", [spec("float32", 2, length + 2)], ["float32"], fft_length=length)
    spectrum = Interpreter(model_content=forward).run(sound)
    np.testing.assert_allclose(spectrum.view(np.complex64), np.fft.rfft(sound), atol=1e-4)
    np.testing.assert_allclose(Interpreter(model_content=back).run(spectrum), sound, atol=1e-5)


def test_a_delay_starts_with_silence_and_is_pickled_with_what_it_holds():
    interpreter = Interpreter(model_content=model("SignalDelay", [spec("int16", 2)], ["int16"], delay_length=3))
    assert interpreter.run(np.int16([1, 2])).tolist() == [0, 0]
    for each in (pickle.loads(pickle.dumps(interpreter)), interpreter):
        assert [each.run(np.int16([k, k + 1])).tolist() for k in (3, 5)] == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("op", "results", "options", "problem"),
    [
        ("SignalRfft", ["int16"], {"fft_length": 14}, "made of 2, 3 and 5"),
        ("SignalRfft", ["int16"], {"fft_length": 4}, "longer than fft_length"),
        ("SignalRfft", ["int16"], {}, "fft_length should be a number, and is missing"),
        ("SignalEnergy", ["uint32"], {"start_index": 0, "end_index": 5}, "end_index is 5, and should be from 0 to 4"),
        ("SignalDelay", ["int16"], {"delay_length": 2**31}, "should be from 0 to 16777216"),
        ("SignalFramer", ["int16", "bool"], {"frame_size": 4, "frame_step": 3}, "do not divide into steps of 3"),
    ],
)
def test_options_that_would_overrun_a_devices_memory_are_refused(op, results, options, problem):
    with pytest.raises(RuntimeError, match=problem):
        Interpreter(model_content=model(op, [spec("int16", 8)], results, **options)).allocate_tensors()
