"""Integers of 8 and 16 bits that have no scale. Their results wrap, and only then meet an activation."""

import numpy as np
import pytest

from support.builder import GraphBuilder, spec
from support.native_checks import assert_native_and_right

BINARY = ["ADD", "SUB", "MUL", "DIV"]


@pytest.mark.parametrize("type", ["int8", "uint8", "int16"])
def test_arithmetic_at_the_ends_of_the_range(type):
    low, high = np.iinfo(type).min, np.iinfo(type).max
    values = np.array([low, low + 1, -7, -1, 0, 1, 3, 100, high - 1, high]).astype(type)
    a, b = np.meshgrid(values, values[values != 0])
    g = GraphBuilder(spec(type, *a.shape), spec(type, *b.shape))
    outputs = [g.op(op, 0, out=type) for op in ("NEG", "ABS", "SQUARE")]
    outputs += [g.op(op, 0, 1, out=type) for op in (*BINARY, "FLOOR_DIV", "FLOOR_MOD", "SQUARED_DIFFERENCE", "ADD_N")]
    outputs += [g.op(op, 0, 1, out=type, fused_activation_function="RELU6") for op in BINARY]
    assert_native_and_right(g.returning(*outputs), inputs=[a, b], relative=0)
