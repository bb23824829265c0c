"""How much a model may ask for. The defaults are far above what real models need."""

import math
import os
from dataclasses import dataclass, fields

from .errors import ModelError

VARIABLE = "FEATHERLITE_LIMITS"
ALWAYS_UNPACKED = 32 << 20
"""Content up to this size is always unpacked, whatever its compression ratio."""
_GIB = 1 << 30
_NUMPY_RANK = 64


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Pass as `Interpreter(..., limits=Limits(tensor_bytes=2**33))`. Past a limit, the model is refused."""

    rank: int = _NUMPY_RANK
    """The number of axes of one tensor. This can only be lowered, since NumPy supports no more."""
    tensor_bytes: int = 2 * _GIB
    """The size of one tensor. Constants that are used directly from the file are exempt."""
    memory_bytes: int = 8 * _GIB
    """All of an interpreter's arenas, inputs, outputs and unpacked constants."""
    unpacked_bytes: int = 2 * _GIB
    """The size of a file that comes out of a .gz, a ZIP or a pipe."""
    compression_ratio: int = 100
    """Unpacked size over packed size, for an archive or for sparse and packed constants."""
    nesting: int = 32
    """How deeply subgraphs may call other subgraphs."""
    operators: int = 1_000_000
    """The number of operators. Those of a subgraph are counted once for each place that calls it."""
    tables: int = 2_000_000
    """FlatBuffer tables in the file. Sixteen listed numbers count as one."""
    packed_bytes: int = 16 * _GIB
    """The size of the weights that a back end has rearranged for its kernels."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"the limit {name} should be a positive integer, and is {value!r}")
        if self.rank > _NUMPY_RANK:
            raise ValueError(f"the limit rank can be at most {_NUMPY_RANK}, which is all that NumPy holds")


def default_limits() -> Limits:
    """The defaults, with the changes that the environment lists as `name=value,name=value`."""
    names, changes = [field.name for field in fields(Limits)], {}
    for setting in filter(None, os.environ.get(VARIABLE, "").replace(" ", "").split(",")):
        name, _, value = setting.partition("=")
        if name not in names or not value.isdecimal():
            raise ValueError(f"{VARIABLE} has {setting!r}; write NAME=INTEGER, with a name from {', '.join(names)}")
        changes[name] = int(value)
    return Limits(**changes)


def limit_message(limits: Limits, name: str, what: str) -> str:
    """The message for something that goes past the limit of this name."""
    return (
        f"{what}, past the limit {name}={getattr(limits, name)}. If you trust the model, raise the limit: pass "
        f"limits=featherlite.Limits({name}=...), or set {VARIABLE}={name}=..."
    )


def shape_problem(limits: Limits, shape: tuple[int, ...], item_size: int) -> str | None:
    """An axis of size 0 counts as 1, since kernels build indices along the others even for an empty tensor."""
    if len(shape) > limits.rank:
        return f"a tensor has rank {len(shape)}, past the limit rank={limits.rank}"
    size = item_size * math.prod(filter(None, shape))
    if size > limits.tensor_bytes:
        return limit_message(limits, "tensor_bytes", f"a tensor of shape {list(shape)} spans {size} bytes")
    return None


def ratio_problem(limits: Limits, packed: int, unpacked: int, what: str) -> str | None:
    if unpacked > max(ALWAYS_UNPACKED, limits.compression_ratio * packed):
        return limit_message(limits, "compression_ratio", f"{what}, from {packed}")
    return None


def require_room_to_unpack(limits: Limits, packed_size: int, size: int, what: str) -> None:
    if size > limits.unpacked_bytes:
        raise ModelError(limit_message(limits, "unpacked_bytes", what))
    if problem := ratio_problem(limits, packed_size, size, what):
        raise ModelError(problem)
