import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.commands import compare
from featherlite.delegates.passes import fusion
from support.builder import GraphBuilder, constant, spec
from support.commands import DEMO, STAR, chain, cli, mirror, save
from support.native_checks import assert_all_native
from support.native_runs import without_stored_plans


def dense_int8():
    """Its one product is 5 x 0.09 = 0.45: rounded once that is 0, and rounded in two steps it is 1."""
    net, unit = GraphBuilder(), {"scale": 1}
    flat = net.op(
        "RESHAPE",
        spec("int8", 1, 1, 1, **unit, name="x"),
        out=spec("int8", 1, 1, **unit, name="flat"),
        new_shape=(1, 1),
    )
    inputs = [flat, net.add(constant(np.int8([[1]]), scale=0.09))]
    dense = net.op("FULLY_CONNECTED", *inputs, out=spec("int8", 1, 1, **unit, name="dense"))
    return net.to_bytes(net.op("DEQUANTIZE", dense, out=spec("float32", 1, 1, name="y")))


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
    net = GraphBuilder()
    doubled = net.op("ADD", *[net.add(spec("float32", 1, 2, name="x"))] * 2, out=spec("float32", 1, 2, name="doubled"))
    model = save(tmp_path / "m.tflite", net.to_bytes(net.op("ABS", doubled, out=spec("float32", 1, 2, name="y"))))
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
    net = GraphBuilder()
    x = net.add(spec("float32", 1, 2, name="x"))
    small = net.op("MUL", x, np.float32(1e-7), out=spec("float32", 1, 2, name="small"))
    rest = net.op("SUB", x, x, out=spec("float32", 1, 2, name="rest"))
    model = net.to_bytes(small, net.op("NEG", rest, out=spec("float32", 1, 2, name="negated")))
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
    net = GraphBuilder()
    inputs = [net.add(spec("float32", 2, 2, 2, name="x")), net.add(np.int32([0, 2]))]
    with pytest.raises(RuntimeError, match=r"LiteRT could not run this model: .*REVERSE_V2"):
        compare(
            net.to_bytes(net.op("REVERSE_V2", *inputs, out=spec("float32", 2, 2, 2, name="y"))),
            against="litert-reference",
        )


def doubling(type, scales, prefix):
    net = GraphBuilder()
    last = net.add(spec(type, 1, 4, scale=scales and scales[0], name="x"))
    for k in (1, 2, 3):
        last = net.op("ADD", last, last, out=spec(type, 1, 4, scale=scales and scales[k], name=f"{prefix}{k}"))
    return net.to_bytes(last)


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
