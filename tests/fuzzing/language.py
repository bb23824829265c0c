"""A tiny language model and its bundles, for the fuzzer's seeds and for tests."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from featherlite.models.language.tokenizers import characters_of_bytes
from featherlite.schema import Model, Signature, Subgraph
from featherlite.schema.bundles.litertlm import LAYOUTS, MAGIC, MAJOR_VERSION, PREAMBLE, STRING_VALUE, SectionKind
from featherlite.schema.encoding.tables import TableWriter
from support.builder import GraphBuilder, spec

from .ops import ints
from .protobuf import message

SPECIAL_TOKENS = ("<pad>", "<s>", "</s>")
VOCABULARY_SIZE = len(SPECIAL_TOKENS) + 256  # a token for each byte follows them
WIDTH, DECAY, SOFTMAX_BETA = 8, 0.75, 0.1
_SECTION_ALIGNMENT, _HEADER_BYTES_A_SECTION = 64, 128
_random = np.random.default_rng(0)
WEIGHTS = {
    name: _random.normal(size=(rows, WIDTH)).astype(np.float32)
    for name, rows in {"embedding": VOCABULARY_SIZE, "position": 256, "head": VOCABULARY_SIZE}.items()
}


@dataclass(frozen=True)
class TinyLanguageModel:
    """Two layers of attention, with the signatures and tensor names of an export."""

    context_length: int = 24
    prefill_lengths: Sequence[int] = (4, 16)
    mask_type: str = "float32"  # with "bool", the cache is written where `param_tensor` says
    takes_embeddings: bool = False
    is_recurrent: bool = False  # it also keeps a decaying sum of the embeddings
    padding_token: int | None = None  # prefill leaves this one out of that sum

    def model(self) -> Model:
        keys = {**{f"prefill_{length}": length for length in self.prefill_lengths}, "decode": 1}
        graphs, outputs = zip(*map(self._graph, keys.values()), strict=True)
        return Model(graphs, tuple(map(_signature, keys, range(len(keys)), graphs, outputs)))

    def _graph(self, length: int) -> tuple[Subgraph, dict[str, int]]:
        g, outputs = GraphBuilder(), {}
        start = positions = g.add(spec("int32", length, name="input_pos"))
        if self.takes_embeddings:
            x = g.add(spec("float32", 1, length, WIDTH, name="embeddings"))
        else:
            tokens = g.add(spec("int32", 1, length, name="tokens"))
            x = g.op("GATHER", WEIGHTS["embedding"], tokens)
        mask = g.add(spec(self.mask_type, 1, 1, length, self.context_length, name="mask"))
        if self.mask_type == "bool":
            mask = g.op("SELECT_V2", mask, np.zeros(1, np.float32), np.full(1, -1e30, np.float32))
            start = g.op("RESHAPE", spec("int32", 1, 1, 1, 7, name="param_tensor"), ints(7), out="int32")
        if self.is_recurrent:
            is_real = g.add(np.ones((1, length, 1), np.float32))
            if self.padding_token is not None and length > 1:
                is_real = g.op("CAST", g.op("NOT_EQUAL", tokens, ints(self.padding_token), out="bool"))
                is_real = g.op("RESHAPE", is_real, ints(1, length, 1))
            x, outputs["kv_cache_c_0"] = _decaying_sums(g, x, is_real, length)
        x = g.op("ADD", x, g.op("GATHER", WEIGHTS["position"][: self.context_length], positions))
        x = g.op("RESHAPE", x, ints(1, 1, length, WIDTH))
        start = g.op("SLICE", start, ints(0), ints(1), out="int32")
        corner = g.op("CONCATENATION", ints(0, 0), start, ints(0), out="int32", axis=0)
        for name in ("kv_cache_k_0", "kv_cache_k_1"):
            cache = spec("float32", 1, 1, self.context_length, WIDTH, name=name)
            outputs[name] = keys = g.op("DYNAMIC_UPDATE_SLICE", cache, x, corner)
            scores = g.op("ADD", g.op("BATCH_MATMUL", x, keys, adj_y=True), mask)
            x = g.op("BATCH_MATMUL", g.op("SOFTMAX", scores, beta=SOFTMAX_BETA), keys)
        if length == 1:
            logits = spec("float32", 1, VOCABULARY_SIZE)
            outputs["logits"] = g.op("FULLY_CONNECTED", x, WEIGHTS["head"], None, out=logits)
        return g.graph(*outputs.values()), outputs


def _decaying_sums(g: GraphBuilder, x: int, is_real: int, length: int) -> tuple[int, int]:
    """The sum at each position, and after the last. It stays as it is where `is_real` is 0."""
    total, sums = g.add(spec("float32", 1, 1, WIDTH, name="kv_cache_c_0")), []
    for position in range(length):
        row, weight = (g.op("SLICE", each, ints(0, position, 0), ints(1, 1, -1)) for each in (x, is_real))
        change = g.op("ADD", g.op("MUL", total, np.full(1, DECAY - 1, np.float32)), row)
        sums.append(total := g.op("ADD", total, g.op("MUL", change, weight)))
    return g.op("CONCATENATION", *sums, axis=1), total


def _signature(key: str, subgraph: int, graph: Subgraph, outputs: Mapping[str, int]) -> Signature:
    return Signature(key, subgraph, {graph.tensors[index].name: index for index in graph.inputs}, outputs)


def embedder() -> Model:
    g = GraphBuilder()
    vectors = g.op("GATHER", WEIGHTS["embedding"], spec("int32", 1, 1, name="token_ids"))
    graph = g.graph(vectors)
    return Model((graph,), (_signature("decode_embedder", 0, graph, {"embeddings": vectors}),))


def tokenizer_json() -> bytes:
    names = [*SPECIAL_TOKENS, *"".join(map(chr, range(256))).translate(characters_of_bytes())]
    vocabulary = {name: token for token, name in enumerate(names)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    description = {
        "version": "1.0",
        "added_tokens": [{"id": k, "content": name, "special": True, **flags} for k, name in enumerate(SPECIAL_TOKENS)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    return json.dumps(description).encode()


TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}>"
METADATA = message((1, message((2, "<s>"))), (2, message((1, message((1, 2))))), (7, TEMPLATE))
"""A start token by name, a stop token by id, and a template."""


def litertlm(
    models: Mapping[str, bytes],
    metadata: bytes = METADATA,
    tokenizer: tuple[SectionKind, bytes] | None = None,
    alignment: int = _SECTION_ALIGNMENT,
    executor: bytes = b"",
) -> bytes:
    """`models` go by type, such as "prefill_decode". The default tokenizer is `tokenizer_json`."""
    kind, content = tokenizer or (SectionKind.ZLIB_TOKENIZER_JSON, deflated(tokenizer_json()))
    metadata_kind = SectionKind.EMBEDDING_METADATA if "text_encoder" in models else SectionKind.METADATA
    sections = [(metadata_kind, "", metadata), (kind, "", content)]
    sections += [(SectionKind.EXECUTOR_METADATA, "", executor)] if executor else []
    sections += [(SectionKind.MODEL, f"tf_lite_{name}", model) for name, model in models.items()]
    out, objects, body = TableWriter(LAYOUTS), [], b""
    header_end = _HEADER_BYTES_A_SECTION * (len(sections) + 1)
    body_start = header_end + -header_end % alignment
    for kind, model_type, content in sections:
        value, begin = out.table("StringValue", value=model_type), body_start + len(body)
        items = [out.table("KeyValuePair", key="model_type", kind=STRING_VALUE, value=value)] if model_type else None
        objects.append(out.table("SectionObject", items=items, begin=begin, end=begin + len(content), kind=kind))
        body += content + bytes(-len(content) % alignment)
    root = out.table("LiteRTLMMetaData", sections=out.table("SectionMetadata", objects=objects))
    header = PREAMBLE.pack(MAGIC, MAJOR_VERSION, 0, 0, header_end) + out.finish(root, bytes(4))
    return header.ljust(body_start, b"\0") + body


def deflated(content: bytes) -> bytes:
    return len(content).to_bytes(8, "little") + zlib.compress(content)


def task(model: bytes, tokenizer: bytes | None, metadata: bytes) -> bytes:
    """MediaPipe's bundle."""
    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, content in {
            "TF_LITE_PREFILL_DECODE": model,
            "TOKENIZER_MODEL": tokenizer,
            "METADATA": metadata,
        }.items():
            if content is not None:
                archive.writestr(zipfile.ZipInfo(name), content)
    return bundle.getvalue()
