"""Where docs/exactness.md says that we differ from LiteRT on purpose, at the edge of a type's range."""

import numpy as np
import pytest

from featherlite.testing import TensorData
from support.layer_cases import run_layer

_UNIT, _ONE = {"stride_w": 1, "stride_h": 1}, np.ones((1, 1, 1, 1), np.float32)
_POOL = _UNIT | {"filter_width": 1, "filter_height": 1}


@pytest.mark.parametrize(
    ("op", "constants", "options"),
    [
        ("CONV_2D", [_ONE], _UNIT),
        ("DEPTHWISE_CONV_2D", [_ONE], _UNIT),
        ("FULLY_CONNECTED", [_ONE[0, 0]], {}),
        ("MAX_POOL_2D", [], _POOL),
        ("AVERAGE_POOL_2D", [], _POOL),
    ],
)
def test_an_infinity_is_not_clamped(op, constants, options, backend):
    x = np.float32([np.inf, -np.inf]).reshape(1, 1, 2, 1)
    assert run_layer(op, x, *constants, backend=backend, **options).ravel().tolist() == [np.inf, -np.inf]


@pytest.mark.on_numpy
@pytest.mark.parametrize(("op", "wanted"), [("LOGISTIC", [1, 1, 16384, 32767]), ("TANH", [-32767, -32767, 0, 32767])])
def test_int16_curves_saturate_at_a_large_input_scale(op, wanted, backend):
    tensors = {"like": TensorData("int16", scale=167), "output": TensorData("int16", scale=2**-15)}
    assert run_layer(op, np.int16([-32768, -1, 0, 32767]), backend=backend, **tensors).tolist() == wanted
