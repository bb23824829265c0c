"""Runs prepared nodes on NumPy."""

from collections.abc import Sequence

import numpy as np

from ..kernels import Node
from ..kernels.blame import blame

REFERENCE = "reference"


def evaluate(nodes: Sequence[Node]) -> None:
    """Overflow and NaN are results here, as they are in C."""
    with np.errstate(all="ignore"):
        for node in nodes:
            try:
                node.kernel.eval(node)
            except Exception as error:
                raise blame(node, error) from error
