"""The records that delegates read."""

import dataclasses
import re
from pathlib import Path

import pytest

from featherlite.delegates import lowering
from featherlite.delegates.lowering import rules
from featherlite.kernels.parameters import parameters_of
from featherlite.kernels.registry import STOCK
from fuzzing.ops import op_models
from support.lone_nodes import evaluated_node


@pytest.fixture(scope="module")
def described():
    nodes = filter(None, map(evaluated_node, op_models()))
    return [(node, parameters) for node in nodes if (parameters := parameters_of(node)) is not None]


def test_every_record_is_frozen_and_has_a_rule(described):
    for _, parameters in described:
        assert type(parameters) in rules._RULES
        first = parameters._fields[0] if isinstance(parameters, tuple) else dataclasses.fields(parameters)[0].name
        with pytest.raises(AttributeError):
            setattr(parameters, first, None)
    assert len({type(parameters) for _, parameters in described}) > 25


def test_no_two_rules_accept_one_node(described):
    for node, parameters in described:
        assert sum(bool(rule.accepts(node, parameters)) for rule in rules._RULES[type(parameters)]) <= 1, node


def test_lowering_reads_neither_kernels_nor_options():
    sources = {path.name: path.read_text() for path in Path(lowering.__file__).parent.glob("*.py")}
    assert "rules.py" in sources
    assert [name for name, text in sources.items() if re.search(r"\.(kernel|options)\b", text)] == []


def test_a_users_subclass_has_no_parameters():
    class Mine(STOCK["SOFTMAX", False]):
        pass

    model = next(model for model in op_models() if model.subgraphs[0].operators[0].op == "SOFTMAX")
    assert parameters_of(evaluated_node(model)).beta == 1
    assert parameters_of(evaluated_node(model, kernel=Mine())) is None
