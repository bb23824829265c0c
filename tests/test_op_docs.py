"""The pages about ops say what the code does."""

import re
from operator import attrgetter
from pathlib import Path

import pytest
from op_table import main, op_table

import featherlite
from featherlite.testing import SingleOpModel, TensorData

DOCS = Path(__file__).parents[1] / "docs"
GUIDE = (DOCS / "adding-an-op.md").read_text(encoding="utf-8")


def test_the_op_table_is_current():
    is_current = (DOCS / "ops.md").read_text(encoding="utf-8") == op_table()
    assert is_current, "run: python scripts/op_table.py"


def test_the_command_writes_builtin_and_custom_ops_apart(tmp_path):
    main([str(tmp_path / "ops.md")])
    builtins, customs = (tmp_path / "ops.md").read_text(encoding="utf-8").split("## Custom ops")
    assert "| `REVERSE_V2` | Flips a tensor" in builtins
    assert "| `Mfcc` |" in customs
    assert "| `Mfcc` |" not in builtins


def test_the_command_explains_a_missing_folder(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path / "absent" / "ops.md")])
    assert "top folder" in capsys.readouterr().err


def test_the_guides_examples_run():
    examples = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    assert len(examples) == 4
    exec("\n".join(examples), {})


def test_every_promised_attribute_exists():
    promised = set(re.findall(r"`((?:node|tensor)\.[\w.]+)", GUIDE))
    registry, found = featherlite.Registry(), {}

    @registry.custom("Probe")
    class Probe(featherlite.Kernel):
        def prepare(self, node):
            self.node, self.tensor = node, node.input(0)
            found.update({name: attrgetter(name)(self) for name in promised})

    model = SingleOpModel("Probe", registry=registry)
    model.add_input(TensorData("int8", [2], scale=0.5, zero_point=3))
    model.add_output("int8")
    model.build()
    assert found.keys() == promised
    assert (found["node.op"], found["tensor.scale"], found["tensor.zero_point"]) == ("Probe", 0.5, 3)


def test_the_examples_of_single_op_tests_run():
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "single-op-tests.md").read_text("utf-8"), re.DOTALL)
    assert len(examples) == 2
    exec("\n".join(examples), {})
