"""Gives a cache whose size is a placeholder its real size.

To let the size be chosen at load, an exporter makes it a prime, such as 32,003, which LiteRT-LM calls a magic number.
Every size in the graph that is a multiple of the prime then stands for that multiple of the context length.
"""

import math
from dataclasses import replace
from numbers import Integral

import numpy as np

from ...schema import Model, Subgraph, TensorSpec, decode_values, encode_values
from ...schema.bundles.executor import ExecutorMetadata
from .layout import INTEGERS, Layout, find_layout

_SMALLEST_PLACEHOLDER = 11
_DEFAULT_LENGTH = 4096
_ROUNDED_TO = 256
_SIZE_INPUTS = {"FILL": (0,), "RESHAPE": (1,), "BROADCAST_TO": (1,), "RANGE": (1,), "SLICE": (1, 2)}  # by position


def sized_model(model: Model, metadata: ExecutorMetadata, wanted: int | None = None) -> tuple[Model, Layout, int]:
    """The model to run, its layout, and the context length, which is less than a cache that cannot shrink."""
    if not (wanted is None or (isinstance(wanted, Integral) and not isinstance(wanted, bool) and wanted > 0)):
        raise ValueError(f"context_length should be an int of at least 1, and is {wanted!r}")
    layout = find_layout(model, metadata)
    stored = layout.context_length
    if wanted is not None and wanted > stored:
        raise ValueError(
            f"context_length is {wanted}, and this model was exported for at most {stored} tokens. "
            "Ask for fewer, or export the model with a longer cache."
        )
    if not ("mask" in layout.decode.inputs and _is_placeholder(stored)):
        return model, layout, int(wanted or stored)
    length = int(wanted or _default_length(stored, metadata.context_length or _DEFAULT_LENGTH))
    if length == stored or not _can_resize(model, layout):
        return model, layout, length
    subgraphs = tuple(_resized(graph, stored, length) for graph in model.subgraphs)
    model = replace(model, subgraphs=subgraphs, changes=f"{stored} positions became {length}")
    # The new length may equal some other size, so the axes that were found before still hold.
    return model, find_layout(model, metadata, layout.axes), length


def _is_placeholder(size: int) -> bool:
    return size >= _SMALLEST_PLACEHOLDER and all(size % factor for factor in range(2, math.isqrt(size) + 1))


def _default_length(placeholder: int, suggested: int) -> int:
    """As in LiteRT-LM, a suggestion that is too long gives way to a round number under the placeholder."""
    if suggested < placeholder:
        return suggested
    return placeholder - placeholder % _ROUNDED_TO or 1 << (placeholder.bit_length() - 1)


def _can_resize(model: Model, layout: Layout) -> bool:
    """Not if the vocabulary or a weight has such a size by chance. The graph is also valid as it was exported."""
    placeholder = layout.context_length
    constants = (tensor for graph in model.subgraphs for tensor in graph.tensors if tensor.data is not None)
    return layout.vocabulary_size % placeholder > 0 and all(
        size == placeholder and not (tensor.quantization or tensor.block_quantization or tensor.sparsity)
        for tensor in constants
        for size in tensor.shape
        if size and size % placeholder == 0
    )


def _resized(graph: Subgraph, placeholder: int, length: int) -> Subgraph:
    def resized(size: int) -> int:
        return size if size % placeholder else size // placeholder * length

    def with_new_shape(tensor: TensorSpec) -> TensorSpec:
        shape = tuple(map(resized, tensor.shape))
        if shape == tensor.shape:
            return tensor
        data = tensor.data
        if data is not None:  # it has a row for each position, and the first rows stay
            data = encode_values(decode_values(tensor)[tuple(map(slice, shape))], tensor.type)
        signature = tensor.shape_signature and tuple(map(resized, tensor.shape_signature))
        return replace(tensor, shape=shape, shape_signature=signature, data=data)

    tensors = list(map(with_new_shape, graph.tensors))
    operators = (operator for operator in graph.operators if operator.op in _SIZE_INPUTS and not operator.is_custom)
    for index in {k for op in operators for slot, k in enumerate(op.inputs) if slot in _SIZE_INPUTS[op.op] and k >= 0}:
        if (tensor := tensors[index]).data is not None and tensor.type in INTEGERS:
            sizes = decode_values(tensor)
            if (new := np.where(sizes % placeholder, sizes, sizes // placeholder * length)).tolist() != sizes.tolist():
                tensors[index] = replace(tensor, data=encode_values(new.astype(sizes.dtype), tensor.type))
    return replace(graph, tensors=tuple(tensors))
