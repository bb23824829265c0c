"""Loads a model, prepares its nodes, lays out its arena and invokes it.

Read `graph`, `prepare`, `plan`, `arena`, `instance` and `executor`, in that order. `runtime` joins them for a whole
model, and `api` is the class that users see.

The names below are all that `models/` and `tools/` may use.
"""

from .api import Interpreter, SignatureRunner
from .arena import lowest_gap
from .compiling import Lockstep
from .context import Profile
from .evaluate import REFERENCE
from .executor import Executor
from .feeding import quantization_of
from .handles import GraphHandle
from .prepare import run_dynamic
from .runner import Runner
from .runtime import Runtime
from .settings import OpResolverType, load_delegate
from .unsupported import compiled_for, require_supported, unsupported_by_signature, unsupported_ops
from .whole_model import lower_whole_model

__all__ = [
    "REFERENCE",
    "Executor",
    "GraphHandle",
    "Interpreter",
    "Lockstep",
    "OpResolverType",
    "Profile",
    "Runner",
    "Runtime",
    "SignatureRunner",
    "compiled_for",
    "load_delegate",
    "lower_whole_model",
    "lowest_gap",
    "quantization_of",
    "require_supported",
    "run_dynamic",
    "unsupported_by_signature",
    "unsupported_ops",
]
