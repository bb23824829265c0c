"""A compiled program records which nodes were fused into which."""

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.delegates.native.backend import NativeBackend
from support.builder import GraphBuilder, spec
from support.opencl import first_device

INTO_THE_PRODUCT = {(((0, 1),), ((0, 0),)), (((0, 2),), ((0, 0),))}


def fusions(backend):
    g = GraphBuilder()
    product = g.op("FULLY_CONNECTED", spec("float32", 4, 8), np.eye(8, dtype=np.float32), None)
    interpreter = Interpreter(model_content=g.to_bytes(g.op("NEG", g.op("ABS", product))), backend=backend)
    interpreter.allocate_tensors()
    ((step,),) = (plan.steps for plan in interpreter._runtime.executors[0].plans)
    return set(step.program.fusions)


def test_a_native_plan_keeps_its_fusions_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEATHERLITE_CACHE_DIR", str(tmp_path))
    assert fusions("native") == INTO_THE_PRODUCT
    monkeypatch.setattr(NativeBackend, "plan", lambda *_: pytest.fail("the plan was made again"))
    assert fusions("native") == INTO_THE_PRODUCT


def test_an_opencl_program_has_its_fusions():
    first_device()
    assert fusions("opencl") == INTO_THE_PRODUCT
