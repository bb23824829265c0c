"""The programs in examples/, and the one-op test in the README, run and print what they should."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PRINTED = {
    "classify_a_picture": "The command says: star",
    "custom_op": "[[0.69, 1.31], [2.13, 3.05]]",
    "look_inside": "node 6: SOFTMAX",
    "single_op_test": "MUL passes on auto",
}


@pytest.mark.parametrize("name", PRINTED)
def test_an_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert PRINTED[name] in capsys.readouterr().out


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_example_that_compiles_to_c(capsys):
    runpy.run_path(str(ROOT / "examples" / "compile_to_c.py"), run_name="__main__")
    assert "The C program says: class 3, with a score of 1.00" in capsys.readouterr().out


def test_the_readmes_one_op_test():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    (code,) = (block for block in blocks if "SingleOpModel" in block)
    exec(code, {})
