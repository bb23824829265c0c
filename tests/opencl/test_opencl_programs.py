"""Transfers, caches, limits and failures."""

import zlib

import numpy as np
import pytest

from featherlite.delegates.cache import Cache
from featherlite.tools.fuzzing.sketch import Sketch, spec
from support.opencl import BARE_GPU, assert_matches_reference, first_device, loaded, outputs_of, pretend, spy
from support.tiny_graphs import chain

first_device()
cl = pytest.importorskip("pyopencl")


def dense_layers():
    """Two inputs and two outputs, with a free batch."""
    g, weights = Sketch(), np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    first = g.op("FULLY_CONNECTED", spec("float32", -1, 8, name="*/ #error"), weights, None)
    return g.to_bytes(first, g.op("ADD", g.op("FULLY_CONNECTED", first, weights * 2, None), spec("float32", 1, 8)))


def test_a_run_is_one_upload_and_one_download(monkeypatch):
    interpreter, copies = loaded(dense_layers()), spy(monkeypatch, cl, "enqueue_copy")
    interpreter.invoke()
    assert [isinstance(destination, cl.Buffer) for _, destination, _ in copies] == [True, False]


def test_weights_stay_on_the_device_across_a_resize(monkeypatch):
    from featherlite.delegates.opencl.codegen.filters import Packed

    packings = spy(monkeypatch, Packed, "values")
    ours, reference = loaded(dense_layers()), loaded(dense_layers(), "reference")
    for batch in (1, 3):
        for interpreter in (ours, reference):
            interpreter.resize_tensor_input(0, [batch, 8])
            interpreter.allocate_tensors()
        fed = [np.full((batch, 8), 0.25, np.float32), np.ones((1, 8), np.float32)]
        np.testing.assert_allclose(outputs_of(ours, fed), outputs_of(reference, fed), atol=1e-4)
    assert len(packings) == 2


def test_no_name_reaches_the_source(monkeypatch):
    from featherlite.delegates.opencl.compiler import Compiler

    builds = spy(monkeypatch, Compiler, "kernels")
    loaded(dense_layers())
    sources = [source for _, built in builds for source in built]
    assert sources
    assert not [source for source in sources if "error" in source]


def test_the_profile_has_a_time_for_each_kernel():
    seconds = loaded(dense_layers())._graph.profile()
    assert sorted(seconds) == [0, 1]  # the ADD is fused
    assert min(seconds.values()) > 0


def test_a_bad_index_is_the_nodes_error_and_the_next_run_works():
    g = Sketch()
    interpreter = loaded(g.to_bytes(g.op("GATHER", np.float32([5, 6, 7]), spec("int32", 4))))
    assert [node.backend for node in interpreter.plan()] == ["opencl"]
    for bad in (3, -1, 2**31 - 1):
        with pytest.raises(RuntimeError, match=r"node 0 \(GATHER.*out of range"):
            outputs_of(interpreter, [np.int32([0, 1, bad, 2])])
    assert outputs_of(interpreter, [np.int32([2, 1, 0, 2])])[0].tolist() == [7, 6, 5, 7]


def test_state_is_kept_between_runs():
    g, weights, bias = Sketch(), np.full((2, 2), 0.5, np.float32), np.zeros(2, np.float32)
    state = spec("float32", 1, 2, is_variable=True)
    operands = [spec("float32", 1, 1, 2), *[weights] * 8, None, None, None, *[bias] * 4, None, None, state, state]
    assert_matches_reference(g.to_bytes(g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands)))


def test_other_ops_fall_back_between_runs():
    g = Sketch()
    content = g.to_bytes(g.op("NEG", g.op("CUMSUM", g.op("NEG", spec("float32", 9)), np.int32(0))))
    assert_matches_reference(content, on_cpu=["CUMSUM"])


def test_groups_and_arguments_stay_within_the_limits(monkeypatch):
    """The built kernel allows fewer items than the device, and fewer than would share each sum."""
    pretend(monkeypatch, **BARE_GPU, argument_bytes=28)
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *_: 6)
    launches = spy(monkeypatch, cl, "enqueue_nd_range_kernel")
    g = Sketch()
    assert_matches_reference(g.to_bytes(g.op("SUM", spec("int32", 3, 999), np.int32([1]), out="int32")))
    assert {(kernel.num_args, group) for _, kernel, _, group in launches} == {(5, (4,))}


def test_built_programs_come_from_the_disk_unless_the_driver_refuses_them(monkeypatch, tmp_path):
    from featherlite.delegates.opencl.compiler import Compiler, compiler_for

    monkeypatch.setenv("FEATHERLITE_CACHE_DIR", str(tmp_path))
    pretend(monkeypatch, caches_builds=False)
    builds, writes = spy(monkeypatch, Compiler, "_build"), spy(monkeypatch, Cache, "write")
    monkeypatch.setattr("featherlite.delegates.opencl.delegate.compiler_for", compiler_for.__wrapped__)
    for _ in range(2):
        assert_matches_reference(chain())
    assert len(builds) == 1
    Cache().write(writes[0][1], zlib.compress(b"from another driver"))
    assert_matches_reference(chain())
    assert len(builds) == 2


@pytest.mark.parametrize(
    ("limit", "problem"),
    [
        ({"largest_buffer": 100}, "a constant takes 256 bytes"),
        ({"largest_buffer": 256}, "the arena takes"),
        ({"memory": 600}, "the model takes"),
    ],
)
def test_too_little_memory(monkeypatch, limit, problem):
    pretend(monkeypatch, **limit)
    with pytest.raises(RuntimeError, match=f"too little memory: {problem}.*smaller batch"):
        interpreter = loaded(dense_layers())
        interpreter.resize_tensor_input(0, [3, 8])
        interpreter.allocate_tensors()


def test_memory_that_runs_out_only_in_a_run(monkeypatch):
    def refuse(*_):
        raise cl.MemoryError("clEnqueueNDRangeKernel failed: MEM_OBJECT_ALLOCATION_FAILURE")

    interpreter = loaded(chain())
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", refuse)
    with pytest.raises(RuntimeError, match="too little memory"):
        interpreter.invoke()


def test_a_failed_build_shows_the_drivers_words(monkeypatch):
    pretend(monkeypatch, memory=2**30 + 1)  # a device that has built nothing yet
    monkeypatch.setattr("featherlite.delegates.opencl.compiler.prelude", lambda _: "#error no such luck")
    with pytest.raises(RuntimeError, match=r"(?s)could not build.*Update the driver.*no such luck"):
        loaded(chain())
