"""Small files that ask for far too much, one for each way of asking. Each must be refused quickly and cheaply."""

import gzip
import io
import struct
import zipfile
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from featherlite.schema import Model, SparseLevel, Sparsity, Subgraph, write_model
from featherlite.schema.encoding.tables import TableWriter
from featherlite.schema.model.reader import IDENTIFIER, VERSION
from support.builder import GraphBuilder, spec

from .ops import ints

_ONE = np.array(1, np.float32)


def _negating(*shape: int) -> bytes:
    g = GraphBuilder()
    return g.to_bytes(g.op("NEG", spec("float32", *shape)))


def _huge_fill() -> bytes:
    g = GraphBuilder()
    return g.to_bytes(g.op("FILL", ints(2**16, 2**16), _ONE))


def _huge_fill_at_run_time() -> bytes:
    g = GraphBuilder()
    return g.to_bytes(g.op("FILL", g.op("ADD", spec("int32", 2), ints(2**16, 2**16), out="int32"), _ONE))


def _many_folded_fills() -> bytes:
    g = GraphBuilder()
    return g.to_bytes(g.op("ADD_N", *[g.op("FILL", ints(2**14, 2**14), _ONE) for _ in range(64)]))


def _huge_sparse_constant() -> bytes:
    g, levels = GraphBuilder(), (SparseLevel(1), SparseLevel(0, ints(0, 1), ints(5)))
    sparse = spec("float32", 1, 2**28, data=np.zeros(4, np.uint8), sparsity=Sparsity((0, 1), (), levels))
    return g.to_bytes(g.op("DENSIFY", sparse))


def _calls(depth: int, width: int) -> bytes:
    graphs: list[Subgraph] = []
    for level in range(depth + 1):
        g = GraphBuilder()
        x = g.add(spec("float32", 1))
        for _ in range(width if level < depth else 0):
            x = g.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=level + 1)
        graphs.append(g.graph(x))
    return write_model(Model(tuple(graphs)))


def _aliased(subgraphs: int, tensors: int, name: str = "") -> bytes:
    out = TableWriter()
    graph = out.table("SubGraph", tensors=[out.table("Tensor", name=name)] * tensors)
    return out.finish(out.table("Model", version=VERSION, subgraphs=[graph] * subgraphs), IDENTIFIER)


def _aliased_flexbuffer() -> bytes:
    """Forty levels of vectors, each holding the one before it twice."""
    vector, data, start = 10 << 2, bytearray([0]), 1
    for _ in range(40):
        here = len(data) + 1
        data += bytes([2, here - start, here + 1 - start, vector, vector])
        start = here
    data += bytes([len(data) - start, vector, 1])
    g = GraphBuilder()
    g.op("AudioSpectrogram", spec("float32", 8, 1))
    g.operators[0] = replace(g.operators[0], custom_options=bytes(data))
    return g.to_bytes(1)


def _gzip_of_zeros() -> bytes:
    """Many members, so that the size in the last one understates the whole 4 GiB."""
    return gzip.compress(b"\0\0\0\0" + IDENTIFIER) + gzip.compress(bytes(1 << 20)) * 4096


def _zip_stating(size: int) -> bytes:
    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.tflite", _negating(1) + bytes(1 << 16))
    data = bytearray(bundle.getvalue())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, size)
    return bytes(data)


BOMBS: dict[str, tuple[Callable[[], bytes], str]] = {
    "rank 65": (lambda: _negating(*[1] * 65), "limit rank"),
    "a 4 TiB input": (lambda: _negating(2**20, 2**20), "limit tensor_bytes"),
    "an empty input with huge axes": (lambda: _negating(0, 2**30, 2**30), "limit tensor_bytes"),
    "a 16 GiB constant FILL": (_huge_fill, "limit tensor_bytes"),
    "a 16 GiB FILL at run time": (_huge_fill_at_run_time, "limit tensor_bytes"),
    "64 constant FILLs of 1 GiB": (_many_folded_fills, "limit memory_bytes"),
    "a 1 GiB sparse constant": (_huge_sparse_constant, "limit compression_ratio"),
    "calls 100 deep": (lambda: _calls(100, 1), "limit nesting"),
    "calls that double 30 times": (lambda: _calls(30, 2), "limit operators"),
    "10^8 aliased tensors": (lambda: _aliased(10_000, 10_000), "same bytes over and over"),
    "1 GB of aliased names": (lambda: _aliased(1, 1000, "n" * 10**6), "same bytes over and over"),
    "a FlexBuffer that doubles 40 times": (_aliased_flexbuffer, "FlexBuffer that unpacks"),
    "4 GiB of gzipped zeros": (_gzip_of_zeros, "more than it states"),
    "a ZIP member of 4 GB": (lambda: _zip_stating(4 * 10**9), "limit unpacked_bytes"),
    "a ZIP member of 1 GB": (lambda: _zip_stating(10**9), "limit compression_ratio"),
}
"""By name: what builds the file, and words from its refusal."""
