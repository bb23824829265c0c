"""FlatFormula and picking devices, and what is said when there are none."""

import json
import sys
from types import SimpleNamespace

import pytest

from featherlite import Interpreter
from support.commands import cli
from support.opencl import first_device, loaded
from support.tiny_graphs import chain


@pytest.fixture
def cl():
    return pytest.importorskip("pyopencl")


def fake_platform(name, *devices):
    platform = SimpleNamespace(name=name)
    platform.get_devices = lambda: [SimpleNamespace(platform=platform, **fields) for fields in devices]
    return platform


def fake_device(name, type, **fields):
    usual = dict.fromkeys(("available", "compiler_available", "endian_little", "host_unified_memory"), True)
    usual |= dict.fromkeys(("max_compute_units", "max_clock_frequency", "native_vector_width_float"), 1)
    usual |= dict.fromkeys(("max_work_group_size", "max_parameter_size"), 1024)
    usual |= dict.fromkeys(("local_mem_size", "global_mem_size", "max_mem_alloc_size"), 2**20)
    usual |= {"profile": "FULL_PROFILE", "extensions": "", "single_fp_config": 0, "max_work_item_sizes": [96]}
    return usual | {"name": name, "type": type, "vendor": "", "driver_version": "1.0"} | fields


@pytest.fixture
def three_devices(cl, monkeypatch):
    cpu, gpu = cl.device_type.CPU, cl.device_type.GPU
    platforms = [
        fake_platform("Host", fake_device("Big CPU", cpu, max_compute_units=64), fake_device("Shared 2", gpu)),
        fake_platform("Absent"),
        fake_platform("NVIDIA CUDA", fake_device("Card", gpu, host_unified_memory=False)),
        fake_platform("Broken", fake_device("No compiler", gpu, compiler_available=False)),
    ]
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)


@pytest.mark.parametrize(
    ("wanted", "name"),
    [("", "Card"), ("1", "Shared 2"), ("2", "Big CPU"), ("cpu", "Big CPU"), ("nvidia", "Card"), ("SHARED", "Shared 2")],
)
def test_picks_by_number_kind_or_name(three_devices, wanted, name):
    from featherlite.delegates.opencl.devices import pick_device

    assert pick_device(wanted).name == name


def test_reads_a_devices_limits(three_devices):
    traits = first_device().traits
    assert (traits.group, traits.has_float64, traits.rounds_correctly) == (64, False, False)


@pytest.mark.parametrize("backend", ["opencl:3", "opencl:radeon"])
def test_an_unknown_device_lists_the_known(three_devices, backend):
    with pytest.raises(RuntimeError, match=r"no OpenCL device matches.*opencl:0 \(Card\), opencl:1"):
        Interpreter(model_content=chain(), backend=backend)


def test_the_command_lists_them(three_devices):
    assert [line[:3] for line in cli("devices").words[1:3]] == [
        ["opencl:0", "gpu", "Card"],
        ["opencl:1", "gpu", "Shared"],
    ]
    assert [device["name"] for device in json.loads(cli("devices", "--json").out)] == ["Card", "Shared 2", "Big CPU"]


def test_the_environment_can_name_a_device(monkeypatch):
    monkeypatch.setenv("FEATHERLITE_BACKEND", f"opencl:{first_device().kind}")
    assert {node.backend for node in loaded(chain(), backend=None).plan()} == {"opencl"}


def test_without_pyopencl(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    with pytest.raises(RuntimeError, match="pip install pyopencl"):
        loaded(chain())


def test_without_a_driver(cl, monkeypatch):
    def refuse():
        raise cl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")

    monkeypatch.setattr(cl, "get_platforms", refuse)
    with pytest.raises(RuntimeError, match=r"no OpenCL driver.*pocl-opencl-icd"):
        loaded(chain())


def test_without_a_device(cl, monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", lambda: [fake_platform("Absent")])
    printed = cli("devices")
    assert printed.status == 1
    assert "(Absent) offer no usable device" in printed.err
