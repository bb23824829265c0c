import gc
import hashlib
import os
import sys
import threading
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.schema import (
    ModelError,
    content,
    content_digest,
    decode_values,
    file_offset,
    load_model,
    require_unchanged,
)
from featherlite.tools.fuzzing.sketch import Sketch, spec
from support.tiny_graphs import chain

WEIGHTS = np.arange(5 << 18, dtype=np.float32)  # enough to be mapped, and hashed in three pieces
not_on_windows = pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps a mapped file's name and size")


def large_model():
    g = Sketch()
    return g.to_bytes(g.op("ADD", WEIGHTS, spec("float32", 1))) + b"appended"


LARGE = large_model()


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "large.tflite"
    path.write_bytes(LARGE)
    time.sleep(0.02)  # a file's times move in ticks
    return path


def flip(path, position, keep_mtime=False):
    before = path.stat()
    with open(path, "r+b") as file:
        file.seek(position)
        file.write(bytes([LARGE[position] ^ 1]))
    if keep_mtime:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def renamed_over(path):
    path.with_name("new").write_bytes(chain())
    path.with_name("new").replace(path)


def test_the_digest_depends_on_the_bytes_alone(path, monkeypatch):
    pieces = (hashlib.sha256(LARGE[k : k + 2**21]).digest() for k in range(0, len(LARGE), 2**21))
    wanted = hashlib.sha256(b"".join(pieces)).digest()
    for cores in (1, 4):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        assert content_digest(load_model(path)) == content_digest(load_model(LARGE)) == wanted

    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert content_digest(load_model(path)) == wanted


def test_files_of_one_size_and_time_have_different_digests(path):
    digests = {content_digest(load_model(path))}
    for position in (1 << 20, 3 << 20, len(LARGE) - 1):
        flip(path, position, keep_mtime=True)
        digests.add(content_digest(load_model(path)))
    assert len(digests) == 4


def test_a_model_built_in_memory_has_its_files_digest():
    built = [replace(load_model(chain(length)), content=None) for length in (1, 2)]
    assert content_digest(built[0]) == content_digest(load_model(chain(1))) != content_digest(built[1])


def test_hashing_is_lazy_happens_once_and_copies_nothing(path, monkeypatch):
    calls, sha256 = [], hashlib.sha256
    monkeypatch.setattr(content, "sha256", lambda data: calls.append(len(data)) or sha256(data))
    model = load_model(path)
    require_unchanged(model)
    assert not calls
    tracemalloc.start()
    content_digest(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    content_digest(model)
    require_unchanged(model)
    assert len(calls) == 4
    assert peak < 1 << 20
    path.chmod(0o400)
    for _ in range(3):
        require_unchanged(model)
    assert len(calls) == 8


@pytest.mark.parametrize("check", [require_unchanged, content_digest])
@pytest.mark.parametrize(
    "change",
    [lambda path: flip(path, 1 << 20), pytest.param(lambda path: os.truncate(path, 100), marks=not_on_windows)],
)
def test_a_rewritten_file_is_refused(path, change, check):
    model = load_model(path)
    change(path)
    with pytest.raises(ModelError, match=r"large.tflite was modified .* rename"):
        check(model)


def test_a_rewrite_that_hides_its_time_is_found_by_the_digest(path):
    model = load_model(path)
    content_digest(model)
    flip(path, 1 << 20, keep_mtime=True)
    for _ in range(2):
        with pytest.raises(ModelError, match="was modified"):
            require_unchanged(model)


def test_a_touched_file_is_allowed_only_if_its_bytes_are_known(path):
    hashed, unhashed = load_model(path), load_model(path)
    digest = content_digest(hashed)
    os.utime(path, (0, path.stat().st_mtime + 10))
    require_unchanged(hashed)
    assert content_digest(hashed) == digest
    with pytest.raises(ModelError, match="was modified"):
        require_unchanged(unhashed)


def test_a_model_never_takes_the_digest_of_what_overwrote_it(path):
    model = load_model(path)
    flip(path, 1 << 20, keep_mtime=True)
    assert content_digest(model) != content_digest(load_model(path))


@pytest.mark.parametrize("is_hashed", [False, True])
@pytest.mark.parametrize(
    "change",
    [*(pytest.param(each, marks=not_on_windows) for each in (renamed_over, os.unlink)), lambda path: path.chmod(0o400)],
)
def test_changes_that_leave_the_bytes_are_allowed(path, change, is_hashed):
    model = load_model(path)
    if is_hashed:
        content_digest(model)
    change(path)
    require_unchanged(model)
    digest = content_digest(model)
    assert digest == content_digest(model)  # asked for late, it may be a random one, but it must not change
    assert digest == content_digest(load_model(LARGE)) or not is_hashed
    require_unchanged(model)


@pytest.mark.parametrize("way", [pytest.param("in use", marks=not_on_windows), "dropped", "model_content"])
def test_a_model_can_be_replaced_by_renaming_as_the_docs_advise(path, way):
    source = {"model_content": path.read_bytes()} if way == "model_content" else {"model_path": path}
    old = Interpreter(**source, backend="reference")
    old.allocate_tensors()
    if way == "dropped":
        del old
    renamed_over(path)
    assert Interpreter(path, backend="reference").run(np.ones((1, 2))).tolist() == [[4, 4]]
    if way != "dropped":
        assert np.array_equal(old.run([1.0]), WEIGHTS + 1)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it counts descriptors as Linux lists them")
def test_a_dropped_model_closes_its_file(path):
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    content_digest(load_model(path))
    assert len(os.listdir("/proc/self/fd")) == before


def test_a_constant_is_found_in_the_file(path):
    for model in (load_model(path), load_model(LARGE)):
        weights = decode_values(model.subgraphs[0].tensors[0])
        assert file_offset(model, weights) == LARGE.index(WEIGHTS.tobytes())
        assert file_offset(model, weights[3:]) == file_offset(model, weights) + 12
        assert file_offset(model, None) is file_offset(model, weights[::2]) is file_offset(model, WEIGHTS) is None
