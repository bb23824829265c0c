import _thread
import errno
import gc
import hashlib
import os
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from featherlite.schema import ModelError, content_digest, decode_values, file_offset, load_model
from featherlite.schema.model import content
from featherlite.system import file_copies
from support.builder import GraphBuilder, spec
from support.tiny_graphs import chain

WEIGHTS = np.arange(5 << 18, dtype=np.float32)  # enough to be mapped, and hashed in three pieces


def large_model():
    g = GraphBuilder()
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


def test_the_digest_depends_on_the_bytes_alone(path, monkeypatch):
    pieces = (hashlib.sha256(LARGE[k : k + 2**21]).digest() for k in range(0, len(LARGE), 2**21))
    wanted = hashlib.sha256(b"".join(pieces)).digest()
    for cores in (1, 4):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        assert content_digest(load_model(path)) == content_digest(load_model(LARGE)) == wanted

    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)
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


def test_hashing_a_clone_is_lazy_happens_once_and_copies_nothing(path, monkeypatch):
    monkeypatch.setattr(file_copies, "_clone", lambda _, copy: copy.write(LARGE) and not copy.flush())
    calls, sha256 = [], hashlib.sha256
    for module in (content, file_copies):
        monkeypatch.setattr(module, "sha256", lambda data: calls.append(len(data)) or sha256(data))
    model = load_model(path)
    assert not calls
    tracemalloc.start()
    content_digest(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    content_digest(model)
    content_digest(load_model(path))
    assert len(calls) == 4
    assert peak < 1 << 20


def test_models_of_one_file_share_a_copy_until_a_byte_of_it_changes(path):
    first, second = load_model(path), load_model(path)
    flip(path, len(LARGE) - 1, keep_mtime=True)
    third = load_model(path)
    assert first.content.obj is second.content.obj is not third.content.obj
    assert (first.content, third.content) == (LARGE, path.read_bytes())
    assert content_digest(first) == content_digest(load_model(LARGE)) != content_digest(third)


def test_the_copy_goes_in_memory_where_no_temporary_file_can_be_written(path, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(file_copies, "_temporary_file", full)
    assert load_model(path).content.obj == LARGE


@pytest.mark.parametrize("writes", [1, 99])
def test_a_file_that_changes_while_it_is_copied_is_read_again_or_refused(path, monkeypatch, writes):
    chunks, left = file_copies._chunks, list(range(writes))

    def interrupted_by_a_writer(file):
        for position, chunk in enumerate(chunks(file)):
            if position * len(chunk) == 1 << 21 and left:
                flip(path, (1 << 20) + len(left))  # a part that has been copied already
                os.utime(path, (0, left.pop()))
            yield chunk

    monkeypatch.setattr(file_copies, "_chunks", interrupted_by_a_writer)
    if writes == 1:
        assert load_model(path).content == path.read_bytes() != LARGE
    else:
        with pytest.raises(ModelError, match=r"large.tflite: another program is writing"):
            load_model(path)


def test_a_large_file_of_another_kind_is_refused_without_being_copied(tmp_path, monkeypatch):
    (path := tmp_path / "model.gguf").write_bytes(b"GGUF" + bytes(1 << 21))
    monkeypatch.setattr(file_copies, "_copy", None)
    with pytest.raises(ModelError, match="GGUF model"):
        load_model(path)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it counts descriptors as Linux lists them")
def test_a_dropped_model_closes_its_copy(path):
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
