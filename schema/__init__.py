"""The .tflite format: bytes to checked, plain data, and back."""

from .calls import called_subgraphs
from .errors import ModelError
from .flexbuffer import decode_flexbuffer, encode_flexbuffer
from .layouts import BUILTIN_OPS
from .limits import Limits, default_limits
from .model import (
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
)
from .options import Options, make_options
from .reader import read_model
from .sources import load_model
from .types import Array, dtype_of, type_of
from .values import decode_values, encode_values
from .writer import write_model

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
    "called_subgraphs",
    "decode_flexbuffer",
    "decode_values",
    "default_limits",
    "dtype_of",
    "encode_flexbuffer",
    "encode_values",
    "load_model",
    "make_options",
    "read_model",
    "type_of",
    "write_model",
]
