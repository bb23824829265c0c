"""Copies of operands in another form, each made once for all the operations of a body that want it."""

from collections.abc import Callable, Iterator
from typing import Self

from ....kernels import NodePath
from ...ir.expr import load
from ...ir.function import Function, overwritten_buffers, rewrite_bodies
from ...ir.integers import centred
from ...ir.memory import Buffer, View, scratch
from ...ir.operations import Body, Map, Operation


class SharedCopies:
    def __init__(self, overwritten: set[Buffer]) -> None:
        self._overwritten = overwritten
        self._copies: dict[tuple[View, str, int], View] = {}
        self.pending: list[Operation] = []  # what must run before the operation that is being rewritten

    @classmethod
    def rewrite(cls, function: Function, change: Callable[[Operation, Self], list[Operation]]) -> Function:
        overwritten = overwritten_buffers(function)

        def rewritten(body: Body) -> Iterator[Operation]:
            copies = cls(overwritten)
            for operation in body:
                changed = change(operation, copies)
                yield from (*copies.pending, *changed)
                copies.pending.clear()

        return rewrite_bodies(function, rewritten)

    def of(self, node: NodePath, view: View, type: str | None = None, less: int = 0) -> View:
        """The view's values in C order, optionally in another type and less a number."""
        key = view, type or view.type, less
        if key not in self._copies or view.buffer in self._overwritten:
            self._copies[key] = scratch(key[1], view.shape)
            self.pending.append(Map(node, self._copies[key], centred(load(view), less) if less else load(view)))
        return self._copies[key]
