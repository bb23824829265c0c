import json

import numpy as np
import pytest

from featherlite.commands import bench, inspect
from featherlite.schema import write_model
from featherlite.tools.commands import bench as benchmark
from fuzzing.graphs import data_dependent
from support.builder import GraphBuilder, spec
from support.commands import DEMO, STAR, cli, mirror, running_total, save

DEMO_WORK = 16 * 16 * 16 * 27 + 8 * 8 * 24 * 144 + 8 * 8 * 32 * 216 + 4 * 4 * 40 * 288


def test_inspect_describes_the_demo_model():
    report = json.loads(cli("inspect", DEMO, "--json", "--backend", "reference").out)
    assert report["ops"][:2] == [
        {"op": "CONV_2D", "count": 4, "multiply_adds": DEMO_WORK},
        {"op": "FULLY_CONNECTED", "count": 1, "multiply_adds": 240},
    ]
    assert report["arena_bytes"] == 16 * 16 * 16 + 8 * 8 * 24
    assert report["quantization"] == "int8 weights per channel with int8 activations"
    assert report["signatures"] == {"serving_default": {"inputs": ["picture"], "outputs": ["probabilities"]}}
    assert (report["metadata"]["name"], report["packed_files"], report["stateful"]) == ("shapes", ["labels.txt"], False)
    assert "int8[1, 32, 32, 3]  scale 0.00784314, zero point 0; mean 127.5, std 127.5" in cli("inspect", DEMO).out


@pytest.mark.parametrize(
    ("op", "inputs", "output", "options", "work"),
    [
        ("DEPTHWISE_CONV_2D", [(1, 5, 5, 2), (1, 3, 3, 4)], (1, 3, 3, 4), {}, 3 * 3 * 4 * 9),
        ("TRANSPOSE_CONV", [(4,), (5, 2, 2, 3), (1, 4, 4, 3)], (1, 8, 8, 5), {}, 4 * 4 * 3 * 2 * 2 * 5),
        ("BATCH_MATMUL", [(2, 7, 3), (2, 7, 5)], (2, 3, 5), {"adj_x": True}, 2 * 3 * 5 * 7),
        ("CONV_3D", [(1, 2, 2, 2, 3), (2, 2, 2, 3, 5)], (1, 1, 1, 1, 5), {}, 8 * 3 * 5),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", [(1, 6, 3), (4, 3), (4, 4), (4,)], (1, 6, 4), {}, 6 * (12 + 16)),
    ],
)
def test_multiply_adds_follow_from_the_shapes(op, inputs, output, options, work):
    net = GraphBuilder()
    net.op(
        "unknown", spec("float32", 1, name="x"), out=spec("float32", 1, name="z")
    )  # so that the declared shapes stand
    result = net.op(
        op,
        *[net.add(spec("float32", *shape, name="x")) for shape in inputs],
        out=spec("float32", *output, name="y"),
        **options,
    )
    assert inspect(net.to_bytes(result)).multiply_adds == work


def test_inspect_works_on_a_model_that_cannot_run(tmp_path):
    net = GraphBuilder()
    last = net.add(spec("float32", 1, 2, name="x"))
    for op in ("first", "SIN", "second"):
        last = net.op(op, last, out=spec("float32", 1, 2, name=op))
    printed = cli("inspect", save(tmp_path / "m", net.to_bytes(last)))
    assert printed.status == 0
    assert [line[0] for line in printed.words if line[-2:] == ["no", "kernel"]] == ["first", "second"]


def test_inspect_says_stateful(tmp_path):
    assert "stateful" in cli("inspect", save(tmp_path / "m", running_total())).out
    assert "stateful" not in cli("inspect", DEMO).out


def test_inspect_tells_which_size_it_took_for_free_axes():
    report = inspect(mirror((-1, -1, 3)))
    assert report.inputs[0].shape == (-1, -1, 3)
    assert "[1, 64, 3]" in report.assumed[0]


def test_inspect_counts_the_nodes_after_one_whose_shape_depends_on_data():
    """GREATER and WHERE, and then GATHER_ND and MUL. SHAPE and FILL become constants."""
    assert inspect(write_model(data_dependent()), backend="reference").backends == {"reference": 4}


def test_bench_reports_percentiles_memory_and_every_node(backend):
    reports = []
    result = bench(
        DEMO, STAR, runs=3, warmups=1, litert=False, backend=backend, progress=lambda *told: reports.append(told)
    )
    latency = result.latency
    assert reports == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert 0 < latency.min_ms <= latency.p50_ms <= latency.p90_ms <= latency.p99_ms
    assert [node.op for node in result.nodes] == ["CONV_2D"] * 4 + ["MEAN", "FULLY_CONNECTED", "SOFTMAX"]
    assert {node.backend for node in result.nodes} == {backend}
    assert np.sum([node.multiply_adds for node in result.nodes]) == DEMO_WORK + 240
    assert (result.io_bytes, result.litert) == (32 * 32 * 3 + 6, None)


def test_bench_reports_packed_weights_once_however_many_nodes_use_them(tmp_path):
    net = GraphBuilder()
    last, matrix = net.add(spec("float32", 8, 128, name="x")), net.add(np.eye(128, dtype=np.float32))
    for k in range(4):
        last = net.op("FULLY_CONNECTED", last, matrix, None, out=spec("float32", 8, 128, name=f"y{k}"))
    command = "bench", save(tmp_path / "m", net.to_bytes(last)), "--runs", 1, "--no-litert", "--backend"
    native, reference = (json.loads(cli(*command, name, "--json").out) for name in ("native", "reference"))
    assert native["weight_bytes"] <= native["packed_bytes"] < 2 * native["weight_bytes"]
    assert reference["packed_bytes"] == 0
    assert f"{native['packed_bytes'] / 1024:.1f} KiB of packed weights" in cli(*command, "native").out


def test_bench_stands_beside_litert():
    pytest.importorskip("ai_edge_litert", reason="LiteRT is not installed")
    assert [line[0] for line in cli("bench", DEMO, "--runs", 2).words[1:3]] == ["featherlite", "LiteRT"]


def test_bench_goes_on_without_litert(monkeypatch):
    monkeypatch.setattr(benchmark, "litert_version", lambda: None)
    printed = cli("bench", DEMO, "--runs", 2, "--all")
    assert (printed.status, "LiteRT" in printed.out, printed.words[-1][:2]) == (0, False, ["6", "SOFTMAX"])
