"""Turns recipes into memory. Each constant is made once for the process, and is freed with the last plan using it."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from weakref import WeakValueDictionary

import numpy as np

from ...kernels import KernelError
from ...kernels.memory import ALIGNMENT, aligned_bytes
from ...schema import Array, Limits, Model, content_digest
from ...schema.limits import limit_message
from ...schema.model.content import release_pages
from ...system.caching import cached_property
from ...system.disk_cache import SMALLEST_LARGE_FILE, key_of
from ...system.threads import map_in_threads
from ..cache import source_digest
from ..ir.memory import Constant
from .functions import RECIPE_FUNCTIONS
from .stored import read_packed, write_packed

_LARGE = 2**17  # bytes
_made: WeakValueDictionary[tuple[object, Constant], Array] = WeakValueDictionary()  # by file and recipe
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit the lock while another thread holds it
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Weights:
    """One interpreter's access to its model's constants. `tensor_values` takes a subgraph index and a tensor index."""

    def __init__(self, model: Model, limits: Limits, tensor_values: Callable[[int, int], Array]) -> None:
        self._model, self._limits, self._tensor_values = model, limits, tensor_values
        self._in_use: WeakValueDictionary[Constant, Array] = WeakValueDictionary()
        self.keeps_on_disk = False  # set only where every constant follows from the file alone
        self._most_in_use = 0  # some may have been freed since they were counted

    @property
    def packed_bytes(self) -> int:
        """The bytes of packed constants that this interpreter uses. Other interpreters may share them."""
        return sum(array.nbytes for array in self._in_use.values())

    def arrays(self, constants: Iterable[Constant]) -> list[Array]:
        """The constants as contiguous arrays. Their addresses are valid for as long as the caller keeps the arrays."""
        wanted = list(constants)
        with _lock:
            held = {constant: self._in_use.get(constant) for constant in wanted if not _is_in_place(constant)}
            missing = [constant for constant, array in held.items() if array is None]
            self._require_room(sum(constant.nbytes for constant in missing))
            held |= (made := self._shared(missing))
            self._in_use.update(made)
        return [array if (array := held.get(constant)) is not None else self.values(constant) for constant in wanted]

    def values(self, constant: Constant) -> Array:
        """The values, with any strides. Nothing is kept."""
        arguments = dict(constant.arguments)
        match constant.function:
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
        if (array := _made.get((self.file_identity, constant))) is None:
            self._fill(array := _typed(aligned_bytes(constant.nbytes), constant), constant)
        return array

    @cached_property
    def file_identity(self) -> object:
        """Equal for all interpreters of the same file. With a recipe, it identifies a constant's values."""
        return object() if self._model.content is None else content_digest(self._model)

    def _shared(self, constants: list[Constant]) -> dict[Constant, Array]:
        """Returns the shared arrays for these constants, and makes those that the process does not have yet."""
        found = {constant: _made.get((self.file_identity, constant)) for constant in constants}
        missing = [constant for constant, array in found.items() if array is None]
        starts = list(accumulate((each.nbytes + -each.nbytes % ALIGNMENT for each in missing), initial=0))
        key = self._disk_key(missing) if self.keeps_on_disk and starts[-1] >= SMALLEST_LARGE_FILE else None
        stored = read_packed(key, starts[-1]) if key else None
        # In one piece of memory, so that the system can give it large pages, which are quicker to fill and to read.
        memory = aligned_bytes(starts[-1]) if stored is None else stored
        blanks = {each: _typed(memory[at : at + each.nbytes], each) for each, at in zip(missing, starts, strict=False)}
        if stored is not None:
            _made.update({(self.file_identity, constant): array for constant, array in blanks.items()})
        else:
            self._make(blanks)
            if key:
                write_packed(key, memory)
        return {constant: blanks[constant] if array is None else array for constant, array in found.items()}

    def _disk_key(self, constants: list[Constant]) -> str:
        return key_of("weights", source_digest(), repr(self.file_identity), json.dumps(constants, default=bytes.hex))

    def _make(self, blanks: dict[Constant, Array]) -> None:
        sources = {constant: list(_sources(constant)) for constant in blanks}

        def make(constants: list[Constant]) -> None:
            for constant in constants:
                self._fill(blanks[constant], constant)
                _made[self.file_identity, constant] = blanks[constant]
            for source in {source for each in constants for source in sources[each] if source.function == "file"}:
                if source.nbytes >= _LARGE:
                    release_pages(self._model, self.values(source))

        # Constants that depend on others come last, to reuse them. Only this thread may compute a tensor.
        by_large_source: defaultdict[Constant, list[Constant]] = defaultdict(list)  # so that each is fetched once
        small, last = [], []
        for constant, own in sources.items():
            if any(source in blanks or source.function == "tensor" for source in own):
                last.append(constant)
            elif large := [source for source in own if source.nbytes >= _LARGE]:
                by_large_source[large[-1]].append(constant)
            else:
                small.append(constant)
        map_in_threads(make, list(by_large_source.values()))
        for constant in small + last:
            make([constant])

    def _fill(self, out: Array, constant: Constant) -> None:
        if constant.function not in RECIPE_FUNCTIONS:
            out[...] = self.values(constant)
            return
        with np.errstate(all="ignore"):
            RECIPE_FUNCTIONS[constant.function](out, *map(self.values, constant.inputs), **dict(constant.arguments))

    def _require_room(self, more: int) -> None:
        if self._most_in_use + more > self._limits.packed_bytes:
            self._most_in_use = self.packed_bytes
        if (total := self._most_in_use + more) > self._limits.packed_bytes:
            raise KernelError(
                limit_message(self._limits, "packed_bytes", f"the model's packed weights take {total} bytes")
            )
        self._most_in_use = total


def _is_in_place(constant: Constant) -> bool:
    return constant.function in ("file", "tensor")


def _sources(constant: Constant) -> Iterator[Constant]:
    """Yields the recipe's inputs, and their inputs, at any depth."""
    for source in constant.inputs:
        yield source
        yield from _sources(source)


def _typed(memory: Array, constant: Constant) -> Array:
    return memory.view(constant.type).reshape(constant.shape)
