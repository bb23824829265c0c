import pickle

import numpy as np
import pytest

from featherlite import Interpreter
from fuzzing.graphs import counting_loop, data_dependent
from support.builder import GraphBuilder, spec
from support.tiny_graphs import chain, passing_on, ready, two_signatures

UNIT = passing_on(spec("int8", 4, scale=1 / 255, zero=-128))


def test_quantizes_and_warns_of_clipping_at_the_callers_line():
    interpreter = Interpreter(model_content=UNIT)
    with pytest.warns(RuntimeWarning, match="clipped.*holds 0 to 1: 1 of 4") as caught:
        result = interpreter.run([0, 0.2, 1, 2])
    assert caught[0].filename == __file__
    assert interpreter.get_tensor(0).tolist() == [-128, -77, 127, 127]
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, [0, 0.2, 1, 1], atol=1e-6)


def test_values_on_another_scale_are_refused():
    with pytest.raises(ValueError, match=r"most values lie far outside .* holds 0 to 1\. Scale them"):
        Interpreter(model_content=UNIT).run([0.0, 0, 128, 255])
    with pytest.warns(RuntimeWarning, match="clipped"):
        assert Interpreter(model_content=UNIT).run([0.0, -1e9, -1e9, -1e9]).tolist() == [0] * 4  # a mask


@pytest.mark.filterwarnings("error")
def test_raw_integers_go_in_and_come_out():
    assert ready(UNIT).run_raw(np.int8([-128, 0, 1, 127])).tolist() == [-128, 0, 1, 127]
    assert ready(UNIT).run_raw([0, 0.2, 1, 1.003]).tolist() == [-128, -77, 127, 127]


@pytest.mark.parametrize(
    ("model", "value", "words"),
    [
        (UNIT, np.uint8([0, 1, 2, 255]), "Pass floats for real numbers, or int8"),
        (UNIT, [0, 0, 0, np.nan], "NaN"),
        (UNIT, ["a"] * 4, r"int8\[4\], and the value is str"),
        (UNIT, np.zeros(5), "shape differs"),
        (passing_on(spec("int32", 2)), [1.5, 2], "not int32 numbers"),
        (passing_on(spec("int32", 2)), [2**40, 2], "not int32 numbers"),
        (passing_on(spec("int4", 2)), [8, 0], "from -8 to 7"),
        (passing_on(spec("string", 2)), [1, 2], "pass str or bytes"),
        (chain(), np.zeros((2, 3)), "shape differs"),
    ],
)
def test_refuses_what_would_lose_meaning(model, value, words):
    with pytest.raises(ValueError, match=words):
        ready(model).run(value)


def test_casts_what_keeps_its_meaning():
    assert ready(passing_on(spec("int32", 2))).run([3.0, -4]).tolist() == [3, -4]
    assert ready(passing_on(spec("bfloat16", 2))).run([3, 0.5]).tolist() == [3, 0.5]
    assert ready(passing_on(spec("float8_e5m2", 2))).run([3, 0.5]).tolist() == [3, 0.5]
    assert ready(passing_on(spec("string", 2))).run(["é", b"a\0"]).tolist() == ["é".encode(), b"a\0"]


def test_inputs_and_outputs_go_by_position_or_name():
    interpreter = ready(two_signatures())
    for outputs in (
        interpreter.run([5], [2]),
        interpreter.run([5], b=[2]),
        interpreter.run(b=[2], **{"serving_a:0": [5]}),
    ):
        assert [values.tolist() for values in outputs] == [[3], [10]]
    outputs = pickle.loads(pickle.dumps(outputs))
    assert (outputs["product"], outputs["difference"], outputs["minus"], outputs[-1]) == (10, 3, 3, 10)
    with pytest.raises(KeyError, match="'product'"):
        outputs["sum"]
    assert interpreter.get_signature_runner("negate").run([1, 2]).tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("arrays", "named", "words"),
    [
        ([], {}, "given is 0"),
        ([[1]] * 3, {}, "given is 3"),
        ([[1]], {"a": [1]}, "twice"),
        ([], {"c": 1}, "no input 'c'"),
    ],
)
def test_wrong_arguments_list_the_inputs(arrays, named, words):
    with pytest.raises(ValueError, match=words + r".*'a' float32\[1\], 'b' float32\[1\]"):
        ready(two_signatures()).run(*arrays, **named)


def test_dynamic_axes_follow_the_input_down_to_empty(backend):
    interpreter = ready(chain(), backend)
    for rows in (3, 0, 1, 3):
        np.testing.assert_array_equal(interpreter.run(np.ones((rows, 2))), np.full((rows, 2), 4, "f"), strict=True)


@pytest.mark.on_numpy("WHERE")
def test_shapes_follow_the_data(backend):
    interpreter = ready(data_dependent(), backend)
    for values in ([1, -1, 2], [-1, -1, -1], [1, 2, 3], [0, 4, 5], [6, 0, 0], [], [7], [1, -1, 2]):
        assert interpreter.run(values).tolist() == [2 * value for value in values if value > 0]


@pytest.mark.on_numpy("WHILE")
def test_a_loop_grows_its_result_and_its_graphs_are_no_state(backend):
    interpreter = ready(counting_loop(5), backend)
    assert [values.tolist() for values in interpreter.run([0], [2], [9])] == [[6], [2], [9, 1, 1, 1]]
    assert not interpreter._runtime.is_stateful(0)


def test_the_plan_leaves_out_folded_nodes():
    g = GraphBuilder()
    model = g.to_bytes(g.op("ADD", g.op("NEG", np.float32([1])), spec("float32", 1)))
    assert ready(model).plan() == [(1, "ADD", "reference")]
