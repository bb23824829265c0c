"""Users' own kernels, and what a model with unknown ops tells its user."""

import numpy as np
import pytest

import featherlite
from featherlite.testing import SingleOpModel, TensorData
from support.builder import GraphBuilder, spec


def chain_of(*custom_ops):
    g, one = GraphBuilder(), spec("float32", 1)
    x = g.add(one)
    for op in custom_ops:
        x = g.op(op, x, out=one)
    return g.to_bytes(x)


def load_and_allocate(content, **settings):
    interpreter = featherlite.Interpreter(model_content=content, **settings)
    interpreter.allocate_tensors()
    return interpreter


class SameShape(featherlite.Kernel):
    def prepare(self, node):
        node.output.resize(node.input(0).shape)


@pytest.mark.on_numpy("dequantize")
def test_a_custom_dequantize_reads_its_attribute(backend):
    registry = featherlite.Registry()

    @registry.custom("dequantize")
    class Dequantize(SameShape):
        def eval(self, node):
            values, scale = (tensor.array for tensor in node.inputs)
            node.output.array[...] = values.astype(np.float32) * (scale[0] / np.float32(node.options.weight_scale))

    shape = (1, 3, 224, 224)
    model = SingleOpModel("dequantize", backend=backend, registry=registry, weight_scale=1.74)
    data, scale = model.add_input(TensorData("int32", shape)), model.add_input(TensorData("float32", [1]))
    output = model.add_output("float32")
    model.build()
    values = np.random.default_rng(0).integers(-1000, 1000, shape, np.int32, endpoint=True)
    model.populate(data, values)
    model.populate(scale, [1.27])
    model.invoke()
    np.testing.assert_array_equal(model.extract(output), np.float32(values) * np.float32(1.27 / 1.74), strict=True)


@pytest.mark.on_numpy("REVERSE_V2")
def test_a_builtin_is_replaced_only_where_the_registry_is_passed(backend):
    registry = featherlite.Registry()

    @registry.builtin("REVERSE_V2")
    class Negate(SameShape):
        def eval(self, node):
            node.output.array[...] = -node.input(0).array

    def result(registry):
        model = SingleOpModel("REVERSE_V2", backend=backend, registry=registry)
        data = model.add_input(TensorData("float32", [2]))
        model.add_const_input(np.int32([0]))
        output = model.add_output("float32")
        model.build()
        model.populate(data, [1, 2])
        model.invoke()
        return model.extract(output).tolist()

    assert result(registry) == [-1, -2]
    assert result(None) == result(featherlite.Registry()) == [2, 1]


def test_a_failure_in_a_users_kernel_names_the_node_and_keeps_its_cause():
    registry = featherlite.Registry()

    @registry.custom("Fragile")
    class Fragile(SameShape):
        def eval(self, node):
            raise KeyError("no such table")

    interpreter = load_and_allocate(chain_of("Fragile"), registry=registry)
    with pytest.raises(RuntimeError, match=r'node 0 \(Fragile, "t1"\): KeyError.*no such table') as caught:
        interpreter.invoke()
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_registry_refuses_what_it_cannot_use():
    with pytest.raises(ValueError, match=r"'Mine' is not a builtin op.* custom\(name\)"):
        featherlite.Registry().builtin("Mine")
    with pytest.raises(TypeError, match=r"subclass of featherlite\.Kernel"):
        featherlite.Registry().custom("Mine")(print)


def test_one_error_lists_every_unknown_op_and_shows_how_to_add_one():
    with pytest.raises(RuntimeError, match=r"'Alpha', 'Beta', 'Gamma'\. .*@registry\.custom\('Alpha'\)"):
        load_and_allocate(chain_of("Alpha", "Beta", "Alpha", "Gamma"))


@pytest.mark.parametrize(
    ("op", "chip"),
    [
        ("edgetpu-custom-op", "Edge TPU"),
        ("ethos-u", "Ethos-U"),
        ("NeutronGraph", "Neutron NPU"),
        ("DISPATCH_OP", "NPU"),
        ("vsi-npu", "NPU"),
        ("XC_conv2d_v2", "xcore"),
    ],
)
def test_a_model_compiled_for_a_chip_says_which(op, chip):
    with pytest.raises(RuntimeError, match=f"compiled for .*{chip}.*Use the uncompiled"):
        load_and_allocate(chain_of(op))


@pytest.mark.parametrize(("given", "said"), [({}, "missing"), ({"max_detections": "ten"}, "'ten'")])
def test_a_stock_custom_op_names_an_option_that_is_no_number(given, said):
    model = SingleOpModel("TFLite_Detection_PostProcess", **given)
    model.add_input("float32")
    model.add_output("float32")
    with pytest.raises(RuntimeError, match=f"the option max_detections should be a number, and is {said}"):
        model.build()


def test_a_kernel_that_changes_an_input_is_refused():
    registry = featherlite.Registry()

    @registry.custom("Doubled")
    class Doubled(featherlite.Kernel):
        def prepare(self, node):
            node.output.resize(node.input(0).shape)

        def eval(self, node):
            x = node.input(0).array
            x *= 2
            node.output.array[...] = x

    model = SingleOpModel("Doubled", registry=registry)
    x = model.add_input(TensorData("float32", [1]))
    model.add_output("float32")
    model.build()
    model.populate(x, [3])
    with pytest.raises(RuntimeError, match=r"Doubled.*wrote to an input"):
        model.invoke()
    model.populate(x, [4])
