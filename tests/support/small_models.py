"""Small models and files for testing the commands."""

import contextlib
import io
from importlib import resources
from typing import NamedTuple

import numpy as np
from PIL import Image

from featherlite.schema import (
    BUILTIN_OPS,
    Model,
    Operator,
    Quantization,
    Subgraph,
    TensorSpec,
    encode_flexbuffer,
    encode_values,
    make_options,
    write_model,
)
from featherlite.schema.metadata.standard import Metadata, TensorMetadata, write_with_metadata
from featherlite.tools.cli import main

DEMO = str(resources.files("featherlite.models") / "shapes.tflite")
STAR = str(resources.files("featherlite.models") / "star.png")


class Net:
    """Builds a graph. Tensors are known by their index, and -1 in a shape is a free axis."""

    def __init__(self):
        self.tensors, self.operators, self.inputs = [], [], []

    def tensor(self, name, shape, type="float32", quantization=None, **fields):
        if quantization:
            quantization = Quantization(np.float32(quantization[:1]), np.int64(quantization[1:]))
        self.tensors.append(TensorSpec(name, type, tuple(map(abs, shape)), tuple(shape), quantization, **fields))
        return len(self.tensors) - 1

    def input(self, *description):
        self.inputs.append(self.tensor(*description))
        return self.inputs[-1]

    def constant(self, values, type="float32", quantization=None):
        values = np.asarray(values, type)
        return self.tensor("constant", values.shape, type, quantization, data=encode_values(values, type))

    def op(self, op, inputs, *outputs, **options):
        if op in BUILTIN_OPS:
            self.operators.append(Operator(op, tuple(inputs), outputs, make_options(op, **options)))
        else:
            custom = encode_flexbuffer(options)
            self.operators.append(Operator(op, tuple(inputs), outputs, is_custom=True, custom_options=custom))
        return outputs[0] if outputs else None

    def subgraph(self, *outputs):
        return Subgraph(tuple(self.tensors), tuple(self.operators), tuple(self.inputs), outputs)

    def build(self, *outputs, files=None, **stated):
        """`stated` is the first input's metadata."""
        model = Model((self.subgraph(*outputs),))
        if files is None and not stated:
            return write_model(model)
        return write_with_metadata(model, Metadata(inputs=(TensorMetadata(**stated),)), files or {})


def mirror(shape, type="float32", quantization=None, **metadata):
    """Gives back its input `x` as `y`, to show what a model is fed."""
    net = Net()
    x = net.input("x", shape, type, quantization)
    axes = net.constant(range(len(shape)), "int32")
    return net.build(net.op("TRANSPOSE", [x, axes], net.tensor("y", shape, type, quantization)), **metadata)


def answering(values, picture=(1, 64, 64, 3), op="ABS", **metadata):
    """Takes a picture, and always answers `op` of these values."""
    net = Net()
    net.input("picture", picture)
    return net.build(net.op(op, [net.constant(values)], net.tensor("answer", np.shape(values))), **metadata)


def running_total():
    """Adds each input to a resource variable, and gives the total."""
    net, start = Net(), Net()
    net.op("CALL_ONCE", [], init_subgraph_index=1)
    handle, same = (g.op("VAR_HANDLE", [], g.tensor("handle", (), "resource"), shared_name="sum") for g in (net, start))
    start.op("ASSIGN_VARIABLE", [same, start.constant([[0]])])
    before = net.op("READ_VARIABLE", [handle], net.tensor("before", (1, 1)))
    total = net.op("ADD", [before, net.input("x", (1, 1))], net.tensor("total", (1, 1)))
    net.op("ASSIGN_VARIABLE", [handle, total])
    return write_model(Model((net.subgraph(total), start.subgraph())))


def chain(length, names="t{}"):
    """Sines in a row, with a shortcut around every third."""
    net = Net()
    trail = [net.input("x", (1, 8))]
    for k in range(length):
        output = net.tensor(names.format(k), (1, 8))
        trail.append(net.op("ADD", [trail[-3], trail[-1]], output) if k % 3 == 2 else net.op("SIN", trail[-1:], output))
    return net.build(trail[-1])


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
