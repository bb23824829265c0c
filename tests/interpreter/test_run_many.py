"""`run_many` gives the same bits as `run` for each sample."""

from dataclasses import replace

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.delegates.native import samples as native_samples
from featherlite.interpreter import Runner
from featherlite.schema import Quantization
from support.builder import spec
from support.interrupts import stopped_by_ctrl_c
from support.programs import ints, native_interpreter, program

RNG = np.random.default_rng(0)
ONE, IMAGE = spec("float32", 1), spec("float32", 1, 12, 12, 16)
WEIGHTS = RNG.normal(size=(16, 3, 3, 16)).astype(np.float32)


def convolution(g, x):
    return [g.apply("CONV_2D", x, WEIGHTS, WEIGHTS[0, 0, 0], padding="SAME", stride_h=1, stride_w=1)]


def counter(g, x):
    g.once(lambda g: g.assign("total", np.zeros(1, np.float32)))
    g.assign("total", total := g.apply("ADD", g.read("total", ONE), x))
    return [total]


def lookup(g, index):
    return [g.op("GATHER", np.float32([5, 6, 7]), index, out=ONE)]


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def with_no_data_pixels(images):
    images[::7, 0, 3, 3, 0] = np.nan  # these need the plan without shortcuts
    return images


PER_CHANNEL = replace(spec("int8", 2, 3), quantization=Quantization(np.float32([1, 2, 4]) / 32, np.zeros(3, int), 1))
CASES = {
    "odd sizes": (
        lambda g, x, y: [g.apply("ADD", x, y), y],
        [spec("float32", -1), ONE],
        [floats(9, 7), floats(9, 1)],
    ),
    "scalars": (lambda g, x: [g.apply("NEG", x), g.add(ints(1, 2))], [spec("float32")], [floats(9)]),
    "quantized": (lambda g, x: [g.apply("ADD", x, x)], [spec("int8", 1, 37, scale=0.05)], [floats(300, 1, 37)]),
    "per channel": (lambda g, x: [x], [PER_CHANNEL], [floats(3, 2, 3)]),
    "strings": (lambda g, x: [x], [spec("string", 1)], [[["a"], ["bc"]]]),
    "state": (counter, [ONE], [floats(500, 1)]),
    "a loop": (lambda g, x: g.repeat(ints(3), lambda g, _, x: [g.apply("ADD", x, x)], x), [ONE], [floats(40, 1)]),
    "strided": (lambda g, x: [g.apply("NEG", x)], [spec("float32", 5)], [floats(5, 30).T]),
    "shortcuts": (convolution, [IMAGE], [with_no_data_pixels(floats(40, *IMAGE.shape))]),
}


def each(results):
    return list(results) if isinstance(results, tuple) else [results]


@pytest.mark.parametrize("threads", [0, 1, 3], ids=["reference", "native", "three threads"])
@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_bits_of_run_for_each_sample(name, threads, monkeypatch):
    monkeypatch.setattr(native_samples, "_SECONDS_WORTH_SHARING", 0)
    function, specs, inputs = CASES[name]
    content = program(function, *specs)
    for many, one in (("run_many", "run"), ("run_many_raw", "run_raw")):
        ours, theirs = (
            native_interpreter(content, threads) if threads else Interpreter(model_content=content, backend="reference")
            for _ in range(2)
        )
        for _ in range(2):  # the second call goes on from the first one's state
            wanted = zip(*(each(getattr(theirs, one)(*sample)) for sample in zip(*inputs, strict=True)), strict=True)
            for got, values in zip(each(getattr(ours, many)(*inputs)), wanted, strict=True):
                np.testing.assert_array_equal(got, np.stack(values), strict=True)
        last = ours.get_output_details()[0]["index"]
        np.testing.assert_array_equal(ours.get_tensor(last), theirs.get_tensor(last))


def test_a_native_model_runs_no_python_between_samples_and_shares_them_only_without_state(monkeypatch):
    copies, private_copy = [], native_samples._Lane.private_copy
    monkeypatch.setattr(Runner, "exchange", None)
    monkeypatch.setattr(native_samples, "_SECONDS_WORTH_SHARING", 0)
    monkeypatch.setattr(native_samples._Lane, "private_copy", lambda lane: copies.append(lane) or private_copy(lane))
    assert native_interpreter(program(counter, ONE), 3).run_many(np.ones((999, 1)))[-1] == 999 and not copies
    indices = np.arange(999, dtype=np.int32)[:, None] % 3
    assert np.array_equal(native_interpreter(program(lookup, spec("int32", 1)), 3).run_many(indices), indices + 5)
    assert len(copies) == 3


@pytest.mark.parametrize("threads", [1, 3])
def test_an_error_names_the_first_sample_that_fails(backend, threads, monkeypatch):
    monkeypatch.setattr(native_samples, "_SECONDS_WORTH_SHARING", 0)
    indices = np.zeros((200, 1), np.int32)
    indices[[120, 150], 0] = 9, 8
    model = Interpreter(model_content=program(lookup, spec("int32", 1)), backend=backend, num_threads=threads)
    with pytest.raises(RuntimeError, match=r"^sample 120: node 0 \(GATHER.* 9 "):
        model.run_many(indices)
    assert model.run_many(indices[:2]).tolist() == [[5], [5]]


def test_mistakes_are_named_and_no_samples_give_no_results():
    model = Interpreter(model_content=program(lambda g, x, y: [g.apply("ADD", x, y)], *[spec("float32", 1, 4)] * 2))
    with pytest.raises(ValueError, match=r"extra first axis.* shape \[N, 1, 4\], and was given \[5, 4\]"):
        model.run_many(floats(5, 4), floats(5, 1, 4))
    with pytest.raises(ValueError, match=r"same number of samples.*\[3, 5\]"):
        model.run_many(floats(5, 1, 4), floats(3, 1, 4))
    assert model.run_many(floats(0, 1, 4), floats(0, 1, 4)).shape == (0, 1, 4)
    distinct = program(lambda g, x: g.node("UNIQUE", [x], ["float32", "int32"])[:1], spec("float32", 2))
    with pytest.raises(ValueError, match=r"sample 1: .* need run\(\) for each"):
        Interpreter(model_content=distinct).run_many([[1, 2], [3, 3]])


def test_ctrl_c_stops_it_and_the_next_call_is_right():
    def slow(g, x):
        return g.repeat(ints(10**6), lambda g, _, x: [g.apply("NEG", x)], x)

    model = native_interpreter(program(slow, ONE), 2)
    assert model.run([1]) == 1
    with stopped_by_ctrl_c():
        model.run_many(np.ones((10**7, 1), np.float32))
    assert model.run_many([[2], [3]]).tolist() == [[2], [3]]
