"""Loading: each subgraph of the file becomes a list of tensors and an op list, with a kernel class for each op."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from typing import Self

from .. import schema
from ..kernels import Kernel, Node, Tensor
from ..kernels.memory import Storage
from ..kernels.node import Reused, TensorsByIndex
from ..kernels.registry import find_kernel, is_stock
from ..schema import Array, called_subgraphs
from ..schema.model.values import unpacked_bytes
from ..system.caching import cached_property
from .context import Context


class Graph:
    """A subgraph before its input shapes are known. Only its caches change, and it holds no memory that a run writes.

    The sets and tuples below hold tensor indices.
    """

    def __init__(
        self, index: int, spec: schema.Subgraph, context: Context, kernels: Sequence[type[Kernel]] | None = None
    ) -> None:
        self.index, self.spec, self.context = index, spec, context
        # An unknown op gets a blank kernel, so that the model can still be inspected. Allocating refuses it.
        self.kernels = kernels or [find_kernel(operator, context.registry) or Kernel for operator in spec.operators]
        self.has_only_stock_kernels = all(map(is_stock, spec.operators, self.kernels))
        unallocated = Storage(context.budget)
        self.tensors = [Tensor(k, tensor, unallocated, index) for k, tensor in enumerate(spec.tensors)]
        """The tensors as the file declares them. Every preparation shares the constants among them."""
        self.folded: dict[int, Tensor] = {}
        """A cache of the tensors that have been computed from the file's constants alone."""
        self.reused: Reused = {}
        self.inputs, self.outputs = (tuple(k for k in ends if k >= 0) for ends in (spec.inputs, spec.outputs))
        self.writer = {k: node for node, operator in enumerate(spec.operators) for k in operator.outputs}
        self.last_reader = {k: node for node, operator in enumerate(spec.operators) for k in operator.inputs if k >= 0}
        self.used = {*self.last_reader, *self.inputs, *self.outputs}
        self.sources = tuple(k for k in sorted(self.used) if k not in self.writer and not self.tensors[k].is_constant)
        """The tensors that get their values from outside a run: inputs and variable tensors."""
        self.variables = tuple(k for k in self.sources if spec.tensors[k].is_variable)
        self.is_entry = index == 0 or any(signature.subgraph == index for signature in context.model.signatures)
        self.shapes_vary = any(-1 in (spec.tensors[k].shape_signature or ())[1:] for k in self.inputs)

    @cached_property
    def stored_bytes(self) -> int:
        return sum({id(each.data): each.data.size for each in self.spec.tensors if each.data is not None}.values())

    @cached_property
    def unpacked_bytes(self) -> int:
        return unpacked_bytes(self.spec)

    def node(self, index: int, tensors: TensorsByIndex) -> Node:
        """A new, unprepared node on these tensors. A user's kernel may hold state, so its instance stays the same."""
        operator, kernel_class = self.spec.operators[index], self.kernels[index]
        if self.has_only_stock_kernels or is_stock(operator, kernel_class):
            kernel = kernel_class()
        else:
            users_kernels, key = self.context.users_kernels, (self.index, index)
            kernel = users_kernels[key] if key in users_kernels else users_kernels.setdefault(key, kernel_class())
        return Node(index, operator, tensors, kernel, self.context, self.index, self.reused)

    def with_constant(self, index: int, values: Array) -> Self:
        """A copy of the graph in which one constant has new values."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), tensors=list(self.tensors), folded={}, reused={})
        changed.tensors[index] = Tensor(index, replace(self.spec.tensors[index], data=None), subgraph=self.index)
        changed.tensors[index].make_constant(values.copy())
        return changed


def has_state(
    graphs: Sequence[Graph], entry: int, nodes: Iterable[int] | None = None, ignored: Set[str] = frozenset()
) -> bool:
    """Whether running a graph, or some of its nodes, twice on the same inputs can give different results.

    A node that calls subgraphs has state if they do. Ops in `ignored` do not count.
    """
    if nodes is None and graphs[entry].variables:
        return True
    seen: set[int] = set()
    waiting = [(graphs[entry], range(len(graphs[entry].kernels)) if nodes is None else nodes)]
    for graph, indices in waiting:  # the list grows as calls are found
        for index in (index for index in indices if graph.spec.operators[index].op not in ignored):
            callees = set(called_subgraphs(graph.spec.operators[index]))
            if any(graphs[k].variables for k in callees) or (graph.kernels[index].stateful and not callees):
                return True
            waiting += [(graphs[k], range(len(graphs[k].kernels))) for k in callees - seen]
            seen |= callees
    return False
