import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.testing import SingleOpModel, TensorData
from support.native_runs import noting_launches
from support.oracle import assert_same, random_values, run


def assert_native_convolution_is_right(type, image, weights):
    rng, is_float = np.random.default_rng(0), type == "float32"

    def described(shape, scale):
        return TensorData(type, shape) if is_float else TensorData(type, shape, scale=scale)

    model = SingleOpModel("CONV_2D", padding="SAME", stride_w=1, stride_h=1)
    model.add_input(described(image, 0.05))
    model.add_const_input(random_values(rng, type, weights), described(weights, 0.01))
    model.add_output(described((), 0.04 * np.prod(weights[1:]) ** 0.5))
    inputs = [random_values(rng, type, image)]
    native, reference = (Interpreter(model_content=model.to_bytes(), backend=name) for name in ("native", "reference"))
    assert_same(run(native, inputs), run(reference, inputs))
    assert [node.backend for node in native.plan()] == ["native"]


@pytest.mark.parametrize("type", ["float32", "int8"])
@pytest.mark.parametrize("multiplier", [1, 2])
def test_a_group_for_each_channel_runs_as_a_depthwise_convolution(type, multiplier):
    assert_native_convolution_is_right(type, (1, 5, 6, 70), (70 * multiplier, 3, 3, 1))


@pytest.mark.parametrize("type", ["float32", "int8"])
def test_weights_large_enough_to_be_prefetched(type):
    with noting_launches() as launches:
        assert_native_convolution_is_right(type, (1, 3, 7, 150), (203, 3, 4, 150))
    assert any(getattr(launch.spec, "fetch", "never") != "never" for launch, _ in launches)
