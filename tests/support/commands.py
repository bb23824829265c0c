"""For testing the commands: small models, input files, a way to run the command line, and readers of results."""

import contextlib
import csv
import io
import json
from importlib import resources
from typing import NamedTuple

import numpy as np
from PIL import Image

from featherlite.schema import (
    Model,
    write_model,
)
from featherlite.schema.metadata.standard import Metadata, TensorMetadata, write_with_metadata
from featherlite.tools.cli import main
from support.builder import GraphBuilder, spec

DEMO = str(resources.files("featherlite.models") / "shapes.tflite")
STAR = str(resources.files("featherlite.models") / "star.png")


def _with_metadata(graph, files=None, **stated):
    """The model's file. `stated` is the first input's metadata."""
    if files is None and not stated:
        return write_model(Model((graph,)))
    return write_with_metadata(Model((graph,)), Metadata(inputs=(TensorMetadata(**stated),)), files or {})


def mirror(shape, type="float32", quantization=None, **metadata):
    """Gives back its input `x` as `y`, to show what a model is fed. `quantization` is a scale and a zero point."""
    g, (scale, zero) = GraphBuilder(), quantization or (None, 0)
    x, y = (spec(type, *shape, scale=scale, zero=zero, name=name) for name in "xy")
    return _with_metadata(g.graph(g.op("TRANSPOSE", x, np.arange(len(shape), dtype=np.int32), out=y)), **metadata)


def answering(values, picture=(1, 64, 64, 3), op="ABS", **metadata):
    """Takes a picture, and always answers `op` of these values."""
    g = GraphBuilder(spec("uint8", *picture, name="picture"))
    answer = g.op(op, np.float32(values), out=spec("float32", *np.shape(values), name="answer"))
    return _with_metadata(g.graph(answer), **metadata)


def running_total():
    """Adds each input to a resource variable, and gives the total."""
    g, start = GraphBuilder(), GraphBuilder()
    g.node("CALL_ONCE", [], [], init_subgraph_index=1)
    handle, same = (each.op("VAR_HANDLE", out="resource", shared_name="sum") for each in (g, start))
    start.node("ASSIGN_VARIABLE", [same, np.float32([[0]])], [])
    before = g.op("READ_VARIABLE", handle, out=spec("float32", 1, 1, name="before"))
    total = g.op("ADD", before, spec("float32", 1, 1, name="x"), out=spec("float32", 1, 1, name="total"))
    g.node("ASSIGN_VARIABLE", [handle, total], [])
    return g.to_bytes(total, callees=[start])


def chain(length, names="t{}"):
    """Sines in a row, with a shortcut around every third."""
    g = GraphBuilder()
    trail = [g.add(spec("float32", 1, 8, name="x"))]
    for k in range(length):
        out = spec("float32", 1, 8, name=names.format(k))
        trail.append(g.op("ADD", trail[-3], trail[-1], out=out) if k % 3 == 2 else g.op("SIN", trail[-1], out=out))
    return g.to_bytes(trail[-1])


def save(path, content):
    """Bytes, text, a picture or an array, by its type. Returns the path as text."""
    if isinstance(content, Image.Image):
        content.save(path)
    elif isinstance(content, np.ndarray):
        np.save(path, content)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


class Printed(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def words(self):
        return [line.split() for line in self.out.splitlines()]


def cli(*arguments, entry=main):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = entry([str(argument) for argument in arguments])
    return Printed(status, out.getvalue(), err.getvalue())


def make_files(folder, count):
    (folder / "in").mkdir()
    for number in range(count):
        save(folder / "in" / f"{number:03}.json", str(number))
    return [(f"in/{number:03}.json", number) for number in range(count)]


def read_rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        if str(path).endswith(".jsonl"):
            return [json.loads(line) for line in file]
        return [row | {"predictions": json.loads(row["predictions"])} for row in csv.DictReader(file)]


def answers(path):
    return [(row["file"], row["predictions"][0]["found"][0]["values"][0]) for row in read_rows(path)]
