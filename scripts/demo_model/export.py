"""Quantizes the trained network to int8, and writes it with its labels."""

from typing import Any

import numpy as np

from featherlite.kernels.arithmetic.quantization import quantize
from featherlite.schema import (
    Array,
    Model,
    Operator,
    Quantization,
    Signature,
    Subgraph,
    TensorSpec,
    encode_values,
    make_options,
)
from featherlite.schema.metadata.standard import Metadata, TensorMetadata, write_with_metadata

from .network import STRIDES, Network
from .shapes import LABELS

_METADATA = Metadata(
    name="shapes",
    description="Names the one shape in a picture. Trained on drawings that its own script makes.",
    license="Apache-2.0",
    inputs=(TensorMetadata("A picture of one shape on a plain ground", mean=(127.5,), std=(127.5,)),),
    outputs=(TensorMetadata("Each shape's probability", label_file="labels.txt"),),
)


def export(network: Network, calibration: Array) -> bytes:
    """Each activation gets the range that it takes on the `calibration` inputs."""
    inputs, *maps, mean, logits = network.activations(calibration)
    graph = _Graph()
    last = first = graph.activation("picture", inputs, -1, 1)
    for k, (output, stride) in enumerate(zip(maps, STRIDES, strict=True)):
        name, filters = f"conv{k + 1}", network.weights[k].reshape(output.shape[-1], 3, 3, -1)
        options = {"padding": "SAME", "stride_h": stride, "stride_w": stride, "fused_activation_function": "RELU"}
        sources = last, *graph.weights(name, last, filters, network.biases[k])
        last = graph.add("CONV_2D", sources, graph.activation(name, output, 0, output.max()), **options)
    axes = graph.constant("mean/axes", np.array([1, 2]), "int32")
    last = graph.add("MEAN", (last, axes), graph.activation("mean", mean, 0, mean.max()))
    sources = last, *graph.weights("logits", last, network.weights[-1], network.biases[-1])
    last = graph.add("FULLY_CONNECTED", sources, graph.activation("logits", logits, logits.min(), logits.max()))
    last = graph.add("SOFTMAX", (last,), graph.activation("probabilities", logits, 0, 255 / 256), beta=1.0)
    subgraph = Subgraph(tuple(graph.tensors), tuple(graph.operators), (first,), (last,), "main")
    model = Model((subgraph,), (Signature("serving_default", 0, {"picture": first}, {"probabilities": last}),))
    return write_with_metadata(model, _METADATA, {"labels.txt": "".join(f"{name}\n" for name in LABELS).encode()})


class _Graph:
    """Tensors are known by the index that adding them returns."""

    def __init__(self) -> None:
        self.tensors: list[TensorSpec] = []
        self.operators: list[Operator] = []

    def add(self, op: str, inputs: tuple[int, ...], output: int, **options: Any) -> int:
        self.operators.append(Operator(op, inputs, (output,), make_options(op, **options)))
        return output

    def activation(self, name: str, examples: Array, low: float, high: float) -> int:
        scale = (high - low) / 255
        quantization = Quantization(np.array([scale], np.float32), np.array([round(-128 - low / scale)]))
        self.tensors.append(TensorSpec(name, "int8", (1, *examples.shape[1:]), quantization=quantization))
        return len(self.tensors) - 1

    def constant(self, name: str, values: Array, type: str, scales: Array | None = None) -> int:
        quantization = None if scales is None else Quantization(scales, np.zeros(scales.size, np.int64))
        data = encode_values(quantize(values, quantization, type) if quantization else values, type)
        self.tensors.append(TensorSpec(name, type, values.shape, quantization=quantization, data=data))
        return len(self.tensors) - 1

    def weights(self, name: str, source: int, weights: Array, bias: Array) -> tuple[int, int]:
        """With a scale for each output channel. The bias is in units of the products."""
        scales = np.abs(weights).reshape(len(weights), -1).max(axis=1) / 127
        source_quantization = self.tensors[source].quantization
        assert source_quantization
        return (
            self.constant(f"{name}/weights", weights, "int8", scales),
            self.constant(f"{name}/bias", bias, "int32", scales * source_quantization.scales),
        )
