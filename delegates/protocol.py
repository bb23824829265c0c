"""What the interpreter asks of a delegate."""

from collections.abc import Callable, Sequence, Set
from typing import NamedTuple, Protocol

from ..kernels import Node, Tensor
from ..schema import Array


class Block(NamedTuple):
    """A request for memory that is in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


Planner = Callable[[Sequence[Block]], tuple[list[int], int]]
"""Gives each block an offset, and returns those with the total size."""


class Program(Protocol):
    """A run of nodes, compiled for their current shapes."""

    @property
    def scratch(self) -> Sequence[Block]:
        """The arena memory it needs, with steps counted from its own start."""

    def bind(self, scratch: Sequence[Array]) -> Callable[[], object]:
        """Takes the memory for each block, once its tensors have theirs, and returns what runs the nodes."""

    def profile(self) -> dict[int, float]:
        """Runs once, and returns the seconds spent by node index. Fused nodes count under one of them."""


class Delegate(Protocol):
    @property
    def name(self) -> str: ...

    def supports(self, node: Node) -> bool:
        """Whether it can run this prepared node."""

    def compile(self, nodes: Sequence[Node], visible: Set[Tensor], shapes_vary: bool) -> Program:
        """Of the tensors that the nodes write, only `visible` ones have memory and must hold their values.

        `shapes_vary` says that the same nodes will probably come again with other sizes.
        """
