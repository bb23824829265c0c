import os
import shutil
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from featherlite.delegates import cache
from featherlite.delegates.cache import KERNELS
from featherlite.delegates.native import compiler
from featherlite.delegates.native.targets import PLAIN, Target
from featherlite.system.disk_cache import Cache, key_of
from support.child import output_of

KEY, OTHER_KEY = key_of("one"), key_of("another")

_COUNT_COMPILES = """
from featherlite.delegates.native import compiler
from support.edge_graphs import EDGE_GRAPHS
from support.native_runs import check

compiles, emit = [], compiler._object_file
compiler._object_file = lambda *arguments: compiles.append(1) or emit(*arguments)
check(EDGE_GRAPHS["int8 sum"](), [2])
print(len(compiles))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEATHERLITE_CACHE_DIR", str(tmp_path))
    return tmp_path


def _files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_what_is_written_is_read(folder):
    KERNELS.write(KEY, b"code")
    assert (KERNELS.read(KEY), KERNELS.read(OTHER_KEY)) == (b"code", None)


def test_any_damage_or_truncation_is_a_miss(folder):
    KERNELS.write(KEY, b"code")
    (path,) = _files(folder)
    whole = path.read_bytes()
    flipped = [whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :] for k in range(len(whole))]
    for damaged in (*flipped, *(whole[:k] for k in range(len(whole))), whole + b"\0"):
        path.write_bytes(damaged)
        assert KERNELS.read(KEY) is None


def test_an_entry_under_another_key_is_a_miss(folder):
    KERNELS.write(KEY, b"code")
    KERNELS.write(OTHER_KEY, b"other code")
    first, second = _files(folder)
    first.write_bytes(second.read_bytes())
    assert [KERNELS.read(KEY), KERNELS.read(OTHER_KEY)] in ([b"code", None], [None, b"other code"])


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="files have no POSIX modes here")
def test_code_that_others_could_have_written_is_not_run(folder):
    KERNELS.write(KEY, b"code")
    _files(folder)[0].chmod(0o666)
    assert KERNELS.read(KEY) is None


def test_a_reader_never_sees_half_a_write(folder):
    versions = [bytes([k]) * 100_000 for k in range(3)]
    KERNELS.write(KEY, versions[0])
    writers = [threading.Thread(target=lambda v=v: [KERNELS.write(KEY, v) for _ in range(40)]) for v in versions[1:]]
    seen = set()
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        seen.add(KERNELS.read(KEY))
    if sys.platform == "win32":  # a file cannot be opened while it is being replaced, which costs only a compile
        seen.discard(None)
    assert seen | {KERNELS.read(KEY)} <= set(versions)


def test_a_failed_write_keeps_the_old_entry(folder, monkeypatch):
    def full(*_):
        raise OSError("no space left")

    KERNELS.write(KEY, b"old")
    monkeypatch.setattr(os, "replace", full)
    KERNELS.write(KEY, b"new")
    assert KERNELS.read(KEY) == b"old"
    assert len(_files(folder)) == 1


def test_a_write_leaves_half_of_the_free_space(folder, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    KERNELS.write(KEY, bytes(400))
    KERNELS.write(OTHER_KEY, bytes(500))
    assert [KERNELS.read(KEY), KERNELS.read(OTHER_KEY)] == [bytes(400), None]


def test_the_size_is_bounded_and_what_is_in_use_stays(folder):
    small = Cache("code", most_bytes=2**19, shards=64)
    keys = [KEY[:4] + key_of(str(k))[4:] for k in range(30)]  # neighbours, wherever the cache divides itself
    for key in keys:
        for path in _files(folder):
            os.utime(path, (0, path.stat().st_mtime - 10))
        small.read(keys[0])
        small.write(key, bytes(500))
    assert small.read(keys[0]) == small.read(keys[-1]) == bytes(500)
    for k in range(1500):
        small.write(key_of(str(k)), bytes(900))
    assert 2**18 < sum(path.stat().st_size for path in _files(folder)) <= 2**19


@pytest.mark.thorough
def test_a_second_process_compiles_only_what_was_damaged(folder):
    """A level's self-check leaves kernels that are never read again, so the one to damage is found in the plan."""
    assert int(output_of(_COUNT_COMPILES)) > 1
    plans = b"".join(path.read_bytes() for path in _files(folder / "plans"))
    used = [path for path in _files(folder / "code") if path.read_bytes()[:-32] in plans]
    largest = max(used, key=lambda path: path.stat().st_size)
    shutil.rmtree(folder / "plans")
    assert output_of(_COUNT_COMPILES) == "0"
    shutil.rmtree(folder / "plans")
    largest.write_bytes(largest.read_bytes()[:-1])
    assert output_of(_COUNT_COMPILES) == "1"


def test_an_unwritable_cache_costs_only_time(tmp_path):
    (tmp_path / "file").write_text("in the way, even of root")
    assert int(output_of(_COUNT_COMPILES, FEATHERLITE_CACHE_DIR=str(tmp_path / "file" / "cache"))) > 1


def test_the_key_covers_the_generator_the_level_and_the_cpu(monkeypatch):
    identities = [compiler.Compiler(PLAIN).identity, compiler.Compiler(Target("plain", registers=32)).identity]
    machine = compiler.machine_for(PLAIN)
    for change in ({field: "another"} for field in machine._fields):
        monkeypatch.setattr(compiler, "machine_for", lambda _, change=change: machine._replace(**change))
        identities.append(compiler.Compiler(PLAIN).identity)
    monkeypatch.setattr(compiler, "source_digest", lambda: "another")
    identities.append(compiler.Compiler(PLAIN).identity)
    assert len(set(identities)) == len(identities)


@pytest.mark.parametrize("edited", ["x86.py", "linear.py", "graph.py", "content.py"])
def test_the_digest_of_the_source_follows_each_file(edited, monkeypatch, tmp_path):
    for package in ("delegates", "interpreter", "kernels", "schema"):
        source = Path(cache.__file__).parent.parent / package
        # Wine 8 lacks the call behind the default, copy2.
        shutil.copytree(
            source, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copy
        )
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "delegates" / "cache.py"))
    before = cache.source_digest.__wrapped__()
    assert cache.source_digest.__wrapped__() == before
    with next(tmp_path.rglob(edited)).open("a") as file:
        file.write("#")
    assert cache.source_digest.__wrapped__() != before
