import numpy as np
import pytest

from featherlite.testing import TensorData
from support.elementwise_cases import assert_op_matches_litert, evaluate, model_of
from support.oracle import random_values

TYPES = ["float32", "float16", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "bool"]


@pytest.mark.parametrize(
    ("values", "type", "expected"),
    [
        (np.float32([1.9, -1.9, 300, -300, np.nan]), "int8", [1, -1, 127, -128, 127]),
        (np.float32([2**63, -np.inf, 2**40]), "int64", [2**63 - 1, -(2**63), 2**40]),
        (np.float64([2.0**64, -1]), "uint64", [2**64 - 1, 0]),
        (np.float32([7.9, 20, -20]), "int4", [7, 7, -8]),
        (np.int32([257, -1]), "uint8", [1, 255]),
        (np.uint8([0, 200]), "float32", [0, 200]),
        (np.float32([0, -0.1, np.nan]), "bool", [False, True, True]),
        (np.complex64([1.5 + 2j]), "float32", [1.5]),
        (np.int32([3]), "complex64", [3 + 0j]),
        (np.float32([1 + 2**-9, 3]), "bfloat16", [1, 3]),
    ],
)
@pytest.mark.on_numpy("CAST")
def test_values(backend, values, type, expected):
    assert evaluate("CAST", values, output=type, backend=backend).tolist() == expected


def test_quantization_is_ignored(backend):
    like = [TensorData("int8", scale=0.5, zero_point=3)]
    assert evaluate("CAST", np.int8([9]), like=like, output="float32", backend=backend).tolist() == [9]


def test_strings_are_refused():
    with pytest.raises(RuntimeError, match="the input is string"):
        model_of("CAST", [TensorData("string")], "float32").build()


@pytest.mark.parametrize("source", [*TYPES, "complex64"])
def test_every_pair_of_types_matches_litert(source):
    rng = np.random.default_rng(0)
    values = random_values(rng, source, (64,))
    if values.dtype.kind in "fc":
        values = (values * 10 ** rng.uniform(0, 4.4 if source == "float16" else 20, 64)).astype(source)
    for target in TYPES:
        assert_op_matches_litert(rng, "CAST", [TensorData(source, (64,))], target, [values], relative=0)
