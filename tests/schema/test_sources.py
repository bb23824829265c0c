import gzip
import io
import os
import pickle
import tarfile
import zipfile

import pytest

from featherlite import Interpreter, Limits
from featherlite.schema import load_model
from support.tiny_graphs import chain

MODEL, OTHER = chain(3), chain(1)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(name, content):
    file, info = io.BytesIO(), tarfile.TarInfo(name)
    info.size = len(content)
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def c_source(number):
    rows = (", ".join(map(number, MODEL[k : k + 12])) + ",  // row {1}" for k in range(0, len(MODEL), 12))
    head = "/* Licence {2.0} */\nnamespace m {\nconst int sizes[] = {1, 2};\nalignas(8) const unsigned char m[] = {\n"
    return (head + "\r\n".join(rows) + f"\n}};\nunsigned int m_len = {len(MODEL)};\n}}\n").encode()


CONTAINERS = {
    "m.tflite.gz": gzip.compress(MODEL),
    "m.zip": zipped({"labels.txt": b"cat", "v1/m.tflite": MODEL, "__MACOSX/._m.tflite": b"\0\5\x16\7"}),
    "m.task": b"\0\0" + zipped({"NO_SUFFIX": MODEL}, zipfile.ZIP_STORED),
    "nested.task": zipped({"inner.task": zipped({"m.tflite": MODEL})}),
    "m.tar.gz": gzip.compress(tarred("./1.tflite", MODEL)),
    "m.cc": c_source("0x{:02x}".format),
    "m.h": c_source(str),
    "C with casts and octal": c_source("(char)0{:o}u".format),
}
WRONG = {
    "C with a macro": (c_source(str).replace(b"// row {1}", b"MORE,", 1), "'MORE', which is not a plain number"),
    "empty.tflite": (b"", "is empty"),
    "short.tflite": (MODEL[: len(MODEL) // 2], "cut short"),
    "lfs.tflite": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS.*git lfs pull"),
    "page.tflite": (b"\n\n<!DOCTYPE html>\n<html><style>a { margin: 0 }</style>", "web page"),
    "m.onnx": (b"\x08\x08\x12\x07pytorch\x1a\x032.1\x3a\x00", "ONNX"),
    "m.bin": (b"\x89HDF\r\n\x1a\n\0\0", "Keras.*TFLiteConverter"),
    "m.keras": (zipped({"config.json": "{}", "model.weights.h5": b"\x89HDF"}), "Keras"),
    "saved_model.pb": (b"\x08\x01\x12\xa5\x90\x01\x0a\x05serve", "SavedModel"),
    "m.pt": (zipped({"m/data.pkl": b"\x80\x02", "m/version": "3"}), "PyTorch"),
    "old.ckpt": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch file"),
    "cat.png": (b"\x89PNG\r\n\x1a\n\0\0", "an image"),
    "notes.txt": (b"404: Not Found", "text file"),
    "junk.tflite": (bytes(range(200, 256)), "lacks the TFL3 identifier"),
    "page.gz": (gzip.compress(b"<html>"), "once unpacked, this is a saved web page"),
    "short.gz": (gzip.compress(MODEL)[:-20], "cut short"),
    "short.zip": (zipped({"m.tflite": MODEL})[:-30], "cut short"),
    "labels.zip": (zipped({"two\nlines": "x"}), r"no .tflite model; it has 'two\\nlines'"),
    "bzip2.zip": (zipped({"m.tflite": MODEL}, zipfile.ZIP_BZIP2), "Unpack it yourself"),
    "deep.gz": (gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(MODEL))))), "4 layers"),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_model_runs_from_its_container(name, tmp_path):
    (tmp_path / name).write_bytes(CONTAINERS[name])
    assert Interpreter(tmp_path / name).run([[1, 2]]).tolist() == [[4, 8]]
    assert load_model(CONTAINERS[name]).content == MODEL


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_file_is_named_in_one_line(name, tmp_path):
    content, words = WRONG[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=rf"\A.*{name}: .*{words}.*\Z"):
        Interpreter(tmp_path / name)


def test_folders_devices_and_missing_files(tmp_path):
    for added, words in (
        ("a.txt", "a folder"),
        ("model.safetensors", "Hugging Face.*export_hf"),
        ("saved_model.pb", "SavedModel"),
        ("m.tflite", "in it: 'm.tflite'"),
    ):
        (tmp_path / added).touch()
        with pytest.raises(ValueError, match=words):
            Interpreter(tmp_path)
    with pytest.raises(ValueError, match=r"cannot open .*absent"):
        Interpreter(tmp_path / "absent.tflite")
    with pytest.raises(ValueError, match="a device"):
        Interpreter(os.devnull)


def test_a_bundle_of_several_shows_how_to_choose(tmp_path):
    path = tmp_path / "hands.task"
    path.write_bytes(zipped({"a.tflite": MODEL, "more/b.task": zipped({"c.tflite": MODEL, "d.tflite": OTHER})}))
    with pytest.raises(ValueError, match=r"2 models: 'a.tflite', 'more/b.task'.*hands.task/a.tflite"):
        load_model(path)
    with pytest.raises(ValueError, match=r"2 models: 'c.tflite', 'd.tflite'.*hands.task/more/b.task/c.tflite"):
        load_model(path / "more/b.task")
    with pytest.raises(ValueError, match=r"has no 'z.tflite', but 'a.tflite'"):
        load_model(path / "z.tflite")
    with pytest.raises(ValueError, match="not a bundle"):
        load_model(path / "a.tflite/x")
    assert (load_model(path / "a.tflite").content, load_model(path / "more/b.task/d.tflite").content) == (MODEL, OTHER)


def test_an_appended_zip_stays_part_of_the_content():
    content = MODEL + zipped({"labels.txt": "cat"})
    assert load_model(content).content == load_model(gzip.compress(content)).content == content


@pytest.mark.parametrize("name", ["m.tflite.gz", "m.zip"])
def test_the_unpacked_size_is_limited(name):
    assert load_model(CONTAINERS[name], Limits(unpacked_bytes=len(MODEL))).content == MODEL
    with pytest.raises(ValueError, match="limit unpacked_bytes"):
        load_model(CONTAINERS[name], Limits(unpacked_bytes=len(MODEL) - 1))
