"""The same calls on featherlite and on LiteRT must return the same values. A mistake must raise the same type."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import featherlite
from featherlite.schema import SparseLevel, Sparsity, write_model
from fuzzing import graphs as fuzz_graphs
from support.builder import spec
from support.tiny_graphs import chain, densifying, lstm, passing_on, two_signatures

litert = pytest.importorskip("ai_edge_litert.interpreter", reason="LiteRT, the oracle, is not installed")
X = np.float32([[1, 2]])
ONE_OF_TWO = Sparsity((0,), (), (SparseLevel(0, np.int32([0, 1]), np.int32([1])),))
MODELS = {
    "signatures": two_signatures(),
    "per channel": write_model(fuzz_graphs.classifier("int8")),
    "sparse and blockwise": write_model(fuzz_graphs.encoded_weights()),
    "sparse without blocks": densifying(spec("float32", 2, data=np.zeros(4, np.uint8), sparsity=ONE_OF_TWO)),
    "strings": write_model(fuzz_graphs.hash_table()),
    "subgraphs": write_model(fuzz_graphs.counting_loop(3)),
    "float8": passing_on(spec("float8_e5m2", 2)),
}


def pair(content, **settings):
    resolver = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    return [
        module.Interpreter(None, content, None, 1, module.OpResolverType[resolver], **settings)
        for module in (featherlite, litert)
    ]


def plain(value):
    """Something that == compares in type, order and value."""
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist()
    return type(value), value


class Mistake(NamedTuple):
    """A step that must raise this error. Any other step must succeed."""

    error: type
    step: Callable


def mistakes(error, *steps):
    return [Mistake(error, step) for step in steps]


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [(p.name, getattr(p.default, "name", p.default)) for p in listed if p.kind is not p.KEYWORD_ONLY]


@pytest.mark.parametrize("name", ["Interpreter", "SignatureRunner"])
def test_every_method_takes_the_same_arguments(name):
    native_only = {"__del__", "_native_handle", "_ensure_safe", "_safe_to_run"}
    methods = dict(inspect.getmembers(getattr(litert, name), inspect.isfunction))
    assert "get_input_details" in methods
    for member in methods.keys() - native_only:
        assert parameters(getattr(getattr(featherlite, name), member)) == parameters(methods[member]), member


def test_the_enum_and_load_delegate_match():
    assert [(m.name, m.value) for m in featherlite.OpResolverType] == [(m.name, m.value) for m in litert.OpResolverType]
    assert parameters(featherlite.load_delegate) == parameters(litert.load_delegate)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_descriptions_match(name, compress):
    def describe(interpreter):
        return [
            interpreter.experimental_compress_quantization_zero_points,
            interpreter.get_input_details(),
            interpreter.get_output_details(),
            [interpreter.get_tensor_details(k) for k in range(interpreter.num_subgraphs())],
            interpreter._get_ops_details(),
            interpreter.get_signature_list(),
            interpreter._get_full_signature_list(),
        ]

    ours, theirs = pair(MODELS[name], experimental_compress_quantization_zero_points=compress)
    assert plain(describe(ours)) == plain(describe(theirs))


def walk(content, steps):
    ours, theirs = pair(content)
    for number, step in enumerate(steps):
        try:
            if isinstance(step, Mistake):
                for interpreter in (ours, theirs):
                    with pytest.raises(step.error):
                        step.step(interpreter)
            else:
                assert plain(step(ours)) == plain(step(theirs))
        except BaseException as error:
            error.add_note(f"in step {number}")
            raise


def test_a_session_with_mistakes_matches():
    def resizing(shape):
        return lambda i: i.resize_tensor_input(0, shape, strict=True)

    before_allocate = [
        Mistake(RuntimeError, lambda i: i.invoke()),
        *mistakes(ValueError, lambda i: i.set_tensor(0, X), lambda i: i.get_tensor(0), lambda i: i.tensor(0)()),
        lambda i: i.reset_all_variables(),
        lambda i: i.allocate_tensors(),
    ]
    misuse = [
        *mistakes(
            ValueError,
            *[lambda i, v=value: i.set_tensor(0, v) for value in (X[0], X.astype("d"), X.tolist(), None, X.T)],
            *[lambda i, k=index: i.set_tensor(k, X) for index in (-1, 99)],
            *[lambda i, k=index: i.get_tensor(*k) for index in ((-1,), (99,), (0, 1), (0, -1))],
            *map(resizing, ([[1, 2]], 3)),
            lambda i: i.tensor(99)(),
            lambda i: i.get_tensor_details(1),
            lambda i: i._get_op_details(3),
            lambda i: i.get_signature_runner(),
        ),
        *mistakes(RuntimeError, *map(resizing, ([1, 3], [2], [-1, 2])), lambda i: i.resize_tensor_input(99, [1])),
        Mistake(TypeError, lambda i: i.set_tensor("x", X)),
    ]
    use = [
        lambda i: i.allocate_tensors(),
        lambda i: i.set_tensor(np.int32(0), [list(X[0])]),
        lambda i: i.invoke(),
        lambda i: i.get_tensor(3),
        resizing([3, 2]),
        lambda i: i.get_input_details(),
        Mistake(ValueError, lambda i: i.set_tensor(0, np.ones((3, 2), "f"))),
        Mistake(RuntimeError, lambda i: i.invoke()),
        lambda i: i.resize_tensor_input(3, [3, 2]),
        lambda i: i.allocate_tensors(),
        lambda i: i.tensor(0)().fill(2),
        lambda i: i.invoke(),
        lambda i: i.tensor(3)(),
        lambda i: i.get_output_details(),
    ]
    walk(chain(), before_allocate + misuse + use)


def test_signature_runners_match():
    def calling(key, **inputs):
        return lambda i: i.get_signature_runner(key)(**inputs)

    a, b = np.float32([1, 2, 3]), np.float32([4, 5, 6])
    steps = [
        *(calling("both", a=a, b=b), calling("negate", x=a[:2])),
        *mistakes(ValueError, calling("negate", x=a[:2].astype("d")), calling("both", a=a), calling("both", a=a, c=b)),
        *mistakes(ValueError, calling("other"), calling(None)),
        lambda i: i.get_signature_runner("both").get_input_details(),
        lambda i: i.get_signature_runner("negate").get_output_details(),
        lambda i: i.get_tensor(1, 1),
    ]
    walk(two_signatures(), steps)


def test_strings_match():
    feeds = np.array([b"a", b""]), np.array(["é", "b"]), np.array([b"a\0", b"b"], object)
    steps = [lambda i, v=feed: (i.set_tensor(0, v), i.invoke(), i.get_tensor(2)) for feed in feeds]
    walk(passing_on(spec("string", 2)), [lambda i: i.allocate_tensors(), *steps])


def test_a_resize_resets_variable_tensors():
    def output(i):
        i.allocate_tensors()
        i.set_tensor(0, X)
        i.invoke()
        return i.get_tensor(i.get_output_details()[0]["index"]).round(3)

    walk(
        lstm(), [output, output, lambda i: (i.resize_tensor_input(0, [2, 2]), i.resize_tensor_input(0, [1, 2])), output]
    )


@pytest.mark.parametrize("module", [featherlite, litert], ids=["featherlite", "litert"])
def test_constructors_refuse_alike(module, tmp_path):
    good = {"model_content": chain()}
    module.Interpreter(**good)
    for error, settings in (
        (ValueError, {}),
        (ValueError, {"model_content": b""}),
        (ValueError, {"model_content": b"not a model"}),
        (TypeError, {"model_content": "text"}),
        (ValueError, {"model_path": tmp_path / "absent.tflite"}),
        (ValueError, {"model_path": "model.tflite", **good}),
        (ValueError, {"num_threads": 0, **good}),
        (ValueError, {"num_threads": 1.5, **good}),
        (ValueError, {"experimental_op_resolver_type": 7, **good}),
    ):
        with pytest.raises(error):
            module.Interpreter(**settings)


def test_resolvers_and_delegates_choose_the_back_end(monkeypatch):
    monkeypatch.setenv("FEATHERLITE_BACKEND", "misspelt")
    with pytest.raises(ValueError, match="misspelt"):
        featherlite.Interpreter(model_content=chain())
    for settings in (
        {"experimental_op_resolver_type": litert.OpResolverType.BUILTIN_REF},
        {"experimental_delegates": [featherlite.load_delegate("reference")]},
    ):
        assert featherlite.Interpreter(model_content=chain(), **settings).plan()[0].backend == "reference"
    native = featherlite.Interpreter(
        model_content=chain(), experimental_delegates=[featherlite.load_delegate("native")]
    )
    assert native.plan()[0].backend == "native"
    for caught in (ValueError, OSError):
        with pytest.raises(caught, match="Leave the delegate out"):
            featherlite.load_delegate("libedgetpu.so.1")
