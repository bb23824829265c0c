"""A kernel in a reference cycle would hold its weights until the next full collection."""

import gc
import weakref

import pytest

from featherlite.kernels.parameters import parameters_of
from fuzzing.ops import op_models
from support.lone_nodes import evaluated_node


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("without_collector")
@pytest.mark.parametrize("rounding", ["litert", "micro"])
def test_kernels_and_their_tensors_are_freed_by_reference_counts_alone(rounding):
    checked, survivors = set(), set()
    for model in op_models():
        if node := evaluated_node(model, rounding):
            parameters_of(node)
            op, references = node.op, list(map(weakref.ref, (node.kernel, *node.graph_tensors)))
            del node
            checked.add(op)
            if any(reference() is not None for reference in references):
                survivors.add(op)
    assert survivors == set()
    assert len(checked) > 150
