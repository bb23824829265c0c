import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

from featherlite import Interpreter
from fuzzing.graphs import accumulator, classifier, hash_table
from support.builder import GraphBuilder, spec
from support.tiny_graphs import chain, lstm, passing_on, ready, two_signatures

X = np.float32([[1, 2]])
FLAG = "experimental_preserve_all_tensors"


def invoked(model, backend="reference", **settings):
    interpreter = ready(model, backend, **settings)
    interpreter.set_tensor(0, X)
    interpreter.invoke()
    return interpreter


def test_floats_are_never_cast_into_a_quantized_input():
    interpreter = ready(passing_on(spec("uint8", 1, 2, scale=0.5, zero=128)))
    with pytest.raises(ValueError, match=r"uint8.*float32.*scale 0\.5 and zero point 128.*run\(\) quantizes"):
        interpreter.set_tensor(0, X)
    assert not interpreter.get_tensor(0).any()


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.zeros((8, 8, 3), "f"), r"\[8, 8, 3\].*batch axis"),
        (np.zeros((1, 3, 8, 8), "f"), r"\[1, 3, 8, 8\].*channel order"),
        (np.zeros((2, 8, 8, 3), "f"), r"\[2, 8, 8, 3\].*batch size"),
        (np.zeros((1, 8, 8, 3), "d"), r"float64\[1, 8, 8, 3\].*type differs"),
        (np.zeros((8, 8, 3), "d"), r"float64\[8, 8, 3\].*type differs.*batch axis"),
    ],
)
def test_a_mismatch_shows_both_shapes_and_the_likely_cause(value, words):
    with pytest.raises(ValueError, match=r"float32\[1, 8, 8, 3\].*" + words):
        ready(passing_on(spec("float32", 1, 8, 8, 3))).set_tensor(0, value)


def reshaping_to(*shape):
    g = GraphBuilder()
    return g.to_bytes(g.op("NEG", g.op("RESHAPE", spec("float32", 1, 2, 2), np.int32(shape))))


def test_a_batch_of_two_equals_two_single_runs(backend):
    interpreter, batch = ready(reshaping_to(-1, 4), backend), np.arange(8, dtype="f").reshape(2, 2, 2)
    singles = [interpreter.run(sample[None])[0].tolist() for sample in batch]
    interpreter.resize_tensor_input(0, [2, 2, 2])
    assert interpreter.run(batch).tolist() == singles == [[0, -1, -2, -3], [-4, -5, -6, -7]]


def test_a_built_in_batch_size_names_the_node_and_resizing_back_recovers(backend):
    interpreter = ready(reshaping_to(1, 4), backend)
    interpreter.resize_tensor_input(0, [2, 2, 2])
    with pytest.raises(RuntimeError, match=r"node 0 \(RESHAPE"):
        interpreter.allocate_tensors()
    with pytest.raises(RuntimeError, match="allocate_tensors"):
        interpreter.invoke()
    interpreter.resize_tensor_input(0, [1, 2, 2])
    assert interpreter.run(np.ones((1, 2, 2))).tolist() == [[-1] * 4]


def test_inputs_are_never_overwritten(backend):
    interpreter = invoked(chain(), backend)
    interpreter.invoke()
    assert [interpreter.get_tensor(k).tolist() for k in (0, 3)] == [[[1, 2]], [[4, 8]]]


def test_every_intermediate_can_be_read_and_views_stay_live(backend):
    interpreter = invoked(chain(7), backend)
    fed, result = interpreter.tensor(0)(), interpreter.tensor(7)()
    assert [interpreter.get_tensor(k)[0, 0] for k in range(8)] == [1, 2, 3, 4, 5, 6, 7, 8]
    fed[...] = 10
    interpreter.invoke()
    interpreter.set_tensor(0, X)
    assert (interpreter.get_tensor(1)[0, 0], result[0, 0]) == (20, 80)


@pytest.mark.parametrize("how", ["set_tensor", "an old view", "a new view"])
def test_an_intermediate_is_refused_after_an_input_changes(how):
    interpreter = ready(chain())
    view = interpreter.tensor(0)() if how == "an old view" else None
    interpreter.invoke()
    if how == "set_tensor":
        interpreter.set_tensor(0, X)
    else:
        (interpreter.tensor(0)() if view is None else view)[...] = X
    with pytest.raises(ValueError, match=f"input has changed.*{FLAG}"):
        interpreter.get_tensor(1)
    interpreter.invoke()
    assert interpreter.get_tensor(1).tolist() == [[2, 4]]


def test_an_intermediate_of_a_stateful_model_needs_the_flag():
    kept = invoked(lstm(), **{FLAG: True})
    index = kept.get_output_details()[0]["index"] - 1
    with pytest.raises(ValueError, match=f"state or random ops.*{FLAG}"):
        invoked(lstm()).get_tensor(index)
    assert kept.get_tensor(index).tolist() == (-kept.get_tensor(index + 1)).tolist() != [[0, 0]]


def test_an_intermediate_of_a_random_model_needs_the_flag():
    g = GraphBuilder()
    noise = g.op("RANDOM_UNIFORM", np.int32([2]))
    interpreter = ready(g.to_bytes(g.op("NEG", noise)))
    interpreter.invoke()
    with pytest.raises(ValueError, match=FLAG):
        interpreter.get_tensor(noise)


def test_an_intermediate_before_invoke_has_a_view_but_no_value():
    interpreter = ready(chain())
    with pytest.raises(ValueError, match="has not computed it yet"):
        interpreter.get_tensor(1)
    with pytest.raises(ValueError, match="the model computes it"):
        interpreter.set_tensor(1, X)
    view = interpreter.tensor(1)()
    interpreter.run(X)
    assert view.tolist() == [[2, 4]]


def test_preserving_all_tensors_changes_no_integer(backend):
    image = np.random.default_rng(0).integers(-128, 128, (1, 6, 6, 3), np.int8)
    plain, preserved = (ready(classifier("int8"), backend, **{FLAG: on}).run_raw(image) for on in (False, True))
    assert plain.dtype == np.int8
    assert plain.tolist() == preserved.tolist()


@pytest.mark.parametrize("backend", ["reference", "native"])  # the fixture would keep the interpreter alive
def test_views_outlive_everything_and_copies_never_change(backend):
    interpreter = invoked(chain(), backend)
    assert {node.backend for node in interpreter.plan()} == {backend}
    view, copy = interpreter.tensor(3)(), interpreter.get_tensor(3)
    interpreter.allocate_tensors()
    interpreter.run(2 * X)
    assert view.tolist() == [[8, 16]]
    interpreter.run(np.zeros((5, 2)))
    del interpreter
    assert (view.tolist(), copy.tolist()) == ([[8, 16]], [[4, 8]])


def test_a_constant_changes_through_set_tensor_only(backend):
    g = GraphBuilder()
    interpreter = ready(g.to_bytes(g.op("ADD", g.op("NEG", X), spec("float32", 1, 2))), backend)
    with pytest.raises(ValueError, match="read-only"):
        interpreter.tensor(0)()[...] = 0
    interpreter.set_tensor(0, 3 * X)
    assert interpreter.run(X).tolist() == pickle.loads(pickle.dumps(interpreter)).run(X).tolist() == [[-2, -4]]


@pytest.mark.parametrize(("model", "x"), [(lstm(), X), (accumulator(), X[0])], ids=["lstm", "resource variable"])
def test_state_carries_over_into_a_pickle_and_resets_exactly(model, x, backend):
    interpreter = ready(model, backend)
    first = interpreter.run(x).tolist()
    twin = pickle.loads(pickle.dumps(interpreter))
    assert twin.run(x).tolist() == interpreter.run(x).tolist() != first
    interpreter.reset_all_variables()
    assert interpreter.run(x).tolist() == first


def test_a_pickle_keeps_shapes_inputs_and_tables():
    interpreter = ready(chain())
    interpreter.run(np.ones((3, 2)))
    twin = pickle.loads(pickle.dumps(interpreter))
    twin.invoke()
    assert twin.get_tensor(3).tolist() == [[4, 4]] * 3
    table = ready(hash_table())
    table.run(["a", "b", "c"])
    assert pickle.loads(pickle.dumps(table)).run(["bc", "a", "?"])[0].tolist() == [5, 4, -1]
    runner = Interpreter(model_content=two_signatures()).get_signature_runner("negate")
    assert pickle.loads(pickle.dumps(runner))(x=X[0])["y"].tolist() == [-1, -2]


def test_threads_equal_serial_runs(backend):
    interpreter, batches = ready(chain(20), backend), [np.full((4096 << k % 2, 2), k, "f") for k in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for result, batch in zip(pool.map(interpreter.run, batches), batches, strict=True):
            np.testing.assert_array_equal(result, 21 * batch)


def test_a_process_pool_equals_serial_runs():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert [y.tolist() for y in pool.map(ready(chain()).run, [X, -X])] == [[[4, 8]], [[-4, -8]]]


def test_int8_softmax_over_1001_equal_logits(backend):
    g = GraphBuilder()
    scores = g.op("SOFTMAX", spec("int8", 1, 1001, scale=0.1), out=spec("int8", scale=1 / 256, zero=-128), beta=1.0)
    assert ready(g.to_bytes(scores), backend).run_raw(np.zeros((1, 1001))).tolist() == [[-128] * 1001]
