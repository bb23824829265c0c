"""docs/compiler.md shows what the compiler really does."""

import re
from pathlib import Path

from featherlite import Interpreter
from featherlite.delegates.native.pipeline import passes_for
from support.native_runs import EMULATED, offering

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "compiler.md").read_text(encoding="utf-8")
AVX2 = EMULATED["emulated-avx2"]


def test_the_table_has_every_pass_in_order():
    section = PAGE[PAGE.index("## 2. Passes") : PAGE.index("## 3.")]
    assert re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE) == list(passes_for(AVX2, shapes_vary=False))


def test_each_excerpt_of_the_ir_is_in_the_dump(tmp_path, monkeypatch):
    monkeypatch.setenv("FEATHERLITE_DUMP", str(tmp_path))
    with offering(AVX2):
        Interpreter(ROOT / "models" / "shapes.tflite", backend="native").allocate_tensors()
    excerpts = re.findall(r"`(\d+-(?:lowering|fusion).txt)`:\n\n```\n(.*?)```", PAGE, re.DOTALL)
    assert len(excerpts) == 2
    for name, excerpt in excerpts:
        (path,) = tmp_path.glob(f"*/{name}")
        assert set(excerpt.splitlines()) - set(path.read_text().splitlines()) <= {"  ...", "      ..."}
