"""Short ways to run one op on arrays, and random cases for comparing it with LiteRT."""

from dataclasses import replace

import numpy as np

from featherlite.testing import SingleOpModel, TensorData

from .oracle import assert_matches_litert, random_values

ROUNDS = 4
"""How many random cases each property test tries."""


def model_of(op, inputs, output, **options):
    """An input is a TensorData, or an array for a constant."""
    model = SingleOpModel(op, **options)
    for item in inputs:
        if isinstance(item, TensorData):
            model.add_input(item)
        else:
            model.add_const_input(item)
    model.add_output(output)
    return model


def evaluate(op, *arrays, like=None, output=None, constant=None, **options):
    """The raw output for raw inputs. `like` describes each input, and `constant` is one more, after them."""
    like = like or [TensorData("string" if x.dtype.kind == "S" else x.dtype.name) for x in arrays]
    inputs = [replace(data, shape=x.shape) for data, x in zip(like, arrays, strict=True)]
    inputs += [] if constant is None else [np.int32(constant)]
    model = model_of(op, inputs, output or like[0], **options)
    model.build()
    for tensor, values in enumerate(arrays):
        model.populate(tensor, values)
    model.invoke()
    return model.extract(len(inputs))


def rounds():
    return (np.random.default_rng(seed) for seed in range(ROUNDS))


def random_tensor(rng, type, shape=(), scales=(10, 100)):
    """Quantized if it has 8 or 16 bits, with a decimal scale of two digits, in thousandths for 8 bits."""
    if type not in ("int8", "uint8", "int16"):
        return TensorData(type, shape)
    scale = int(rng.integers(*scales)) / 1000
    if type == "int16":
        return TensorData(type, shape, scale=scale / 100)
    return TensorData(type, shape, scale=scale, zero_point=int(random_values(rng, type, ())))


def broadcastable_shapes(rng, count):
    whole = rng.integers(1, 6, rng.integers(0, 5))
    kept = (np.where(rng.random(whole.size) < 0.7, whole, 1) for _ in range(count))
    return [tuple(shape[rng.integers(0, 2) :].tolist()) for shape in kept]


def every_value(type):
    """Of an 8-bit type. For int16, a spread that includes both ends."""
    limits = np.iinfo(type)
    return np.arange(limits.min, limits.max + 1, 17 if type == "int16" else 1).astype(type)


def assert_op_matches_litert(rng, op, inputs, output, values=None, backend="reference", relative=1e-5, **options):
    fed = [data for data in inputs if isinstance(data, TensorData)]
    values = values or [random_values(rng, data.type, data.shape) for data in fed]
    assert_matches_litert(model_of(op, inputs, output, **options), values, backend, relative)
