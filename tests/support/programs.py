"""Writes models with control flow and variables as nested Python functions, and compares back ends on them."""

from dataclasses import replace

import numpy as np

from featherlite import Interpreter
from featherlite.schema import Model, TensorSpec, write_model
from support.builder import GraphBuilder, numbered_signatures, spec
from support.native_runs import offering
from support.oracle import assert_same

COUNT, FLAG = spec("int32", 1), spec("bool", 1)


def ints(*values):
    return np.array(values, np.int32)


class Body(GraphBuilder):
    """One graph. A function that builds one takes a Body and its inputs, and returns a list of tensors."""

    def __init__(self, graphs):
        super().__init__()
        self._graphs = graphs

    def like(self, tensor):
        return tensor if isinstance(tensor, TensorSpec) else replace(self.tensors[tensor], name="", data=None)

    def apply(self, op, first, *others, **options):
        """An op whose result is like its first operand."""
        first = self.add(first)
        return self.op(op, first, *others, out=self.like(first), **options)

    def less(self, count, limit):
        return self.op("LESS", count, limit, out=FLAG)

    def read(self, name, like):
        return self.op("READ_VARIABLE", self.op("VAR_HANDLE", out="resource", shared_name=name), out=self.like(like))

    def assign(self, name, value):
        self.node("ASSIGN_VARIABLE", [self.op("VAR_HANDLE", out="resource", shared_name=name), value], [])

    def once(self, function):
        self.node("CALL_ONCE", [], [], init_subgraph_index=self._callee(function, [])[0])

    def call(self, function, *arguments):
        arguments = list(map(self.add, arguments))
        index, results = self._callee(function, arguments)
        return self.node("STABLEHLO_COMPOSITE", arguments, results, decomposition_subgraph_index=index)

    def branch(self, condition, then, otherwise, *arguments):
        arguments = list(map(self.add, arguments))
        (first, results), (second, _) = (self._callee(function, arguments) for function in (then, otherwise))
        return self.node("IF", [condition, *arguments], results, then_subgraph_index=first, else_subgraph_index=second)

    def case(self, number, functions, *arguments):
        arguments = list(map(self.add, arguments))
        indices, results = zip(*(self._callee(function, arguments) for function in functions), strict=True)
        return self.node("STABLEHLO_CASE", [number, *arguments], results[0], branch_subgraph_indices=indices)

    def loop(self, test, body, *carried):
        carried = list(map(self.add, carried))
        (first, _), (second, results) = (self._callee(function, carried) for function in (test, body))
        return self.node("WHILE", carried, results, cond_subgraph_index=first, body_subgraph_index=second)

    def repeat(self, count, body, *carried):
        """`body` takes the turn's number before the carried values."""

        def turn(g, number, limit, *values):
            results = body(g, number, *values)
            return [g.apply("ADD", number, ints(1)), limit, *results]

        return self.loop(lambda g, number, limit, *_: [g.less(number, limit)], turn, ints(0), count, *carried)[2:]

    def _callee(self, function, arguments):
        """Its index, and what its results are like."""
        self._graphs.append(None)
        index = len(self._graphs) - 1
        graph = self._graphs[index] = _built(self._graphs, function, map(self.like, arguments))
        return index, [replace(graph.tensors[k], name="", data=None) for k in graph.outputs]


def _built(graphs, function, inputs):
    body = Body(graphs)
    return body.graph(*map(body.add, function(body, *map(body.add, inputs)) or ()))


def program(function, *inputs):
    """The file of a model whose inputs have these specs."""
    return with_signatures(main=(function, *inputs))


def with_signatures(**entries):
    """Each entry is a function and the specs of its inputs."""
    graphs = [None] * len(entries)
    for index, (function, *inputs) in enumerate(entries.values()):
        graphs[index] = _built(graphs, function, inputs)
    return write_model(Model(tuple(graphs), tuple(numbered_signatures(entries, graphs))))


def native_interpreter(content, threads=1, **settings):
    with offering():
        return Interpreter(model_content=content, backend="native", num_threads=threads, **settings)


def assert_one_native_call(interpreter, subgraph=0):
    handle = interpreter._handle_of(subgraph)
    assert {node.backend for node in handle.plan()} == {"native"}, handle.plan()
    (plan,) = handle.executor.plans
    assert len(plan.steps) == 1 and plan.prepared.dynamic is None


def outcome(interpreter, arrays):
    """The outputs, or the error's message."""
    try:
        return list(interpreter.get_signature_runner("main")(**{f"x{k}": x for k, x in enumerate(arrays)}).values())
    except RuntimeError as error:
        interpreter.keep_partial_state()
        return str(error)


def _variables(interpreter):
    saved = interpreter.__getstate__()
    flags = {f"initialized {subgraph}": np.asarray(True) for subgraph in saved["initialized"]}
    return flags | {repr(name): values for name, (_, values) in saved["variables"].items()}


def assert_runs_alike(native, rounds, relative=0):
    """Each round must give the reference's outputs, or fail in the same node, and leave the same variables."""
    reference = Interpreter(model_content=bytes(native._runtime.model.content), backend="reference")
    outcomes = []
    for arrays in rounds:
        got, wanted = outcome(native, arrays), outcome(reference, arrays)
        if isinstance(got, str) or isinstance(wanted, str):
            assert isinstance(got, str) and isinstance(wanted, str), (got, wanted)
            assert got.rpartition("): ")[0] == wanted.rpartition("): ")[0], (got, wanted)
        else:
            assert_same(got, wanted, relative)
        ours, theirs = _variables(native), _variables(reference)
        assert ours.keys() == theirs.keys()
        assert_same([ours[key] for key in theirs], theirs.values(), relative)
        outcomes.append(got)
    return outcomes


def native_outcomes(content, *rounds, threads=1, relative=0):
    """What each round gives, as lists or an error's message. It must be one native call, and like the reference."""
    native = native_interpreter(content, threads)
    assert_one_native_call(native)
    outcomes = assert_runs_alike(native, rounds, relative)
    return [each if isinstance(each, str) else [array.tolist() for array in each] for each in outcomes]
