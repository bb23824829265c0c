"""Models with fixed outputs, for testing how outputs are decoded into answers."""

import json

import numpy as np

from featherlite.commands import run
from featherlite.schema import Model
from featherlite.schema.metadata.standard import Metadata, write_with_metadata
from support.builder import GraphBuilder, spec

BLACK = (0, 0, 0)
NHWC, NCHW = (1, 64, 64, 3), (1, 3, 64, 64)
CELLS = 8 * 8 + 4 * 4 + 2 * 2  # of a YOLO head for such a picture


def predict(model, *inputs, **settings):
    [prediction] = run(model, *inputs, backend="reference", **settings).predictions
    return prediction


def boxes(prediction):
    return [(found.number, round(found.score, 3), found.box) for found in prediction.found]


def described(net, results, files=None, **metadata):
    return write_with_metadata(Model((net.graph(*results),)), Metadata(**metadata), files or {})


def giving(*arrays, picture=NHWC, type="float32", names=(), **metadata):
    """Takes a picture, and always answers these arrays."""
    net, results = GraphBuilder(), []
    net.add(spec("uint8", *picture, name="picture"))
    for position, array in enumerate(arrays):
        result = spec(type, *np.shape(array), name=names[position] if names else f"out{position}")
        results.append(net.op("NEG", np.asarray(np.negative(array), type), out=result))
    return described(net, results, **metadata)


def export(task, names=("cat", "dog"), **more):
    """The files that Ultralytics packs."""
    return {"metadata.json": json.dumps({"task": task, "names": dict(enumerate(names)), **more}).encode()}


def raw_head(*rows):
    head = np.zeros((1, len(rows[0]), CELLS))
    head[0, :, : len(rows)] = np.transpose(rows)
    return head
