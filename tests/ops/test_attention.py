import numpy as np
import pytest

from featherlite.testing import SingleOpModel, TensorData
from support.oracle import assert_matches_litert, random_values


def attention(shapes, **options):
    m = SingleOpModel("odml.scaled_dot_product_attention", **options)
    for shape in shapes:
        m.add_input(TensorData("float32", shape))
    m.add_output(TensorData("float32", shapes[0]))
    return m


@pytest.mark.parametrize("key_heads", [1, 2, 4])
@pytest.mark.parametrize("options", [{}, {"scale": 0.75}, {"scale": 0.5, "logit_cap": 1.5}])
def test_it_matches_xnnpack(key_heads, options, backend):
    shapes = [1, 3, 4, 8], *[[1, 5, key_heads, 8]] * 2, [1, 1, 3, 5]
    rng = np.random.default_rng(0)
    inputs = [random_values(rng, "float32", shape) for shape in shapes]
    assert_matches_litert(attention(shapes, **options), inputs, backend, kernels="AUTO")


def test_equal_scores_average_the_values_that_the_mask_leaves(backend):
    m = attention([[1, 1, 1, 1], [1, 3, 1, 1], [1, 3, 1, 1], [3]], backend=backend)
    m.build()
    for index, values in enumerate([[0], [1, 2, 3], [10, 20, 60], [0, -np.inf, 0]]):
        m.populate(index, values)
    m.invoke()
    assert m.extract(4).item() == 35


@pytest.mark.parametrize(("key_heads", "mask", "message"), [(3, [5], "does not fit"), (2, [4], "does not broadcast")])
def test_refusals(key_heads, mask, message):
    with pytest.raises(RuntimeError, match=message):
        attention([[1, 3, 4, 8], *[[1, 5, key_heads, 8]] * 2, mask]).build()
