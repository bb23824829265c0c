import os
import threading

import pytest

from featherlite.delegates import cache
from featherlite.delegates.cache import Cache, key_of
from featherlite.delegates.native import jit
from featherlite.delegates.native.targets import PLAIN, Target
from support.child import output_of

KEY, OTHER_KEY = key_of("one"), key_of("another")

_COUNT_COMPILES = """
import llvmlite.binding as llvm
from support.edge_graphs import EDGE_GRAPHS
from support.native_runs import check

compiles, emit = [], llvm.TargetMachine.emit_object
llvm.TargetMachine.emit_object = lambda *arguments: compiles.append(1) or emit(*arguments)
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
    Cache().write(KEY, b"code")
    assert (Cache().read(KEY), Cache().read(OTHER_KEY)) == (b"code", None)


def test_any_damage_or_truncation_is_a_miss(folder):
    Cache().write(KEY, b"code")
    (path,) = _files(folder)
    whole = path.read_bytes()
    flipped = [whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :] for k in range(len(whole))]
    for damaged in (*flipped, *(whole[:k] for k in range(len(whole))), whole + b"\0"):
        path.write_bytes(damaged)
        assert Cache().read(KEY) is None


def test_an_entry_under_another_key_is_a_miss(folder):
    Cache().write(KEY, b"code")
    Cache().write(OTHER_KEY, b"other code")
    first, second = _files(folder)
    first.write_bytes(second.read_bytes())
    assert [Cache().read(KEY), Cache().read(OTHER_KEY)] in ([b"code", None], [None, b"other code"])


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="files have no POSIX modes here")
def test_code_that_others_could_have_written_is_not_run(folder):
    Cache().write(KEY, b"code")
    _files(folder)[0].chmod(0o666)
    assert Cache().read(KEY) is None


def test_a_reader_never_sees_half_a_write(folder):
    versions = [bytes([k]) * 100_000 for k in range(3)]
    Cache().write(KEY, versions[0])
    writers = [threading.Thread(target=lambda v=v: [Cache().write(KEY, v) for _ in range(40)]) for v in versions[1:]]
    seen = set()
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        seen.add(Cache().read(KEY))
    assert seen | {Cache().read(KEY)} <= set(versions)


def test_a_failed_write_keeps_the_old_entry(folder, monkeypatch):
    def full(*_):
        raise OSError("no space left")

    Cache().write(KEY, b"old")
    monkeypatch.setattr(os, "replace", full)
    Cache().write(KEY, b"new")
    assert Cache().read(KEY) == b"old"


def test_the_size_is_bounded_and_what_is_in_use_stays(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2**19)
    keys = [KEY[:4] + key_of(str(k))[4:] for k in range(30)]  # neighbours, wherever the cache divides itself
    for key in keys:
        for path in _files(folder):
            os.utime(path, (0, path.stat().st_mtime - 10))
        Cache().read(keys[0])
        Cache().write(key, bytes(500))
    assert Cache().read(keys[0]) == Cache().read(keys[-1]) == bytes(500)
    for k in range(1500):
        Cache().write(key_of(str(k)), bytes(900))
    assert 2**18 < sum(path.stat().st_size for path in _files(folder)) <= 2**19


def test_a_second_process_compiles_only_what_was_damaged(folder):
    assert int(output_of(_COUNT_COMPILES)) > 1
    assert output_of(_COUNT_COMPILES) == "0"
    largest = max(_files(folder), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-1])
    assert output_of(_COUNT_COMPILES) == "1"


def test_an_unwritable_cache_costs_only_time(tmp_path):
    (tmp_path / "file").write_text("in the way, even of root")
    assert int(output_of(_COUNT_COMPILES, FEATHERLITE_CACHE_DIR=str(tmp_path / "file" / "cache"))) > 1


def test_the_key_covers_the_generator_the_level_and_the_cpu(monkeypatch):
    identities = [jit.Compiler(PLAIN).identity, jit.Compiler(Target("plain", registers=32)).identity]
    machine = jit.machine_for(PLAIN)
    for change in ({"cpu": "another"}, {"features": "+another"}, {"triple": "another"}):
        monkeypatch.setattr(jit, "machine_for", lambda _, change=change: machine._replace(**change))
        identities.append(jit.Compiler(PLAIN).identity)
    monkeypatch.setattr(jit, "generator_version", lambda: "another")
    identities.append(jit.Compiler(PLAIN).identity)
    assert len(set(identities)) == len(identities)


def test_the_generators_version_follows_its_source(monkeypatch):
    before, read_text = jit.generator_version.__wrapped__(), jit.Path.read_text
    for edited in ("dense.py", "functions.py", "x86.py"):
        monkeypatch.setattr(
            jit.Path, "read_text", lambda path, edited=edited, **k: read_text(path, **k) + "#" * (path.name == edited)
        )
        assert jit.generator_version.__wrapped__() != before
