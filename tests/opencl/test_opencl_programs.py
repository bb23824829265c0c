"""Transfers, caches, limits and failures."""

import gc
import weakref
import zlib

import numpy as np
import pytest

from featherlite.delegates.cache import KERNELS
from featherlite.delegates.weights import Weights
from featherlite.system.disk_cache import Cache
from support.builder import GraphBuilder, spec
from support.opencl import BARE_GPU, assert_matches_reference, first_device, loaded, outputs_of, pretend, spy
from support.tiny_graphs import chain

first_device()
cl = pytest.importorskip("pyopencl")


def dense_layers(seed=0):
    """Two inputs and two outputs, with a free batch."""
    g, weights = GraphBuilder(), np.random.default_rng(seed).normal(size=(8, 8)).astype(np.float32)
    first = g.op("FULLY_CONNECTED", spec("float32", -1, 8, name="*/ #error"), weights, None)
    return g.to_bytes(first, g.op("ADD", g.op("FULLY_CONNECTED", first, weights * 2, None), spec("float32", 1, 8)))


def test_a_run_is_one_upload_and_one_download(monkeypatch):
    interpreter, copies = loaded(dense_layers()), spy(monkeypatch, cl, "enqueue_copy")
    interpreter.invoke()
    assert [isinstance(destination, cl.Buffer) for _, destination, _ in copies] == [True, False]


@pytest.fixture
def allocations(monkeypatch):
    """The size of each later buffer on the device, by whether it is a constant or an arena."""
    sizes = {"constants": [], "arenas": []}

    class Noted(cl.Buffer):
        def __init__(self, *arguments, **named):
            super().__init__(*arguments, **named)
            sizes["constants" if "hostbuf" in named else "arenas"].append(self.size)

    gc.collect()  # so that no earlier test's constants are still there
    monkeypatch.setattr(cl, "Buffer", Noted)
    return sizes


def assert_right_at_batches(ours, content, batches):
    reference = loaded(content, "reference")
    for batch in batches:
        for interpreter in (ours, reference):
            interpreter.resize_tensor_input(0, [batch, 8])
            interpreter.allocate_tensors()
        fed = [np.full((batch, 8), 0.25, np.float32), np.ones((1, 8), np.float32)]
        np.testing.assert_allclose(outputs_of(ours, fed), outputs_of(reference, fed), atol=1e-4)
        assert {node.backend for node in ours.plan()} == {"opencl"}


def test_sizes_and_interpreters_share_weights_for_as_long_as_one_lives(allocations):
    first, second = loaded(dense_layers()), loaded(dense_layers())
    assert_right_at_batches(first, dense_layers(), (1, 3))
    del first
    assert_right_at_batches(second, dense_layers(), (2,))
    assert allocations["constants"] == [256] * 2
    del second
    gc.collect()
    loaded(dense_layers())
    assert allocations["constants"] == [256] * 4


def test_files_that_differ_only_in_their_weights_share_none():
    interpreters = [loaded(dense_layers(seed)) for seed in (0, 1)]
    for seed, interpreter in enumerate(interpreters):
        assert_right_at_batches(interpreter, dense_layers(seed), (1,))


def test_the_host_keeps_no_packed_weights(monkeypatch):
    made, arrays = [], Weights.arrays

    def noting(weights, constants):
        assert not any(array() is not None for array in made)
        found = arrays(weights, constants)
        made.extend(map(weakref.ref, found))
        return found

    monkeypatch.setattr(Weights, "arrays", noting)
    interpreter = loaded(dense_layers(seed=2))
    assert [array() for array in made] == [None, None]
    assert_right_at_batches(interpreter, dense_layers(seed=2), (1,))


def test_all_sizes_share_one_arena_that_grows_and_shrinks(allocations):
    assert_right_at_batches(loaded(dense_layers()), dense_layers(), (8, 7, 6, 8, 500, 400, 8))
    small, large, small_again = allocations["arenas"]
    assert small == small_again < large


def test_a_dump_has_each_pass_and_the_source(monkeypatch, tmp_path):
    monkeypatch.setenv("FEATHERLITE_DUMP", str(tmp_path))
    loaded(dense_layers())
    files = sorted(min(tmp_path.iterdir()).iterdir())
    stages = ["lowering", "dead_code", "copies", "softmax", "blockwise_weights", "adjacent_channels", "fusion"]
    assert [file.name[3:] for file in files] == [*(f"{stage}.txt" for stage in stages), "kernels.cl"]
    assert "__kernel void" in files[-1].read_text()


def test_no_name_reaches_the_source(monkeypatch):
    from featherlite.delegates.opencl.compiler import Compiler

    builds = spy(monkeypatch, Compiler, "kernels")
    loaded(dense_layers())
    sources = [source for _, built in builds for source in built]
    assert sources
    assert not [source for source in sources if "error" in source]


def test_the_profile_has_a_time_for_each_kernel():
    runtime = loaded(dense_layers())._runtime
    seconds = runtime.profile(runtime.executors[0])
    assert sorted(seconds) == [((0, 0),), ((0, 1),)]  # the ADD is fused
    assert min(seconds.values()) > 0


def test_a_bad_index_is_the_nodes_error_and_the_next_run_works():
    g = GraphBuilder()
    interpreter = loaded(g.to_bytes(g.op("GATHER", np.float32([5, 6, 7]), spec("int32", 4))))
    assert [node.backend for node in interpreter.plan()] == ["opencl"]
    for bad in (3, -1, 2**31 - 1):
        with pytest.raises(RuntimeError, match=r"node 0 \(GATHER.*out of range"):
            outputs_of(interpreter, [np.int32([0, 1, bad, 2])])
    assert outputs_of(interpreter, [np.int32([2, 1, 0, 2])])[0].tolist() == [7, 6, 5, 7]


def test_other_ops_fall_back_between_runs():
    g = GraphBuilder()
    short = g.op("CUMSUM", spec("float32", 40, 400), np.int32(0))
    content = g.to_bytes(g.op("NEG", g.op("CUMSUM", short, np.int32(1))))  # its scan is too long for a device
    assert_matches_reference(content, on_cpu=["CUMSUM"])


def test_groups_and_arguments_stay_within_the_limits(monkeypatch):
    """The built kernel allows fewer items than the device, and fewer than would share each sum."""
    pretend(monkeypatch, **BARE_GPU, argument_bytes=28)
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *_: 6)
    launches = spy(monkeypatch, cl, "enqueue_nd_range_kernel")
    g = GraphBuilder()
    assert_matches_reference(g.to_bytes(g.op("SUM", spec("int32", 3, 999), np.int32([1]), out="int32")))
    assert {(kernel.num_args, group) for _, kernel, _, group in launches} == {(5, (4,))}


def test_built_programs_come_from_the_disk_unless_the_driver_refuses_them(monkeypatch, tmp_path):
    from featherlite.delegates.opencl.compiler import Compiler, compiler_for

    monkeypatch.setenv("FEATHERLITE_CACHE_DIR", str(tmp_path))
    pretend(monkeypatch, caches_builds=False)
    builds, writes = spy(monkeypatch, Compiler, "_build"), spy(monkeypatch, Cache, "write")
    monkeypatch.setattr("featherlite.delegates.opencl.backend.compiler_for", compiler_for.__wrapped__)
    for _ in range(2):
        assert_matches_reference(chain())
    assert len(builds) == 1
    KERNELS.write(writes[0][1], zlib.compress(b"from another driver"))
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
