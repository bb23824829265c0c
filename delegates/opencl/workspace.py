"""The queue and the arena that all programs of one interpreter share.

They run one at a time, and leave nothing on the device that a later run needs. So one arena serves them all, however
many shapes have been compiled for.
"""

from weakref import WeakKeyDictionary

import pyopencl as cl

_MOST_SLACK = 4  # times what is needed; so that sizes that go up and down do not allocate at each run


class Workspace:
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
        """It is sized only now, when the instances of a former shape are gone."""
        if self._has_new_needs or self._arena is None:
            size = max(self._needs.values())
            if self._arena is None or not size <= self._arena.size <= _MOST_SLACK * size:
                self._arena = None  # so that the device never holds both
                self._arena = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
                self.generation += 1
            self._has_new_needs = False
        return self._arena
