"""Watches one run on NumPy, node by node, including the subgraphs that it calls. A turn is one run of a subgraph."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from ...interpreter import Profile
from ...kernels import Node, Tensor
from ...models.session import Session
from ...schema import Array
from ..profiling.costs import multiply_adds
from .ranges import Ranges, clipped_input, clipped_output

MOST_TURNS_MEASURED = 100  # measuring a small node's values takes far longer than running it

Key = tuple[int, int]


def key_of(part: Node | Tensor) -> Key:
    """Its subgraph and index. The objects themselves are replaced whenever a shape changes."""
    return part.subgraph, part.index


class Observer(Profile):
    """The interpreter lets a `Profile` run each node, so this one can read the outputs before they are overwritten."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._running = session, list[Node]()
        self._last_node: dict[int, int] = {}  # by subgraph
        self.turns = Counter[int]()  # by subgraph
        self.calls = Counter[tuple[Key, int]]()  # by caller and subgraph
        self.multiply_adds = Counter[Key]()  # of all turns
        self.ranges = defaultdict[Key, Ranges](Ranges)

    def run(self, values: Sequence[Array], real: Mapping[int, Array | None]) -> None:
        """`real` has the numbers that the stored `values` were made from, by the input tensor's index."""
        session = self._session
        session.feed(values)
        for tensor in session.executor.inputs:
            self.ranges[key_of(tensor)].add(tensor, clipped_input(tensor, real.get(tensor.index)))
        session.runtime.context.profile = self
        session.invoke()

    def time_node(self, node: Node, run: Callable[[], object]) -> None:
        if node.index <= self._last_node.get(node.subgraph, node.index):
            self._start_turn(node.subgraph)
        self._last_node[node.subgraph] = node.index
        self._running.append(node)
        run()
        self._running.pop()
        self.multiply_adds[key_of(node)] += multiply_adds(node)
        if self.turns[node.subgraph] <= MOST_TURNS_MEASURED:
            for output in node.outputs:
                self.ranges[key_of(output)].add(output, clipped_output(node, output))

    def _start_turn(self, subgraph: int) -> None:
        self.turns[subgraph] += 1
        if self._running:
            self.calls[key_of(self._running[-1]), subgraph] += 1
            if self.turns[subgraph] <= MOST_TURNS_MEASURED:
                executor = self._session.runtime.executors[subgraph]
                for tensor in {t for t in executor.inputs if t.index in executor.graph.last_reader}:
                    self.ranges[key_of(tensor)].add(tensor)  # a caller passes on only the arguments that are read
