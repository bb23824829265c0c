"""Running models on the OpenCL device, which can be made to pass for another kind."""

import re
from dataclasses import replace

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.delegates import opencl_devices

BARE_GPU = {
    "is_cpu": False,
    "compute_units": 1,
    "lanes": 4,
    "group": 32,
    "has_float64": False,
    "has_fma": False,
    "rounds_correctly": False,
    "keeps_denormals": False,
}


def first_device():
    """Skips the test, or its whole file, if there is none."""
    try:
        return opencl_devices()[0]
    except RuntimeError as error:
        if not re.search("cannot load pyopencl|no OpenCL driver|no usable device", str(error)):
            raise
        pytest.skip(str(error), allow_module_level=True)


def pretend(monkeypatch, is_checked=False, **traits):
    """From now on, the device has these traits. The self-check is slow, so it runs only if `is_checked`."""
    real = first_device()
    device = replace(real, traits=replace(real.traits, **traits))
    monkeypatch.setattr("featherlite.delegates.opencl.devices.pick_device", lambda wanted: device)
    if not is_checked:
        monkeypatch.setattr("featherlite.delegates.opencl.backend.require_right_answers", lambda device: None)


def spy(monkeypatch, owner, name):
    """The arguments of each later call."""
    calls, original = [], getattr(owner, name)

    def recording(*arguments, **named):
        calls.append(arguments)
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, recording)
    return calls


def loaded(content, backend="opencl"):
    interpreter = Interpreter(model_content=content, backend=backend)
    assert backend != "opencl" or "opencl" in {node.backend for node in interpreter.plan()}
    interpreter.allocate_tensors()
    return interpreter


def outputs_of(interpreter, arrays):
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def random_array(rng, type, shape):
    if np.dtype(type).kind == "f":
        return rng.uniform(-2, 2, shape).astype(type)
    return rng.integers(np.iinfo(type).min, np.iinfo(type).max, shape, type, endpoint=True)


def assert_matches_reference(content, arrays=None, tolerance=1e-5, on_cpu=()):
    """Integers must be equal, and all ops but those in `on_cpu` must run on the device."""
    ours, reference, rng = loaded(content), loaded(content, "reference"), np.random.default_rng(0)
    assert [node.op for node in ours.plan() if node.backend != "opencl"] == list(on_cpu)
    for _ in range(2):  # so that nothing depends on what the arena held
        fed = arrays or [random_array(rng, detail["dtype"], detail["shape"]) for detail in ours.get_input_details()]
        for k, (got, want) in enumerate(zip(outputs_of(ours, fed), outputs_of(reference, fed), strict=True)):
            if want.dtype.kind == "f" and tolerance:
                size = min(np.abs(want[np.isfinite(want)]).max(initial=0), 1)
                np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * size, err_msg=f"output {k}")
            else:
                np.testing.assert_array_equal(got, want, err_msg=f"output {k}", strict=True)
