"""Lets the compiler run a rule of arithmetic on stand-ins for arrays, so that each rule is written only once.

NumPy's operators, its ufuncs, `np.where` and `np.clip` pass a stand-in on by themselves. `np.asarray` and indexing
cannot, so a shared rule uses the functions here instead. It must not branch on values or change an array in place.
"""

from typing import cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from ...schema import Array


class StandIn(NDArrayOperatorsMixin):
    """Takes the place of an array whose values are not known yet. `delegates/lowering/tracing.py` implements it."""

    def astype(self, dtype: DTypeLike) -> "StandIn":
        raise NotImplementedError

    def entries_of(self, table: Array) -> "StandIn":
        raise NotImplementedError

    def bit_length(self) -> "StandIn":
        raise NotImplementedError


def as_array(x: ArrayLike | StandIn, dtype: DTypeLike | None = None) -> Array:
    """As `np.asarray`, but a stand-in stays one."""
    if isinstance(x, StandIn):
        return cast(Array, x if dtype is None else x.astype(dtype))
    return np.asarray(x, dtype)


def entries_at(table: Array, indices: Array | StandIn) -> Array:
    """An index outside the table gives the nearest entry."""
    return as_array(indices.entries_of(table) if isinstance(indices, StandIn) else table.take(indices, mode="clip"))


def bit_length(x: ArrayLike | StandIn) -> Array:
    """How many bits each integer in [0, 2**53) needs."""
    return as_array(x.bit_length() if isinstance(x, StandIn) else np.frexp(np.asarray(x, np.float64))[1], np.int64)
