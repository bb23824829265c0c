"""Results files as the first release wrote them, for models whose answers have or have not changed since."""

import csv
import hashlib
import json

import numpy as np
import pytest
from PIL import Image

from featherlite.commands import batch
from featherlite.schema.metadata import ScoreCalibration, TensorMetadata
from support.answers import CELLS, export, giving, raw_head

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


def begin(path, model, names, task, error=None):
    job = "j" + hashlib.sha256(model + json.dumps([[], names]).encode()).hexdigest()[:11]
    row = {"format": 1, "job": job, "file": "a.png", "error": error}
    predictions = [] if error else [{"source": "a.png", "task": task, "found": []}]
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
