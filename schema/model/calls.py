"""Which subgraphs an operator calls."""

from functools import lru_cache

from .records import Model, Operator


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
