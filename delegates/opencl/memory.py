"""Memory on the device. The whole process shares constants, and the programs of one interpreter share an arena."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from hashlib import sha256
from weakref import WeakKeyDictionary, WeakValueDictionary

import pyopencl as cl

from ..ir.memory import Constant
from ..weights import Weights
from .compiler import Compiler
from .devices import require_room

_MOST_SLACK = 4  # times what is needed; so that sizes that go up and down do not allocate at each run


@dataclass(frozen=True, eq=False)
class Upload:
    """A constant on the device. Other programs can share it only while this object is alive."""

    memory: cl.Buffer


_uploads: WeakValueDictionary[Hashable, Upload] = WeakValueDictionary()  # by device, file and recipe
_lock = threading.Lock()


def upload(constant: Constant, weights: Weights, compiler: Compiler) -> Upload:
    """Uploads a constant once. The host's copy is freed at once, so the host never holds all the packed weights."""
    key = compiler, weights.file_identity, _without_values(constant)
    with _lock:
        if (found := _uploads.get(key)) is None:
            require_room(compiler.device, "a constant", constant.nbytes)
            (values,) = weights.arrays([constant])
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            found = _uploads[key] = Upload(cl.Buffer(compiler.context, flags, hostbuf=values))
        return found


def _without_values(constant: Constant) -> Constant:
    """The recipe with a digest for each literal's bytes, which a key would otherwise keep alive."""
    if constant.function == "literal":
        return constant._replace(arguments=(("digest", sha256(dict(constant.arguments)["data"]).digest()),))
    return constant._replace(inputs=tuple(map(_without_values, constant.inputs)))


class Workspace:
    """One interpreter's queue and arena. Its programs run one at a time and keep nothing there, so they share both."""

    def __init__(self, context: cl.Context) -> None:
        self.context, self.queue = context, cl.CommandQueue(context)
        self.generation = 0  # counts arenas, so that a program can tell a new one without keeping the old alive
        self._needs: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._arena: cl.Buffer | None = None
        self._has_new_needs = False

    def reserve(self, owner: object, size: int) -> None:
        """The arena will have this many bytes or more, for as long as `owner` lives."""
        self._needs[owner], self._has_new_needs = size, True

    def arena(self) -> cl.Buffer:
        """Returns the arena. It is resized here and not in `reserve`, so that instances of earlier shapes are gone."""
        if self._has_new_needs or self._arena is None:
            size = max(self._needs.values())
            if self._arena is None or not size <= self._arena.size <= _MOST_SLACK * size:
                self._arena = None  # so that the device never holds both
                self._arena = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
                self.generation += 1
            self._has_new_needs = False
        return self._arena
