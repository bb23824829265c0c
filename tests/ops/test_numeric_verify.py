import numpy as np
import pytest

from featherlite.testing import SingleOpModel, TensorData
from support.oracle import assert_matches_litert

VALUES = [np.int8([1, 3, -1]), np.float32([0.25, 1, -2])]


def verifying(**settings):
    m = SingleOpModel("NumericVerify", **settings)
    m.add_input(TensorData("int8", [3], scale=0.5, zero_point=1))
    m.add_input(TensorData("float32", [3]))
    m.add_output("float32")
    m.build()
    for index, values in enumerate(VALUES):
        m.populate(index, values)
    return m


@pytest.mark.parametrize(("tolerance", "log_if_failed"), [(1.0, False), (2.0, True), (0.0, True)])
@pytest.mark.on_numpy("NumericVerify")
def test_it_gives_the_errors(backend, tolerance, log_if_failed):
    m = verifying(backend=backend, tolerance=tolerance, log_if_failed=log_if_failed)
    m.invoke()
    assert m.extract(2).tolist() == [-0.25, 0, 1]
    assert_matches_litert(m, VALUES)


def test_it_fails_beyond_its_tolerance():
    with pytest.raises(RuntimeError, match=r"is 1 from its original; the most is 0\.5"):
        verifying(tolerance=1.0, log_if_failed=True).invoke()


def test_nan_is_beyond_any_tolerance():
    m = verifying(tolerance=5.0, log_if_failed=True)
    m.populate(1, [0, np.nan, -1])
    with pytest.raises(RuntimeError, match="is nan from its original"):
        m.invoke()
