"""The `tflite` package: its enums are accepted, and it is an independent reader of the files that we read and write."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tflite
from tflite import ActivationFunctionType, BuiltinOperator, TensorType

from featherlite import Kernel, Registry
from featherlite.schema import BUILTIN_OPS, Model, Operator, Signature, Subgraph, load_model, make_options, write_model
from featherlite.schema.encoding.format import ENUMS, TABLES
from featherlite.testing import SingleOpModel, TensorData, quantization_step, table_tolerance
from fuzzing.graphs import encoded_weights, graph_models
from fuzzing.ops import op_models

SHARED = Path(__file__).resolve().parents[3] / "shared"


def members(enum):
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


OPS, TYPES = members(BuiltinOperator), members(TensorType)
UNIONS = {"BuiltinOptions": members(tflite.BuiltinOptions), "BuiltinOptions2": members(tflite.BuiltinOptions2)}


def field_names(kind):
    """The package has a function, such as MirrorPadOptionsAddMode, for each field of a table."""
    return [name.removeprefix(f"{kind}Add") for name in vars(tflite) if name.startswith(f"{kind}Add")]


FIELDS = {kind: field_names(kind) for union in UNIONS.values() for kind in union.values()}


def items(table, name):
    return [getattr(table, name)(k) for k in range(getattr(table, f"{name}Length")())]


def numbers(table, name):
    return getattr(table, f"{name}AsNumpy")().tolist() if getattr(table, f"{name}Length")() else []


def text(value):
    return (value or b"").decode()


def opened(kind, union_value):
    table = getattr(tflite, kind)()
    table.Init(union_value.Bytes, union_value.Pos)
    return table


def assert_same_bytes(ours, buffer, content):
    start = buffer.Offset()
    theirs = buffer.DataAsNumpy().tobytes() if buffer.DataLength() else content[start : start + buffer.Size()]
    assert (b"" if ours is None else ours.tobytes()) == theirs


def assert_same_options(ours, theirs):
    for union, kinds in UNIONS.items():
        kind, stored = kinds.get(getattr(theirs, f"{union}Type")()), getattr(theirs, union)()
        if not (stored and FIELDS.get(kind)):
            continue
        table, names, values = opened(kind, stored), {name.replace("_", ""): name for name in ours.options}, {}
        for field in FIELDS[kind]:
            name = names[field.lower()]
            if hasattr(table, f"{field}AsNumpy"):
                values[name] = type(ours.options[name])(numbers(table, field))
            else:
                value = getattr(table, field)()
                values[name] = value if isinstance(value, int | float) else text(value)
        expected = make_options(ours.op, **values)  # This turns codes into names, which another test checks.
        assert {name: ours.options[name] for name in values} == {name: expected[name] for name in values}


def assert_same_operator(ours, theirs, opcode):
    op = OPS.get(opcode.BuiltinCode(), ours.op)  # Some ops are newer than the package.
    assert (ours.op, ours.is_custom) == (text(opcode.CustomCode()) if op == "CUSTOM" else op, op == "CUSTOM")
    assert ours.version == opcode.Version()
    for name in ("Inputs", "Outputs", "Intermediates"):
        assert list(getattr(ours, name.lower())) == numbers(theirs, name)
    if not theirs.LargeCustomOptionsSize():
        assert list(ours.custom_options) == numbers(theirs, "CustomOptions")
    assert_same_options(ours, theirs)


def assert_same_sparsity(ours, theirs):
    assert list(ours.traversal_order) == numbers(theirs, "TraversalOrder")
    assert list(ours.block_map) == numbers(theirs, "BlockMap")
    for level, stored in zip(ours.levels, items(theirs, "DimMetadata"), strict=True):
        assert level.dense_size == stored.DenseSize()
        assert (level.segments is None) == (stored.Format() == tflite.DimensionType.DENSE)
        for name, values in (("ArraySegments", level.segments), ("ArrayIndices", level.indices)):
            if values is not None:
                kind = members(tflite.SparseIndexVector)[getattr(stored, f"{name}Type")()]
                assert values.tolist() == numbers(opened(kind, getattr(stored, name)()), "Values")


def assert_same_tensor(ours, theirs):
    assert (ours.name, ours.type) == (text(theirs.Name()), TYPES.get(theirs.Type(), ours.type).lower())
    assert list(ours.shape) == numbers(theirs, "Shape")
    assert list(ours.shape_signature or ()) == numbers(theirs, "ShapeSignature")
    assert (ours.is_variable, ours.has_rank) == (theirs.IsVariable(), theirs.HasRank())
    stored = theirs.Quantization()
    if stored and stored.ScaleLength() and not ours.block_quantization:
        assert ours.quantization.scales.tolist() == numbers(stored, "Scale")
        assert (ours.quantization.zero_points == stored.ZeroPointAsNumpy()).all()
        assert ours.quantization.axis == (0 if len(ours.shape) == 1 else stored.QuantizedDimension())
    else:
        assert ours.quantization is None
    assert (ours.sparsity is None) == (theirs.Sparsity() is None)
    if ours.sparsity:
        assert_same_sparsity(ours.sparsity, theirs.Sparsity())


def assert_package_reads(model, content):
    root = tflite.Model.GetRootAs(content)
    assert (root.Version(), text(root.Description())) == (3, model.description)
    for graph, stored in zip(model.subgraphs, items(root, "Subgraphs"), strict=True):
        assert graph.name == text(stored.Name())
        assert (list(graph.inputs), list(graph.outputs)) == (numbers(stored, "Inputs"), numbers(stored, "Outputs"))
        for ours, theirs in zip(graph.tensors, items(stored, "Tensors"), strict=True):
            assert_same_tensor(ours, theirs)
            assert_same_bytes(ours.data, root.Buffers(theirs.Buffer()), content)
        for ours, theirs in zip(graph.operators, items(stored, "Operators"), strict=True):
            assert_same_operator(ours, theirs, root.OperatorCodes(theirs.OpcodeIndex()))
    metadata = {text(entry.Name()): root.Buffers(entry.Buffer()) for entry in items(root, "Metadata")}
    assert set(model.metadata) <= set(metadata)
    for name, buffer in metadata.items():
        assert_same_bytes(model.metadata.get(name), buffer, content)
    for ours, theirs in zip(model.signatures, items(root, "SignatureDefs"), strict=True):
        assert (ours.key, ours.subgraph) == (text(theirs.SignatureKey()), theirs.SubgraphIndex())
        for side, names in (("Inputs", ours.inputs), ("Outputs", ours.outputs)):
            assert names == {text(entry.Name()): entry.TensorIndex() for entry in items(theirs, side)}


def test_the_package_reads_what_we_write_as_we_read_it():
    signature, metadata = Signature("s", 0, {"x": 0}, {"y": 1}), {"m": np.ones(3, np.uint8)}
    described = replace(encoded_weights(), signatures=(signature,), metadata=metadata, description="text")
    one_of_each = {model.subgraphs[0].operators[0].op: model for model in op_models()}
    for model in (described, *graph_models(), *one_of_each.values()):
        content = write_model(model)
        assert_package_reads(load_model(content), content)


def test_the_package_reads_every_option_of_every_op():
    """A default is not stored, so each option gets another value."""

    def unusual(value, position):
        if isinstance(value, str):
            return 1 if value else "text"  # Every enum has a member with the code 1.
        if isinstance(value, tuple | bytes):
            return type(value)([1, 0, 1])
        return not value if isinstance(value, bool) else value + position

    operators = []
    for op in sorted(BUILTIN_OPS):
        options = {name: unusual(value, k) for k, (name, value) in enumerate(make_options(op).items(), 1)}
        operators.append(Operator(op, (), (), make_options(op, **options)))
    model = Model((Subgraph((), tuple(operators), (), ()),))
    content = write_model(model)
    assert_package_reads(model, content)
    stored = items(tflite.Model.GetRootAs(content).Subgraphs(0), "Operators")
    assert [bool(op.BuiltinOptions() or op.BuiltinOptions2()) for op in stored] == [
        bool(op.options) for op in operators
    ]


def test_the_package_has_the_same_codes_and_fields():
    for enum in ENUMS.keys() & vars(tflite).keys():
        theirs = members(getattr(tflite, enum))
        if enum in UNIONS:
            theirs = {code: kind for code, kind in theirs.items() if FIELDS[kind]}
        assert theirs.items() <= ENUMS[enum].items()
    for kind, fields in FIELDS.items():
        assert {field.lower() for field in fields} <= {name.replace("_", "") for name in TABLES.get(kind, ())}


@pytest.mark.skipif(not SHARED.is_dir(), reason="the folder of real models is absent")
def test_the_package_agrees_on_real_models():
    paths = sorted([*SHARED.glob("wild/*.tflite"), *SHARED.glob("converted/ops/*.tflite")])
    assert paths
    for path in paths[::4]:
        assert_package_reads(load_model(path), path.read_bytes())


def test_a_single_op_model_takes_the_packages_enums():
    def relu_of_sum(op, type, activation):
        model = SingleOpModel(op, backend="reference", fused_activation_function=activation)
        first = model.add_input(TensorData(type, [2]))
        model.add_const_input([1, -5], type)
        total = model.add_output(type)
        model.build()
        model.populate(first, [2, 2])
        model.invoke()
        assert model.extract(total).tolist() == [3, 0]
        return model.to_bytes()

    by_code = relu_of_sum(BuiltinOperator.ADD, TensorType.FLOAT32, ActivationFunctionType.RELU)
    assert by_code == relu_of_sum("ADD", "float32", "RELU")
    assert quantization_step(TensorType.INT8, 0, 255) == 1
    assert table_tolerance(TensorType.INT16, (0, 256), (0, 256)) == 1


def test_a_registry_takes_the_packages_ops():
    registry = Registry()

    @registry.builtin(BuiltinOperator.NEG)
    class Seven(Kernel):
        def prepare(self, node):
            node.output.resize(())

        def eval(self, node):
            node.output.array[...] = 7

    model = SingleOpModel("NEG", backend="reference", registry=registry)
    model.add_input("int32")
    result = model.add_output("int32")
    model.build()
    model.invoke()
    assert model.extract(result) == 7


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: SingleOpModel(9999), "9999 is not a builtin op"),
        (lambda: SingleOpModel(BuiltinOperator.CUSTOM), "'CUSTOM' is not a builtin op"),
        (lambda: Registry().builtin(-1), "-1 is not a builtin op"),
        (lambda: TensorData(99), "99 is not a tensor type; choose from float32"),
        (lambda: SingleOpModel("CONV_2D", padding=2), "padding cannot be 2; choose from SAME, VALID"),
    ],
)
def test_an_unknown_code_is_refused(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
