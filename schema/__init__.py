"""Reads .tflite files into checked, immutable records, and writes such records as files."""

from .bundles.sources import load_model
from .encoding.layouts import BUILTIN_OPS, builtin_name, type_name
from .errors import ModelError
from .limits import Limits, default_limits
from .model.content import content_digest, file_offset
from .model.flexbuffer import decode_flexbuffer, encode_flexbuffer
from .model.options import Options, make_options
from .model.reader import read_model
from .model.records import (
    BlockQuantization,
    Model,
    Operator,
    Quantization,
    Shape,
    Signature,
    SparseLevel,
    Sparsity,
    Subgraph,
    TensorSpec,
    called_subgraphs,
)
from .model.values import decode_values, encode_values, require_enough_data, unpack_bits
from .model.writer import write_model
from .types import Array, dtype_of, type_of

__all__ = [
    "BUILTIN_OPS",
    "Array",
    "BlockQuantization",
    "Limits",
    "Model",
    "ModelError",
    "Operator",
    "Options",
    "Quantization",
    "Shape",
    "Signature",
    "SparseLevel",
    "Sparsity",
    "Subgraph",
    "TensorSpec",
    "builtin_name",
    "called_subgraphs",
    "content_digest",
    "decode_flexbuffer",
    "decode_values",
    "default_limits",
    "dtype_of",
    "encode_flexbuffer",
    "encode_values",
    "file_offset",
    "load_model",
    "make_options",
    "read_model",
    "require_enough_data",
    "type_name",
    "type_of",
    "unpack_bits",
    "write_model",
]
