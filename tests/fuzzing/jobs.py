"""Whole jobs for the fuzzer: a model with metadata, whose packed files include a user's input and labels.

One file thus holds all that `featherlite run` reads, and can be saved and tried again as any other finding.
"""

import io
import json
import wave
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from random import Random
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from featherlite.schema import Model, load_model, write_model
from featherlite.schema.encoding.tables import TableWriter
from featherlite.schema.metadata import anchor_table
from featherlite.schema.metadata.standard import (
    Metadata,
    ScoreCalibration,
    TensorMetadata,
    TokenizerMetadata,
    write_with_metadata,
)
from support.builder import GraphBuilder, spec

from .mutations import mutant, spoil_bytes, spoil_text

INPUT_STEM = "input."
_PICTURE = 1, 32, 32, 3
_CELLS = 4 * 4 + 2 * 2 + 1  # of a YOLO head for such a picture
_LABELS = {
    "labels.txt": b"0 cat\n1 dog\n2 bird\n",
    "labels.csv": b"ClassId,SignName\n0,cat\n1,dog\n2,bird\n",
    "labels.json": b'{"0": "cat", "1": ["n1", "dog"], "2": "bird"}',
    "labels.yaml": b"nc: 3\nnames:\n  0: cat\n  1: dog\n  2: [bird]\n",
    "labels.pbtxt": b"item { id: 1 name: 'cat' }\nitem {\n id: 2\n display_name: \"dog\"\n}\n",
    "labels.py": b"names = {0: 'cat', 1: 'dog', 2: 'bird'}",
}


class Job(NamedTuple):
    model: Model
    metadata: Metadata
    files: Mapping[str, bytes]

    def to_bytes(self) -> bytes:
        return write_with_metadata(self.model, self.metadata, self.files)


@cache
def jobs() -> list[Job]:
    return [*_classifying(), *_from_numbers(), *_from_text(), *_detecting()]


def job_mutant(rng: Random) -> bytes:
    """One part is changed: a packed file, the metadata, a table in that, or the model."""
    job, style = rng.choice(jobs()), rng.random()
    if style < 0.6:
        name = rng.choice(list(job.files))
        spoil = spoil_text if job.files[name].isascii() and rng.random() < 0.8 else spoil_bytes
        return job._replace(files={**job.files, name: spoil(job.files[name], rng)}).to_bytes()
    if style < 0.8 and job.metadata.custom:
        tables = {name: spoil_bytes(table, rng) for name, table in job.metadata.custom.items()}
        return job._replace(metadata=replace(job.metadata, custom=tables)).to_bytes()
    content = job.to_bytes()
    described = load_model(content)
    if style < 0.8:
        (stored,) = (buffer.tobytes() for buffer in described.metadata.values())
        return content.replace(stored, spoil_bytes(stored, rng).ljust(len(stored), b"\0")[: len(stored)], 1)
    return mutant(described, rng) + content[len(write_model(described)) :]


def _answering(input_shape: tuple[int, ...], *shapes: tuple[int, ...], input_type: str = "float32") -> Model:
    """Whatever its input, it gives values from 0 to 1 in these shapes."""
    g, rng = GraphBuilder(), np.random.default_rng(0)
    g.add(spec(input_type, *input_shape))
    return Model((g.graph(*(g.op("ABS", rng.random(s, np.float32), out=spec("float32", *s)) for s in shapes)),))


def _picture(format: str, frames: int = 1, dtype: str = "uint8") -> dict[str, bytes]:
    first, *rest = (Image.fromarray(~np.arange(k, k + 48, dtype=dtype).reshape(6, 8)) for k in range(frames))
    first.save(file := io.BytesIO(), format, save_all=bool(rest), append_images=rest)
    return {INPUT_STEM + format: file.getvalue()}


def _classifying() -> Iterator[Job]:
    model, scaled = _answering(_PICTURE, (1, 3)), TensorMetadata(mean=(127.5,), std=(127.5,), is_rgb=True)
    pictures = _picture("png"), _picture("png", dtype="uint16"), _picture("jpeg"), _picture("bmp")
    for (name, labels), picture in zip(
        _LABELS.items(), (*pictures, _picture("gif", 2), _picture("tiff", 2)), strict=True
    ):
        scores = TensorMetadata(label_file=name, calibration=ScoreCalibration("sigmoids.csv", transform=2))
        files = {name: labels, "sigmoids.csv": b"0.9,2,0.1\n\n1,1,0,0.2\n", **picture}
        yield Job(model, Metadata(inputs=(scaled,), outputs=(scores,)), files)


def _from_numbers() -> Iterator[Job]:
    values, model = np.arange(4, dtype=np.float32), _answering((1, 4), (1, 3))
    np.save(array := io.BytesIO(), values)
    with wave.open(sound := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.arange(200, dtype="<i2").tobytes())
    inputs = {
        "csv": b"a,b,c,d\n1,2.5,-3,4e1\n5,6,7,8\n",
        "json": b'{"t0": [[1, 2.5, -3, 4]]}',
        "jsonl": b"[1, 2, 3, 4]\n[5, 6, 7, 8]\n",
        "h": b"// a sample\nconst int8_t x[4] = {1, 0x2, -3, 04};\n",
        "npy": array.getvalue(),
        "bin": values.tobytes(),
    }
    yield from (Job(model, Metadata(), {INPUT_STEM + suffix: content}) for suffix, content in inputs.items())
    sampled = Metadata(inputs=(TensorMetadata(sample_rate=8000),))
    yield Job(_answering((1, 128), (1, 3)), sampled, {INPUT_STEM + "wav": sound.getvalue()})


def _from_text() -> Iterator[Job]:
    model, sentence = _answering((1, 6), (1, 2), input_type="int32"), {INPUT_STEM + "txt": b"a fine film"}
    words = TensorMetadata(tokenizer=TokenizerMetadata("Regex", "vocab.txt", r"[^\w\']+"))
    yield Job(model, Metadata(inputs=(words,)), {"vocab.txt": b"<PAD> 0\n<UNKNOWN> 1\na 2\nfilm 3\n", **sentence})
    pieces = Metadata(tokenizer=TokenizerMetadata("Bert", "vocab.txt"))
    yield Job(model, pieces, {"vocab.txt": b"[PAD]\n[CLS]\n[SEP]\n[UNK]\na\nfi\n##lm\n", **sentence})


def _detecting() -> Iterator[Job]:
    exports: list[tuple[dict[str, Any], list[tuple[int, ...]]]] = [
        ({"task": "detect"}, [(1, 6, _CELLS)]),
        ({"task": "detect", "end2end": True}, [(1, 10, 6)]),
        ({"task": "obb"}, [(1, 7, _CELLS)]),
        ({"task": "pose", "kpt_shape": [2, 3], "kpt_names": {1: ["nose", "tail"]}}, [(1, 12, _CELLS)]),
        ({"task": "segment"}, [(1, 38, _CELLS), (1, 8, 8, 32)]),
    ]
    for stated, shapes in exports:
        packed = json.dumps({"names": {0: "cat", 1: "dog"}, **stated}).encode()
        yield Job(_answering(_PICTURE, *shapes), Metadata(), {"metadata.json": packed, **_picture("png")})
    anchored = Metadata(custom={anchor_table.KEY: _two_anchors()})
    yield Job(_answering(_PICTURE, (1, 2, 4), (1, 2, 3)), anchored, _picture("png"))


def _two_anchors() -> bytes:
    out = TableWriter(anchor_table.LAYOUTS)
    rows = [out.table("FixedAnchor", x=x, y=0.5, width=0.25, height=0.25) for x in (0.25, 0.75)]
    anchors = out.table("SsdAnchorsOptions", fixed=out.table("FixedAnchorsSchema", anchors=rows))
    scales: dict[str, Any] = dict.fromkeys(("x_scale", "y_scale", "width_scale", "height_scale"), 5.0)
    decoding = out.table("TensorsDecodingOptions", has_log_sizes=True, **scales)
    return out.finish(out.table("ObjectDetectorOptions", anchors=anchors, decoding=decoding), bytes(4))
