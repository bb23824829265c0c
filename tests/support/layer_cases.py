"""Builds one-op models for convolutions, matrix products and the other layers of an image network."""

from dataclasses import dataclass, replace

import numpy as np

from featherlite.kernels.arithmetic.quantization import integer_range
from featherlite.schema import dtype_of, read_model, write_model
from featherlite.testing import SingleOpModel, TensorData
from support.oracle import random_values


def run_layer(op, data, *constants, output=None, like=None, **settings):
    """The output for one input, described by `like`, then constants: arrays, or pairs of values and TensorData."""
    data = np.asarray(data)
    model = SingleOpModel(op, **settings)
    source = model.add_input(replace(like or TensorData(data.dtype.name), shape=data.shape))
    for constant in constants:
        model.add_const_input(*(constant if isinstance(constant, tuple) else (constant,)))
    result = model.add_output(output or like or data.dtype.name)
    model.build()
    model.populate(source, data)
    model.invoke()
    return model.extract(result)


def edited(model, edit):
    """The file of a SingleOpModel, with `edit` applied to its subgraph."""
    whole = read_model(memoryview(model.to_bytes()))
    return write_model(replace(whole, subgraphs=(edit(whole.subgraphs[0]),)))


def decimal(rng, about):
    """A number with two digits, near `about`. Such scales tell variants of rounding apart most often."""
    return float(f"{about * rng.uniform(0.5, 2):.2g}")


def random_quantized(rng, type, shape=(), about=0.05):
    if "int" not in type:
        return TensorData(type, shape)
    zero_point = 0 if type == "int16" else int(rng.integers(*integer_range(type), endpoint=True))
    return TensorData(type, shape, scale=decimal(rng, about), zero_point=zero_point)


def random_activation(rng):
    return str(rng.choice(["NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"]))


def sizes(rng, count, low, high):
    return rng.integers(low, high, count, endpoint=True).tolist()


@dataclass(frozen=True)
class Form:
    """The types of a weighted op."""

    data: str
    weights: str
    bias: str | None
    per_channel: bool = False
    output: str | None = None

    def __str__(self):
        return "-".join(filter(None, (self.data, self.weights, self.bias, self.output, "channels" * self.per_channel)))


class RandomLayer:
    """Random operands of one form, with an output scale that seldom saturates. Add them in the op's order."""

    def __init__(self, rng, form, model, data_shape, weights_shape, units_axis):
        self.rng, self.form, self.model, self.inputs = rng, form, model, []
        self.units = weights_shape[units_axis]
        self.data = random_quantized(rng, form.data, data_shape, 0.0002 if form.data == "int16" else 0.02)
        self.weights = TensorData(form.weights, weights_shape)
        if form.weights != "float32":
            about = 0.5 / integer_range(form.weights)[1]
            scales = [decimal(rng, about) for _ in range(self.units if form.per_channel else 1)]
            zero_point = int(rng.integers(100, 156)) if form.data == "uint8" else 0
            self.weights = replace(self.weights, scale=scales, zero_point=zero_point, axis=units_axis)

    def add_data(self):
        self.model.add_input(self.data)
        self.inputs.append(random_values(self.rng, self.data.type, self.data.shape))

    def add_weights(self):
        """They are constant, or now and then an input."""
        type, shape = self.weights.type, self.weights.shape
        values = random_values(self.rng, dtype_of(type), shape)
        if type in ("int4", "int2"):
            values = self.rng.integers(*integer_range(type), shape, endpoint=True)
        elif type == "int8":
            values = np.maximum(values, -127)  # LiteRT's vector code relies on this, as its converter does
        if type in ("int4", "int2") or self.rng.random() < 0.7:
            self.model.add_const_input(values, self.weights)
        else:
            self.model.add_input(self.weights)
            self.inputs.append(values)

    def add_bias(self):
        if self.form.bias == "float32":
            self.model.add_const_input(random_values(self.rng, "float32", (self.units,)))
        elif self.form.bias:
            scales = [self.data.scale * scale for scale in self.weights.scale]
            self.model.add_const_input(
                self.rng.integers(-300, 300, self.units), TensorData(self.form.bias, scale=scales)
            )

    def add_output(self):
        type = self.form.output or self.form.data
        depth = np.prod(self.weights.shape) / self.units
        self.model.add_output(random_quantized(self.rng, type, about=depth**0.5 * (1e-4 if type == "int16" else 0.03)))
