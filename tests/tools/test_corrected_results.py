"""Results files as the first release wrote them, for models whose answers have or have not changed since."""

import csv
import hashlib
import io
import json

import numpy as np
import pytest
from PIL import Image

from featherlite.commands import batch
from featherlite.models.predictor import Predictor
from featherlite.models.session import Session
from featherlite.models.settings import Settings
from featherlite.schema import encode_flexbuffer
from featherlite.schema.metadata.standard import ScoreCalibration, TensorMetadata
from featherlite.tools.jobs.corrections import correction
from support.answers import CELLS, export, giving, raw_head
from support.small_models import Net, mirror, save

PETS = [[0, "cat"], [1, "dog"]]
CALIBRATED = (TensorMetadata(calibration=ScoreCalibration("calibration")),)
HEAD = raw_head([0.5, 0.5, 0.2, 0.2, 0.9, 0])

# The model, the labels that the release found in it, and the task that it chose.
CORRECTED = {
    "classify": (giving([[0.3, 0.7]], files=export("classify")), PETS, "classes"),
    "oriented": (giving(raw_head([0.5] * 7), files=export("obb")), PETS, "yolov8"),
    "calibrated": (giving([[0.3, 0.7]], files={"calibration": b"1,1,0"}, outputs=CALIBRATED), None, "classes"),
    "measurements": (giving([[3, -2]]), None, "classes"),
    "heatmaps": (giving(np.ones((1, 16, 16, 14))), None, "mask"),
    "no scores": (giving(np.full((1, 9, CELLS), 40)), None, "yolov8"),
    "class numbers": (giving(np.ones((1, 64, 64)), type="int32"), None, "summary"),
    "four channels": (giving(np.ones((1, 64, 64, 2)), picture=(1, 64, 64, 4)), None, "mask"),
    "landmarks": (giving(np.ones((1, 1404)), [[9]]), None, "summary"),
}
UNCHANGED = {
    "classes": (giving([[0.3, 0.7]]), None, "classes"),
    "detect": (giving(HEAD, files=export("detect")), PETS, "yolov8"),
    "mask": (giving(np.ones((1, 16, 16, 5))), None, "mask"),
    "uncertain": (giving(np.ones((1, 64, 64, 1))), None, "summary"),
}


@pytest.fixture(params=["out.jsonl", "out.csv"])
def output(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEATHERLITE_BACKEND", "reference")
    for name in ("a.png", "b.png"):
        Image.new("RGB", (8, 8)).save(name)
    return tmp_path / request.param


def begin(path, model, names, task, error=None, name="a.png"):
    job = "j" + hashlib.sha256(model + json.dumps([[], names]).encode()).hexdigest()[:11]
    row = {"format": 1, "job": job, "file": name, "error": error}
    predictions = [] if error else [{"source": name, "task": task, "found": []}]
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.write(json.dumps(row | {"predictions": predictions}) + "\n")
        else:
            row |= {"label": None, "number": None, "score": None, "predictions": json.dumps(predictions)}
            csv.writer(file, lineterminator="\n").writerows([row, row.values()])
    return path.read_bytes()


@pytest.mark.parametrize("kind", CORRECTED)
def test_corrected_answers_are_not_mixed_with_earlier_ones(output, kind):
    before, model = begin(output, *CORRECTED[kind]), CORRECTED[kind][0]
    with pytest.raises(ValueError, match="answers for this model have been corrected"):
        batch(model, "*.png", output=output, workers=1)
    assert output.read_bytes() == before
    output.unlink()
    assert [batch(model, files, output=output, workers=1).resumed for files in ("a.png", "*.png")] == [0, 1]


@pytest.mark.parametrize("kind", UNCHANGED)
def test_answers_that_stand_are_resumed(output, kind):
    before = begin(output, *UNCHANGED[kind])
    result = batch(UNCHANGED[kind][0], "*.png", output=output, workers=1, threshold=0.25)
    assert (result.resumed, result.errors) == (1, 0) and output.read_bytes().startswith(before)


def test_earlier_errors_are_said_not_to_be_tried_again(output):
    begin(output, *UNCHANGED["classes"], error="it could not be read then")
    assert "delete their rows" in batch(UNCHANGED["classes"][0], "*.png", output=output, workers=1).warnings[0]


def encoded(format, frames=1):
    first, *rest = (Image.new("RGB", (8, 8), (60 * k, 0, 0)) for k in range(frames))
    first.save(content := io.BytesIO(), format, **({"save_all": True, "append_images": rest} if rest else {}))
    return content.getvalue()


PICTURES, PAIRS = UNCHANGED["classes"], (mirror((1, 2)), None, "summary")
AS_RAW = "read as raw values it has 99 bytes, and float32[1, 2] takes 8."
NO_TABLE = "it holds no row of numbers"
# The model, the file, the error in its row, and why that is out of date.
MISREAD = {
    "a.gif": (PICTURES, encoded("GIF", 2), None, "all its frames"),
    "a.tif": (PICTURES, encoded("TIFF", 3), None, "all its frames"),
    "photo": (PICTURES, encoded("JPEG"), AS_RAW, "can now be read"),
    "a.jsonl": (PAIRS, "[1, 2]\n[3, 4]\n", AS_RAW, "can now be read"),
    "a.h": (PAIRS, "float x[] = {1, 2};", AS_RAW, "can now be read"),
    "a.txt": (PAIRS, "[1, 2]", NO_TABLE, "can now be read"),
    "a.dat": (PAIRS, "1.5 2.5\n", None, "no longer read as raw values"),
    "missing.csv": (PAIRS, "x,y\nNA,NA\n1,2\n", None, "now an error: line 2"),
    "shares.csv": (PAIRS, "x,y\n5%,3%\n1,2\n", None, "now an error: line 2"),
}
READ_ALIKE = {
    "a.gif": (PICTURES, encoded("GIF"), None),
    "a.bin": (PAIRS, np.float32([1, 2]).tobytes(), None),
    "a.csv": (PAIRS, "x,y\n1,2\n", None),
    "short.bin": (PAIRS, bytes(5), AS_RAW),
    "mended.bin": (PAIRS, bytes(8), AS_RAW),
    "mended.csv": (PAIRS, "1,2\n", NO_TABLE),
    "broken.jsonl": (PAIRS, "[1, 2]\n[3", AS_RAW),
}


@pytest.mark.parametrize("name", MISREAD)
def test_the_row_of_a_file_that_is_now_read_otherwise_is_named_until_it_is_deleted(output, name):
    job, content, error, reason = MISREAD[name]
    save(output.with_name(name), content)
    whole = begin(output, *job, error, name)
    save(output, before := whole + whole.splitlines()[-1][:5])  # and a half-written row
    with pytest.raises(ValueError, match=f"have been corrected: {name} .*{reason}.*delete their rows"):
        batch(job[0], name, output=output, workers=1)
    assert output.read_bytes() == before
    output.unlink()
    assert [batch(job[0], name, output=output, workers=1, rounding="litert").resumed for _ in range(2)] == [0, 1]


@pytest.mark.parametrize("name", READ_ALIKE)
def test_the_row_of_a_file_that_is_read_as_before_stands(output, name):
    job, content, error = READ_ALIKE[name]
    save(output.with_name(name), content)
    before = begin(output, *job, error, name)
    assert batch(job[0], name, output=output, workers=1).resumed == 1 and output.read_bytes() == before


def test_the_row_of_a_system_file_no_longer_counts_as_an_error(output):
    save(output.with_name("Thumbs.db"), b"x")
    begin(output, *PICTURES, AS_RAW, "Thumbs.db")
    result = batch(PICTURES[0], ".", output=output, workers=1)
    assert (result.files, result.errors) == (2, 0) and "rows for system files" in result.warnings[0]


def test_a_quant_spec_which_was_once_ignored_is_a_correction():
    net = Net()
    operands = [net.input("x", (1, 32)), net.constant(np.ones((2, 32)), "int8", (1, 0))]
    spec = encode_flexbuffer({"spec": "int2_fp32_int4_e8m0_drq"})
    model = net.build(net.op("FULLY_CONNECTED", operands, net.tensor("y", (1, 2)), quant_spec=spec))
    assert "quant_spec" in correction(Predictor(Session(model, Settings())))
