"""No field of the file format is passed over in silence: each is read where it matters, or the docs say why not."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.kernels import Node
from featherlite.kernels.registry import STOCK
from featherlite.schema import BUILTIN_OPS, BlockQuantization, Model, Options, Signature, load_model, write_model
from featherlite.schema.encoding.columns import Columns
from featherlite.schema.encoding.format import TABLES
from featherlite.schema.encoding.tables import Table, TableWriter
from featherlite.schema.model.options import make_options
from fuzzing.graphs import encoded_weights, fixed_shape_loop, graph_models
from fuzzing.ops import one, op_models
from support.builder import GraphBuilder, spec
from support.oracle import assert_matches_litert

_READ_ONLY_TO_BE_SHOWN = {"Model": {"description"}, "SubGraph": {"name"}, "OperatorCode": {"version"}}


def listed():
    text = (Path(__file__).parents[2] / "docs/exactness.md").read_text("utf-8")
    found = defaultdict(set)
    for owners, fields in re.findall(r"^\| ([\w, ]+) \| (`.*`) \| \w.*\|$", text.split("## Fields that")[1], re.M):
        for owner in owners.split(", "):
            found[owner] |= set(re.findall(r"\w+", fields))
    return found


class Watched(Options):
    def __init__(self, options, read):
        super().__init__(options)
        self._read = read

    def __getattr__(self, name):
        self._read.add(name)
        return super().__getattr__(name)

    def __getitem__(self, name):
        self._read.add(name)
        return super().__getitem__(name)


def test_every_option_is_read_by_its_ops_kernel_or_listed():
    unread = {op: set(make_options(op)) for op in BUILTIN_OPS if (op, False) in STOCK and make_options(op)}
    options_of = Node.options.function
    for model in (*graph_models(), *op_models(), *_rarer_forms()):
        ops = {operator.op for graph in model.subgraphs for operator in graph.operators}
        if not any(unread.get(op, set()) for op in ops):
            continue
        interpreter, read = Interpreter(model_content=write_model(model), backend="reference"), defaultdict(set)
        watched = property(lambda n, read=read: Watched(options_of(n), read[n.op]) if n.op in unread else options_of(n))
        with suppress(RuntimeError), mock.patch.object(Node, "options", watched):
            interpreter.allocate_tensors()
            for tensor in interpreter._main.executor.inputs:
                tensor.array[...] = b"a" if tensor.type == "string" else 1
            interpreter.invoke()
        for op, names in read.items():
            unread[op] -= names
    documented = {owner: fields for owner, fields in listed().items() if owner in BUILTIN_OPS}
    assert {op: names for op, names in unread.items() if names} == documented


def _rarer_forms():
    """Those in which an option matters that does not in the fuzzer's models, such as int16 sums with no bias."""
    for model in op_models():
        (graph,) = model.subgraphs
        (operator,) = graph.operators
        if "quantized_bias_type" in operator.options:
            without_bias = replace(operator, inputs=operator.inputs[: 3 if operator.op == "TRANSPOSE_CONV" else 2])
            yield Model((replace(graph, operators=(without_bias,)),))
    main, *callees = fixed_shape_loop(2).subgraphs
    yield Model((replace(main, operators=(replace(main.operators[0], op="STABLEHLO_WHILE"),)), *callees))
    yield from one("RESHAPE", [spec("float32", 2)], "float32", new_shape=[2, 1])
    yield from one("SKIP_GRAM", [spec("string", 1)], "string", ngram_size=1)


def _with_every_table():
    (graph,) = (model := encoded_weights()).subgraphs
    yield replace(model, signatures=(Signature("s", 0, {"x": 0}, {"y": 1}),), metadata={"m": np.ones(1, np.uint8)})
    yield from one("Custom", [], "float32")
    blocks = BlockQuantization(-1, -1, 0, axes=(0,))
    yield Model((replace(graph, tensors=(*graph.tensors, spec("int8", 1, block_quantization=blocks))),))


def test_every_other_field_is_read_by_the_reader_or_listed(monkeypatch):
    read = defaultdict(set)

    def watch(owner, method):
        def watched(self, name, *arguments, **named):
            read[self._kind].add(name)
            return original(self, name, *arguments, **named)

        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, watched)

    for method in ("scalar", "vector", "numbers", "string", "table", "pointers"):
        watch(Table, method)
    for method in ("scalars", "vectors", "numbers", "strings", "having", "child_tables", "joined"):
        watch(Columns, method)
    for model in _with_every_table():
        load_model(write_model(model))
    for name in ("Uint8Vector", "Uint16Vector"):  # the writer never uses these, and one line reads all three
        read[name] = read["Int32Vector"]
    unread = {
        table: set(fields) - read[table] | _READ_ONLY_TO_BE_SHOWN.get(table, set())
        for table, fields in TABLES.items()
        if not table.endswith("Options")
    }
    documented = {owner: fields for owner, fields in listed().items() if owner not in BUILTIN_OPS}
    assert {table: names for table, names in unread.items() if names} == documented


def _dequantizing(monkeypatch, kind, more):
    """A file whose tables of this kind have fields that our writer never sets."""
    table, g = TableWriter.table, GraphBuilder()
    with monkeypatch.context() as patches:
        patches.setattr(
            TableWriter, "table", lambda w, own, /, **fields: table(w, own, **fields | (more(w) if own == kind else {}))
        )
        return g.to_bytes(g.op("DEQUANTIZE", spec("int8", 2, scale=0.5), out=spec("float32", 2)))


def test_a_tensor_in_another_file_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="stored in another file"):
        load_model(_dequantizing(monkeypatch, "Tensor", lambda _: {"external_buffer": 1}))


def test_litert_too_passes_over_ranges_and_custom_quantization(monkeypatch):
    def more(writer):
        return {"min": [0], "max": [9], "details_type": 1, "details": writer.table("CustomQuantization", custom=b"x")}

    assert_matches_litert(_dequantizing(monkeypatch, "QuantizationParameters", more), [np.int8([3, -5])])
