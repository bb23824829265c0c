"""Builds a graph op by op, running each on the reference back end, so that every tensor's right values are known."""

from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from featherlite import Interpreter
from featherlite.schema import (
    BlockQuantization,
    Model,
    Quantization,
    TensorSpec,
    encode_values,
    type_of,
    write_model,
)
from support.builder import GraphBuilder

INEXACT = ("float32", "complex64")


class Unsuitable(Exception):
    """This op does not go with these tensors."""


def need(condition):
    if not condition:
        raise Unsuitable


def quantization(scale, zero_point=0, axis=0):
    scales = np.array(scale, np.float32, ndmin=1)
    return Quantization(scales, np.full(scales.shape, zero_point, np.int64), axis)


@dataclass(eq=False)
class Traced:
    """A tensor, with its values in each round. Constants and variables have none."""

    spec: TensorSpec
    rounds: list = ()
    is_exact: bool = True  # whether every back end must give these very bits
    is_inner: bool = False  # whether it lies inside a pattern of ops, which another reader would break
    stored: "Traced | None" = None  # the constant that a DEQUANTIZE makes it from
    block_tables: tuple = ()  # the constants that hold its blocks' scales, and any zero points

    @property
    def type(self):
        return self.spec.type

    @property
    def shape(self):
        return self.spec.shape

    @property
    def rank(self):
        return len(self.spec.shape)

    @property
    def quantization(self):
        return self.spec.quantization

    @property
    def scale(self):
        return float(self.quantization.scales[0])

    @property
    def zero_point(self):
        return int(self.quantization.zero_points[0]) if self.quantization else 0

    @property
    def spread(self):
        """The root mean square, in steps if it is quantized."""
        sizes = np.nan_to_num(self.rounds[0].astype(np.float64), posinf=0, neginf=0).clip(-1e6, 1e6) - self.zero_point
        return float(np.sqrt(np.mean(np.square(sizes)))) + 1e-2


def constant(values, quantization=None, dtype=None, type=None):
    array = np.asarray(values, dtype)
    type = type or type_of(array.dtype)
    return Traced(TensorSpec("", type, array.shape, quantization=quantization, data=encode_values(array, type)))


def dequantized(stored):
    return Traced(TensorSpec("", "float32", stored.shape), stored=stored)


def in_blocks(steps, type, scales, zero_points=None):
    """A constant matrix whose rows have a scale for each block."""
    tables = tuple(constant(values) for values in (scales, zero_points) if values is not None)
    return replace(constant(steps, type=type), block_tables=tables)


def integers(values):
    return constant(values, dtype=np.int32)


def variable(shape):
    return Traced(TensorSpec("", "float32", tuple(shape), is_variable=True))


def feed(interpreter, arrays):
    """Resizes, sets the inputs and invokes. Returns the outputs."""
    details = interpreter.get_input_details()
    for detail, array in zip(details, arrays, strict=True):
        interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(details, arrays, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def _file(steps, inputs, outputs):
    graphs = []
    _add_graph(graphs, steps, inputs, outputs)
    return write_model(Model(tuple(graphs)))


def _add_graph(graphs, steps, inputs, outputs):
    """Returns its index. An option that is a TracedGraph becomes the index of that graph."""
    g, position = GraphBuilder(), len(graphs)
    indices = {None: -1} | {tensor: g.add(tensor.spec) for tensor in inputs}
    graphs.append(None)

    def index(tensor):
        if tensor not in indices:
            indices[tensor] = add(tensor)
        return indices[tensor]

    def add(tensor):
        if tensor.stored:
            return g.op("DEQUANTIZE", index(tensor.stored), out=tensor.spec)
        if not tensor.block_tables:
            return g.add(tensor.spec)
        scales, zero_points = (*tensor.block_tables, None)[:2]
        blocks = BlockQuantization(index(scales), index(zero_points), block_size=tensor.shape[1] // scales.shape[1])
        return g.add(replace(tensor.spec, block_quantization=blocks))

    def stored(value):
        return _add_graph(graphs, value.steps, value.inputs, value.outputs) if isinstance(value, TracedGraph) else value

    for op, reads, writes, options in steps:
        options = {name: stored(value) for name, value in options.items()}
        results = g.node(op, list(map(index, reads)), [tensor.spec for tensor in writes], **options)
        indices.update(zip(writes, results, strict=True))
    graphs[position] = g.graph(*map(index, outputs))
    return position


class TracedGraph:
    """It is run once for each round, in order. If `shapes_vary`, inputs may have another shape in each."""

    most_elements = 10**7

    def __init__(self, rounds=1, shapes_vary=False, rounding="litert"):
        self.round_count, self.shapes_vary, self.rounding = rounds, shapes_vary, rounding
        self.inputs, self.tensors, self.outputs, self.steps = [], [], [], []
        self.expected = {}  # by name: a test of a launch and its target, which one of the graph's launches must pass
        self._is_in_pattern = False

    def input(self, rounds, quantization=None):
        shape = rounds[0].shape
        signature = tuple(n if all(r.shape[k] == n for r in rounds) else -1 for k, n in enumerate(shape))
        made = Traced(TensorSpec("", type_of(rounds[0].dtype), shape, signature, quantization), list(rounds))
        self.inputs.append(made)
        self.tensors.append(made)
        return made

    def op(self, op, reads, like, *, exact=True, count=1, **options):
        """`like` is a tensor or a (type, quantization), or a list with one for each output.

        `exact` says that the op adds no rounding of its own choice.
        """
        likes = like if isinstance(like, list) else [like] * count
        kinds = [(each.type, each.quantization) if isinstance(each, Traced) else each for each in likes]
        writes = [Traced(TensorSpec("", type, (), quantization=scales)) for type, scales in kinds]
        fed = list(dict.fromkeys(tensor for tensor in reads if tensor and tensor.rounds))
        step = op, reads, writes, options
        probe = Interpreter(model_content=_file([step], fed, writes), backend="reference", rounding=self.rounding)
        try:
            results = [feed(probe, [tensor.rounds[k] for tensor in fed]) for k in range(self.round_count)]
        except RuntimeError as error:
            raise Unsuitable(str(error)) from error
        need(all(0 < array.size <= self.most_elements for arrays in results for array in arrays))
        need(len({tuple(array.ndim for array in arrays) for arrays in results}) == 1)
        for tensor, rounds in zip(writes, zip(*results, strict=True), strict=True):
            tensor.spec, tensor.rounds = replace(tensor.spec, shape=rounds[0].shape), list(rounds)
            tensor.is_exact = all(each.is_exact for each in fed) and (exact or tensor.type not in INEXACT)
            tensor.is_inner = self._is_in_pattern
            # A last bit of difference could flip an integer, and in large floats it could outgrow any tolerance.
            is_modest = tensor.type in INEXACT and (tensor.is_inner or all(np.abs(x).max() < 30 for x in rounds))
            need(tensor.is_exact or is_modest)
        self.steps.append(step)
        self.tensors += writes
        return writes if isinstance(like, list) or count > 1 else writes[0]

    @contextmanager
    def pattern(self):
        """What the ops inside give is for one another alone, so it may be as large as a masked score."""
        outer, self._is_in_pattern = self._is_in_pattern, True
        try:
            yield
        finally:
            self._is_in_pattern = outer

    def returning(self, *outputs):
        self.outputs = list(outputs)
        return self

    def name_every_tensor(self, name):
        for tensor in filter(None, (tensor for _, reads, writes, _ in self.steps for tensor in (*reads, *writes))):
            tensor.spec = replace(tensor.spec, name=name)

    def to_bytes(self):
        return _file(self.steps, self.inputs, self.outputs)

    def __repr__(self):
        def name(tensor):
            if tensor is None:
                return "-"
            label = f"t{self.tensors.index(tensor)}" if tensor.rounds else "const"
            label += f"({tensor.stored.type})" if tensor.stored else ""
            label += "".join(f"({name(table)})" for table in tensor.block_tables)
            return f"{label}:{tensor.type}{list(tensor.shape)}" + "!" * (tensor in self.outputs)

        return "\n".join(
            f"{', '.join(map(name, writes))} = {op}({', '.join(map(name, reads))}) {options or ''}"
            for op, reads, writes, options in self.steps
        )
