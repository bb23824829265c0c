"""Times one call."""

import time
from collections.abc import Callable


def seconds_for(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started
