"""The smallest arena in which TensorFlow Lite Micro can allocate a model, found by repeating its allocations in order.

Persistent data grows down from the arena's end. The arena's start is used three times: for temporary copies while
nodes are prepared, then for the planner's own lists, and finally for the planned tensors and scratch buffers. The
arena must be large enough for each of these stages.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from ...schema import Model, TensorSpec
from .nodes import MicroNode, byte_size, is_constant, scale_count
from .obstacles import node_name
from .ops import MICRO_OPS, Size
from .planner import offline_offsets, plan_head
from .requests import Requests, aligned, requests_of

_SCRATCH_REQUESTS_OF_A_NODE = 12
_PLANNER_BYTES_FOR_A_BUFFER = 40

Kernels = Callable[[MicroNode, int], Requests]
"""Takes a node and a pointer's size, and returns the memory that the node's kernel asks for."""


@dataclass(frozen=True)
class Platform:
    """The sizes of the interpreter's own structures, in bytes."""

    pointer: int
    allocators: tuple[int, ...]
    subgraph: int
    tensor_details: int  # a TfLiteTensor
    lifetime: int  # the planner's record of one buffer

    def size(self, size: Size) -> int:
        return size if isinstance(size, int) else size[self.pointer == 4]


HOST = Platform(pointer=8, allocators=(104, 72, 272), subgraph=24, tensor_details=64, lifetime=32)
"""The build in TensorFlow Lite Micro's Python package. It records allocations and can decompress, so it needs more."""
DEVICE = Platform(pointer=4, allocators=(36, 44, 36), subgraph=8, tensor_details=40, lifetime=24)


@dataclass(frozen=True)
class Arena:
    """In bytes. The four parts add up to the total."""

    total: int
    tensors: int  # the planned ones, with the gaps between them
    scratch: int  # at the peak
    persistent: int  # the interpreter's structures, kernels' data and variables
    start_up: int  # extra room that is needed only while allocating
    peak_node: str | None
    peak_op: str | None


class _Allocator:
    def __init__(self, platform: Platform) -> None:
        self.platform, self.tail, self.peak = platform, 0, 0

    def keep(self, sizes: Iterable[int], alignment: int = 16) -> None:
        for size in sizes:
            self.tail = aligned(self.tail + size, alignment)

    def keep_structures(self, *sizes: int) -> None:
        self.keep(sizes, self.platform.pointer)

    def use_temporarily(self, size: int) -> None:
        self.peak = max(self.peak, size + self.tail)

    def details_of(self, tensor: TensorSpec) -> int:
        """The size of a TfLiteTensor with its quantization, which has a zero point for each scale."""
        pointer, scales = self.platform.pointer, scale_count(tensor)
        return self.platform.tensor_details + (3 * pointer + aligned(4 * (scales + 1), pointer)) * bool(scales)


def size_arena(model: Model, nodes: Sequence[MicroNode], platform: Platform, kernels: Kernels = requests_of) -> Arena:
    """The model must have no obstacle. The arena is assumed to start at a multiple of 16."""
    allocator, pointer = _Allocator(platform), platform.pointer
    _allocate_structures(allocator, model, nodes)
    scratch = _prepare(allocator, nodes, kernels)
    requested = sum(map(len, scratch.values()))
    allocator.keep_structures(pointer * requested)
    for graph, offsets in zip(model.subgraphs, offline_offsets(model), strict=True):
        allocator.keep(
            byte_size(t) for t, at in zip(graph.tensors, offsets, strict=True) if t.is_variable and at is None
        )

    head, buffers = plan_head(model, scratch), requested + sum(len(graph.tensors) for graph in model.subgraphs)
    lifetimes = _request_list(requested, pointer) + pointer * len(model.subgraphs) + platform.lifetime * buffers
    allocator.use_temporarily(aligned(lifetimes) + aligned(_PLANNER_BYTES_FOR_A_BUFFER * head.buffers))

    main = model.subgraphs[0]
    for ports in (main.inputs, main.outputs):
        allocator.keep([pointer * len(ports)])
        allocator.keep_structures(*(allocator.details_of(main.tensors[k]) for k in ports))
    allocator.use_temporarily(head.size)
    total, persistent = aligned(allocator.peak), aligned(allocator.tail)
    where = (node_name(head.peak), head.peak.op) if head.peak else (None, None)
    return Arena(total, head.size - head.scratch, head.scratch, persistent, total - head.size - persistent, *where)


def variable_count(nodes: Sequence[MicroNode]) -> int:
    """The number to pass to MicroResourceVariables::Create."""
    return len({_variable_name(node) for node in nodes if node.op == "VAR_HANDLE"})


def _variable_name(node: MicroNode) -> Hashable:
    return node.options.get("container") or "", node.options.get("shared_name") or ""


def _allocate_structures(allocator: _Allocator, model: Model, nodes: Sequence[MicroNode]) -> None:
    """The interpreter's own structures, then each node's options, and then each kernel's data."""
    platform, pointer = allocator.platform, allocator.platform.pointer
    allocator.keep_structures(*platform.allocators)
    if variables := variable_count(nodes):
        allocator.keep([pointer + 8, 5 * pointer * variables])
    allocator.keep_structures(2 * pointer, platform.subgraph * len(model.subgraphs))
    allocator.keep_structures(
        *(3 * pointer * len(graph.tensors) for graph in model.subgraphs), 8 * pointer * len(nodes)
    )
    for options in (MICRO_OPS[node.op].options for node in nodes):
        size = platform.size(options)
        allocator.keep([size], alignment=1 if size < 4 else 4 if isinstance(options, int) else pointer)
    allocator.keep(size for node in nodes if (size := platform.size(MICRO_OPS[node.op].state)))


def _prepare(allocator: _Allocator, nodes: Sequence[MicroNode], kernels: Kernels) -> dict[MicroNode, Sequence[int]]:
    """Returns the sizes of each node's scratch buffers."""
    pointer, requested = allocator.platform.pointer, 0
    scratch: dict[MicroNode, Sequence[int]] = {}
    handles: dict[tuple[int, int], Hashable] = {}
    stored: set[Hashable] = set()
    for node in nodes:
        persistent, scratch[node] = kernels(node, pointer)
        allocator.keep(persistent)
        if node.op == "VAR_HANDLE":
            handles |= {(node.subgraph, k): _variable_name(node) for k in node.operator.outputs}
        elif node.op == "ASSIGN_VARIABLE" and len(node.inputs) == 2:  # the first to store a variable makes room for it
            name = handles.get((node.subgraph, node.operator.inputs[0]), node if is_constant(node.input(0)) else None)
            allocator.keep([byte_size(node.input(1))] * (name is not None and name not in stored))
            stored.add(name)
        allocator.use_temporarily(
            _request_list(requested, pointer) + sum(map(allocator.details_of, _tensors_copied(node)))
        )
        requested += len(scratch[node])
    return scratch


def _request_list(requested: int, pointer: int) -> int:
    return (pointer + 8) * (requested + _SCRATCH_REQUESTS_OF_A_NODE)


def _tensors_copied(node: MicroNode) -> list[TensorSpec]:
    named = {"all": [*node.inputs, *node.outputs], "out": node.outputs}
    groups = (
        named[word] if word in named else [node.optional(int(word))] for word in MICRO_OPS[node.op].copied.split()
    )
    return [tensor for group in groups for tensor in group if tensor]
