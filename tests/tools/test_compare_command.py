import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.commands import compare
from featherlite.delegates.passes import fusion
from support.native_runs import without_stored_plans
from support.plans import assert_all_native
from support.small_models import DEMO, STAR, Net, chain, cli, mirror, save


def dense_int8():
    """Its one product is 5 x 0.09 = 0.45: rounded once that is 0, and rounded in two steps it is 1."""
    net, unit = Net(), (1, 0)
    flat = net.op(
        "RESHAPE", [net.input("x", (1, 1, 1), "int8", unit)], net.tensor("flat", (1, 1), "int8", unit), new_shape=(1, 1)
    )
    inputs = [flat, net.constant([[1]], "int8", (0.09, 0))]
    dense = net.op("FULLY_CONNECTED", inputs, net.tensor("dense", (1, 1), "int8", unit))
    return net.build(net.op("DEQUANTIZE", [dense], net.tensor("y", (1, 1))))


def test_the_first_op_at_which_two_roundings_part_is_named(tmp_path):
    result = compare(dense_int8(), "5", against="micro")
    assert [(each.op, each.max_error, each.diverges) for each in result.tensors] == [
        ("RESHAPE", 0, False),
        ("FULLY_CONNECTED", 1, True),
        ("DEQUANTIZE", 1, True),
    ]
    arguments = "compare", save(tmp_path / "m", dense_int8()), 5, "--against", "micro"
    assert "The first to diverge is node 1 (FULLY_CONNECTED)" in cli(*arguments).out
    assert (cli(*arguments).status, cli(*arguments, "--check").status) == (0, 3)


def test_the_back_ends_agree():
    assert_all_native(Interpreter(DEMO, backend="native"))
    printed = cli("compare", DEMO, STAR, "--backend", "native", "--check")
    assert (printed.status, "all 7 are identical" in printed.out) == (0, True)


@pytest.mark.parametrize("against", ["reference", "native", "dump.npz"])
def test_a_fault_in_a_fused_kernel_is_found(monkeypatch, tmp_path, against):
    net = Net()
    doubled = net.op("ADD", [net.input("x", (1, 2))] * 2, net.tensor("doubled", (1, 2)))
    model = save(tmp_path / "m.tflite", net.build(net.op("ABS", [doubled], net.tensor("y", (1, 2)))))
    np.savez(tmp_path / "dump.npz", y=np.float32([2, 4]))
    monkeypatch.chdir(tmp_path)
    backend = "reference" if against == "native" else "native"
    arguments = "compare", model, "[1,2]", "--backend", backend, "--against", against, "--check"
    assert cli(*arguments).status == 0
    substituted = fusion._substituted
    monkeypatch.setattr(fusion, "_substituted", lambda outer, buffer, inner: substituted(outer, buffer, inner + 1.0))
    with without_stored_plans():
        printed = cli(*arguments)
    assert printed.status == 3 and "y (output, fused)" in printed.out and "No op diverges by itself" in printed.out


def test_small_values_diverge_unless_they_are_what_is_left_of_a_sum(tmp_path):
    net = Net()
    x = net.input("x", (1, 2))
    small = net.op("MUL", [x, net.constant(1e-7)], net.tensor("small", (1, 2)))
    rest = net.op("SUB", [x, x], net.tensor("rest", (1, 2)))
    model = net.build(small, net.op("NEG", [rest], net.tensor("negated", (1, 2))))
    np.savez(tmp_path / "dump.npz", small=np.zeros(2), rest=np.full(2, 1e-7), negated=np.full(2, -1e-7))
    result = compare(model, "[1,2]", against=tmp_path / "dump.npz")
    assert {each.tensor: each.diverges for each in result.tensors} == {"small": True, "rest": False, "negated": False}


def test_comparing_a_way_with_itself_is_warned_of():
    assert "the same way" in compare(DEMO, backend="reference").warnings[0]


def test_litert_is_compared_tensor_by_tensor():
    pytest.importorskip("ai_edge_litert", reason="LiteRT is not installed")
    result = compare(dense_int8(), "5", against="litert-reference", rounding="micro")
    assert (len(result.tensors), result.first.op) == (3, "FULLY_CONNECTED")


def test_a_model_that_litert_refuses_is_one_clear_error():
    pytest.importorskip("ai_edge_litert", reason="LiteRT is not installed")
    net = Net()
    inputs = [net.input("x", (2, 2, 2)), net.constant([0, 2], "int32")]
    with pytest.raises(RuntimeError, match=r"LiteRT could not run this model: .*REVERSE_V2"):
        compare(net.build(net.op("REVERSE_V2", inputs, net.tensor("y", (2, 2, 2)))), against="litert-reference")


def doubling(type, scales, prefix):
    net = Net()
    last = net.input("x", (1, 4), type, scales and (scales[0], 0))
    for k in (1, 2, 3):
        last = net.op("ADD", [last, last], net.tensor(f"{prefix}{k}", (1, 4), type, scales and (scales[k], 0)))
    return net.build(last)


@pytest.mark.parametrize("prefix", ["sum", "renamed"])
def test_a_quantized_twin_diverges_where_its_range_is_too_narrow(tmp_path, prefix):
    floats, values = doubling("float32", None, "sum"), "[0.9,-0.7,0.5,0.8]"
    sound = save(tmp_path / "sound.tflite", doubling("int8", (0.01, 0.03, 0.05, 0.09), prefix))
    narrow = save(tmp_path / "narrow.tflite", doubling("int8", (0.01, 0.03, 0.01, 0.09), prefix))
    assert compare(floats, values, against=sound).first is None
    assert compare(floats, values, against=sound, tolerance=1e-4).first.node == 0
    assert compare(floats, values, against=narrow).first.tensor == "sum2"
    with pytest.raises(ValueError, match="take different inputs"):
        compare(mirror((1, 5)), against=sound)


def test_tensors_saved_on_a_device_are_compared_by_name(tmp_path):
    x = np.linspace(0, 1, 8, dtype=np.float32)[None]
    np.savez(tmp_path / "dump.npz", t0=np.sin(x), t1=x * np.nan, t3=Interpreter(model_content=chain(4)).run(x), t9=x)
    result = compare(chain(4), x, against=tmp_path / "dump.npz")
    assert [(each.tensor, each.diverges) for each in result.tensors] == [("t0", False), ("t1", True), ("t3", False)]
    assert "'t9' was left out" in result.warnings[0]
