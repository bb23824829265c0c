"""Nodes that are prepared and run without an interpreter."""

from types import SimpleNamespace

import numpy as np

from featherlite.kernels import KernelError, Node, Tensor
from featherlite.kernels.registry import find_kernel
from featherlite.kernels.variables import Variables


def evaluated_node(model, rounding="litert", kernel=None):
    """The node of a one-op model, after one eval on inputs of ones. None if there is no kernel, or it refuses them."""
    (graph,) = model.subgraphs
    (operator,) = graph.operators
    if (stock := find_kernel(operator)) is None:
        return None
    tensors = [Tensor(index, spec) for index, spec in enumerate(graph.tensors)]
    context = SimpleNamespace(rounding=rounding, resources={}, variables=Variables())
    node = Node(0, operator, tensors, kernel or stock(), context)
    for tensor in node.inputs:
        if not tensor.is_constant:
            tensor.own_memory()
            tensor.array[...] = b"a" if tensor.type == "string" else 1
            tensor.is_known = True
    try:
        with np.errstate(all="ignore"):
            node.kernel.prepare(node)
            computed = [output for output in node.outputs if not output.is_constant]
            for output in computed:
                if not output.is_dynamic:
                    output.own_memory()
            if computed:
                node.kernel.eval(node)
    except KernelError:
        return None
    return node
