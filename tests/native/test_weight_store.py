"""A constant is packed once for the whole process, and lives for as long as something uses it."""

import gc
import tracemalloc

import numpy as np
import pytest

from featherlite import Limits
from featherlite.schema import Model, Signature, write_model
from support.builder import GraphBuilder, constant, spec
from support.native_checks import assert_all_native
from support.programs import native_interpreter, program

SIDE = 1024
MATRIX = np.roll(np.eye(SIDE, dtype=np.float32), 1, axis=0)
ROWS = spec("float32", -1, SIDE)


def layers(count, matrix=MATRIX):
    def main(g, x):
        weights = g.add(matrix) if matrix.dtype == np.float32 else g.op("DEQUANTIZE", matrix)
        for _ in range(count):
            x = g.apply("FULLY_CONNECTED", x, weights)
        return [x]

    return program(main, ROWS)


def assert_rolls(runner, by, rows=1):
    x = np.arange(rows * SIDE, dtype=np.float32).reshape(rows, SIDE)
    np.testing.assert_array_equal(runner.run(x), np.roll(x, by, axis=1))
    assert_all_native(runner)


def copies(byte_count):
    return round(byte_count / MATRIX.nbytes, 1)


def packed(interpreter):
    return copies(interpreter._runtime.packed_bytes)


@pytest.fixture
def traced():
    """Gives the memory now allocated and its peak, counted in matrices."""
    assert_rolls(native_interpreter(layers(1)), 1)  # so that imports are not counted
    gc.collect()
    tracemalloc.start()
    yield lambda: tuple(map(copies, tracemalloc.get_traced_memory()))
    tracemalloc.stop()


def test_many_nodes_share_one_copy():
    assert_rolls(interpreter := native_interpreter(layers(20)), 20)
    assert packed(interpreter) == 1


def test_sizes_share_one_copy():
    interpreter = native_interpreter(layers(1))
    for rows in (1, 2, 7, 40, 1):
        assert_rolls(interpreter, 1, rows)
    assert packed(interpreter) == 1


def test_signatures_share_one_copy():
    weights, graphs = constant(MATRIX), [GraphBuilder(), GraphBuilder()]
    first, second = (g.graph(g.op("FULLY_CONNECTED", ROWS, weights)) for g in graphs)
    signatures = tuple(Signature(key, k, {"x": 0}, {"y": 2}) for k, key in enumerate("ab"))
    interpreter = native_interpreter(write_model(Model((first, second), signatures)))
    for key in "ab":
        assert_rolls(interpreter.get_signature_runner(key), 1)
    assert packed(interpreter) == 1


@pytest.mark.parametrize("content", [layers(2)], ids=["two layers"])
def test_interpreters_share_one_copy_which_goes_with_the_last_of_them(content, traced):
    interpreters = [native_interpreter(content) for _ in range(3)]
    while interpreters:
        for k in range(len(interpreters)):
            assert_rolls(interpreters[k], 2)
        assert 1 <= traced()[0] < 1.5
        interpreters.pop(0)
    assert traced()[0] < 0.5


def test_files_that_differ_only_in_their_weights_share_nothing():
    first, second = native_interpreter(layers(1)), native_interpreter(layers(1, MATRIX.T.copy()))
    assert_rolls(first, 1)
    assert_rolls(second, -1)


@pytest.mark.parametrize("content", [layers(1, MATRIX.astype(np.float16))], ids=["one layer"])
def test_float16_weights_are_never_widened_whole_but_to_be_packed(content, traced):
    assert_rolls(native_interpreter(content), 1)
    assert traced()[1] < 1.5


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_limit_bounds_packed_weights_whoever_made_them(is_shared):
    content = layers(3)
    roomy = native_interpreter(content, limits=Limits(packed_bytes=MATRIX.nbytes * 11 // 10))
    if is_shared:
        assert_rolls(roomy, 3)
    with pytest.raises(RuntimeError, match=r"packed weights take \d+ bytes, past the limit packed_bytes="):
        native_interpreter(content, limits=Limits(packed_bytes=MATRIX.nbytes - 1)).allocate_tensors()
    for rows in (1, 40, 1):
        assert_rolls(roomy, 3, rows)
