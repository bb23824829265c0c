"""`compare` ranks a quantized model's layers by what each loses by itself."""

import json

import numpy as np
import pytest

from featherlite.commands import compare
from featherlite.kernels.arithmetic.quantization import quantize
from support.builder import GraphBuilder, constant, spec
from support.commands import cli, save

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(0, 0.25, (4, 16, 16)).astype(np.float32)
BIASES = RNG.normal(0, 0.3, (4, 16)).astype(np.float32)
SAMPLES = RNG.uniform(-1, 1, (30, 1, 16)).astype(np.float32)


def in_float():
    sketch = GraphBuilder()
    x = spec("float32", 1, 16)
    for k, (weights, bias) in enumerate(zip(WEIGHTS, BIASES, strict=True)):
        x = sketch.op("FULLY_CONNECTED", x, weights, bias, out=spec("float32", 1, 16, name=f"layer{k}"))
    return sketch.to_bytes(x)


def in_int8(layer=None, output_factor=1, weights_factor=1):
    """With float ends, and calibrated on the samples but for one layer's scales."""
    sketch, values, scale = GraphBuilder(), SAMPLES, 1 / 127
    x = sketch.op("QUANTIZE", spec("float32", 1, 16), out=spec("int8", 1, 16, scale=scale))
    for k, (weights, bias) in enumerate(zip(WEIGHTS, BIASES, strict=True)):
        step = np.abs(weights).max() / 127 * (weights_factor if k == layer else 1)
        stored = quantize(weights, spec("int8", scale=step).quantization, "int8")
        operands = constant(stored, scale=step), constant(np.rint(bias / step / scale), "int32", scale=step * scale)
        values = values @ weights.T + bias
        scale = np.abs(values).max() / 127 * (output_factor if k == layer else 1)
        x = sketch.op("FULLY_CONNECTED", x, *operands, out=spec("int8", 1, 16, scale=scale, name=f"int8 layer{k}"))
    return sketch.to_bytes(sketch.op("DEQUANTIZE", x, out=spec("float32", 1, 16)))


def ranked(tmp_path, *fault, **factors):
    other = save(tmp_path / "int8.tflite", in_int8(*fault, **factors))
    return compare(in_float(), SAMPLES, against=other, backend="reference").layers


@pytest.mark.parametrize("layer", range(4))
def test_a_scale_eight_times_too_large_ranks_its_layer_first_and_harms_no_other(tmp_path, layer):
    worst, *others = ranked(tmp_path, layer, output_factor=8)
    assert (worst.node, worst.tensor, worst.cause, worst.clipped) == (
        layer + 1,
        f"int8 layer{layer}",
        "coarse steps",
        0,
    )
    assert [loss.op for loss in others].count("QUANTIZE") == 1 == len(others) - 3
    assert worst.relative_error > 0.04 > 0.015 > max(loss.relative_error for loss in others)


def test_a_scale_too_small_is_clipping(tmp_path):
    worst = ranked(tmp_path, 1, output_factor=1 / 4)[0]
    outputs = (SAMPLES @ WEIGHTS[0].T + BIASES[0]) @ WEIGHTS[1].T + BIASES[1]
    assert (worst.node, worst.cause) == (2, "clipping")
    assert worst.clipped == pytest.approx((np.abs(outputs) > np.abs(outputs).max() / 4).mean(), abs=0.02)
    assert worst.float_range == pytest.approx((outputs.min(), outputs.max()), abs=0.05)


def test_coarse_weights_are_told_from_a_coarse_output(tmp_path):
    worst = ranked(tmp_path, 2, weights_factor=8)[0]
    assert (worst.node, worst.cause) == (3, "weights")


def test_a_folder_of_inputs_is_ranked_either_way_round_and_tensors_keep_to_the_first(tmp_path):
    models = save(tmp_path / "float.tflite", in_float()), save(tmp_path / "int8.tflite", in_int8(1, output_factor=8))
    (tmp_path / "inputs").mkdir()
    files = [save(tmp_path / "inputs" / f"{k}.npy", sample) for k, sample in enumerate(SAMPLES[:5])]

    def printed(left, right, given, *more):
        return cli("compare", left, given, "--against", right, "--backend", "reference", *more).out

    many, one = (json.loads(printed(*models, given, "--json")) for given in (tmp_path / "inputs", files[0]))
    assert (many["tensors"], many["first"]) == (one["tensors"], one["first"])
    assert many["layers"] != one["layers"]
    assert many["layers"] == json.loads(printed(*reversed(models), tmp_path / "inputs", "--json"))["layers"]
    assert "Node 2 (FULLY_CONNECTED) loses the most. Its steps are wide" in printed(*models, tmp_path / "inputs")


def test_two_float_models_have_no_ranking(tmp_path):
    assert compare(in_float(), against=save(tmp_path / "same.tflite", in_float()), backend="reference").layers == []


def test_a_layer_that_gives_only_rounding_noise_loses_nothing(tmp_path):
    """Keras's layer normalization takes the mean of centred values, which is calibrated to a range of about 1e-6."""

    def mean_of_centred(type, scales):
        sketch, sizes = GraphBuilder(), (16, 1, 16, 1)
        x, mean, centred, zero = (spec(type, 1, size, scale=s) for size, s in zip(sizes, scales, strict=True))
        x = sketch.op("RESHAPE", x, np.int32([1, 16]), out=x)
        centred = sketch.op("SUB", x, sketch.op("MEAN", x, np.int32([1]), out=mean, keep_dims=True), out=centred)
        return sketch.to_bytes(sketch.op("MEAN", centred, np.int32([1]), out=zero, keep_dims=True))

    other = save(tmp_path / "int8.tflite", mean_of_centred("int8", [1 / 127, 1 / 127, 2 / 127, 1e-8]))
    *others, least = compare(mean_of_centred("float32", [None] * 4), SAMPLES, against=other, backend="reference").layers
    assert [(loss.relative_error, loss.cause) for loss in (*others, least) if loss.node == 3] == [(0, None)]
    assert others[0].cause == "coarse steps"
