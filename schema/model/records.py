"""A model as plain, frozen data, and the calls between its subgraphs. The reader checks all that it returns."""

from collections.abc import Mapping
from dataclasses import field
from functools import lru_cache

from ...system.records import record
from ..types import Array
from .options import Options

Shape = tuple[int, ...]


@record
class Quantization:
    """real = scale * (q - zero point). Several scales run along `axis`, each with its own zero point."""

    scales: Array  # float32
    zero_points: Array  # int64
    axis: int = 0


@record
class BlockQuantization:
    """Scales for blocks of values. They are tensors of the same subgraph, given by index."""

    scales: int
    zero_points: int  # -1 when there are none
    block_size: int
    block_shape: Shape = ()
    axes: Shape | None = None  # set in the multi-axis form only


@record
class SparseLevel:
    """One level of a sparse tensor's index tree: dense with a size, or compressed rows."""

    dense_size: int = 0
    segments: Array | None = None
    indices: Array | None = None


@record
class Sparsity:
    """A sparse tensor's index tree. It has a level for each axis, and for each axis of its blocks."""

    traversal_order: Shape
    block_map: Shape
    levels: tuple[SparseLevel, ...]


@record
class TensorSpec:
    """A tensor as the file describes it."""

    name: str
    type: str
    shape: Shape
    shape_signature: Shape | None = None  # -1 marks an axis that may be resized
    quantization: Quantization | None = None
    block_quantization: BlockQuantization | None = None
    sparsity: Sparsity | None = None
    data: Array | None = None  # a constant's stored bytes: a uint8 view on the file
    is_variable: bool = False
    has_rank: bool = False


@record
class Operator:
    """One use of an op. Its tensors are indices into its subgraph's."""

    op: str  # a builtin's name, such as "CONV_2D", or a custom op's
    inputs: tuple[int, ...]  # -1 is an absent optional input
    outputs: tuple[int, ...]
    options: Options = field(default_factory=Options)
    is_custom: bool = False
    custom_options: bytes = b""
    intermediates: tuple[int, ...] = ()
    version: int = 1


@record
class Subgraph:
    """Tensors, and the operators on them in the order that they run."""

    tensors: tuple[TensorSpec, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: str = ""


@record
class Signature:
    """A named entry point: a subgraph, and names for its input and output tensors."""

    key: str
    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@record
class Model:
    """A whole .tflite file. The first subgraph is the main one."""

    subgraphs: tuple[Subgraph, ...]
    signatures: tuple[Signature, ...] = ()
    metadata: Mapping[str, Array] = field(default_factory=dict)
    description: str = ""
    content: memoryview | None = None  # the whole file, when the model was read from one
    changes: str = ""  # names all that has been changed since, so that it is never taken for the model in `content`


def called_subgraphs(operator: Operator) -> list[int]:
    called: list[int] = []
    for name in _calling_options(tuple(operator.options)):
        value = operator.options[name]
        called += [value] if name.endswith("index") else value
    return called


def reachable_subgraphs(model: Model, entry: int) -> list[int]:
    """The subgraph `entry`, and all that it calls at any depth."""
    seen, reached = {entry}, [entry]
    for index in reached:
        callees = {callee for operator in model.subgraphs[index].operators for callee in called_subgraphs(operator)}
        reached += sorted(callees - seen)
        seen |= callees
    return reached


@lru_cache(maxsize=256)  # loading asks for every operator, and few have any
def _calling_options(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if name.endswith(("subgraph_index", "subgraph_indices")))
