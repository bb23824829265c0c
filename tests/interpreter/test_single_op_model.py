import numpy as np
import pytest

from featherlite.schema import decode_flexbuffer, load_model
from featherlite.testing import SingleOpModel, TensorData, assert_close, quantization_step, table_tolerance


def test_a_quantized_op_from_real_numbers_to_real_numbers(backend):
    m = SingleOpModel("ADD", backend=backend, fused_activation_function="RELU")
    a = m.add_input(TensorData("int8", (2, 2), -1, 1))
    m.add_const_input([0.5, -0.5], TensorData("int8", (2,), -1, 1))
    out = m.add_output(TensorData("int8", (), -2, 2))
    m.build()
    m.quantize_and_populate(a, [0.1, 0.2, -0.3, 0.9])
    m.invoke()
    assert (m.output_shape(out), m.extract(out).dtype) == ((2, 2), np.int8)
    assert_close(m.extract_dequantized(out), [0.6, 0, 0.2, 0.4], quantization_step("int8", -2, 2))


def test_the_file_holds_every_kind_of_tensor():
    m = SingleOpModel("MyOp", gain=1.5)
    m.add_input(TensorData("uint8", (1, 2), -63.5, 64, shape_signature=(-1, 2)))
    m.add_null_input()
    m.add_variable_input(TensorData("int16", (2,), -1, 2))
    m.add_const_input([[1.0, 1.0]], TensorData("int8", scale=[0.5, 0.25], axis=1))
    m.add_intermediate(TensorData("int8", scale=0.5, zero_point=3))
    m.add_output("float32")
    (graph,) = load_model(m.to_bytes()).subgraphs
    (op,), (fed, state, weights, *_) = graph.operators, graph.tensors
    assert (graph.inputs, op.is_custom, op.inputs, op.intermediates, op.outputs) == (
        (0,),
        True,
        (0, -1, 1, 2),
        (3,),
        (4,),
    )
    assert (fed.quantization.scales[0], fed.quantization.zero_points[0], fed.shape_signature) == (0.5, 127, (-1, 2))
    assert (state.is_variable, state.quantization.scales[0]) == (True, np.float32(2 / 32767))
    assert weights.data.tolist() == [2, 4]


def test_mistakes_say_what_to_do():
    with pytest.raises(ValueError, match="no option 'stride'; it has padding"):
        SingleOpModel("CONV_2D", stride=1)
    with pytest.raises(ValueError, match="choose from SAME, VALID"):
        SingleOpModel("CONV_2D", padding="FULL")
    m = SingleOpModel("NEG")
    with pytest.raises(ValueError, match="must hold zero"):
        m.add_input(TensorData("int8", (2,), 1, 2))
    x, _ = m.add_input(TensorData("float32", (2,))), m.add_output("float32")
    with pytest.raises(RuntimeError, match=r"call build\(\) first"):
        m.invoke()
    m.build()
    with pytest.raises(ValueError, match="3 values were given"):
        m.populate(x, [1, 2, 3])
    with pytest.raises(ValueError, match="not quantized"):
        m.quantize_and_populate(x, [1, 2])


def test_populate_follows_a_resize():
    m = SingleOpModel("NEG")
    x, out = m.add_input(TensorData("float32", (1,))), m.add_output("float32")
    m.build()
    m.interpreter.resize_tensor_input(x, [2, 1])
    m.interpreter.allocate_tensors()
    m.populate(x, [1, 2])
    m.invoke()
    assert m.extract(out).tolist() == [[-1], [-2]]


@pytest.mark.parametrize("wrong", [[1, 2.1], [1, np.nan], [1], [[1], [2]]])
def test_assert_close_can_fail(wrong):
    with pytest.raises(AssertionError):
        assert_close([[1, 2]], wrong, 0.05)


def test_the_default_tolerance_follows_small_values():
    assert_close([2.00001e-7, np.inf], [2e-7, np.inf])
    assert_close([np.sin(np.float32(np.pi))], [0])
    for got, wanted in ([0], [2e-7]), ([1000.001], [1000]):
        with pytest.raises(AssertionError):
            assert_close(got, wanted)


def test_tolerances():
    assert quantization_step("uint8", -1, 1) == 2 / 255
    assert table_tolerance("int16", (-2, 2), (0, 4)) == 8 / 512


def test_a_custom_ops_options_may_be_numpy_values():
    m = SingleOpModel("X", a=np.float32(2), b=np.int64([[1, 2]]), c={"d": (np.True_, np.str_("e"))})
    m.add_output("float32")
    options = decode_flexbuffer(load_model(m.to_bytes()).subgraphs[0].operators[0].custom_options)
    assert dict(options) == {"a": 2.0, "b": [[1, 2]], "c": {"d": [True, "e"]}}
    with pytest.raises(TypeError, match="the option a holds 1j"):
        SingleOpModel("X", a=[1j])


@pytest.mark.parametrize(("options", "wanted"), [({}, 0.75), ({"beta": np.float32(2)}, 0.9)])
def test_softmax_has_a_beta_of_one_unless_another_is_given(options, wanted):
    m = SingleOpModel("SOFTMAX", **options)
    m.add_const_input(np.log(np.float32([1, 3])))
    out = m.add_output("float32")
    m.build()
    m.invoke()
    assert_close(m.extract(out), [1 - wanted, wanted])
