"""A new size reuses work from earlier sizes, and must still give what a new interpreter gives."""

import gc
from collections import Counter

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.delegates.native.microkernels.loops import LoopsSpec
from featherlite.delegates.native.microkernels.winograd import WinogradSpec
from featherlite.kernels.arithmetic.fixed_point import Multiplier
from support.builder import GraphBuilder, constant, spec
from support.marks import thorough
from support.native_runs import RUNNABLE, noting_launches, offering, winograd_wherever_possible, without_stored_plans
from support.programs import native_interpreter

_WINDOW = {"padding": "SAME", "stride_h": 1, "stride_w": 1}


def _image_model(type):
    """Convolutions, a sum, a resize to a computed size, and a product with a constant that follows from the width."""
    rng, is_float = np.random.default_rng(0), type == "float32"

    def like(scale, *shape):
        return spec(type, *shape, scale=None if is_float else scale)

    def convolved(x, channels):
        steps = rng.integers(-127, 128, (8, 3, 3, channels))
        weights = constant(np.float32(steps / 512)) if is_float else constant(np.int8(steps), scale=1 / 512)
        return g.op("CONV_2D", x, weights, out=like(0.05), **_WINDOW)

    g = GraphBuilder(like(0.02, -1, -1, -1, 3))
    x = convolved(0, 3)
    x = g.op("ADD", x, convolved(x, 8), out=like(0.07))
    sizes = g.op("SLICE", g.op("SHAPE", x, out="int32", out_type="int32"), np.int32([1]), np.int32([2]), out="int32")
    x = g.op("RESIZE_BILINEAR", x, g.op("MUL", sizes, np.int32(2), out="int32"), out=like(0.07))
    width = g.op("CAST", g.op("GATHER", sizes, np.int32(1), out="int32"))
    width = width if is_float else g.op("QUANTIZE", width, out=like(0.25))
    return g.to_bytes(g.op("MUL", x, width, out=like(1.0)))


def _images(type, seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        steps = rng.integers(-128, 128, (rng.integers(1, 3), *rng.integers(3, 24, 2), 3))
        yield np.float32(steps / 50) if type == "float32" else np.int8(steps)


@pytest.mark.parametrize("seed", [0, *thorough(range(1, 4))])
@pytest.mark.parametrize("type", ["float32", "int8"])
def test_an_answer_does_not_depend_on_earlier_sizes(type, seed):
    content = _image_model(type)
    with without_stored_plans():
        used = native_interpreter(content)
        for image in _images(type, seed, count=10):
            np.testing.assert_array_equal(used.run_raw(image), native_interpreter(content).run_raw(image), strict=True)


def test_multipliers_are_worked_out_only_for_the_first_size(monkeypatch):
    calls, of = Counter(), Multiplier.of
    with without_stored_plans():
        interpreter = native_interpreter(_image_model("int8"))
        for number, image in enumerate(_images("int8", seed=0, count=3)):
            monkeypatch.setattr(Multiplier, "of", lambda real, number=number: calls.update([number]) or of(real))
            interpreter.run_raw(image)
    assert list(calls) == [0]


def test_a_stream_of_sizes_holds_no_more_and_more_objects():
    interpreter, counts = native_interpreter(_image_model("int8")), []
    for first in (20, 40):
        for height in range(first, first + 20):
            interpreter.run_raw(np.zeros((1, height, 20, 3), np.int8))
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 20 * 20  # bounded caches are still filling, but each kept plan would add hundreds


def test_new_batch_sizes_share_their_loops():
    g = GraphBuilder(spec("float32", -1, 3))
    content, kernels = g.to_bytes(g.op("SOFTMAX", 0, beta=1.0)), []
    for batch in (128, 192):
        x = np.random.default_rng(batch).normal(size=(batch, 3)).astype(np.float32)
        with noting_launches() as launches:
            got = native_interpreter(content).run(x)
        np.testing.assert_allclose(got, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
        kernels.append([launch.spec for launch, _ in launches if isinstance(launch.spec, LoopsSpec)][-4:])
    assert kernels[0] == kernels[1] != []


@pytest.mark.parametrize("type", ["int8", *thorough(["float32"])])
def test_varying_sizes_share_one_winograd_kernel(type):
    content, kernels = _image_model(type), set()
    with winograd_wherever_possible(), offering(RUNNABLE["plain"]), noting_launches() as launches:
        interpreter = native_interpreter(content)
        reference = Interpreter(model_content=content, backend="reference")
        for image in _images(type, seed=0, count=4):
            launches.clear()
            got, wanted = interpreter.run_raw(image), reference.run_raw(image)
            np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max() if type == "float32" else 0)
            (kernel,) = (launch.spec for launch, _ in launches if isinstance(launch.spec, WinogradSpec))
            kernels.add(kernel)
    assert len(kernels) == 1
