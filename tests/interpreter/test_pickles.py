"""What a copy of an interpreter holds, and that pickles of earlier releases still load."""

import copy
import io
import pickle
import pkgutil
from dataclasses import replace

import numpy as np
import pytest

from featherlite import Interpreter, Limits
from featherlite.interpreter.snapshot import Snapshot
from featherlite.kernels import Tensor
from featherlite.kernels.ops.hashtables import _Table
from featherlite.kernels.ops.resource_variables import _Variable
from support.builder import spec
from support.programs import ints, program

ONE = spec("float32", 1)


def counter(g, x):
    g.once(lambda g: g.assign("total", np.zeros(1, np.float32)))
    g.assign("total", total := g.apply("ADD", g.read("total", ONE), x))
    return [total]


def draws(g):
    return [g.op("RANDOM_UNIFORM", ints(4), out=spec("float32", 4), seed=1, seed2=2)]


def looking_up(g, keys, values):
    table = g.op("HASHTABLE", out=spec("resource", 1), table_id=7, key_dtype="int64", value_dtype="int64")
    g.node("HASHTABLE_IMPORT", [table, keys, values], [])
    return [g.op("HASHTABLE_FIND", table, keys, np.array([-1]), out=spec("int64", 1))]


TABLE = program(looking_up, spec("int64", 1), spec("int64", 1))


@pytest.mark.on_numpy("STABLEHLO_COMPOSITE")
@pytest.mark.parametrize("preserve_all", [False, True])
def test_a_copy_has_the_outputs_and_refuses_what_it_lacks(backend, preserve_all):
    content = program(lambda g, x: [g.apply("NEG", g.call(lambda g, x: [g.apply("ADD", x, x)], x)[0])], ONE)
    original = Interpreter(model_content=content, backend=backend, experimental_preserve_all_tensors=preserve_all)
    original.run([2])
    duplicate, output = copy.deepcopy(copy.deepcopy(original)), original.get_output_details()[0]["index"]
    assert duplicate.get_tensor(output).tolist() == duplicate.tensor(output)().tolist() == [-4]
    with pytest.raises(ValueError, match=r"this copy of an interpreter lacks it. Call invoke"):
        duplicate.get_tensor(1, 1)
    duplicate.invoke()
    assert duplicate.get_tensor(output).tolist() == [-4] and duplicate.get_tensor(1, 1).tolist() == [4]


def test_a_copy_has_outputs_whose_shapes_depend_on_data():
    content = program(lambda g, x: [g.apply("NEG", g.node("UNIQUE", [x], ["float32", "int32"])[0])], spec("float32", 3))
    (original := Interpreter(model_content=content)).run([1, 1, 2])
    duplicate = copy.deepcopy(original)
    assert duplicate.get_tensor(duplicate.get_output_details()[0]["index"]).tolist() == [-1, -2]
    assert duplicate.run([3, 4, 5]).tolist() == [-3, -4, -5]


def test_a_copy_goes_on_with_the_same_random_stream():
    (original := Interpreter(model_content=program(draws))).run()
    assert copy.deepcopy(original).run().tolist() == original.run().tolist()


def test_a_copy_has_the_variable_tensors_of_a_called_graph():
    def recurrent(g, x):
        weights, state = np.ones((1, 1), np.float32), replace(spec("float32", 1, 1), is_variable=True)
        return [g.apply("RNN", x, weights, weights, np.zeros(1, np.float32), state)]

    original = Interpreter(model_content=program(lambda g, x: g.call(recurrent, x), spec("float32", 1, 1)))
    original.run([[1]])
    assert copy.deepcopy(original).run([[1]]).tolist() == original.run([[1]]).tolist() == [[2]]


@pytest.mark.parametrize(
    ("content", "inputs"),
    [(program(counter, ONE), [[1]]), (program(draws), []), (TABLE, [[1], [2]])],
    ids=["variable", "random", "table"],
)
def test_a_pickle_names_no_class_of_ours_but_the_interpreter(content, inputs):
    named = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    (original := Interpreter(model_content=content)).run(*inputs)
    Listing(io.BytesIO(pickle.dumps(original))).load()
    assert {name for name in named if not name.startswith("numpy")} == {"featherlite.interpreter.api.Interpreter"}


def test_a_pickle_from_a_later_release_is_refused():
    state = Interpreter(model_content=program(draws)).__getstate__() | {"version": 99}
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        Interpreter.__new__(Interpreter).__setstate__(state)


def from_version_1(content, resources, snapshot=None):
    settings = "reference", 1, "litert", None, False, Limits(nesting=5)
    interpreter = Interpreter.__new__(Interpreter)
    interpreter.__setstate__((content, settings, False, {0: snapshot or Snapshot({}, {}, True)}, resources))
    return interpreter


def test_version_1_keeps_its_settings_inputs_and_variables():
    resources = {("variable", _Variable("", "total")): ("float32", np.float32([10])), ("initialized", 1): True}
    old = from_version_1(program(counter, ONE), resources, Snapshot({0: (1,)}, {0: np.float32([3])}, True))
    with pytest.raises(ValueError, match="lacks it"):
        old.get_tensor(old.get_output_details()[0]["index"])
    old.invoke()
    assert old.get_tensor(old.get_output_details()[0]["index"]).tolist() == [13]
    assert (old.__getstate__()["limits"]["nesting"], old.__getstate__()["settings"]["rounding"]) == (5, "litert")


def test_version_1_keeps_its_tables_and_random_streams():
    assert from_version_1(TABLE, {_Table(7, "int64", "int64"): {1: 5}}).run([1], [2]).tolist() == [5]
    (fresh := Interpreter(model_content=program(draws))).run()
    output = Tensor(fresh.get_output_details()[0]["index"], spec("float32", 4))
    assert from_version_1(program(draws), {output: (1, 2, 1)}).run().tolist() == fresh.run().tolist()


NAMED_BY_STORED_PICKLES = """
    interpreter.api.Interpreter interpreter.signatures.SignatureRunner interpreter.snapshot.Snapshot
    interpreter.users_kernels.SavedKernel interpreter.runner.Outputs kernels.budget.Budget kernels.tensor.Tensor
    kernels.ops.hashtables._Table kernels.ops.resource_variables._Variable kernels.variables.VariableName
    kernels.registry.Registry kernels.registry_file.FileRegistry kernels.tensor_list.TensorList
    schema.limits.Limits schema.model.Quantization schema.model.TensorSpec
"""


@pytest.mark.parametrize("name", NAMED_BY_STORED_PICKLES.split())
def test_what_stored_pickles_name_can_be_imported(name):
    assert isinstance(pkgutil.resolve_name(f"featherlite.{name}"), type)
