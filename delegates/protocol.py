"""The interface between the interpreter and a back end."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import NamedTuple, Protocol, runtime_checkable

from ..kernels import Node, NodePath, Tensor
from ..schema import Array
from .ir.memory import Place
from .weights import Weights

_OTHER_PLAN = "another plan must run, with this many tokens: "


class OtherPlan(NamedTuple):
    """A second plan for a partition. A check that fails with its message is no error: that plan runs instead.

    Such a plan has no guarded shortcuts (float Winograd and int16 attention), so it never asks for a third.
    """

    tokens: int = 0  # how many it computes (see `passes/padded_tokens.py`); zero means all

    @property
    def message(self) -> str:
        return f"{_OTHER_PLAN}{self.tokens}"

    @staticmethod
    def asked_by(message: str) -> "OtherPlan | None":
        return OtherPlan(int(message.removeprefix(_OTHER_PLAN))) if message.startswith(_OTHER_PLAN) else None


class Block(NamedTuple):
    """A request for `size` bytes, in use from tick `first` to tick `last`, both included.

    Ticks number the steps of a run. Blocks whose ranges of ticks do not overlap may share memory.
    """

    size: int
    first: int
    last: int


Planner = Callable[[Sequence[Block]], tuple[list[int], int]]
"""Gives each block an offset, and returns those with the total size."""


class Partition(NamedTuple):
    """Prepared nodes that one back end runs together."""

    nodes: Sequence[Node]
    visible: Set[Tensor]  # of the tensors that the nodes write, only these have memory and must hold their values
    shapes_vary: bool = False  # whether the same nodes will probably come again with other sizes
    carried: Mapping[Tensor, Tensor] = {}  # outputs whose values go into the memory of an input, for the next run
    steps: int = 1  # how many runs one call does; see `passes/lockstep.py`
    batch_varies: bool = False  # whether the batch size is not the file's, so that others may follow


class Memory(Protocol):
    """The interpreter, as a running program sees it."""

    def array_at(self, place: Place) -> Array: ...

    def error_at(self, node: NodePath, message: str) -> Exception:
        """The error to raise for a failed check."""


Stacked = tuple[Array, Array]
"""A tensor's memory, and its values for many samples along an extra first axis, in C order."""


@contextmanager
def naming_sample(number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError) as error:
        error.args = (f"sample {number}: {error}",)
        raise


@runtime_checkable
class RunsMany(Protocol):
    """An instance that can loop over samples by itself."""

    def run_many(self, inputs: Sequence[Stacked], outputs: Sequence[Stacked], count: int, has_state: bool) -> None: ...


class Instance(Protocol):
    """A program bound to memory."""

    runs_in_one_step: bool
    """Whether a run never comes back to Python part way, where Ctrl-C could stop it."""

    def runner(self) -> Callable[[], object]:
        """A function that runs the partition once. It is called for every invoke, so it does as little as it can."""

    def profile(self) -> dict[NodePath, float]:
        """Runs once, and returns the seconds spent by node. Fused nodes count under one of them."""


class Program(Protocol):
    """A partition, compiled for its shapes, with its constants. It can be bound any number of times."""

    @property
    def scratch_bytes(self) -> int: ...

    @property
    def fusions(self) -> Sequence[tuple[NodePath, NodePath]]:
        """Each node that was fused away, with the node under which `profile` counts its time."""

    def scratch_blocks(self) -> list[tuple[int, Block]]:
        """The blocks in its scratch memory, each with its offset."""

    def bind(self, scratch: Array, memory: Memory) -> Instance: ...


class Backend(Protocol):
    """A back end. A `key` identifies the model, the settings and the request, so results may be cached under it."""

    @property
    def name(self) -> str: ...

    @property
    def has_lockstep(self) -> bool:
        """Whether it can compile a partition of several steps."""

    def supported(self, nodes: Sequence[Node], key: str | None) -> list[bool]:
        """Whether it can run each of these prepared nodes."""

    def compile(self, partition: Partition, weights: Weights, key: str | None) -> Program: ...
