"""Turns recipes into memory. What is made is shared by the whole process, and lives for as long as a plan uses it."""

import os
import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from ...kernels import KernelError
from ...kernels.tensor import aligned_bytes
from ...schema import Array, Limits, Model, content_digest, require_unchanged
from ...schema.limits import excess
from ..ir.constants import Constant
from .makers import MAKERS

_made: WeakValueDictionary[tuple[object, Constant], Array] = WeakValueDictionary()  # by file and recipe
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # so that no child starts with the lock held by a thread that it lacks
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Weights:
    """One interpreter's way to its file's constants. `tensor_values` takes a subgraph's index and a tensor's."""

    def __init__(self, model: Model, limits: Limits, tensor_values: Callable[[int, int], Array]) -> None:
        self._model, self._limits, self._tensor_values = model, limits, tensor_values
        self._in_use: WeakValueDictionary[Constant, Array] = WeakValueDictionary()
        self._most_in_use = 0  # some may have been freed since they were counted

    @property
    def packed_bytes(self) -> int:
        """The memory of the constants that this interpreter has had made. Other interpreters may share it."""
        return sum(array.nbytes for array in self._in_use.values())

    def arrays(self, constants: Iterable[Constant]) -> list[Array]:
        """Each one in C order, at an address that holds for as long as the caller keeps the array."""
        wanted = list(constants)
        require_unchanged(self._model)
        with _lock:
            held = {constant: self._in_use.get(constant) for constant in wanted if not _is_in_place(constant)}
            missing = [constant for constant, array in held.items() if array is None]
            self._require_room(sum(constant.nbytes for constant in missing))
            for constant in missing:
                held[constant] = self._in_use[constant] = self._shared(constant)
        return [array if (array := held.get(constant)) is not None else self.values(constant) for constant in wanted]

    def values(self, constant: Constant) -> Array:
        """The values, with any strides. Nothing is kept."""
        arguments = dict(constant.arguments)
        match constant.maker:
            case "file":
                assert self._model.content is not None
                return np.ndarray(constant.shape, constant.type, self._model.content, arguments["offset"])
            case "tensor":
                return self._tensor_values(arguments["subgraph"], arguments["index"]).view(constant.type)
            case "literal":
                return np.ndarray(constant.shape, constant.type, arguments["data"])
            case "view":
                whole = np.ascontiguousarray(self.values(constant.inputs[0]))
                strides = [stride * whole.itemsize for stride in arguments["strides"]]
                return np.ndarray(constant.shape, constant.type, whole, arguments["offset"] * whole.itemsize, strides)
        if (made := _made.get((self.file_identity, constant))) is not None:
            return made
        out = _blank(constant)
        with np.errstate(all="ignore"):
            MAKERS[constant.maker](out, *map(self.values, constant.inputs), **arguments)
        return out

    @cached_property
    def file_identity(self) -> object:
        """Equal for all who run the same file. With a recipe, it stands for that constant's values."""
        return object() if self._model.content is None else content_digest(self._model)

    def _shared(self, constant: Constant) -> Array:
        if (array := _made.get((self.file_identity, constant))) is None:
            if constant.maker in MAKERS:
                array = self.values(constant)
            else:
                (array := _blank(constant))[...] = self.values(constant)
            _made[self.file_identity, constant] = array
        return array

    def _require_room(self, more: int) -> None:
        if self._most_in_use + more > self._limits.packed_bytes:
            self._most_in_use = self.packed_bytes
        if (total := self._most_in_use + more) > self._limits.packed_bytes:
            raise KernelError(excess(self._limits, "packed_bytes", f"the model's packed weights take {total} bytes"))
        self._most_in_use = total


def _is_in_place(constant: Constant) -> bool:
    return constant.maker in ("file", "tensor")


def _blank(constant: Constant) -> Array:
    return aligned_bytes(constant.nbytes).view(constant.type).reshape(constant.shape)
