"""The custom ops of language models."""

from typing import NamedTuple

from ..tensor import Tensor
from ..variables import VariableName


class AttentionParameters(NamedTuple):
    scale: float  # of the queries
    cap: float  # scores become tanh(score / cap) * cap, unless it is 0


class ExpertMatrices(NamedTuple):
    """One matrix for each expert, stored as [units, experts, depth]."""

    weights: Tensor
    scales: Tensor | None  # [units, experts, blocks], if the weights are integers
    units: int
    depth: int
    blocks: int  # the number of equal parts in a row, each with its own scale
    has_paired_values: bool  # whether each int8 of the tensor holds two int4s, the first in its low bits


class ExpertsParameters(NamedTuple):
    """An expert gives down(gelu(gate(x)) * up(x)), times its scale."""

    experts: int
    active: int  # for each token
    gate: ExpertMatrices
    up: ExpertMatrices
    down: ExpertMatrices
    expert_scales: Tensor
    approximates_gelu: bool


class GatedDeltaParameters(NamedTuple):
    heads_per_key: int  # the number of neighbouring value heads that share a query and a key


class ExternalCacheParameters(NamedTuple):
    entries: int


class InternalCacheParameters(NamedTuple):
    """The variables that hold the cache. Each counts as zeros until it is set."""

    entries: int
    keys: VariableName
    values: VariableName
    first_position: VariableName  # one int64: the position that the first entry holds


def outside_cache_problem(entries: int) -> str:
    return f"a position is out of range for a cache of {entries} entries"
