"""Applies one op to NumPy arrays, and compares the result with given values or with LiteRT's."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.schema import type_of
from featherlite.testing import SingleOpModel, TensorData
from fuzzing.protobuf import flex_options
from support import oracle
from support.builder import one_op


@dataclass
class Operand:
    """An input that is constant, or quantized, or both. A bare array is fed at run time."""

    values: np.ndarray
    is_constant: bool = False
    quantization: dict = field(default_factory=dict)

    @property
    def description(self):
        return TensorData(type_of(self.values.dtype), self.values.shape, **self.quantization)


def const(values, dtype=np.int32):
    return Operand(np.asarray(values, dtype), is_constant=True)


def quantized(values, scale, zero_point=0, is_constant=False):
    return Operand(values, is_constant, {"scale": scale, "zero_point": zero_point})


def counting(*shape, dtype=np.float32):
    """0, 1, 2 and so on, in this shape."""
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def strings(*items):
    return np.array([item.encode() for item in items], object)


class Case:
    """`out` lists the outputs' types or TensorData. A number means that many, like the first input."""

    def __init__(self, op, *inputs, out=1, **options):
        self.op, self.options = op, options
        self.inputs = [x if isinstance(x, Operand) else Operand(np.asarray(x)) for x in inputs]
        first = self.inputs[0].description
        self.outputs = [TensorData(first.type, **self.inputs[0].quantization)] * out if isinstance(out, int) else out
        self.feeds = [x.values for x in self.inputs if not x.is_constant]

    def __repr__(self):
        return self.op

    def to_bytes(self):
        model = SingleOpModel(self.op, **self.options)
        for operand in self.inputs:
            if operand.is_constant:
                model.add_const_input(operand.values, operand.description)
            else:
                model.add_input(operand.description)
        for output in self.outputs:
            model.add_output(output)
        return model.to_bytes()

    def run(self, backend="reference"):
        return oracle.run(Interpreter(model_content=self.to_bytes(), backend=backend), self.feeds)

    def assert_gives(self, expected, backend):
        """`expected` has one nested list or array for each output."""
        for got, wanted in zip(self.run(backend), expected, strict=True):
            oracle.assert_same([got], [np.asarray(wanted, object if got.dtype.kind in "SO" else got.dtype)])

    def assert_refused(self, message, backend="reference"):
        with pytest.raises(RuntimeError, match=message) as caught:
            self.run(backend)
        assert f"node 0 ({self.op}" in str(caught.value)

    def assert_matches_litert(self):
        """LiteRT cannot hand over an empty tensor, so of those only the shape is compared."""
        peer = oracle.litert(self.to_bytes())
        peer.allocate_tensors()
        for detail, values in zip(peer.get_input_details(), self.feeds, strict=True):
            peer.set_tensor(detail["index"], values)
        peer.invoke()
        for ours, detail in zip(self.run(), peer.get_output_details(), strict=True):
            assert list(ours.shape) == detail["shape"].tolist()
            if ours.size:
                oracle.assert_same([ours], [peer.get_tensor(detail["index"])])


def some_shape(rng, least_rank=1, most_rank=4):
    return rng.integers(1, 5, rng.integers(least_rank, most_rank + 1)).tolist()


def some_values(rng, shape, types=("float32", "int8", "uint8", "int32", "int64")):
    return oracle.random_values(rng, str(rng.choice(types)), shape)


def some_ints(rng, values):
    """An int32 input that is constant half of the time."""
    return Operand(np.asarray(values, np.int32), is_constant=rng.random() < 0.5)


def some_axis(rng, rank):
    return int(rng.integers(-rank, rank))


def check_against_litert(make_case, examples=12):
    for seed in range(examples):
        case = make_case(np.random.default_rng(seed))
        try:
            case.assert_matches_litert()
        except Exception as error:
            error.add_note(f"seed {seed}: {case} {case.options}")
            raise


def flex_results(name, arrays, types=("float32",), **attributes):
    """The outputs of one Flex op."""
    graph = one_op(f"Flex{name}", arrays, *types, struct=flex_options(name, **attributes))
    return oracle.run(Interpreter(model_content=graph.to_bytes(), backend="reference"), arrays)
