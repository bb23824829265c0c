"""Which subgraphs an operator calls."""

from functools import lru_cache

from .model import Operator


def called_subgraphs(operator: Operator) -> list[int]:
    called: list[int] = []
    for name in _calling_options(tuple(operator.options)):
        value = operator.options[name]
        called += [value] if name.endswith("index") else value
    return called


@lru_cache(maxsize=256)  # loading asks for every operator, and few have any
def _calling_options(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if name.endswith(("subgraph_index", "subgraph_indices")))
