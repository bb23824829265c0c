import struct
from dataclasses import replace

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.testing import SingleOpModel, TensorData
from support.layer_cases import edited, sizes
from support.oracle import assert_matches_litert, random_values, run

ROUNDS = 8
SAME, VALID = 1, 2
POOL_2X2 = (VALID, 2, 2, 2, 2, 0)


def build(op, fields, inputs, outputs, constants=()):
    model = SingleOpModel(op)
    for values in inputs:
        model.add_input(TensorData(values.dtype.name, values.shape))
    for values in constants:
        model.add_const_input(values)
    for output in outputs:
        model.add_output(output)
    options = struct.pack(f"<{len(fields)}i", *fields)
    return edited(model, lambda graph: replace(graph, operators=(replace(graph.operators[0], custom_options=options),)))


def results(op, fields, inputs, outputs, constants=(), backend="reference"):
    return run(Interpreter(model_content=build(op, fields, inputs, outputs, constants), backend=backend), inputs)


def image(rows):
    return np.float32(rows)[None, :, :, None]


@pytest.mark.parametrize("index_type", ["float32", "int32"])
def test_unpooling_returns_the_maximum_to_its_place(index_type, backend):
    pooled = results(
        "MaxPoolingWithArgmax2D", POOL_2X2, [image([[1, 5], [3, 2]])], ["float32", index_type], (), backend
    )
    assert (pooled[0].item(), int(pooled[1].item())) == (5, 1)
    (unpooled,) = results("MaxUnpooling2D", POOL_2X2, pooled, ["float32"], (), backend)
    assert unpooled.tolist() == image([[0, 5], [0, 0]]).tolist()


@pytest.mark.parametrize("padding", [SAME, VALID])
def test_one_pixel_spreads_to_the_kernel_plus_the_bias(padding, backend):
    constants = image([[1, 2], [3, 4]]), np.float32([1])
    (out,) = results("Convolution2DTransposeBias", (padding, 2, 2), [image([[2]])], ["float32"], constants, backend)
    assert out.tolist() == image([[3, 5], [7, 9]]).tolist()


def test_argmax_is_the_first_largest_cell_of_each_window():
    for rng in map(np.random.default_rng, range(ROUNDS)):
        (height, width), (down, across, tall, wide) = sizes(rng, 2, 1, 7), sizes(rng, 4, 1, 4)
        data = rng.integers(3, size=(height, width))
        fields = SAME, across, down, wide, tall, 0
        maxima, places = results("MaxPoolingWithArgmax2D", fields, [image(data)], ["float32", "int32"])
        _, rows, columns, _ = maxima.shape
        missing = max((rows - 1) * down + tall - height, 0), max((columns - 1) * across + wide - width, 0)
        padded = np.pad(data, [(count // 2, count) for count in missing], constant_values=-1)
        for y, x in np.ndindex(rows, columns):
            cells = padded[y * down :, x * across :][:tall, :wide]
            assert (maxima[0, y, x, 0], places[0, y, x, 0]) == (cells.max(), cells.argmax())


@pytest.mark.parametrize("index", [-1, 4, np.nan])
def test_refuses_an_index_outside_the_window(index):
    with pytest.raises(RuntimeError, match="out of range"):
        results("MaxUnpooling2D", POOL_2X2, [image([[1]]), image([[index]])], ["float32"])


@pytest.mark.parametrize(("fields", "message"), [((SAME, 2), "have 8 bytes"), ((7, *POOL_2X2[1:]), "padding is 7")])
def test_refuses_bad_options(fields, message):
    with pytest.raises(RuntimeError, match=message):
        results("MaxPoolingWithArgmax2D", fields, [image([[1]])], ["float32", "float32"])


def test_transposed_convolution_matches_litert():
    for rng in map(np.random.default_rng, range(ROUNDS)):
        (height, width, channels, units), (down, across) = sizes(rng, 4, 2, 5), sizes(rng, 2, 1, 2)
        data = random_values(rng, "float32", (1, height, width, channels))
        constants = [random_values(rng, "float32", shape) for shape in ((units, *sizes(rng, 2, 2, 4), channels), units)]
        output = TensorData("float32", (1, height * down, width * across, units))
        content = build("Convolution2DTransposeBias", (SAME, across, down), [data], [output], constants)
        assert_matches_litert(content, [data], kernels="AUTO")  # only its XNNPACK delegate has the op
