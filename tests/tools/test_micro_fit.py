"""Whether TensorFlow Lite Micro runs a model and in what arena, against the real one."""

import json
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from featherlite.commands import compare, inspect
from featherlite.models.session import Session
from featherlite.models.settings import Settings
from featherlite.schema import Model, load_model, write_model
from featherlite.tools.micro.fit import fit_micro
from featherlite.tools.micro.ops import MICRO_OPS
from fuzzing.ops import op_models
from support.builder import GraphBuilder, constant, spec
from support.commands import DEMO, chain, cli, running_total, save
from support.micro import accepted_by_micro

EVERY_NTH_MODEL = int(os.environ.get("MICRO_EVERY_NTH", 11))


def with_output_shapes(model):
    """As a converter writes it, since TensorFlow Lite Micro trusts them. None if featherlite refuses the model."""
    graph = model.subgraphs[0]
    fixed = replace(graph, tensors=tuple(replace(tensor, shape_signature=None) for tensor in graph.tensors))
    session = Session(write_model(Model((fixed,))), Settings(backend="reference", rounding="micro"))
    try:
        session.run([np.ones(port.shape, port.tensor.dtype) for port in session.inputs])
    except (RuntimeError, ValueError, TypeError):
        return None
    tensors = tuple(replace(tensor.spec, shape=tensor.shape) for tensor in session.executor.tensors)
    return write_model(Model((replace(fixed, tensors=tensors),)))


def assert_agrees(contents):
    """On whether each runs; and if so the arena is enough, and at most 64 bytes too large."""
    attempts, wanted, names = [], [], []
    for content in contents:
        model = load_model(content)
        fit, graph = fit_micro(model), model.subgraphs[0]
        for size, is_enough in (
            [(fit.arena_bytes, True), (fit.arena_bytes - 80, False)] if fit.runs else [(10**6, False)]
        ):
            attempts.append((content, size))
            wanted.append(is_enough)
            names.append(
                f"{graph.operators[0].op} {[t.type for t in graph.tensors]} {size} {[*map(str, fit.obstacles)]}"
            )
    found = accepted_by_micro(attempts)
    wrong = [name for name, ours, theirs in zip(names, wanted, found, strict=True) if ours != theirs]
    assert not wrong, "\n".join(wrong)
    assert True in found


def test_each_op_and_type_runs_there_or_not_as_we_say():
    judged = MICRO_OPS.keys() - {"TFLite_Detection_PostProcess"}  # the fuzzer's anchors make boxes that it rejects
    known = [model for model in op_models() if model.subgraphs[0].operators[0].op in judged]
    assert_agrees(filter(None, map(with_output_shapes, known[::EVERY_NTH_MODEL])))


def with_an_offline_plan():
    model = load_model(chain(2))
    plan = np.int32([1, 0, 3, 4096, -1, 0]).view(np.uint8)
    return write_model(replace(model, metadata={"OfflineMemoryAllocation": plan}))


def detector():
    sketch, real = GraphBuilder(), partial(spec, "float32")
    options = {"max_detections": 3, "num_classes": 2, "max_classes_per_detection": 1, "nms_iou_threshold": 0.5}
    options |= dict.fromkeys(("x_scale", "y_scale", "w_scale", "h_scale"), 5.0)
    operands = [real(1, 50, 4), real(1, 50, 3), np.ones((50, 4), np.float32)]
    results = [real(1, 3, 4), real(1, 3), real(1, 3), real(1)]
    return sketch.to_bytes(*sketch.node("TFLite_Detection_PostProcess", operands, results, **options))


def test_whole_graphs_get_the_least_arena():
    assert_agrees([detector(), Path(DEMO).read_bytes(), chain(40), running_total(), with_an_offline_plan()])


def test_the_parts_of_the_arena_add_up_and_the_peak_is_named():
    fit = inspect(DEMO, target="micro", backend="reference").micro
    assert (fit.host.tensors, fit.host.peak_node, fit.host.peak_op) == (32 * 32 * 3 + 16 * 16 * 16, "0", "CONV_2D")
    for arena in (fit.host, fit.device):
        assert arena.total == arena.tensors + arena.scratch + arena.persistent + arena.start_up
    assert fit.device.persistent < fit.host.persistent
    assert fit.arena_bytes == fit.host.total


def test_scratch_counts_at_the_peak():
    sketch = GraphBuilder()
    means = sketch.op("MEAN", spec("int8", 4, 4000, scale=1), np.int32([0]), out=spec("int8", 4000, scale=1))
    arena = fit_micro(load_model(sketch.to_bytes(means))).device
    assert (arena.tensors, arena.scratch) == (20_000, 4 * 4000 + 16 + 16)


def test_the_command_prints_the_resolver_and_json_has_the_same():
    printed = cli("inspect", DEMO, "--target", "micro", "--backend", "reference")
    micro = json.loads(cli("inspect", DEMO, "--target", "micro", "--backend", "reference", "--json").out)["micro"]
    methods = ["Conv2D", "FullyConnected", "Mean", "Softmax"]
    assert micro["resolver"] == [
        "tflite::MicroMutableOpResolver<4> resolver;",
        *(f"resolver.Add{m}();" for m in methods),
    ]
    assert "\n".join(micro["resolver"]) in printed.out
    assert micro["runs"] is True
    assert ["total", str(micro["device"]["total"]), str(micro["arena_bytes"])] in printed.words
    assert f"CMSIS-NN, allow {micro['cmsis_nn_bytes']} bytes, or {micro['helium_bytes']}" in printed.out


def unfit():
    sketch = GraphBuilder()
    weights = constant(np.ones((4, 4)), "int8", scale=0.5)
    x = sketch.op("FULLY_CONNECTED", spec("float32", 1, 4), weights, None, out=spec("float32", 1, 4))
    for _ in range(2):
        x = sketch.op("GELU", x, out=spec("float32", 1, 4))
    return sketch.to_bytes(x)


def test_every_obstacle_is_named_with_what_to_do(tmp_path):
    printed = cli("inspect", save(tmp_path / "m.tflite", unfit()), "--target", "micro", "--backend", "reference")
    assert "refuses it" in printed.out
    assert "FULLY_CONNECTED (node 0): it cannot take int8 weights with float32 data" in printed.out
    assert "full integer quantization" in printed.out
    assert "GELU (nodes 1, 2): there is no kernel for this op" in printed.out
    fit = inspect(unfit(), target="micro", backend="reference").micro
    assert (fit.runs, fit.arena_bytes) == (False, None)


def test_compare_warns_of_a_model_that_the_device_refuses():
    assert sum("refuses this model" in text for text in compare(unfit(), against="micro").warnings) == 2
    assert compare(DEMO, against="micro", backend="reference").warnings == []


def hazardous():
    sketch = GraphBuilder()
    part = sketch.op("SLICE", spec("float32", 8), np.int32([0]), spec("int32", 1), out=spec("float32", -1))
    return sketch.to_bytes(part)


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_check_fails_unless_the_device_runs_the_model_correctly(tmp_path, form):
    for content, status in ((chain(2), 0), (unfit(), 3), (hazardous(), 3)):
        arguments = "inspect", save(tmp_path / "m.tflite", content), "--backend", "reference", *form
        assert (cli(*arguments, "--target", "micro").status, cli(*arguments, "--check").status) == (0, status)


def test_a_model_that_runs_to_wrong_answers_is_told_apart():
    fit = fit_micro(load_model(hazardous()))
    assert fit.runs
    assert ["writes over other tensors" in hazard.problem for hazard in fit.hazards] == [True]


def test_malformed_nodes_are_obstacles_and_not_crashes():
    for op in MICRO_OPS.keys() - {"IF", "WHILE", "CALL_ONCE"}:
        for count in range(4):
            sketch = GraphBuilder()
            fit = fit_micro(Model((sketch.graph(*sketch.node(op, [spec("int16", scale=1)] * count, ["int16"])),)))
            assert fit.runs == (not fit.obstacles) == (fit.arena_bytes is not None)
            assert count or not fit.runs or op == "VAR_HANDLE"


def test_an_unknown_target_is_refused():
    with pytest.raises(ValueError, match="the only one is micro"):
        inspect(DEMO, target="esp32")


@pytest.mark.parametrize(
    ("op", "weights", "dsp", "helium"),
    [
        ("CONV_2D", (64, 3, 3, 64), 2304, 2304),  # the im2col buffer
        ("DEPTHWISE_CONV_2D", (1, 5, 5, 64), 3200, 12400),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 64), 0, 4464),
    ],
)
def test_the_header_allows_for_the_scratch_of_cmsis_nn(tmp_path, op, weights, dsp, helium):
    """The sizes are those of CMSIS-NN's get_buffer_size functions."""
    sketch, picture = GraphBuilder(), partial(spec, "int8", 1, 8, 8, 64, scale=1)
    operands = picture(), constant(np.ones(weights), "int8", scale=1), constant(np.ones(64), "int32", scale=1)
    model = sketch.to_bytes(sketch.op(op, *operands, out=picture(), stride_h=1, stride_w=1))
    fit = inspect(model, output=tmp_path / "m.c", backend="reference").micro
    assert 0 <= fit.cmsis_nn_bytes - fit.device.total - dsp <= 16
    assert 0 <= fit.helium_bytes - fit.device.total - helium <= 16
    assert f"G_M_ARENA_BYTES {fit.helium_bytes}\n" in (header := (tmp_path / "m.h").read_text())
    assert f" : {fit.cmsis_nn_bytes})" in header
