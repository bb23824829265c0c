"""From a back end's name to its delegate."""

from .protocol import Delegate, Planner

BACKENDS = ("auto", "reference", "native", "opencl")


def choose_delegate(backend: str, threads: int, planner: Planner) -> Delegate | None:
    """None means NumPy alone. `planner` is for a delegate that has memory of its own to lay out."""
    if backend not in BACKENDS:
        raise ValueError(f"there is no back end {backend!r}; choose from {', '.join(BACKENDS)}")
    return None
