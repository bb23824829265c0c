"""The one-rounding form of an 8-bit ADD or SUB, on every pair of inputs."""

from unittest import mock

import numpy as np
import pytest

from featherlite.delegates.lowering import elementwise
from support.native_runs import check, without_stored_plans
from support.traced_graphs import TracedGraph, quantization


def _check_all_pairs(op, type, scales, zero_points, activation="NONE"):
    """Returns whether the shortcut was taken."""
    values = np.arange(256, dtype=np.uint8).view(type)
    first, second, output = map(quantization, scales, zero_points)
    graph, found, search = TracedGraph(), [], elementwise.linear_sum
    a, b = graph.input([values.repeat(256)], first), graph.input([np.tile(values, 256)], second)
    total = graph.op(op, [a, b], (type, output), fused_activation_function=activation)

    def search_and_note(*arguments):
        found.append(search(*arguments))
        return found[-1]

    with without_stored_plans(), mock.patch.object(elementwise, "linear_sum", search_and_note):
        check(graph.returning(total))
    (shortcut,) = found
    return shortcut is not None


@pytest.mark.parametrize("op", ["ADD", "SUB"])
@pytest.mark.parametrize("type", ["int8", "uint8"])
def test_usual_scales_mostly_take_the_shortcut_and_keep_every_bit(op, type):
    rng, limits, taken = np.random.default_rng(1), np.iinfo(type), 0
    for activation in ["NONE", "RELU", "RELU6"] * 2:
        scales, zero_points = rng.uniform(0.01, 0.1, 3).tolist(), rng.integers(limits.min, limits.max, 3).tolist()
        taken += _check_all_pairs(op, type, scales, zero_points, activation)
    assert taken >= 4


@pytest.mark.parametrize("scales", [(0.5, 0.5, 1), (1, 1, 1), (1e-6, 1, 1), (1, 1, 1e-5), (1e-4, 1e-4, 1)])
def test_ties_and_lopsided_scales_keep_every_bit(scales):
    _check_all_pairs("ADD", "int8", scales, (3, -128, 0))
