"""An op with no kernel blocks only the signatures that can reach it."""

import numpy as np
import pytest

from featherlite import CompiledModel, Interpreter
from featherlite.commands import inspect
from support.builder import GraphBuilder, one_op
from support.commands import cli, save

X = np.float32([1, -2])
INFER, SAVE = one_op("NEG", [X], "float32"), one_op("FlexSave", [X], "float32")
MODELS = {
    "infer first": INFER.to_bytes(callees=[SAVE], keys=["infer", "save"]),
    "save first": SAVE.to_bytes(callees=[INFER], keys=["save", "infer"]),
}


@pytest.mark.parametrize("order", MODELS)
@pytest.mark.parametrize("backend_name", ["reference", "native"])
def test_only_the_signature_with_the_op_is_refused(order, backend_name):
    interpreter = Interpreter(model_content=MODELS[order], backend=backend_name)
    interpreter.allocate_tensors()
    assert interpreter.get_signature_runner("infer")(x0=X)["y0"].tolist() == [-1, 2]
    with pytest.raises(RuntimeError, match=r"signature 'save' has .* never touches files.* kernels: 'infer'\.$"):
        interpreter.get_signature_runner("save")(x0=X)


def test_a_blocked_main_graph_is_refused_at_invoke():
    interpreter = Interpreter(model_content=MODELS["save first"])
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, X)
    with pytest.raises(RuntimeError, match="no kernel: 'FlexSave'"):
        interpreter.invoke()


def test_a_compiled_model_runs_its_other_signatures():
    model = CompiledModel.from_buffer(MODELS["save first"], backend="reference")
    inputs, outputs = model.create_input_buffers(1), model.create_output_buffers(1)
    inputs[0].write(X)
    model.run_by_index(1, inputs, outputs)
    assert outputs[0].read(2, np.float32).tolist() == [-1, 2]


def test_an_op_in_a_called_graph_blocks_its_callers_and_no_others():
    caller, callee = GraphBuilder(), GraphBuilder()
    caller.node("CALL_ONCE", [], [], init_subgraph_index=1)
    callee.node("Mystery", [], [])
    with pytest.raises(RuntimeError, match=r"the model has ops with no kernel: 'Mystery'.*registry\.custom"):
        Interpreter(model_content=caller.to_bytes(callees=[callee])).allocate_tensors()
    assert Interpreter(model_content=INFER.to_bytes(callees=[callee])).run(X).tolist() == [-1, 2]


@pytest.mark.parametrize("order", MODELS)
def test_inspect_says_which_signatures_run(order, tmp_path):
    assert inspect(MODELS[order]).unsupported_by_signature == {"infer": [], "save": ["FlexSave"]}
    printed = cli("inspect", save(tmp_path / "m.tflite", MODELS[order])).out
    assert "infer(x0) -> y0  (runs)" in printed and "save(x0) -> y0  (cannot run: no kernel for FlexSave)" in printed
