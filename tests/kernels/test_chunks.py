"""Elementwise kernels work in chunks, so their temporaries do not grow with their tensors."""

import tracemalloc

import numpy as np
import pytest

from featherlite.kernels.arithmetic import indexing as chunks
from support.builder import GraphBuilder, spec
from support.oracle import random_values
from support.tiny_graphs import ready

SHAPE = (4, 1024, 1024)
INT8, FLOAT = spec("int8", *SHAPE, scale=0.1), spec("float32", *SHAPE)
BY_CHANNEL = spec("int8", *SHAPE, scale=np.linspace(0.1, 1, 1024), axis=1)
CASES = {
    "ADD int8": ([INT8, INT8], INT8, {}),
    "ADD outer": ([spec("int8", 4, 1024, 1, scale=0.1), spec("int8", 1024, scale=0.2)], INT8, {}),
    "MUL int16": ([spec("int16", *SHAPE, scale=0.01)] * 2, spec("int16", scale=0.5), {}),
    "LOGISTIC": ([FLOAT], FLOAT, {}),
    "CAST": ([FLOAT], "int32", {}),
    "SELECT": ([spec("bool", 4), FLOAT, FLOAT], FLOAT, {}),
    "QUANTIZE floats": ([FLOAT], BY_CHANNEL, {}),
    "QUANTIZE int8": ([INT8], spec("uint8", scale=0.3), {}),
    "DEQUANTIZE": ([BY_CHANNEL], FLOAT, {}),
    "FAKE_QUANT": ([FLOAT], FLOAT, {"min": -1.0, "max": 1.0, "num_bits": 8}),
}


@pytest.mark.parametrize("name", CASES)
def test_temporaries_are_smaller_than_the_tensors(name):
    (inputs, output, options), g = CASES[name], GraphBuilder()
    interpreter = ready(g.to_bytes(g.op(name.split()[0], *inputs, out=output, **options)))
    tracemalloc.start()
    try:
        interpreter.invoke()
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()


def test_chunks_give_what_one_call_gives(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 6)
    for rng in map(np.random.default_rng, range(200)):
        shape = rng.integers(1, 5, rng.integers(5))
        a, b = (rng.random(np.where(rng.random(len(shape)) < 0.3, 1, shape)[rng.integers(3) :]) for _ in range(2))
        chunks.map_in_chunks(np.subtract, np.asarray(a), np.asarray(b), out=(out := np.full(shape, np.nan)))
        np.testing.assert_array_equal(out, np.broadcast_to(a - b, shape))


@pytest.mark.parametrize("axis", range(3))
def test_each_chunk_gets_its_own_channels_scales(axis):
    shape, g = (2, 300, 301), GraphBuilder()
    scales = np.linspace(0.1, 1, shape[axis], dtype=np.float32)
    interpreter = ready(g.to_bytes(g.op("DEQUANTIZE", spec("int8", *shape, scale=scales, axis=axis))))
    x = random_values(np.random.default_rng(0), "int8", shape)
    np.testing.assert_array_equal(interpreter.run(x), np.moveaxis(np.moveaxis(x, axis, -1) * scales, -1, axis))
