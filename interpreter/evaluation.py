"""Runs prepared nodes on NumPy."""

from collections.abc import Sequence

import numpy as np

from ..kernels import Node
from ..kernels.blame import blame
from ..kernels.registry import is_stock

REFERENCE = "reference"


def evaluate(nodes: Sequence[Node]) -> None:
    """Overflow and NaN are results here, as they are in C."""
    with np.errstate(all="ignore"):
        for node in nodes:
            try:
                if is_stock(node.spec, node.kernel):
                    node.kernel.eval(node)
                else:
                    from .users_kernels import evaluate_checked

                    evaluate_checked(node)
            except Exception as error:
                raise blame(node, error) from error
