"""What a language model leaves in the disk cache: a copy of its file, its packed weights, and outlines of its plans."""

import gc
import os
import shutil

import numpy as np
import pytest

from featherlite import LanguageModel
from featherlite.delegates import weights
from featherlite.interpreter.compiling import outlines
from featherlite.system import file_copies
from support.exports import HEAD, Export

EXPORT = Export(prefill_lengths=(4,))
TOKENS = [9, 200, 31, 77, 12]
WANT = EXPORT.expected_logits(TOKENS)


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("warm")


@pytest.fixture
def path(tmp_path, filled_cache, monkeypatch):
    """A model that counts as large, and has been loaded once. The tests share compiled code, and no weights."""
    monkeypatch.setenv("FEATHERLITE_CACHE_DIR", str(filled_cache))
    shutil.rmtree(filled_cache / "weights", ignore_errors=True)
    for module, name in (weights, "SMALLEST_LARGE_FILE"), (file_copies, "SMALLEST_LARGE_FILE"):
        monkeypatch.setattr(module, name, 1)
    monkeypatch.setattr(file_copies, "_SMALLEST_MAPPED", 1)
    (path := tmp_path / "model.tflite").write_bytes(EXPORT.model())
    assert_logits(load(path))
    return path


def load(path):
    gc.collect()  # so that no earlier model lends its weights
    return LanguageModel(path, backend="native")


def assert_logits(model, want=WANT):
    np.testing.assert_allclose([model._decoder.next_logits(TOKENS[:count]) for count in (4, 5)], want[3:], atol=2e-4)


def large_files(cache):
    return sorted((cache / "weights").glob("*/*"), key=os.path.getsize)


def test_a_warm_start_copies_packs_and_prepares_nothing(path, monkeypatch):
    with monkeypatch.context() as patches:
        patches.setattr(file_copies, "_temporary_file", None)
        patches.setattr(weights.Weights, "_make", lambda _, blanks: pytest.fail("it packed") if blanks else None)
        patches.setattr("featherlite.interpreter.prepare.prepare_nodes", None)
        model = load(path)
        assert_logits(model)
    executor = model._decoder.step(1).executor
    assert {backend for _, backend in executor.backends()} == {"native"}
    assert executor.tensors[executor.nodes[-1].input(0).index].shape == (1, 32)  # the file states no such shape
    assert_logits(model)


def test_an_outline_whose_plan_is_gone_still_gives_the_model(path, monkeypatch):
    read = outlines.Outline.read
    monkeypatch.setattr(
        outlines.Outline, "read", lambda request: read(request)._replace(program_key=f"{request} is gone")
    )
    assert_logits(load(path))


@pytest.mark.parametrize("damage", ["a bit", "the end", "everything"])
@pytest.mark.parametrize("which", [0, 1], ids=["packed weights", "copy"])
def test_a_damaged_large_file_is_made_again(path, filled_cache, which, damage):
    stored = large_files(filled_cache)[which]
    whole = stored.read_bytes()
    at = whole.index(HEAD[0, :1].tobytes()) + 3
    flipped = whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :]
    gc.collect()
    stored.write_bytes({"a bit": flipped, "the end": whole[:-5], "everything": b""}[damage])
    assert_logits(load(path))
    assert stored.read_bytes() == whole


def test_a_file_that_changed_and_kept_its_size_and_time_is_another_model(path):
    before, old = path.stat(), load(path)
    path.write_bytes(path.read_bytes().replace(HEAD.tobytes(), (-HEAD).tobytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_logits(load(path), -WANT)
    assert_logits(old)


def test_a_loaded_model_needs_neither_its_file_nor_the_cache(path, filled_cache):
    model = load(path)
    path.write_bytes(b"")
    shutil.rmtree(filled_cache / "weights", ignore_errors=True)
    assert_logits(model)
