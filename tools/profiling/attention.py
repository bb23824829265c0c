"""Finds the nodes that together compute attention, so that their time can be shown under that name."""

from collections import defaultdict
from collections.abc import Sequence

from ...kernels import Node, Tensor
from .costs import multiply_adds

ATTENTION = "attention"
_MOST_NODES_BETWEEN_PRODUCTS = 16


def attention_nodes(nodes: Sequence[Node]) -> set[Node]:
    """Each chain that leads from a matrix product through a softmax to another product, and LiteRT's own op."""
    readers = defaultdict[Tensor, set[Node]](set)
    for node in nodes:
        for tensor in node.inputs:
            readers[tensor].add(node)
    found = {node for node in nodes if _name(node) == "odml.scaled_dot_product_attention"}
    for first in filter(_is_product, nodes):
        chain = [first]
        for _ in range(_MOST_NODES_BETWEEN_PRODUCTS):
            following = [reader for tensor in chain[-1].outputs for reader in readers[tensor]]
            if len(following) != 1:
                break
            chain += following
            if _is_product(chain[-1]) or multiply_adds(chain[-1]):
                break
        if _is_product(chain[-1]) and any(node.op == "SOFTMAX" for node in chain):
            found.update(chain)
    return found


def _is_product(node: Node) -> bool:
    return _name(node) in ("BATCH_MATMUL", "odml.runtime_bmm")


def _name(node: Node) -> str:
    return str(node.spec.options["name"]) if node.op == "STABLEHLO_COMPOSITE" else node.op
