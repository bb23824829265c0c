"""The table of op files, by which the registry imports only what a model needs."""

import copy
import importlib
import pickle
import pkgutil

import pytest

from featherlite import Kernel, Registry
from featherlite.kernels import op_files, ops, registry
from featherlite.schema import Operator
from support.child import output_of


def test_the_table_lists_each_stock_op_once_under_its_own_file():
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")
    registered = [(*key, kernel.__module__.rpartition(".")[2]) for key, kernel in registry.STOCK.items()]
    listed = [
        (name, is_custom, file)
        for is_custom, table in ((False, op_files.BUILTIN_OPS_BY_FILE), (True, op_files.CUSTOM_OPS_BY_FILE))
        for file, names in table.items()
        for name in names.split()
    ]
    assert sorted(listed) == sorted(registered)


@pytest.mark.parametrize("backend", ["reference", "native"])  # the fixture cannot see into another process
def test_a_model_imports_only_the_files_of_its_ops(backend):
    code = f"""
        import sys
        import numpy as np
        from featherlite import Interpreter
        from featherlite.kernels.registry import STOCK
        from support.builder import one_op

        def op_files():
            return sorted(name.rpartition(".")[2] for name in sys.modules if ".kernels.ops." in name)

        assert ("CONV_2D", False) in STOCK and len(list(STOCK)) == len(STOCK) > 300
        print(op_files())
        content = one_op("SOFTMAX", [np.ones(3, np.float32)], "float32", beta=1.0).to_bytes()
        interpreter = Interpreter(model_content=content, backend="{backend}")
        interpreter.allocate_tensors()
        interpreter.invoke()
        print("softmax" in op_files(), "lstm" in op_files(), "detection" in op_files())
    """
    assert output_of(code).splitlines() == ["[]", "True False False"]


def test_a_registry_keeps_its_own_kernels_and_the_stock_ones_when_copied():
    original = Registry()
    original.builtin("NEG")(Kernel)
    for each in (original, copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
        assert registry.find_kernel(Operator("NEG", (), ()), each) is Kernel
        assert registry.find_kernel(Operator("ABS", (), ()), each) is registry.STOCK["ABS", False]
        assert registry.find_kernel(Operator("ABS", (), (), is_custom=True), each) is None
