"""A tiny language model with each form of cache that exporters write, and what it computes, written plainly."""

from dataclasses import dataclass, replace

import numpy as np

from featherlite.schema import Model, Signature, write_model
from fuzzing.language import METADATA, VOCABULARY_SIZE, litertlm
from fuzzing.ops import ints
from fuzzing.protobuf import message
from support.builder import GraphBuilder, spec

HEADS, DEPTH, BETA, PADDING = 2, 16, 0.125, 0
WIDTH = HEADS * DEPTH
SCALES = {"k": 2**-4, "v": 2**-3}  # the first layer's inputs are on these steps, so storing them rounds nothing
_random = np.random.default_rng(0)
EMBEDDING, POSITION = (_random.integers(-8, 9, (rows, WIDTH)).astype("f") / 8 for rows in (VOCABULARY_SIZE, 256))
HEAD = _random.normal(size=(VOCABULARY_SIZE, WIDTH)).astype("f")
_GLOBAL_KEYS, _LOCAL_KEYS = 1, 3  # StateBuffer.Type; that of the values is one more


@dataclass(frozen=True)
class Export:
    """One layer that sees every position, and with `window`, one before it whose cache is a ring."""

    context_length: int = 40
    prefill_lengths: tuple[int, ...] = (4,)
    axes: tuple[int, int] = (2, 3)  # of positions, in keys and in values
    has_mask: bool = True
    zero_point: int | None = None  # the cache is int8 if it has one
    window: int = 0
    ring: int = 8
    padding: str = ""  # how the ring tells it from tokens: "token", "positions" or "span"
    is_renamed: bool = False  # the state has names that only the metadata explains

    def expected_logits(self, tokens):
        x = (EMBEDDING[tokens] + POSITION[np.arange(len(tokens)) % len(POSITION)]).astype(np.float64)
        x = x.reshape(-1, HEADS, DEPTH).transpose(1, 0, 2)
        for window in [self.window] * bool(self.window) + [len(tokens)]:
            weights = np.exp(BETA * x @ x.transpose(0, 2, 1)) * (np.tri(len(tokens)) - np.tri(len(tokens), k=-window))
            x = x + weights / weights.sum(2, keepdims=True) @ x
        return x.transpose(1, 0, 2).reshape(-1, WIDTH) @ HEAD.T

    def model(self):
        keys = {**{f"prefill_{length}": length for length in self.prefill_lengths}, "decode": 1}
        graphs, signatures = zip(*(self._graph(k, *each) for k, each in enumerate(keys.items())), strict=True)
        return write_model(Model(graphs, signatures))

    def bundle(self, max_num_tokens=0, mask_type=1):
        buffers = [
            message(
                *enumerate(self._names("prefill", kind, layer) + self._names("decode", kind, layer), start=1),
                (6, (_GLOBAL_KEYS if layer else _LOCAL_KEYS) + (kind == "v")),
                (7, axis),
            )
            for layer in range(not self.window, 2)
            for kind, axis in zip("kv", self.axes, strict=True)
        ]
        executor = message(*((2, each) for each in buffers), (3, message((1, mask_type), (3, self.window))))
        metadata = METADATA + message((5, max_num_tokens))
        return litertlm({"prefill_decode": self.model()}, metadata, executor=message((1, executor)))

    def _names(self, key, kind, layer):
        if self.is_renamed:
            return tuple(f"{key.partition('_')[0]}_{end}_{kind}{layer}" for end in ("in", "out"))
        return (f"kv_cache_{kind}_{layer}",) * 2

    def _graph(self, index, key, length):
        g, outputs, size = GraphBuilder(), {}, self.context_length
        tokens = g.add(spec("int32", 1, length, name="tokens"))
        positions = g.add(spec("int32", length, name="input_pos"))
        start = g.op("SLICE", positions, ints(0), ints(1), out="int32")
        table = np.resize(POSITION, (size, WIDTH))
        x = g.op("ADD", g.op("GATHER", EMBEDDING, tokens), g.op("GATHER", table, positions))
        x = g.op("TRANSPOSE", g.op("RESHAPE", x, ints(1, length, HEADS, DEPTH)), ints(0, 2, 1, 3))

        def caches(layer, size):
            for kind, axis in zip("kv", self.axes, strict=True):
                taken, given = self._names(key, kind, layer)
                shape = (1, HEADS, size, DEPTH) if axis == 2 else (1, HEADS, DEPTH, size)
                stored = (
                    spec("float32")
                    if self.zero_point is None
                    else spec("int8", scale=SCALES[kind], zero=self.zero_point)
                )
                order = (0, 1, axis, 5 - axis)
                new = g.op(
                    "TRANSPOSE",
                    x,
                    ints(*order),
                    out=spec("float32", *(length if k == axis else n for k, n in enumerate(shape))),
                )
                new = (
                    new
                    if self.zero_point is None
                    else g.op("QUANTIZE", new, out=replace(stored, shape=g.tensors[new].shape))
                )
                yield given, axis, g.add(replace(stored, name=taken, shape=shape)), new, stored

        def attend(keys, values, mask):
            scores = g.op("ADD", g.op("BATCH_MATMUL", x, keys, adj_y=self.axes[0] == 2), mask)
            shares = g.op("SOFTMAX", scores, beta=BETA)
            return g.op("ADD", x, g.op("BATCH_MATMUL", shares, values, adj_y=self.axes[1] == 3))

        if self.window:
            count, seen = self._token_count(g, tokens, positions, length), []
            rows = g.op(
                "FLOOR_MOD", g.op("SUB", ints(*range(self.ring)), start, out="int32"), ints(self.ring), out="int32"
            )
            is_new, rows = g.op("LESS", rows, count, out="bool"), g.op("MINIMUM", rows, ints(length - 1), out="int32")
            for name, axis, ring, new, _ in caches(0, self.ring):
                chosen = g.op("RESHAPE", is_new, ints(-1, 1) if axis == 2 else ints(1, -1), out="bool")
                outputs[name] = g.op("SELECT_V2", chosen, g.op("GATHER", new, rows, axis=axis), ring)
                seen.append(outputs[name] if length == 1 else g.op("CONCATENATION", ring, new, axis=axis))
            x = attend(*seen, spec("float32", 1, 1, length, self.ring + length * (length > 1), name="local_mask"))
        seen = []
        for name, axis, cache, new, stored in caches(1, size):
            corner = g.op("MUL", start, np.eye(4, dtype=np.int32)[axis], out="int32")
            outputs[name] = g.op("DYNAMIC_UPDATE_SLICE", cache, new, corner, out=stored)
            seen.append(outputs[name] if self.zero_point is None else g.op("DEQUANTIZE", outputs[name]))
        x = attend(*seen, self._mask(g, positions, length))
        if length == 1:
            logits = spec("float32", 1, VOCABULARY_SIZE)
            outputs["logits"] = g.op("FULLY_CONNECTED", g.op("RESHAPE", x, ints(1, WIDTH)), HEAD, None, out=logits)
        graph = g.graph(*outputs.values())
        return graph, Signature(key, index, {graph.tensors[k].name: k for k in graph.inputs}, outputs)

    def _mask(self, g, positions, length):
        size = self.context_length
        if self.has_mask:  # as in exports, a size that is a multiple of the context length is among the constants
            flat = g.op("RESHAPE", spec("float32", 1, 1, length, size, name="mask"), ints(length * size))
            return g.op("RESHAPE", flat, ints(length, size))
        own = g.op("RESHAPE", positions, ints(length, 1), out="int32")
        return g.op(
            "SELECT_V2", g.op("LESS", own, ints(*range(size)), out="bool"), np.float32([-1e30]), np.float32([0])
        )

    def _token_count(self, g, tokens, positions, length):
        def total(is_real):
            return g.op("SUM", g.op("CAST", is_real, out="int32"), ints(-1), out="int32")

        if self.padding == "span":
            span = g.op("RESHAPE", spec("int32", 1, 1, 1, 7, name="param_tensor"), ints(7), out="int32")
            return g.op("SUB", *(g.op("SLICE", span, ints(k), ints(1), out="int32") for k in (1, 0)), out="int32")
        if length == 1 or not self.padding:
            return ints(length)
        if self.padding == "token":
            return total(g.op("NOT_EQUAL", tokens, ints(PADDING), out="bool"))
        later, earlier = (g.op("SLICE", positions, ints(k), ints(length - 1), out="int32") for k in (1, 0))
        return g.op("ADD", total(g.op("GREATER", later, earlier, out="bool")), ints(1), out="int32")
