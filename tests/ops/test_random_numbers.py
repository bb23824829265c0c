import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featherlite import Interpreter
from featherlite.testing import SingleOpModel, TensorData
from support.oracle import assert_matches_litert, assert_same, litert, run

seeds = st.integers(-(2**63), 2**63 - 1).filter(lambda seed: seed % 2**32)  # only 32 bits count, and 0 is no seed
shapes = st.lists(st.integers(1, 7), min_size=1, max_size=3)


def drawing(op, constants, type="float32", **options):
    m = SingleOpModel(op, **options)
    for values in constants:
        m.add_const_input(values)
    m.add_output(type)
    return m.to_bytes()


def assert_draws_like_litert(content):
    ours, theirs = Interpreter(model_content=content), litert(content)
    for _ in range(3):
        assert_same(run(ours, []), run(theirs, []), relative=1e-6)


@pytest.mark.parametrize("op", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"])
@given(shape=shapes, seed=seeds, seed2=seeds)
def test_floats_match_litert(op, shape, seed, seed2):
    even = np.int32([*shape, 2])  # for an odd count of normals, LiteRT writes past its output
    assert_draws_like_litert(drawing(op, [even], seed=seed, seed2=seed2))


@given(batch=st.integers(1, 3), count=st.integers(1, 9), seed=seeds, type=st.sampled_from(["int32", "int64"]))
def test_multinomial_matches_litert(batch, count, seed, type):
    logits = np.random.default_rng(abs(seed)).normal(size=(batch, 6)).astype(np.float32)
    logits[0, 1:3] = np.inf, np.nan
    assert_draws_like_litert(drawing("MULTINOMIAL", [logits, np.int32(count)], type, seed=seed, seed2=5))


@pytest.mark.parametrize(("algorithm", "length"), [("THREEFRY", 2), ("PHILOX", 2), ("DEFAULT", 3)])
@given(shape=shapes, type=st.sampled_from(["uint32", "int64"]), state=st.tuples(*[st.integers(0, 2**64 - 1)] * 3))
def test_bits_match_litert(algorithm, length, shape, type, state):
    m = SingleOpModel("STABLEHLO_RNG_BIT_GENERATOR", algorithm=algorithm)
    m.add_input(TensorData("uint64", [length]))
    m.add_output(TensorData("uint64", [length]))
    m.add_output(TensorData(type, shape))
    assert_matches_litert(m, [np.array(state[:length], np.uint64)])


@pytest.mark.on_numpy("RANDOM_STANDARD_NORMAL")
def test_a_reset_rewinds_a_seeded_stream(backend):
    interpreter = Interpreter(model_content=drawing("RANDOM_STANDARD_NORMAL", [np.int32([5])], seed=1), backend=backend)
    first, second = (run(interpreter, [])[0].tolist() for _ in range(2))
    interpreter.reset_all_variables()
    assert run(interpreter, [])[0].tolist() == first != second


def test_without_seeds_each_interpreter_draws_its_own():
    content = drawing("RANDOM_UNIFORM", [np.int32([8])])
    first, second = (run(Interpreter(model_content=content), [])[0].tolist() for _ in range(2))
    assert first != second


@pytest.mark.parametrize(
    ("op", "constants", "type", "message"),
    [
        ("RANDOM_UNIFORM", [np.int32([-1])], "float32", "negative shape"),
        ("RANDOM_UNIFORM", [np.int32([1])], "int32", "should be float32"),
        ("MULTINOMIAL", [np.float32([1]), np.int32(1)], "int32", "rank 2"),
    ],
)
def test_refusals(op, constants, type, message):
    with pytest.raises(RuntimeError, match=message):
        Interpreter(model_content=drawing(op, constants, type)).allocate_tensors()
