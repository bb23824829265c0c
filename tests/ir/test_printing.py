"""Functions as text, and FEATHERLITE_DUMP."""

import textwrap

import numpy as np
import pytest

from featherlite.delegates.ir.expr import literal, load
from featherlite.delegates.ir.memory import Buffer, constant, scratch
from featherlite.delegates.ir.operations import If, While
from featherlite.delegates.ir.printing import function_text
from support.builder import spec
from support.ir_functions import NODE, copy, function, write
from support.programs import native_interpreter, program


def test_a_function_prints_its_buffers_views_formulas_and_bodies():
    x, total = Buffer("int32", (4,), "input", ("tensor", 0, 3)).view(), Buffer("int32", (2,), "state", ("header", "v"))
    goes_on, shared = scratch("bool", ()), load(x.sliced(0, 1, 2, 2)) + load(constant(np.int32([5, 6])))
    branch = If(NODE, goes_on, (write(total.view(), shared * shared, ((0, 0), (2, 1))),), ())
    loop = While(NODE, goes_on, (write(goes_on, literal(True, "bool")),), (branch,))
    assert function_text(function(loop)) == textwrap.dedent("""\
        function f
          input in0: int32[4] = tensor(0, 3)
          state state0: int32[2] = header('v')
          constant c0: int32[2] = [5, 6]
          scratch s0: bool[]

          loop:  # node 0
            s0 = map  # node 0
                True
          while s0:
            if s0:  # node 0
              state0 = map  # node 0 > subgraph 2 node 1
                  v0 = (in0+1[2:2] + c0); (v0 * v0)
            else:
        """)


def test_the_text_stays_short_for_shared_parts_and_long_constants():
    formula = load(values := constant(np.arange(1000, dtype=np.int32)))
    for _ in range(40):
        formula *= formula
    out = scratch("int32", values.shape)
    text = function_text(function(write(out, formula), copy(out, values)))
    assert "<1000 values>" in text and len(text) < 2000


def _layer(g, x):
    return [g.apply("NEG", g.op("FULLY_CONNECTED", x, np.ones((3, 2), np.float32)))]


def test_a_dump_has_every_stage_even_for_a_model_whose_plan_is_stored(tmp_path, monkeypatch):
    content = program(_layer, spec("float32", 1, 2))
    native_interpreter(content).allocate_tensors()
    monkeypatch.setenv("FEATHERLITE_DUMP", str(tmp_path / "dump"))
    assert native_interpreter(content).run([[1, 2]]).tolist() == [[-3, -3, -3]]
    (folder,) = (tmp_path / "dump").iterdir()
    texts = {path.stem.partition("-")[2]: path.read_text() for path in sorted(folder.iterdir())}
    assert [stage for stage in texts if stage in ("lowering", "fusion", "plan")] == ["lowering", "fusion", "plan"]
    assert "= convolve  # node 0" in texts["lowering"] and "= map  # node 1" in texts["lowering"]
    assert "# node 1" not in texts["fusion"]
    assert "void @kernel" in texts["kernels"] and "(Dense)" in texts["plan"]


def test_a_dump_that_cannot_be_written_says_so(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEATHERLITE_DUMP", str(tmp_path / "file" / "dump"))
    with pytest.raises(RuntimeError, match=r"FEATHERLITE_DUMP names .* no folder can be made"):
        native_interpreter(program(_layer, spec("float32", 1, 2))).allocate_tensors()
