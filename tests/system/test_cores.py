import math
import os
import sys
import threading

import pytest

from featherlite import Interpreter
from featherlite.system import cores
from featherlite.system.cores import cpu_quota
from support.edge_graphs import worth_threads
from support.native_runs import assert_right, run_rounds

V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw,nsdelegate"


def v1(quota, folder=""):
    return {f"{folder}cpu.cfs_quota_us": f"{quota}\n", f"{folder}cpu.cfs_period_us": "100000\n"}


SYSTEMS = {
    "docker, v2": ("0::/", "/", V2, {"cpu.max": "150000 100000\n"}, 1.5),
    "no quota, v2": ("0::/", "/", V2, {"cpu.max": "max 100000\n"}, math.inf),
    "a parent's is least": ("0::/a/b", "/", V2, {"a/cpu.max": "100000 50000\n", "a/b/cpu.max": "400000 100000\n"}, 2),
    "a neighbour's": ("0::/a", "/", V2, {"b/cpu.max": "100000 100000\n"}, math.inf),
    "outside the namespace": ("0::/../a", "/", V2, {"cpu.max": "100000 100000\n"}, math.inf),
    "docker, v1": ("5:cpuset:/x\n4:cpu,cpuacct:/docker/f00\n0::/", "/docker/f00", V1, v1(300000), 3),
    "systemd, v1": ("4:cpu,cpuacct:/a:b.slice/c", "/", V1, v1(-1) | v1(50000, "a:b.slice/c/"), 0.5),
    "no quota, v1": ("4:cpu,cpuacct:/", "/", V1, v1(-1), math.inf),
    "another group's mount": ("4:cpu:/docker/f00", "/docker/f0", V1, v1(100000), math.inf),
    "another controller": ("4:cpu:/", "/", "cgroup cgroup rw,cpuset", v1(100000), math.inf),
    "nonsense": ("what", "/", V2, {}, math.inf),
}


@pytest.mark.skipif(sys.platform == "win32", reason="these are Linux's paths")
@pytest.mark.parametrize("system", SYSTEMS)
def test_the_quota_is_the_least_of_the_groups_above_the_process(system, tmp_path):
    groups, top, filesystem, files, wanted = SYSTEMS[system]
    mounts = f"21 1 8:1 / / rw - ext4 /dev/a rw\n30 21 0:26 {top} {tmp_path}/my\\040groups rw shared:4 - {filesystem}\n"
    files = {f"my groups/{name}": text for name, text in files.items()} | {"cgroup": groups, "mountinfo": mounts}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(str(tmp_path)) == wanted


def test_a_system_without_groups_has_no_quota(tmp_path):
    assert cpu_quota(str(tmp_path)) == math.inf


@pytest.mark.parametrize(("quota", "threads"), [(0.5, 1), (2.9, 2), (math.inf, 3)])
def test_no_more_threads_spin_than_the_quota_has_whole_cores(quota, threads, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    graph, before = worth_threads(), set(threading.enumerate())
    interpreter = Interpreter(model_content=graph.to_bytes(), backend="native", num_threads=3)
    assert_right(graph, run_rounds(interpreter, graph))
    assert len(set(threading.enumerate()) - before) == threads - 1
