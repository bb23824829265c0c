"""Which subgraphs an operator calls."""

from .model import Operator


def called_subgraphs(operator: Operator) -> list[int]:
    called: list[int] = []
    for name, value in operator.options.items():
        if name.endswith("subgraph_index"):
            called.append(value)
        elif name.endswith("subgraph_indices"):
            called += value
    return called
